"""Products of manifolds, and rigid motions."""

import dataclasses
import functools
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


def _extreme(plain: Callable, of_arrays: Callable, values: Iterable[Any]) -> Any:
    """Python floats stay so, since a NumPy one would change the precision of arrays."""
    return functools.reduce(
        lambda a, b: (plain if type(a) is type(b) is float else of_arrays)(a, b), values
    )


def _root_of_squares(values: Iterable[Array]) -> Array:
    return functools.reduce(np.hypot, values)


def _by_factor(name: str, combine: Callable[[Iterable], Any] = Parts) -> Any:
    def formula(self: "Product", *trees: Tree) -> Tree:
        return combine(
            getattr(factor, name)(*parts) for factor, *parts in zip(self.factors, *trees)
        )

    return formula


def _fused_by_factor(name: str) -> Any:
    """If the whole has no kernel, each factor gets its own."""
    return lambda self, *trees: Parts(
        run_formula(factor, name, *parts) for factor, *parts in zip(self.factors, *trees)
    )


_greatest = functools.partial(_extreme, max, np.maximum)
_total = functools.partial(functools.reduce, np.add)


@dataclasses.dataclass(frozen=True, init=False)
class Product(Manifold):
    """Tuples with one point of each factor, which may be products too. Distances add in squares.

    Tangent vectors and gradients are such tuples as well.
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
            _is_factored=any(f._is_factored for f in factors),
        )

    @property
    def shape(self) -> Any:
        return tuple(factor.shape for factor in self.factors)

    @property
    def dim(self) -> int:
        return sum(factor.dim for factor in self.factors)

    @property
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

    def _for_one_kernel(self) -> Manifold:
        factors = tuple(factor._for_one_kernel() for factor in self.factors)
        return self if factors == self.factors else Product(*factors)

    def _gradient(self, x: Tree, egrad: Tree) -> tuple[Tree, Tree]:
        grads, weingartens = zip(*_by_factor("_gradient")(self, x, egrad))
        return Parts(grads), weingartens

    def _step(self, x: Tree, v: Tree) -> Tree:
        return _fused_by_factor("_step" if self._reach < math.inf else "_retract")(self, x, v)

    _defect, _length = _by_factor("_defect", _greatest), _by_factor("_length", _greatest)
    _gradient_scale = _by_factor("_gradient_scale", _greatest)
    _boundary_distance = _by_factor(
        "_boundary_distance", functools.partial(_extreme, min, np.minimum)
    )
    _inner, _inner_across = _by_factor("_inner", _total), _by_factor("_inner_across", _total)
    _norm, _dist = _by_factor("_norm", _root_of_squares), _by_factor("_dist", _root_of_squares)
    _size = _by_factor("_size", _root_of_squares)
    _gradient_size = _by_factor("_gradient_size", _root_of_squares)
    _project, _hessian, _transport = map(_by_factor, ("_project", "_hessian", "_transport"))
    _lower, _egrad_from_parts = map(_by_factor, ("_lower", "_egrad_from_parts"))
    _nudged, _as_ambient, _repair = map(_by_factor, ("_nudged", "_as_ambient", "_repair"))
    _whiten, _unwhiten, _rounding = map(_by_factor, ("_whiten", "_unwhiten", "_rounding"))
    _nudged_back = _by_factor("_nudged_back")
    _cost_rounding = _by_factor("_cost_rounding", _root_of_squares)
    _basis_slope = _by_factor("_basis_slope", _greatest)
    _second_order_step = _by_factor("_second_order_step")
    _nearest_point, _uniform_point = map(_fused_by_factor, ("_nearest_point", "_uniform_point"))
    _retract, _inverse_retract = map(_fused_by_factor, ("_retract", "_inverse_retract"))
    _exp, _log, _parallel_transport = map(_fused_by_factor, ("_exp", "_log", "_parallel_transport"))


class SpecialEuclidean(Product):
    """The rigid motions of n-space: pairs `(rotation, translation)`, with the product metric."""

    def __init__(self, n: int, retraction: str = "polar") -> None:
        super().__init__(SpecialOrthogonal(n, retraction), Euclidean(n))
