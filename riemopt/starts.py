"""Several starts for each member: they run as copies of the batch, and the best copy is kept."""

import math
from typing import Any

import numpy as np

from .arrays import Array, device_name, device_of, namespace
from .manifolds import Manifold
from .result import Evaluations, Result
from .slots import broadcast
from .trees import map_arrays


def count_copies(manifold: Manifold, starts: int, has_start: bool) -> int:
    """A solver cannot leave its component, so with no start given it gets one in each."""
    return starts if has_start or not manifold._has_two_components else max(starts, 2)


def starting_points(
    manifold: Manifold,
    x0: Array | None,
    members: int,
    copies: int,
    rng: Any,
    dtype: Any,
    device: int,
) -> Array:
    """Of shape (copies * members, *point), with copy c of member i at c * members + i."""
    parts = [] if x0 is None else [broadcast(manifold._point_slots, x0, (members,))]
    if copies > len(parts):
        batch = (copies - len(parts), members)
        drawn = manifold.random_point(batch, rng=rng, dtype=dtype, device=device_name(device))
        if manifold._has_two_components and len(drawn) > 1:
            drawn[1] = drawn[0]
            drawn[1, ..., 0] *= -1  # its first column
        parts.append(map_arrays(lambda a: a.reshape(math.prod(batch), *a.shape[2:]), drawn))
    return parts[0] if len(parts) == 1 else map_arrays(lambda *pair: np.concatenate(pair), *parts)


def repeated(a: Array, copies: int) -> Array:
    """A member's data for each of its copies."""
    if copies == 1 or not len(a):
        return a
    xp = namespace(device_of(a))
    if len(a) == 1 or not a.strides[0]:
        return xp.broadcast_to(a[:1], (copies * len(a), *a.shape[1:]))
    return xp.concatenate([a] * copies)


def best_copies(result: Result, copies: int) -> Result:
    """Each member's copy of the lowest finite cost, with the evaluations of all its copies."""
    costs = result.cost.reshape(copies, len(result.cost) // copies)
    usable = np.isfinite(costs) & np.isfinite(result.grad_norm).reshape(costs.shape)
    members = namespace(device_of(costs)).arange(costs.shape[1])
    best = result[np.where(usable, costs, np.inf).argmin(axis=0) * len(members) + members]
    counts = (a.reshape(costs.shape).sum(axis=0, dtype=a.dtype) for a in result.evaluations)
    return best.with_fields(evaluations=Evaluations(*counts))
