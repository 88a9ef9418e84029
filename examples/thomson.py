"""The Thomson problem from its cost alone: place charges on a sphere with the least energy.

The least known energies for 12, 32 and 72 charges are 49.165253058, 412.261274651 and
2255.001190975 (Wales and Ulker, Phys. Rev. B 74, 2006).
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial import ConvexHull

import riemopt as ro


def energy(x: np.ndarray) -> np.ndarray:
    """Each column of x is a charge. The identity keeps a charge from repelling itself."""
    own = np.eye(x.shape[1])
    return np.sum((1 - own) / np.sqrt(2 - 2 * x.T @ x + own)) / 2


energies = {}
figure = plt.figure(figsize=(11, 4), layout="constrained")
for panel, charges in enumerate([12, 32, 72], 1):
    spheres = ro.Oblique(3, charges)
    result = ro.minimize(ro.Problem(spheres, energy), spheres.random_point(16, rng=0))
    best, energies[charges] = result.x[result.cost.argmin()], result.cost.min()
    print(f"{charges} charges: {energies[charges]:.9f}; {result}")

    faces = ConvexHull(best.T).simplices
    ax = figure.add_subplot(1, 3, panel, projection="3d")
    ax.plot_trisurf(*best, triangles=faces, color="lightsteelblue", edgecolor="navy", linewidth=0.7)
    ax.set_box_aspect((1, 1, 1), zoom=1.3)
    ax.set_axis_off()
    ax.set_title(f"{charges} charges, energy {energies[charges]:.6f}")
figure.savefig("thomson.png", dpi=150)
