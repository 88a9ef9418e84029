"""A manifold's methods inside of a user's callback."""

import functools
from typing import Any

import numpy as np

from ..arrays import Array, real_dtype
from ..compiler import StandIn, over_stacks, primitive
from ..compiler.calls import Spec
from ..compiler.simplify import NORM


def call(manifold: Any, formula: str, arrays: list[StandIn]) -> StandIn:
    """Lengths are roots of their squares, which are smooth at 0 and often all that a cost needs."""
    if formula == "_norm":
        return _root(call(manifold, "_inner", [*arrays, arrays[-1]]))
    ranks = [len(manifold.shape)] * len(arrays)
    if formula == "_dist" and "_log" in manifold._smooth:
        return call(manifold, "_norm", [arrays[0], call(manifold, "_log", arrays)])
    if formula == "_dist":
        return _root(
            over_stacks(functools.partial(_squared_dist, manifold=manifold), ranks, *arrays)
        )
    if formula in manifold._smooth:
        return over_stacks(getattr(manifold, formula), ranks, *arrays)
    return over_stacks(functools.partial(_map, manifold=manifold, formula=formula), ranks, *arrays)


def _root(square: StandIn) -> StandIn:
    return square.trace.record("sqrt", [square], NORM)


def _map_results(x: StandIn, *_: StandIn, manifold: Any, formula: str) -> list[Spec]:
    return [((), np.dtype(bool)) if formula == "_contains" else (x.shape, x.dtype)]


@primitive(_map_results)
def _map(*arrays: Array, manifold: Any, formula: str) -> Array:
    return getattr(manifold, formula)(*arrays)


@_map.reversed_by
def _map_reverse(*_: object, manifold: Any, formula: str) -> Array:
    raise NotImplementedError(f"{type(manifold).__name__}.{formula[1:]}")


@primitive(lambda x, y, manifold: [((), real_dtype(x.dtype))])
def _squared_dist(x: Array, y: Array, manifold: Any) -> Array:
    return manifold._dist(x, y) ** 2


@_squared_dist.reversed_by
def _squared_dist_reverse(i: int, g: list, _: tuple, *ends: Array, manifold: Any) -> Array:
    return -2 * g[0] * _map(ends[i], ends[1 - i], manifold=manifold, formula="_log")
