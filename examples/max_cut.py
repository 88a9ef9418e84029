"""Cut a graph by the method of Goemans and Williamson, and bound the best cut."""

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse
from matplotlib.collections import LineCollection
from scipy.spatial import KDTree

import riemopt as ro
from riemopt.problems import maxcut

places = np.random.default_rng(0).random((200, 2))
edges = KDTree(places).query_pairs(0.1, output_type="ndarray")
half = scipy.sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), shape=(200, 200))
adjacency = half + half.T

result = ro.minimize(maxcut.relaxation(adjacency), gtol=1e-5)
bound = maxcut.upper_bound(adjacency, result.x)
sides, weight = maxcut.rounded_cut(adjacency, result.x, rng=0)
verdict = f"{weight:.0f} of {len(edges)} edges are cut; no cut has more than {int(bound)}"
print(f"{result}\n{verdict}.")

figure, ax = plt.subplots(figsize=(6, 6), layout="constrained")
is_cut = sides[edges[:, 0]] != sides[edges[:, 1]]
ax.add_collection(LineCollection(places[edges], colors=np.where(is_cut, "0.2", "0.85"), zorder=0))
ax.scatter(*places.T, c=sides, cmap="coolwarm")
ax.set(title=verdict, aspect="equal", xticks=[], yticks=[])
figure.savefig("max_cut.png", dpi=150)
