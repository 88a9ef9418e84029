"""What the manifolds of matrices with orthonormal columns have in common."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from ..._core.arrays import Array
from ...linalg.basics import adjoint
from ...linalg.decompositions.orthonormal import measured
from ...linalg.decompositions.polar_factors import (
    orthonormalize,
    polar_factor,
    polish,
    unitary_factor,
)
from ..machinery.base import Manifold
from .retractions import RETRACTIONS
from .tall import Tall


class Frames(Manifold):
    """Points are n x k matrices with xᴴx = I.

    Normal vectors are x s, for the s that `_normal_part` keeps. So the projection is
    P(a) = a - x normal(xᴴa), and the Hessian is P(ehess - v normal(xᴴ egrad)) (Boumal, An
    Introduction to Optimization on Smooth Manifolds, 2023, sections 7.3 and 9.16).
    """

    n: int
    retraction: str

    _choices: ClassVar = {**Manifold._choices, "retraction": ("polar", "qr", "exp", "cayley")}

    @abc.abstractmethod
    def _normal_part(self, s: Array) -> Array: ...

    @property
    def _reach(self) -> float:
        return math.sqrt(self.shape[1])

    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, Array]:
        weingarten = self._normal_part(adjoint(x) @ egrad)
        return egrad - x @ weingarten, weingarten

    def _project(self, x: Array, a: Array) -> Array:
        return self._gradient(x, a)[0]

    def _hessian(self, x: Array, weingarten: Array, ehess: Array, v: Array) -> Array:
        return self._project(x, ehess - v @ weingarten)

    def _defect(self, x: Array) -> Array:
        return np.sqrt(measured(x).error / self.shape[1])

    def _nearest_point(self, a: Array) -> Array:
        return polar_factor(a)

    def _repair(self, x: Array) -> Array:
        return polish(x)

    def _retract(self, x: Array, v: Array) -> Array:
        return (
            self._exp(x, v)
            if self.retraction == "exp"
            else RETRACTIONS[self.retraction].forward(x, v)
        )

    def _inverse_retract(self, x: Array, y: Array) -> Array:
        return (
            self._log(x, y)
            if self.retraction == "exp"
            else RETRACTIONS[self.retraction].backward(x, y)
        )

    def _differentiable(self, formula: str) -> Callable[..., Array] | None:
        if formula == "_retract" and self.retraction == "exp":
            return self._differentiable("_exp")
        if formula == "_retract" and self.retraction == "polar":
            return lambda x, v: unitary_factor(x + v)
        return super()._differentiable(formula)

    def _step(self, x: Array, v: Array) -> Array:
        if self.retraction == "polar":
            return orthonormalize(x + v, 1.0)  # (x + v)ᴴ(x + v) = I + vᴴv
        return Frames._retract(self, x, v)


@dataclasses.dataclass(frozen=True)
class RectangularFrames(Tall, Frames):
    retraction: str = "polar"
