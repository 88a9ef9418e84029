"""What the manifolds of matrices with orthonormal columns have in common."""

import abc
import dataclasses
import math

import numpy as np

from ..arrays import Array, Shape, whole_number
from ..linalg.basics import adjoint, inner
from ..linalg.polar import gram_excess, orthonormalize, polar_factor, polish
from .base import Manifold


@dataclasses.dataclass(frozen=True)
class Frames(Manifold):
    """Points are n x k matrices with xᵀx = I. The retraction is the polar factor of x + v."""

    n: int
    k: int

    def __post_init__(self) -> None:
        for name in ("n", "k"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), 1))
        if self.k > self.n:
            raise ValueError(f"k is {self.k}; expected at most n, which is {self.n}")

    @property
    def shape(self) -> Shape:
        return (self.n, self.k)

    @property
    def _reach(self) -> float:
        return math.sqrt(self.k)

    @abc.abstractmethod
    def _normal_part(self, s: Array) -> Array:
        """The part of a k x k matrix s for which x s is normal to the tangent space at x."""

    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, Array]:
        bend = self._normal_part(adjoint(x) @ egrad)
        return egrad - x @ bend, bend

    def _project(self, x: Array, a: Array) -> Array:
        return self._gradient(x, a)[0]

    def _hessian(self, x: Array, bend: Array, ehess: Array, v: Array) -> Array:
        return self._project(x, ehess - v @ bend)

    def _defect(self, x: Array) -> Array:
        excess = gram_excess(x)
        return np.sqrt(inner(excess, excess) / self.k)

    def _nearest_point(self, a: Array) -> Array:
        return polar_factor(a)

    def _step(self, x: Array, v: Array) -> Array:
        return orthonormalize(x + v, 1.0)  # (x + v)ᵀ(x + v) = I + vᵀv

    def _repair(self, x: Array) -> Array:
        return polish(x)
