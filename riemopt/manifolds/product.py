"""Products of manifolds, and rigid motions."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._core.arrays import Array
from .._core.trees import Parts, Tree, leaves
from .euclidean import Euclidean
from .frames.orthogonal import SpecialOrthogonal
from .machinery.base import Manifold, Mirror
from .machinery.batching import run_formula
from .machinery.derivatives import derivatives_of
from .machinery.hooks import HOOKS, Wrapper


def _extreme(plain: Callable, of_arrays: Callable, values: Iterable[Any]) -> Any:
    """Python floats stay so, since a NumPy one would change the precision of arrays."""
    return functools.reduce(
        lambda a, b: (plain if type(a) is type(b) is float else of_arrays)(a, b), values
    )


_JOINS: dict[str, Callable[[Iterable], Any]] = {
    "parts": Parts,
    "sum": functools.partial(functools.reduce, np.add),
    "hypot": functools.partial(functools.reduce, np.hypot),
    "max": functools.partial(_extreme, max, np.maximum),
    "min": functools.partial(_extreme, min, np.minimum),
}


@dataclasses.dataclass(frozen=True, init=False)
class Product(Wrapper):
    """Tuples with one point of each factor, which may be products too. Distances add in squares.

    Tangent vectors and gradients are such tuples as well.

    >>> ro.Product(ro.Euclidean(1), ro.Positive(1)).dist(([0], [1]), ([3], [np.exp(4)]))
    array(5.)
    """

    factors: tuple[Manifold, ...]

    def __init__(self, *factors: Manifold) -> None:
        if not factors or not all(isinstance(factor, Manifold) for factor in factors):
            raise TypeError(f"factors are {factors!r}; expected manifolds, as in Product(m1, m2)")
        smooth = [name for name in Manifold._smooth if all(name in f._smooth for f in factors)]
        vars(self).update(
            factors=factors,
            field="complex" if any(f.field == "complex" for f in factors) else "real",
            _smooth=tuple(smooth),
            _is_embedded=all(f._is_embedded for f in factors),
            _derivatives=derivatives_of(factors),
        )

    @property
    def shape(self) -> Any:
        return tuple(factor.shape for factor in self.factors)

    @property
    def dim(self) -> int:
        return sum(factor.dim for factor in self.factors)

    @functools.cached_property
    def _point_specs(self) -> Tree:
        return Parts(factor._point_specs for factor in self.factors)

    @property
    def _tangent_specs(self) -> Tree:
        return Parts(factor._tangent_specs for factor in self.factors)

    @property
    def _ambient_specs(self) -> Tree:
        return Parts(factor._ambient_specs for factor in self.factors)

    @property
    def _reach(self) -> float:
        return math.hypot(*(factor._reach for factor in self.factors))

    @property
    def _mirrors(self) -> list[Mirror]:
        mirrors, before = [], 0
        for factor in self.factors:
            mirrors += [m._replace(part=before + m.part) for m in factor._mirrors]
            before += len(leaves(factor._point_specs))
        return mirrors

    def _forward(self, name: str, *trees: Tree) -> Tree:
        hook = HOOKS[name]
        run = run_formula if hook.iterates else lambda m, name, *own: getattr(m, name)(*own)
        return _JOINS[hook.join](run(m, name, *own) for m, *own in zip(self.factors, *trees))

    def _gradient(self, x: Tree, egrad: Tree) -> tuple[Tree, Tree]:
        grads, terms = zip(*self._forward("_gradient", x, egrad))
        return Parts(grads), terms

    def _differentiable(self, formula: str) -> Callable[..., Tree] | None:
        formulas: list[Any] = [m._differentiable(formula) for m in self.factors]
        if None in formulas:
            return None
        return lambda *trees: Parts(f(*own) for f, *own in zip(formulas, *trees))

    def _to_coordinates(self, point: Tree, v: Tree) -> Array:
        parts = zip(self.factors, point, v)
        return np.concatenate([m._to_coordinates(x, own) for m, x, own in parts], -1)

    def _from_coordinates(self, point: Tree, c: Array) -> Tree:
        ends = itertools.pairwise(itertools.accumulate((m.dim for m in self.factors), initial=0))
        parts = zip(self.factors, point, ends)
        return Parts(m._from_coordinates(x, c[..., slice(*span)]) for m, x, span in parts)

    def _step(self, x: Tree, v: Tree) -> Tree:
        return self._forward("_step" if self._reach < math.inf else "_retract", x, v)


class SpecialEuclidean(Product):
    """The rigid motions of n-space: pairs `(rotation, translation)`, with the product metric.

    >>> ro.SpecialEuclidean(3).shape
    ((3, 3), (3,))
    """

    def __init__(self, n: int, retraction: str = "polar") -> None:
        super().__init__(SpecialOrthogonal(n, retraction), Euclidean(n))
