"""Great circles, for an array that is one or many unit vectors."""

import abc
import math
from collections.abc import Callable

import numpy as np

from ..._core.arrays import Array, epsilon, tiny
from ...linalg.basics import largest, nan_unless, noise_like, norm
from ...linalg.functions.series import smooth_angle_over_sine, smooth_cos_and_sinc
from ..machinery.base import Manifold


class UnitVectors(Manifold):
    """The retraction scales each vector of x + v to length 1, and distances add in squares."""

    @abc.abstractmethod
    def _dots(self, u: Array, v: Array) -> Array:
        """Re uᴴv for each vector, shaped to broadcast against u."""

    @abc.abstractmethod
    def _sizes(self, a: Array) -> Array:
        """`safe_size` of each vector, shaped likewise."""

    @property
    @abc.abstractmethod
    def _count(self) -> int:
        """How many unit vectors a point has."""

    @property
    def dim(self) -> int:
        return self._reals * math.prod(self.shape) - self._count

    @property
    def _reach(self) -> float:
        return 2 * math.sqrt(self._count)

    def _lengths(self, a: Array) -> Array:
        """Of chords, which are at most 2, and can be raised out of reach of underflow."""
        gain = 0.125 / tiny(a) ** 0.5
        raised = gain * a
        return np.sqrt(self._dots(raised, raised)) * (1 / gain)

    def _unit(self, a: Array) -> Array:
        return a * (1 / np.sqrt(self._dots(a, a)))

    def _defect(self, x: Array) -> Array:
        return largest(self._dots(x, x) - 1)

    def _nearest_point(self, a: Array) -> Array:
        """Every point is nearest to 0."""
        a = a * (1 / self._sizes(a))
        return self._repair(np.where(self._dots(a, a) != 0, a, noise_like(a)))

    def _repair(self, x: Array) -> Array:
        return self._unit(x)

    def _step(self, x: Array, v: Array) -> Array:
        return self._repair(x + v)

    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, Array]:
        weingarten = self._dots(x, egrad)
        return egrad - weingarten * x, weingarten

    def _project(self, x: Array, a: Array) -> Array:
        return self._gradient(x, a)[0]

    def _hessian(self, x: Array, weingarten: Array, ehess: Array, v: Array) -> Array:
        return self._project(x, ehess - weingarten * v)

    def _inverse_retract(self, x: Array, y: Array) -> Array:
        cosines = self._dots(x, y)
        return np.where(cosines > 0, 1 / cosines, np.nan) * self._project(x, y - x)

    def _exp(self, x: Array, v: Array) -> Array:
        angles = np.sqrt(self._dots(v, v))
        angles = np.where(angles * epsilon(v) < 0.01, angles, np.nan)  # else no digit is left
        return self._repair(
            np.cos(angles) * x + np.where(angles == 0, 1, np.sin(angles) / angles) * v
        )

    def _angles(self, x: Array, y: Array) -> Array:
        chord, across = self._lengths(y - x), self._lengths(y + x)
        # arctan2(inf, inf) is a finite angle.
        angles = 2 * np.arctan2(chord, np.where(chord + across < math.inf, across, np.nan))
        return angles if self.dim else nan_unless(largest(angles) < 1, angles)

    def _dist(self, x: Array, y: Array) -> Array:
        return (largest if self._count == 1 else norm)(self._angles(x, y))

    def _log(self, x: Array, y: Array) -> Array:
        """From the chord to x or to -x, whichever is shorter. At -x any direction will do."""
        angles = self._angles(x, y)
        way = self._project(x, np.where(angles < 2, y - x, y + x))
        lost = (angles > 2) & (self._dots(way, way) < epsilon(x) ** 2)
        way = self._project(x, np.where(lost, noise_like(x), way))
        lengths = self._lengths(way)
        return angles / np.where(lengths == 0, 1, lengths) * way

    def _parallel_transport(self, x: Array, direction: Array, v: Array) -> Array:
        """A reflection in the geodesic's midpoint."""
        middle = self._exp(x, 0.5 * direction)
        return v - 2 * self._dots(middle, v) * middle

    def _differentiable(self, formula: str) -> Callable[..., Array] | None:
        def exp(x: Array, v: Array) -> Array:
            cos, sinc = smooth_cos_and_sinc(self._dots(v, v))
            return self._repair(cos * x + sinc * v)

        def log(x: Array, y: Array) -> Array:
            way = self._project(x, y - x)
            return smooth_angle_over_sine(self._dots(way, way), self._dots(x, y)) * way

        formulas: dict[str, Callable] = {"_exp": exp, "_log": log, "_retract": self._step}
        return formulas.get(formula) or super()._differentiable(formula)
