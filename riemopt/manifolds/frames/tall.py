"""What the manifolds share whose points are n x k matrices with k at most n."""

import dataclasses

import numpy as np

from ..._core.arrays import Array, Shape
from ...linalg.basics import adjoint, inner, skew_part
from ..machinery.base import Manifold


@dataclasses.dataclass(frozen=True)
class Tall(Manifold):
    n: int
    k: int
    field: str = "real"

    def __post_init__(self) -> None:
        self._check_options("n", "k")
        if self.k > self.n:
            raise ValueError(f"k is {self.k}; expected at most n, which is {self.n}")

    @property
    def shape(self) -> Shape:
        return (self.n, self.k)


def slope_along_bases(x: Array, egrad: Array) -> Array:
    """How fast a cost changes from x to x q, for a unitary q near the identity."""
    spin = skew_part(adjoint(x) @ egrad)
    return np.sqrt(inner(spin, spin))
