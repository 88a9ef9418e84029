"""Solve a batch of Procrustes fits and a batch of subspace problems, and plot their convergence.

Runs on the GPU where there is one, and saves convergence.png in the current folder.
"""

import matplotlib.pyplot as plt
import numpy as np

import riemopt as ro
from riemopt.problems import procrustes, subspace


def has_gpu() -> bool:
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


device, members = ("cuda", 2048) if has_gpu() else ("cpu", 256)
rng = np.random.default_rng(0)

# Find the 32 x 8 frame x for which a @ x is nearest to b.
frames = ro.Stiefel(32, 8).random_point(members, rng=rng)
a = rng.standard_normal((members, 64, 32))
b = a @ frames + 0.1 * rng.standard_normal((members, 64, 8))

# Find the 8 directions of most variance. The builder's own start is the answer, from `eigh`, so
# start at random to have something to watch.
covariances = a.mT @ a / 64 + 3 * frames @ frames.mT
random_start = ro.Grassmann(32, 8).random_point(members, rng=rng)

jobs = {
    "Weighted Procrustes": (procrustes.weighted(a, b), None),
    "Dominant subspace": (subspace.dominant(covariances, 8), random_start),
}
solvers = {"conjugate gradient": ro.ConjugateGradient(), "trust region": ro.TrustRegion()}

figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for ax, (title, (problem, x0)) in zip(axes, jobs.items()):
    results = {name: ro.minimize(problem, x0, s, device=device) for name, s in solvers.items()}
    for name, result in results.items():
        print(f"{title}, {name}: {result}")
    ro.plot_convergence(results, ax=ax).set_title(f"{title}, {members} problems")
figure.savefig("convergence.png", dpi=150)
print("Saved convergence.png")
