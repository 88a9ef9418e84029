"""Hyperbolic space of curvature -1, in two models, from formulas in which nothing cancels."""

import dataclasses
import math

import numpy as np

from .._core.arrays import Array, Shape, epsilon
from .._core.trees import spread
from ..compiler import choose, when
from ..linalg.basics import inner, largest, nan_unless, norm, scaled
from .machinery.curved import Curved


@dataclasses.dataclass(frozen=True)
class _Hyperbolic(Curved):
    """The retraction is `exp`, and the transport is the parallel one."""

    n: int

    def __post_init__(self) -> None:
        self._check_options("n")

    @property
    def dim(self) -> int:
        return self.n

    @property
    def _reach(self) -> float:
        return 8.0

    def _retract(self, x: Array, v: Array) -> Array:
        return self._exp(x, v)

    def _inverse_retract(self, x: Array, y: Array) -> Array:
        return self._log(x, y)


def _over(numerator: Array, length: Array, limit: float = 1) -> Array:
    return np.where(length == 0, limit, numerator / length)


def _gap(x: Array) -> Array:
    """1 - ‖x‖², or NaN outside of the ball."""
    gap = 1 - inner(x, x)
    return np.where(gap > 0, gap, np.nan)


def _reflected(mirror: Array, v: Array) -> Array:
    unit = scaled(_over(1, norm(mirror), 0), mirror)
    return v - scaled(2 * inner(unit, v), unit)


class PoincareBall(_Hyperbolic):
    """The vectors of length n and norm under 1, with the metric 4 uᵀv / (1 - ‖x‖²)².

    The maps are Möbius sums (Ungar, Analytic Hyperbolic Geometry, 2005), written in y - x.

    >>> ro.PoincareBall(1).dist([0], [np.tanh(1)])
    array(2.)
    """

    @property
    def shape(self) -> Shape:
        return (self.n,)

    def _defect(self, x: Array) -> Array:
        return np.where(_gap(x) > 0, 0 * largest(x), math.inf)

    def _nearest_point(self, a: Array) -> Array:
        return scaled(np.where(_gap(a) > 0, 1, (1 - 8 * epsilon(a)) / norm(a)), a)

    def _uniform_point(self, gaussian: Array) -> Array:
        return self._exp(0 * gaussian, 0.5 / math.sqrt(self.n) * gaussian)

    def _project(self, x: Array, a: Array) -> Array:
        return a.copy()

    def _inner(self, x: Array, u: Array, v: Array) -> Array:
        return inner(u, v) * (2 / _gap(x)) ** 2

    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, Array]:
        return scaled((0.5 * _gap(x)) ** 2, egrad), 1 * egrad

    def _lower(self, x: Array, v: Array) -> Array:
        return scaled((2 / _gap(x)) ** 2, v)

    def _whiten(self, x: Array, v: Array) -> Array:
        return scaled(2 / _gap(x), v)

    def _unwhiten(self, x: Array, a: Array) -> Array:
        return scaled(0.5 * _gap(x), a)

    def _hessian(self, x: Array, weingarten: Array, ehess: Array, v: Array) -> Array:
        half = 0.5 * _gap(x)
        correction = (
            scaled(inner(x, weingarten), v)
            - scaled(inner(x, v), weingarten)
            - scaled(inner(v, weingarten), x)
        )
        return scaled(half, scaled(half, ehess) + correction)

    def _exp(self, x: Array, v: Array) -> Array:
        gap, length = _gap(x), np.sqrt(inner(v, v))
        reach = np.tanh(length / gap)
        z = scaled(_over(reach, length, 0), v)
        below = inner(x + z, x + z) + gap / np.cosh(length / gap) ** 2
        y = x + scaled(gap / below, z + scaled(reach * reach, x))
        return nan_unless(_gap(y) > 0, y)

    def _dist(self, x: Array, y: Array) -> Array:
        return 2 * np.arcsinh(norm(y - x) / np.sqrt(_gap(x) * _gap(y)))

    def _heading(self, x: Array, y: Array) -> Array:
        chord = y - x
        return scaled(_gap(x), chord) - scaled(inner(chord, chord), x)

    def _log(self, x: Array, y: Array) -> Array:
        heading = self._heading(x, y)
        return scaled(_over(0.5 * _gap(x) * self._dist(x, y), norm(heading)), heading)

    def _transport(self, x: Array, y: Array, v: Array) -> Array:
        """A geodesic is a circular arc, so two reflections turn its first direction to its last."""
        return scaled(_gap(y) / _gap(x), _reflected(y - x, _reflected(self._heading(x, y), v)))

    def _parallel_transport(self, x: Array, direction: Array, v: Array) -> Array:
        y = self._exp(x, direction)
        length = norm(direction)
        chord = direction + scaled(length * np.tanh(length / _gap(x)), x)
        return scaled(_gap(y) / _gap(x), _reflected(chord, _reflected(direction, v)))


def _joined(time: Array, x: Array) -> Array:
    """x with another first coordinate."""
    if choose(x, "library", "products") == "products":
        return np.where(x.recorder.lift(np.arange(len(x), dtype=np.int32)) == 0, time, x)
    joined = x.copy()
    joined[:, 0] = time
    return joined


