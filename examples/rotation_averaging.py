"""Recover 900 orientations from noisy relative ones, and prove the answer globally optimal."""

import itertools

import matplotlib.pyplot as plt
import numpy as np

import riemopt as ro
from riemopt.problems import synchronization

rng, group = np.random.default_rng(0), ro.SpecialOrthogonal(3)
truth = group.random_point(900, rng=rng)

# A camera circles 30 times. Each pose is compared with the next, and with the one a lap later.
edges = np.array([(i, i + step) for step in (1, 30) for i in range(900 - step)])
exact = truth[edges[:, 0]].mT @ truth[edges[:, 1]]
relative = group.exp(exact, 0.07 * group.random_tangent(exact, rng=rng))

result = ro.minimize(synchronization.rotations(edges, relative))
proved = synchronization.is_optimal(edges, relative, result.x)
print(f"{result}\nProved optimal: {proved}")

chained = np.array(list(itertools.accumulate(relative[:899], np.matmul, initial=np.eye(3))))
errors = {
    name: np.degrees(group.dist(truth[0] @ x[0].T @ x, truth) / np.sqrt(2))
    for name, x in {"chained one after another": chained, "averaged": result.x}.items()
}

figure, ax = plt.subplots(figsize=(7, 4), layout="constrained")
for name, error in errors.items():
    ax.plot(error, label=name)
ax.set(xlabel="pose", ylabel="error in degrees", title="Averaging removes the drift")
ax.legend()
figure.savefig("rotation_averaging.png", dpi=150)
