"""The semidefinite relaxation of max-cut, in the low-rank form of Burer and Monteiro (2003)."""

import math
from typing import Any

import numpy as np
import scipy.sparse

from riemopt._core.arrays import (
    Array,
    as_floats,
    device_of,
    namespace,
    to_device,
    to_host,
    whole_number,
    working_on,
)
from riemopt.manifolds import Oblique
from riemopt.problem import Problem

from ._graphs import least_eigenvalue
from ._stacks import Symmetric, symmetric

_LARGEST_DEFAULT_RANK = 48


def _weights(adjacency: Any) -> Symmetric:
    weights = symmetric("adjacency", adjacency)
    if weights.matrix.dtype.kind == "c":
        raise TypeError(f"adjacency has dtype {weights.matrix.dtype}; expected real weights")
    return weights


def relaxation(adjacency: Any, rank: int | None = None) -> Problem:
    """The relaxation of max-cut: minimize -tr(l xᵀx) / 4, where l is the graph's Laplacian.

    Minus the least cost bounds the weight of every cut. The start is random. From a rank of
    sqrt(2 nodes), local minima are global ones for almost all weights (Boumal, Voroninski and
    Bandeira, 2016); `upper_bound` shows if the rank was enough.

    Args:
        adjacency: real, symmetric weights, of shape (nodes, nodes) or (members, nodes, nodes), or
            one sparse matrix.
        rank: the length of each node's unit vector. By default just over sqrt(2 nodes), up to 48.

    Returns:
        A problem on `Oblique(rank, nodes)`. `rounded_cut` makes a cut of its minimizer.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> triangle = 1 - np.eye(3)
        >>> result = ro.minimize(relaxation(triangle), rng=0)
        >>> print(-result.cost.round(4), rounded_cut(triangle, result.x, rng=0)[1])
        2.25 2.0
    """
    weights = _weights(adjacency)
    nodes = weights.matrix.shape[-1]
    rank = min(math.isqrt(2 * nodes) + 1, _LARGEST_DEFAULT_RANK) if rank is None else rank
    with working_on(device := device_of(weights.matrix)):
        xp, a = namespace(device), weights.matrix
        total = (a @ xp.ones((nodes, 1), a.dtype)).sum(axis=(-2, -1))
        half = weights._replace(matrix=0.5 * a)
    arguments = half.as_arguments(0.25 * total)
    return Problem(Oblique(rank, nodes), _cost, _egrad, _ehess, **arguments)


def _cost(x: Array, half: Any, constant: Array) -> Array:
    """With unit columns, the degrees add only a constant."""
    return 0.5 * np.sum(x * _egrad(x, half, constant)) - constant


def _egrad(x: Array, half: Any, _: Array) -> Array:
    return (half @ x.T).T


def _ehess(x: Array, v: Array, half: Any, constant: Array) -> Array:
    return _egrad(v, half, constant)


def _members(adjacency: Any, x: Any) -> tuple[list[tuple[Any, np.ndarray]], bool]:
    """Each member's sparse weights and point on the host, and whether there is a batch axis."""
    weights, points = _weights(adjacency), to_host(as_floats("x", x)).astype(float)
    a, nodes = to_host(weights.matrix), weights.matrix.shape[-1]
    stacked = points.ndim == 3
    paired = weights.members is None or (stacked and len(points) == weights.members)
    if points.ndim not in (2, 3) or points.shape[-1] != nodes or not paired:
        raise ValueError(f"x has shape {points.shape}; expected a result's x for {nodes} nodes")
    points = points if stacked else points[None]
    matrices = [a] if weights.is_sparse else list(a)
    sparse = [scipy.sparse.csr_array(one, dtype=float) for one in matrices]
    return list(zip(sparse * (len(points) // max(len(sparse), 1)), points)), stacked


def _returned(values: list, stacked: bool, like: Any) -> Array:
    with working_on(device := device_of(like)):
        return to_device(np.array(values if stacked else values[0]), device)


def upper_bound(adjacency: Any, x: Array) -> Array:
    """A bound on the weight of every cut, from any point x of `relaxation(adjacency)`.

    The multipliers y of x, raised until diag(y) - l / 4 is semidefinite, are a dual solution. At a
    global minimum the bound equals minus the cost.

    Args:
        adjacency: the symmetric weights that `relaxation` got.
        x: of shape (rank, nodes) or (members, rank, nodes).

    Returns:
        One number for each member.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> triangle = 1 - np.eye(3)
        >>> print(upper_bound(triangle, ro.minimize(relaxation(triangle), rng=0).x).round(4))
        2.25
    """

    def bound(a: Any, x: np.ndarray) -> float:
        if not (np.isfinite(x).all() and np.isfinite(a.data).all()):
            return math.nan
        pulls = np.sum(x.T * (a @ x.T), axis=1)
        slack = least_eigenvalue(a - scipy.sparse.diags_array(pulls))
        return (a.sum() - pulls.sum() - len(pulls) * slack) / 4

    members, stacked = _members(adjacency, x)
    return _returned([bound(*member) for member in members], stacked, x)


def rounded_cut(
    adjacency: Any, x: Array, trials: int = 100, rng: Any = None
) -> tuple[Array, Array]:
    """The best of several cuts of x by random hyperplanes.

    With positive weights a cut averages 87.8% of the relaxation (Goemans and Williamson, 1995).

    Args:
        adjacency: the symmetric weights that `relaxation` got.
        x: its minimizer, of shape (rank, nodes) or (members, rank, nodes).
        trials: the number of hyperplanes.
        rng: a seed or a NumPy `Generator`.

    Returns:
        For each member, the side of each node, 1 or -1, and the weight of that cut.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> path = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
        >>> sides, weight = rounded_cut(path, ro.minimize(relaxation(path), rng=0).x, rng=0)
        >>> print(sides * sides[0], weight)
        [ 1 -1  1] 2.0
    """
    generator, trials = np.random.default_rng(rng), whole_number("trials", trials, 1)

    def best(a: Any, x: np.ndarray) -> tuple[np.ndarray, float]:
        cuts = (np.where(generator.standard_normal(len(x)) @ x < 0, -1, 1) for _ in range(trials))
        sides = min(cuts, key=lambda cut: cut @ (a @ cut))
        return sides, (a.sum() - sides @ (a @ sides)) / 4 if np.isfinite(x).all() else math.nan

    members, stacked = _members(adjacency, x)
    sides, weights = zip(*(best(*member) for member in members))
    return _returned(list(sides), stacked, x), _returned(list(weights), stacked, x)
