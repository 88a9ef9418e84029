"""What the groups of square matrices with orthonormal columns have in common."""

import dataclasses
from collections.abc import Callable

import numpy as np

from ..._core.arrays import Array, Shape
from ...linalg.basics import adjoint, eye_like, hermitian_part, nan_unless, norm, skew_part
from ...linalg.decompositions.elimination import unitary_determinant
from ...linalg.decompositions.polar_factors import polish
from ...linalg.decompositions.singular import angle_norm
from ...linalg.functions.general import expm, logm
from ...linalg.functions.logarithm import unitary_log
from ...linalg.functions.series import exponential, smooth_angle_over_sine
from .orthonormal import Frames


@dataclasses.dataclass(frozen=True)
class Group(Frames):
    """A tangent vector at x is x a, with a skew-Hermitian, and its geodesic is x expm(t a)."""

    n: int
    retraction: str = "polar"

    def __post_init__(self) -> None:
        self._check_options("n")

    @property
    def shape(self) -> Shape:
        return (self.n, self.n)

    def _normal_part(self, s: Array) -> Array:
        return hermitian_part(s)

    def _exp(self, x: Array, v: Array) -> Array:
        return self._repair(x @ exponential(skew_part(adjoint(x) @ v)))

    def _generator(self, x: Array, y: Array) -> Array:
        """A shortest a with x expm(a) = y. Working from y - x makes it exactly 0 at y = x."""
        return unitary_log(polish(eye_like(x) + adjoint(x) @ (y - x)))

    def _log(self, x: Array, y: Array) -> Array:
        return x @ self._generator(x, y)

    def _dist(self, x: Array, y: Array) -> Array:
        """The singular values of (x + y) / 2 are the cosines of half the angles of xᴴy."""
        return 2 * angle_norm(self._half_cosines, self._half_dist, x, y)

    def _half_cosines(self, x: Array, y: Array) -> Array:
        mean = 0.5 * (x + y)
        return (
            mean
            if self.field == "complex"
            else nan_unless(unitary_determinant(adjoint(x) @ y) > 0, mean)
        )

    def _half_dist(self, x: Array, y: Array) -> Array:
        return 0.5 * norm(self._generator(x, y))

    def _parallel_transport(self, x: Array, direction: Array, v: Array) -> Array:
        half = exponential(0.5 * skew_part(adjoint(x) @ direction))
        return x @ half @ (adjoint(x) @ v) @ half

    def _differentiable(self, formula: str) -> Callable[..., Array] | None:
        def log(x: Array, y: Array) -> Array:
            u = adjoint(x) @ y
            if self.shape != (3, 3) or self.field == "complex":
                return x @ skew_part(logm(u))
            axis, cosine = skew_part(u), (np.trace(u) - 1) / 2
            return smooth_angle_over_sine(np.sum(axis * axis) / 2, cosine) * (x @ axis)

        if formula == "_exp":
            return lambda x, v: x @ expm(skew_part(adjoint(x) @ v))
        return log if formula == "_log" else super()._differentiable(formula)
