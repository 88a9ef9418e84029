"""The graphs of the large problems. Each draws on the generator that it is given."""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.random import Generator

import riemopt as ro


def _symmetric(nodes: int, edges: np.ndarray, weights: Any) -> Any:
    edges = np.unique(np.sort(edges[edges[:, 0] != edges[:, 1]]), axis=0)
    values = np.resize(weights, len(edges)).astype(float)
    half = scipy.sparse.csr_array((values, tuple(edges.T)), shape=(nodes, nodes))
    return half + half.T


def random_graph(rng: Generator, nodes: int, edges: int) -> Any:
    return _symmetric(nodes, rng.integers(nodes, size=(edges, 2)), 1)


def torus(rng: Generator, rows: int, columns: int) -> Any:
    """A grid with weights of ±1, whose relaxation is ill-conditioned."""
    grid = np.arange(rows * columns).reshape(rows, columns)
    edges = [np.stack([grid, np.roll(grid, 1, axis)], -1).reshape(-1, 2) for axis in (0, 1)]
    return _symmetric(grid.size, np.vstack(edges), rng.choice([-1, 1], 2 * grid.size))


def pose_graph(rng: Generator, side: int, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """A spiral of side² poses, each tied to the next and to the one a turn later."""
    m, nodes = ro.SpecialOrthogonal(3), side * side
    edges = np.array([(i, i + step) for step in (1, side) for i in range(nodes - step)])
    truth = m.random_point(nodes, rng=rng)
    exact = truth[edges[:, 0]].mT @ truth[edges[:, 1]]
    return edges, m.exp(exact, noise * m.random_tangent(exact, rng=rng))
