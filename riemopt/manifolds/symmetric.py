"""The flat spaces of symmetric and of skew-symmetric matrices."""

import abc
import dataclasses

from .._core.arrays import Array, Shape
from ..linalg.basics import hermitian_part, norm, normalized, skew_part
from .euclidean import Flat


@dataclasses.dataclass(frozen=True)
class _Subspace(Flat):
    n: int
    field: str = "real"

    def __post_init__(self) -> None:
        self._check_options("n")

    @property
    def shape(self) -> Shape:
        return (self.n, self.n)

    @abc.abstractmethod
    def _nearest_point(self, a: Array) -> Array: ...

    def _defect(self, x: Array) -> Array:
        unit = normalized(x)
        return norm(unit - self._nearest_point(unit))

    def _exp(self, x: Array, v: Array) -> Array:
        return self._nearest_point(x + v)

    _retract = _exp


class Symmetric(_Subspace):
    """The n x n matrices with xᴴ = x: symmetric ones, or with `field="complex"` Hermitian.

    >>> ro.Symmetric(2).nearest_point([[1, 2], [0, 1]]).tolist()
    [[1.0, 1.0], [1.0, 1.0]]
    """

    @property
    def dim(self) -> int:
        return self.n + self._reals * self.n * (self.n - 1) // 2

    def _nearest_point(self, a: Array) -> Array:
        return hermitian_part(a)


class SkewSymmetric(_Subspace):
    """The n x n matrices with xᴴ = -x.

    >>> ro.SkewSymmetric(2).nearest_point([[1, 2], [0, 1]]).tolist()
    [[0.0, 1.0], [-1.0, 0.0]]
    """

    @property
    def dim(self) -> int:
        return self._reals * self.n * (self.n + 1) // 2 - self.n

    def _nearest_point(self, a: Array) -> Array:
        return skew_part(a)
