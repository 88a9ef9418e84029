"""Align 200 noisy outlines that were turned and moved at random, and find their mean shape."""

import matplotlib.pyplot as plt
import numpy as np

import riemopt as ro
from riemopt.problems import procrustes, shapes

rng = np.random.default_rng(0)
t = np.linspace(0, 2 * np.pi, 80)
fish = np.column_stack([np.cos(t) - np.sin(t) ** 2 / np.sqrt(2), np.cos(t) * np.sin(t)])
waves = np.column_stack([wave(k * t) for k in (1, 2, 3) for wave in (np.cos, np.sin)])
bent = fish + 0.025 * waves @ rng.standard_normal((200, 6, 2))
turns = ro.SpecialOrthogonal(2).random_point(200, rng=rng)
outlines = bent @ turns + rng.standard_normal((200, 1, 2))

result = ro.minimize(procrustes.generalized(outlines))
aligned, mean = shapes.aligned(outlines, result.x)

# The mean is known only up to a motion, so move it onto the true shape to compare the two.
fit = shapes.motion(mean, fish, ro.minimize(shapes.alignment(mean, fish)).x)
print(f"{result}\nThe mean is {fit.rmsd:.4f} from the true shape (RMSD).")

figure, (before, after) = plt.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
before.plot(*outlines[:40].T, linewidth=1, alpha=0.7)
before.set(title="40 of the outlines", aspect="equal")
after.plot(*(aligned @ fit.rotation).T, color="C0", alpha=0.08)
after.plot(*(mean @ fit.rotation).T, color="C3", linewidth=2)
after.set(title="All 200, aligned, and their mean", aspect="equal")
figure.savefig("procrustes_alignment.png", dpi=150)
