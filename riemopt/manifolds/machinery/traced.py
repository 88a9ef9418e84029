"""A manifold's methods inside of a user's callback."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.arrays import Array, real_dtype
from ..._core.trees import Tree, leaves, map_arrays, rebuilt
from ...compiler import NORM, ResultSpec, Tracer, like_first, over_stacks, primitive, trace_of
from ...linalg.basics import scaled

_GIVE_POINTS = ("_nearest_point", "_retract", "_exp")


def call(manifold: Any, formula: str, forms: tuple, trees: tuple) -> Tree:
    """Lengths are roots of their squares, which are smooth at 0 and often all that a cost needs."""
    trees = map_arrays(trace_of(leaves(trees)).lift, trees)
    ranks = [len(spec.shape) for spec in leaves(forms)]

    def each(function: Callable[..., Tree]) -> Tree:
        return over_stacks(lambda *parts: function(*rebuilt(forms, parts)), ranks, *leaves(trees))

    def squared_dist(x: Tree, y: Tree) -> Tracer:
        if "_log" in manifold._smooth:
            return manifold._inner(x, *[manifold._log(x, y)] * 2)
        return _squared_dist(*leaves((x, y)), manifold=manifold)

    if formula in ("_norm", "_dist"):
        square = each(squared_dist if formula == "_dist" else lambda x, v: manifold._inner(x, v, v))
        return square.recorder.record("sqrt", [square], NORM)
    if formula in manifold._smooth:
        return each(getattr(manifold, formula))
    exact = each(lambda *own: _whole(manifold, formula, forms, own))
    if smooth := manifold._differentiable(formula):
        return map_arrays(_with_derivatives_of, exact, each(smooth))
    return exact


@primitive(like_first)
def _with_derivatives_of(exact: Array, smooth: Array) -> Array:
    return exact


_with_derivatives_of.reversed_by(lambda i, g, *_: g[0] if i else None)


def _result_specs(manifold: Any, formula: str) -> Tree:
    return manifold._point_specs if formula in _GIVE_POINTS else manifold._tangent_specs


def _whole(manifold: Any, formula: str, forms: tuple, trees: tuple) -> Tree:
    """The formula as one step that has no derivative."""
    results = _map(*leaves(trees), manifold=manifold, formula=formula, forms=forms)
    if formula == "_contains":
        return results
    return rebuilt(_result_specs(manifold, formula), leaves(results))


def _map_results(
    x: Tracer, *_: Tracer, manifold: Any, formula: str, forms: tuple
) -> list[ResultSpec]:
    if formula == "_contains":
        return [((), np.dtype(bool))]
    return [(s.shape, s.dtype_like(x.dtype)) for s in leaves(_result_specs(manifold, formula))]


@primitive(_map_results)
def _map(*parts: Array, manifold: Any, formula: str, forms: tuple) -> tuple:
    return tuple(leaves(getattr(manifold, formula)(*rebuilt(forms, parts))))


@_map.reversed_by
def _map_reverse(*_: object, manifold: Any, formula: str, forms: tuple) -> Array:
    raise NotImplementedError(f"{type(manifold).__name__}.{formula[1:]}")


@primitive(lambda x, *_, manifold: [((), real_dtype(x.dtype))])
def _squared_dist(*parts: Array, manifold: Any) -> Array:
    return manifold._dist(*rebuilt((manifold._point_specs,) * 2, parts)) ** 2


@_squared_dist.reversed_by
def _squared_dist_reverse(i: int, g: list, _: tuple, *parts: Array, manifold: Any) -> Array:
    forms, (end, part) = (manifold._point_specs,) * 2, divmod(i, len(parts) // 2)
    ends = rebuilt(forms, parts)[:: -1 if end else 1]
    gradient = manifold._lower(ends[0], _whole(manifold, "_log", forms, ends))
    return scaled(-2 * g[0], leaves(gradient)[part])
