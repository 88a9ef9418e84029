"""Means of points on a manifold."""

from typing import Any

import numpy as np

from riemopt import slots
from riemopt.arrays import Array, common_device, device_of, to_host, working_on
from riemopt.manifolds import Manifold
from riemopt.problem import Problem
from riemopt.trees import Tree, leaves, map_leaves, rebuilt, spread

from ._stacks import shares

_CANDIDATES = 4


def karcher(manifold: Manifold, points: Any, weights: Array | None = None) -> Problem:
    """Minimize the weighted mean of dist(x, pᵢ)² over a manifold that has `log`.

    `points` has one axis of m points, or a batch axis before that. `weights` is (m,), or has the
    batch axis too. The gradient is exact, and Hessian products are differences of it. The start is
    one step from the most central of the first few points.
    """
    if not isinstance(manifold, Manifold):
        raise TypeError(f"manifold is {manifold!r}; expected one such as Sphere(n)")
    form = manifold._point_slots
    points = slots.checked(manifold, form, "points", points)
    points = slots.in_precision(form, points, slots.finest(points))
    batch, *others = set(slots.batch_shapes(form, points))
    if others or len(batch) not in (1, 2) or not batch[-1]:
        raise ValueError(f"points has leading axes {batch}; expected (m,) or (members, m), m > 0")
    parts, stacked = leaves(points), len(batch) == 2
    with working_on(device_of(points)):
        share = shares(weights, batch, parts[0])
    common_device([("points", parts[0]), ("weights", share)])
    off = np.argwhere(to_host(~manifold.contains(points) & _are_finite(parts, len(batch))))
    if len(off):
        raise ValueError(f"points{off[0].tolist()} is not on {manifold}; expected points of it")

    def mean_log(x: Tree, share: Array, parts: Any, axis: int = 0) -> Tree:
        logs = manifold.log(x, rebuilt(form, parts))
        return map_leaves(lambda v: (spread(share, v) * v).sum(axis), logs)

    def cost(x: Tree, share: Array, *parts: Array) -> Array:
        logs = manifold.log(x, rebuilt(form, parts))  # which the gradient shares
        return np.sum(share * manifold.inner(x, logs, logs))

    def start() -> Tree:
        def chosen(index: Any) -> Tree:
            return map_leaves(lambda a: a[(*[slice(None)] * stacked, index)], points)

        with working_on(device_of(points)):
            candidates = [chosen(slice(i, i + 1)) for i in range(min(_CANDIDATES, batch[-1]))]
            costs = np.stack([(share * manifold.dist(x, points) ** 2).sum(-1) for x in candidates])
            best = np.where(np.isnan(costs), np.inf, costs).argmin(axis=0)[..., None]
            x = map_leaves(lambda a: np.take_along_axis(a, spread(best, a), int(stacked)), points)
            step = mean_log(x, share, parts, int(stacked))
            return manifold.retract(map_leaves(lambda a: a.squeeze(int(stacked)), x), step)

    return Problem(
        manifold,
        cost,
        grad=lambda x, share, *parts: -2 * mean_log(x, share, parts),
        start=start,
        **{"data" if stacked else "shared": (share, *parts)},  # type: ignore[arg-type]
    )


def _are_finite(parts: list[Array], rank: int) -> Array:
    with working_on(device_of(parts[0])):
        finite = [np.isfinite(a).all(axis=tuple(range(rank, a.ndim))) for a in parts]
        return np.stack(finite).all(axis=0)
