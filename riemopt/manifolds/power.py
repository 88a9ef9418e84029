"""Many points of one manifold, as one point."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.arrays import Array, whole_number
from .._core.specs import ArraySpec, shapes_of
from .._core.trees import Tree, leaves, map_arrays, map_leaves, rebuilt
from ..compiler import Tracer, choose, for_each_entry, over_stacks
from ..linalg.basics import largest, norm
from .machinery.base import Manifold, Mirror
from .machinery.batching import run_formula
from .machinery.hooks import HOOKS, Wrapper

_JOINS: dict[str, Callable[[Array], Array]] = {
    "parts": lambda a: a,
    "sum": lambda a: a.sum(-1),
    "hypot": norm,
    "max": largest,
    "min": lambda a: a.min(-1),
}


@dataclasses.dataclass(frozen=True)
class Power(Wrapper):
    """`count` points of a manifold, along a first axis. Distances add in squares.

    >>> ro.Power(ro.Sphere(3), 5).random_point(10).shape
    (10, 5, 3)
    """

    manifold: Manifold
    count: int

    def __post_init__(self) -> None:
        if not isinstance(self.manifold, Manifold):
            raise TypeError(f"manifold is {self.manifold!r}; expected one such as Sphere(3)")
        names = ("field", "_is_embedded", "_derivatives")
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

    def _differentiable(self, formula: str) -> Callable[..., Tree] | None:
        own = self.manifold._differentiable(formula)
        return own and functools.partial(_of_each_copy, own)

    def _to_coordinates(self, point: Tree, v: Tree) -> Array:
        own = self.manifold._to_coordinates(point, v)
        return own.reshape(*own.shape[:-2], self.dim)

    def _from_coordinates(self, point: Tree, c: Array) -> Tree:
        own = c.reshape(*c.shape[:-1], self.count, self.manifold.dim)
        return self.manifold._from_coordinates(point, own)

    def _each(self, name: str, *trees: Tree) -> Tree:
        arrays = leaves(trees)
        if isinstance(arrays[0], Tracer):
            if choose(arrays[0], "symbolic", "products") == "products":
                return for_each_entry(getattr(self.manifold, name), *trees)
            return _of_each_copy(getattr(self.manifold, name), *trees)
        members = next((len(a) for a in arrays if len(a) != 1), 1)

        def flat(a: Array) -> Array:
            wide = a if len(a) == members else np.broadcast_to(a, (members, *a.shape[1:]))
            return wide.reshape(members * self.count, *a.shape[2:])

        results = run_formula(self.manifold, name, *map_arrays(flat, trees))
        return map_arrays(lambda a: a.reshape(members, self.count, *a.shape[1:]), results)

    def _forward(self, name: str, *trees: Tree) -> Tree:
        if self._is_embedded and name in ("_inner", "_inner_across"):  # one sum over all copies
            return getattr(Manifold, name)(self, *trees)
        values = self._each(name, *trees)
        return values if type(values) is float else _JOINS[HOOKS[name].join](values)


def _of_each_copy(formula: Callable[..., Tree], *trees: Tree) -> Tree:
    """Within a user's callback."""
    ranks = [a.ndim - 1 for a in leaves(trees)]
    return over_stacks(lambda *parts: formula(*rebuilt(trees, parts)), ranks, *leaves(trees))