def _space(x: Array) -> Array:
    return _joined(0, x)


def _time(space: Array) -> Array:
    return np.sqrt(1 + inner(space, space))


def _on_upper_sheet(x: Array) -> Array:
    return (x[..., 0] > 0) & (x[..., 0] < math.inf)


class Hyperboloid(_Hyperbolic):
    """The vectors (t, s) of length n + 1 with t = sqrt(1 + ‖s‖²), with Minkowski's metric.

    Far out, t² - ‖s‖² has no digits left. So every map reads s alone, and lets t follow:
    `nearest_point` and `project` keep s.

    >>> ro.Hyperboloid(1).dist([1, 0], [np.cosh(2), np.sinh(2)])
    array(2.)
    """

    @property
    def shape(self) -> Shape:
        return (self.n + 1,)

    def _defect(self, x: Array) -> Array:
        y = self._nearest_point(x)
        return largest(x - y) / largest(y)

    def _nearest_point(self, a: Array) -> Array:
        return _joined(_time(_space(a)), a)

    def _uniform_point(self, gaussian: Array) -> Array:
        return self._nearest_point(gaussian / math.sqrt(self.n))

    def _project(self, x: Array, a: Array) -> Array:
        s = _space(x)
        return _joined(inner(s, a) / _time(s), np.broadcast_to(a, x.shape))

    def _whiten(self, x: Array, v: Array) -> Array:
        """v in an orthonormal frame: its part along s is divided by t."""
        s, v = _space(x), _space(v)
        t = _time(s)
        return v - scaled(inner(s, v) / (t * (t + 1)), s)

    def _unwhiten(self, x: Array, a: Array) -> Array:
        s = _space(x)
        return self._project(x, a + scaled(inner(s, a) / (_time(s) + 1), s))

    def _inner(self, x: Array, u: Array, v: Array) -> Array:
        left = self._whiten(x, u)
        return inner(left, left if v is u else self._whiten(x, v))

    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, Array]:
        weingarten = inner(x, egrad)
        return self._project(x, egrad + scaled(weingarten, x)), weingarten

    def _lower(self, x: Array, v: Array) -> Array:
        return _joined(-v[..., 0], v)

    def _hessian(self, x: Array, weingarten: Array, ehess: Array, v: Array) -> Array:
        return self._gradient(x, ehess)[0] + scaled(weingarten, v)

    def _exp(self, x: Array, v: Array) -> Array:
        length = self._norm(x, v)
        y = scaled(np.cosh(length), x) + scaled(_over(np.sinh(length), length), v)
        return self._nearest_point(y)

    def _half_sinh(self, x: Array, y: Array) -> Array:
        """sinh(d / 2), as the hypotenuse of a radial and an angular term."""
        p, q = _space(x), _space(y)
        a, b, chord = np.sqrt(inner(p, p)), np.sqrt(inner(q, q)), p - q
        gain = _over(inner(chord, p + q), a + b, 0)  # a - b
        sinh = _over(gain * (a + b), a * np.sqrt(1 + b * b) + b * np.sqrt(1 + a * a), 0)
        radial = sinh / np.sqrt(2 + 2 * np.sqrt(1 + sinh * sinh))  # of half the radii's difference
        near, far = np.minimum(a, b), np.maximum(a, b)
        correction = chord - scaled(_over(gain, near, 0), np.where(spread(a < b, p), p, q))
        length = np.hypot(radial, 0.5 * np.sqrt(_over(near, far, 0)) * norm(correction))
        return nan_unless(_on_upper_sheet(x) & _on_upper_sheet(y), length)

    def _quick_half_sinh(self, x: Array, y: Array) -> Array:
        """From cosh(d) - 1, for the members where that loses under three bits."""
        p, q = _space(x), _space(y)
        times = np.sqrt((1 + inner(p, p)) * (1 + inner(q, q)))
        excess = times - inner(p, q) - 1
        fine = (8 * excess > times) & _on_upper_sheet(x) & _on_upper_sheet(y)
        return when(~fine, _careful_half_sinh, np.sqrt(0.5 * excess), self, x, y)

    def _dist(self, x: Array, y: Array) -> Array:
        return 2 * np.arcsinh(self._quick_half_sinh(x, y))

    def _log(self, x: Array, y: Array) -> Array:
        half = self._quick_half_sinh(x, y)
        share = _over(np.arcsinh(half), half * np.sqrt(1 + half * half))  # d / sinh(d)
        return self._project(x, scaled(share, y - x - scaled(2 * half * half, x)))

    def _transport(self, x: Array, y: Array, v: Array) -> Array:
        half = self._half_sinh(x, y)
        heading = y - x - scaled(2 * half * half, x)
        return self._project(
            y, v + scaled(self._inner(x, heading, v) / (2 + 2 * half * half), x + y)
        )

    def _parallel_transport(self, x: Array, direction: Array, v: Array) -> Array:
        return self._transport(x, self._exp(x, direction), v)


def _careful_half_sinh(_: Array, m: Hyperboloid, x: Array, y: Array) -> Array:
    return m._half_sinh(x, y)
