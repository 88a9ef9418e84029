"""The unit sphere."""

import dataclasses

import numpy as np

from ..arrays import Array, Shape, epsilon
from ..linalg.basics import inner, nan_unless, noise_like, norm, normalized, scaled
from ..trees import select
from .base import Manifold


@dataclasses.dataclass(frozen=True)
class Sphere(Manifold):
    """The real or complex vectors of length n and norm 1. Geodesics are great circles.

    The retraction is (x + v) / ‖x + v‖.
    """

    n: int
    field: str = "real"

    def __post_init__(self) -> None:
        self._check_options("n")

    @property
    def shape(self) -> Shape:
        return (self.n,)

    @property
    def _has_two_components(self) -> bool:
        return not self.dim

    @property
    def dim(self) -> int:
        return self._reals * self.n - 1

    @property
    def _reach(self) -> float:
        return 2.0

    def _defect(self, x: Array) -> Array:
        return abs(inner(x, x) - 1)

    def _nearest_point(self, a: Array) -> Array:
        """Every point is nearest to 0."""
        a = normalized(a)
        return self._repair(select(inner(a, a) != 0, a, noise_like(a)))

    def _repair(self, x: Array) -> Array:
        return scaled(1 / np.sqrt(inner(x, x)), x)

    def _step(self, x: Array, v: Array) -> Array:
        return self._repair(x + v)

    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, Array]:
        bend = inner(x, egrad)
        return egrad - scaled(bend, x), bend

    def _project(self, x: Array, a: Array) -> Array:
        return self._gradient(x, a)[0]

    def _hessian(self, x: Array, bend: Array, ehess: Array, v: Array) -> Array:
        return self._project(x, ehess - scaled(bend, v))

    def _inverse_retract(self, x: Array, y: Array) -> Array:
        cosine = inner(x, y)
        return scaled(nan_unless(cosine > 0, 1 / cosine), self._project(x, y - x))

    def _exp(self, x: Array, v: Array) -> Array:
        angle = _angle_of(v)
        return self._repair(scaled(np.cos(angle), x) + scaled(_sinc(angle), v))

    def _dist(self, x: Array, y: Array) -> Array:
        angle = 2 * np.arctan2(norm(y - x), norm(y + x))
        return angle if self.dim else nan_unless(angle < 1, angle)

    def _log(self, x: Array, y: Array) -> Array:
        """From the chord to x or to -x, whichever is shorter. At -x any direction will do."""
        angle = self._dist(x, y)
        way = self._project(x, select(angle < 2, y - x, y + x))
        lost = (angle > 2) & (inner(way, way) < epsilon(x) ** 2)
        way = self._project(x, select(~lost, way, noise_like(x)))
        length = norm(way)
        return scaled(angle / np.where(length == 0, 1, length), way)

    def _parallel_transport(self, x: Array, direction: Array, v: Array) -> Array:
        """A reflection in the geodesic's midpoint."""
        middle = self._exp(x, 0.5 * direction)
        return v - scaled(2 * inner(middle, v), middle)


def _angle_of(v: Array) -> Array:
    """NaN for a step so long that no digit of the angle is left."""
    angle = np.sqrt(inner(v, v))
    return nan_unless(angle * epsilon(v) < 0.01, angle)


def _sinc(angle: Array) -> Array:
    return np.where(angle == 0, 1, np.sin(angle) / angle)
