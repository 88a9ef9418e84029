"""Flat space."""

import dataclasses
import math

import numpy as np

from .._core.arrays import Array, Shape, whole_number
from ..linalg.basics import largest, norm
from .machinery.base import Manifold


class Flat(Manifold):
    """A linear space of arrays, onto which `_nearest_point` projects."""

    _smooth = (*Manifold._smooth, "_exp", "_log", "_retract", "_inverse_retract")

    @property
    def _reach(self) -> float:
        return math.inf

    def _length(self, x: Array) -> Array:
        return np.maximum(norm(x), 1)

    def _project(self, x: Array, a: Array) -> Array:
        return self._nearest_point(a)

    def _hessian(self, x: Array, weingarten: Array, ehess: Array, v: Array) -> Array:
        return self._nearest_point(ehess)

    def _exp(self, x: Array, v: Array) -> Array:
        return x + v

    def _log(self, x: Array, y: Array) -> Array:
        return y - x

    def _parallel_transport(self, x: Array, direction: Array, v: Array) -> Array:
        return v.copy()

    _retract, _inverse_retract = _exp, _log


@dataclasses.dataclass(frozen=True, init=False)
class Euclidean(Flat):
    """All real or complex arrays of one shape. Random points have standard normal parts.

    >>> ro.Euclidean(2).dist([0, 0], [3, 4])
    array(5.)
    """

    sides: Shape
    field: str

    def __init__(self, *shape: int, field: str = "real") -> None:
        vars(self).update(sides=checked_sides(type(self), shape), field=field)
        self._check_options()

    @property
    def shape(self) -> Shape:
        return self.sides

    @property
    def dim(self) -> int:
        return self._reals * math.prod(self.sides)

    def _defect(self, x: Array) -> Array:
        return 0 * largest(x)

    def _nearest_point(self, a: Array) -> Array:
        return a.copy()

    def _to_coordinates(self, point: Array, v: Array) -> Array:
        entries = v.reshape(*v.shape[: v.ndim - len(self.shape)], math.prod(self.shape))
        return entries.copy(order="C").view(v.real.dtype)

    def _from_coordinates(self, point: Array, c: Array) -> Array:
        entries = c.copy(order="C").view(self._point_specs.dtype_like(c.dtype))
        return entries.reshape(c.shape[:-1] + self.shape)


def checked_sides(family: type, shape: Shape) -> Shape:
    if not shape:
        raise ValueError(f"shape is empty; expected at least one side, as in {family.__name__}(3)")
    return tuple(whole_number("shape", n, 1) for n in shape)
