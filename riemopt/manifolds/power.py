"""Many points of one manifold, as one point."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.arrays import Array, whole_number
from .._core.specs import ArraySpec, shapes_of
from .._core.trees import Tree, leaves, map_arrays, map_leaves, rebuilt
from ..compiler import Tracer, for_each_entry, over_stacks
from ..linalg.basics import largest, norm
from .machinery.base import Manifold, Mirror
from .machinery.batching import run_formula

_MOST_LOOPED = 32  # each pass reads all copies


def _by_copy(name: str, combine: Callable[[Array], Array] = lambda a: a) -> Any:
    def formula(self: "Power", *trees: Tree) -> Tree:
        values = self._each(name, *trees)
        return values if type(values) is float else combine(values)

    return formula


def _total(a: Array) -> Array:
    return a.sum(-1)


@dataclasses.dataclass(frozen=True)
class Power(Manifold):
    """`count` points of a manifold, along a first axis. Distances add in squares.

    The copies run as a larger batch. Only a solve's one kernel takes up to 32 of them in turn.
    """

    manifold: Manifold
    count: int

    def __post_init__(self) -> None:
        if not isinstance(self.manifold, Manifold):
            raise TypeError(f"manifold is {self.manifold!r}; expected one such as Sphere(3)")
        names = ("field", "_is_embedded", "_is_factored")
        vars(self).update({name: getattr(self.manifold, name) for name in names})
        smooth = tuple(name for name in Manifold._smooth if name in self.manifold._smooth)
        vars(self).update(count=whole_number("count", self.count, 1), _smooth=smooth)

    @property
    def shape(self) -> Any:
        return shapes_of(self._point_specs)

    @property
    def dim(self) -> int:
        return self.count * self.manifold.dim

    def _stacked(self, specs: Tree) -> Tree:
        return map_leaves(lambda spec: ArraySpec((self.count, *spec.shape), spec.field), specs)

    @property
    def _point_specs(self) -> Tree:
        return self._stacked(self.manifold._point_specs)

    @property
    def _tangent_specs(self) -> Tree:
        return self._stacked(self.manifold._tangent_specs)

    @property
    def _ambient_specs(self) -> Tree:
        return self._stacked(self.manifold._ambient_specs)

    @property
    def _reach(self) -> float:
        return math.sqrt(self.count) * self.manifold._reach

    @property
    def _mirrors(self) -> list[Mirror]:
        own = self.manifold._mirrors
        return [m._replace(copy=(i, *m.copy)) for m in own for i in range(self.count)]

    def _for_one_kernel(self) -> Manifold:
        inner = self.manifold._for_one_kernel()
        return _LoopedPower(inner, self.count) if self.count <= _MOST_LOOPED else self

    def _each(self, name: str, *trees: Tree) -> Tree:
        arrays = leaves(trees)
        if isinstance(arrays[0], Tracer):
            if not arrays[0].trace.symbolic:
                arrays[0].trace.refuse("the copies of a Power are a batch of their own")
            formula = getattr(self.manifold, name)
            ranks = [a.ndim - 1 for a in arrays]
            return over_stacks(lambda *parts: formula(*rebuilt(trees, parts)), ranks, *arrays)
        members = next((len(a) for a in arrays if len(a) != 1), 1)

        def flat(a: Array) -> Array:
            wide = a if len(a) == members else np.broadcast_to(a, (members, *a.shape[1:]))
            return wide.reshape(members * self.count, *a.shape[2:])

        results = run_formula(self.manifold, name, *map_arrays(flat, trees))
        return map_arrays(lambda a: a.reshape(members, self.count, *a.shape[1:]), results)

    def _inner(self, x: Tree, u: Tree, v: Tree) -> Array:
        return (
            super()._inner(x, u, v) if self._is_embedded else _total(self._each("_inner", x, u, v))
        )

    def _egrad_from_parts(self, x: Tree, parts: Tree) -> Tree:
        return self._each("_egrad_from_parts", x, parts) if self._is_factored else parts

    def _inner_across(self, x: Tree, y: Tree, u: Tree, v: Tree) -> Array:
        if self._is_embedded:
            return super()._inner_across(x, y, u, v)
        return _total(self._each("_inner_across", x, y, u, v))

    _defect, _length = _by_copy("_defect", largest), _by_copy("_length", largest)
    _gradient_scale = _by_copy("_gradient_scale", largest)
    _boundary_distance = _by_copy("_boundary_distance", lambda rooms: rooms.min(-1))
    _norm, _dist = _by_copy("_norm", norm), _by_copy("_dist", norm)
    _size, _gradient_size = _by_copy("_size", norm), _by_copy("_gradient_size", norm)
    _project, _gradient, _hessian = map(_by_copy, ("_project", "_gradient", "_hessian"))
    _lower, _nudged_back = map(_by_copy, ("_lower", "_nudged_back"))
    _whiten, _unwhiten, _rounding = map(_by_copy, ("_whiten", "_unwhiten", "_rounding"))
    _cost_rounding, _basis_slope = (
        _by_copy("_cost_rounding", norm),
        _by_copy("_basis_slope", largest),
    )
    _nudged, _as_ambient, _repair = map(_by_copy, ("_nudged", "_as_ambient", "_repair"))
    _nearest_point, _uniform_point = map(_by_copy, ("_nearest_point", "_uniform_point"))
    _retract, _step, _inverse_retract = map(_by_copy, ("_retract", "_step", "_inverse_retract"))
    _exp, _log, _second_order_step = map(_by_copy, ("_exp", "_log", "_second_order_step"))
    _transport, _parallel_transport = map(_by_copy, ("_transport", "_parallel_transport"))


class _LoopedPower(Power):
    def _each(self, name: str, *trees: Tree) -> Tree:
        return for_each_entry(getattr(self.manifold, name), *trees)
