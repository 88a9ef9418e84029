"""Random starts, and several starts for each member, which run as copies of the batch."""

import math
from typing import Any

import numpy as np

from .._core.arrays import CPU, Array, device_of, namespace
from .._core.specs import broadcast
from .._core.trees import Tree, leaves, map_arrays, rebuilt
from ..manifolds import Manifold
from ..manifolds.machinery import batching
from ..result import Evaluations, Result

# Random numbers in a block of members. Each block has a seed of its own.
_CPU_BLOCK_ENTRIES, _GPU_BLOCK_ENTRIES = 2**16, 2**22
_MOST_MIRRORS = 6


def count_copies(manifold: Manifold, starts: int, has_start: bool) -> int:
    """A solver cannot leave its component, so with no start given it gets one in each."""
    return starts if has_start else max(starts, _count_components(manifold))


def _count_components(manifold: Manifold) -> int:
    """Where there are too many to try, two that differ in every factor stand for them."""
    mirrors = len(manifold._mirrors)
    return 2**mirrors if mirrors <= _MOST_MIRRORS else 2


def draw_seed(rng: Any) -> int:
    return int(np.random.default_rng(rng).integers(2**63))


def starting_points(
    manifold: Manifold, x0: Tree, members: range, copies: int, seed: int, dtype: Any, device: int
) -> Tree:
    """Of shape (copies * members, *point), with copy c of member i at c * members + i."""
    parts = [] if x0 is None else [broadcast(manifold._point_specs, x0, (len(members),))]
    if count := copies - len(parts):
        form = manifold._point_specs
        noise = [
            _noise(spec, members, count, (seed, i), dtype, device)
            for i, spec in enumerate(leaves(form))
        ]
        drawn = batching.call(manifold, "_uniform_point", "x", rebuilt(form, noise))
        _mirror(manifold, leaves(drawn), min(count, _count_components(manifold)))
        parts.append(map_arrays(lambda a: a.reshape(count * len(members), *a.shape[2:]), drawn))
    return _joined(parts)


def _mirror(manifold: Manifold, arrays: list[Array], count: int) -> None:
    """Make the first copies mirror images of copy 0, each in another component."""
    mirrors = manifold._mirrors
    for copy in range(1, count):
        for a in arrays:
            a[copy] = a[0]
        for bit, (part, index) in enumerate(mirrors):
            if len(mirrors) > _MOST_MIRRORS or copy >> bit & 1:
                arrays[part][(copy, slice(None), *index, ..., 0)] *= -1


def _noise(spec: Any, members: range, count: int, key: tuple, dtype: Any, device: int) -> Array:
    """Of shape (count, members, *spec). A member's depends on its index, and not on the others.

    Both devices' generators begin a shorter draw with the numbers of a longer one.
    """
    entries = _CPU_BLOCK_ENTRIES if device == CPU else _GPU_BLOCK_ENTRIES
    size, parts = max(1, entries // (count * math.prod(spec.shape))), []
    for start in range(members.start // size * size, members.stop, size) or [members.start]:
        batch = (min(size, members.stop - start), count)
        block = batching.gaussian(spec, batch, dtype, device, (*key, start))
        parts.append(block[max(0, members.start - start) :])
    return _joined(parts).swapaxes(0, 1)


def _joined(parts: list[Tree]) -> Tree:
    return parts[0] if len(parts) == 1 else map_arrays(lambda *own: np.concatenate(own), *parts)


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
