"""Average covariance matrices. Their plain mean swells; the Karcher mean keeps their volume."""

import matplotlib.pyplot as plt
import numpy as np

import riemopt as ro
from riemopt.problems import means

rng = np.random.default_rng(0)
spreads = np.array([0.1, 0.3, 0.6, 1.2])
angles = 0.5 + spreads[:, None] * rng.standard_normal((4, 30))
axes = np.stack([np.cos(angles), np.sin(angles)], axis=-1)[..., None]
covariances = 0.05 * np.eye(2) + rng.uniform(0.5, 1.5, (4, 30, 1, 1)) * axes @ axes.mT

result = ro.minimize(means.karcher(ro.PositiveDefinite(2), covariances))
print(result)


def ellipse(covariance: np.ndarray) -> np.ndarray:
    t = np.linspace(0, 2 * np.pi, 200)
    return ro.linalg.sqrtm(covariance) @ [np.cos(t), np.sin(t)]


figure, panels = plt.subplots(1, 4, figsize=(12, 3.6), layout="constrained", sharey=True)
for ax, spread, group, mean in zip(panels, spreads, covariances, result.x):
    ax.plot(*ellipse(group).transpose(1, 2, 0), color="gray", alpha=0.3, linewidth=0.7)
    ax.plot(*ellipse(group.mean(axis=0)), linewidth=2, label="plain mean")
    ax.plot(*ellipse(mean), linewidth=2, color="C3", label="Karcher mean")
    ax.set(title=f"Directions spread by {spread} rad", aspect="equal", xlim=(-1.3, 1.3))
panels[0].legend(loc="lower right")
figure.savefig("karcher_mean.png", dpi=150)
