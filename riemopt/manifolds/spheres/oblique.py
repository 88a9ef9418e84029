"""Products of spheres."""

import dataclasses

from ..._core.arrays import Array, Shape
from ...linalg.basics import column_dots, column_sizes
from .unit_vectors import UnitVectors


@dataclasses.dataclass(frozen=True)
class Oblique(UnitVectors):
    """The n x k matrices whose k columns have norm 1.

    >>> ro.Oblique(2, 2).nearest_point([[3, 0], [4, 2]]).round(9).tolist()
    [[0.6, 0.0], [0.8, 1.0]]
    """

    n: int
    k: int
    field: str = "real"

    def __post_init__(self) -> None:
        self._check_options("n", "k")

    @property
    def shape(self) -> Shape:
        return (self.n, self.k)

    @property
    def _count(self) -> int:
        return self.k

    def _dots(self, u: Array, v: Array) -> Array:
        return column_dots(u, v)

    def _sizes(self, a: Array) -> Array:
        return column_sizes(a)


@dataclasses.dataclass(frozen=True)
class ComplexCircle(UnitVectors):
    """The vectors of n complex numbers of modulus 1.

    >>> ro.ComplexCircle(1).dist([1], [1j])
    array(1.57079633)
    """

    n: int

    field = "complex"

    def __post_init__(self) -> None:
        self._check_options("n")

    @property
    def shape(self) -> Shape:
        return (self.n,)

    @property
    def _count(self) -> int:
        return self.n

    def _dots(self, u: Array, v: Array) -> Array:
        return (u.conj() * v).real

    def _sizes(self, a: Array) -> Array:
        return column_sizes(a[..., None, :])[..., 0, :]
