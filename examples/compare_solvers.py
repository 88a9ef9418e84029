"""The four solvers on the same 64 eigenvalue problems, in one convergence plot."""

import matplotlib.pyplot as plt
import numpy as np

import riemopt as ro
from riemopt.problems import subspace

spectrum = np.geomspace(100, 1, 40)
bases = ro.Orthogonal(40).random_point(64, rng=0)
problem = subspace.dominant(bases * spectrum @ bases.mT, 12)
x0 = problem.manifold.random_point(64, rng=1)

solvers = {
    "gradient descent": ro.GradientDescent(),
    "conjugate gradient": ro.ConjugateGradient(),
    "L-BFGS": ro.LBFGS(),
    "trust region": ro.TrustRegion(),
}
results = {name: ro.minimize(problem, x0, solver) for name, solver in solvers.items()}
for name, result in results.items():
    print(f"{name}: {result}")

figure, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
ro.plot_convergence(results, ax=ax).set_title("The top 12 eigenvectors of 40, for 64 matrices")
figure.savefig("compare_solvers.png", dpi=150)
