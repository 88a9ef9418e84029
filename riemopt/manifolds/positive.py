"""Arrays with positive entries, and the open simplex."""

import dataclasses
import math

import numpy as np

from .._core.arrays import Array, Shape, epsilon, tiny
from .._core.trees import spread
from ..compiler import over_last, when, while_loop
from ..linalg.basics import inner, largest, nan_unless
from .euclidean import checked_sides
from .machinery.curved import Curved
from .spheres.sphere import Sphere

_LEAST_SHARE_OF_ROOT = 0.01


def _is_positive(x: Array) -> Array:
    faults = (~((x > 0) & (x < math.inf))).astype(x.dtype)
    return inner(faults, faults) == 0


def _inside(x: Array) -> Array:
    return nan_unless(_is_positive(x), x)


def _log_difference(_: Array, x: Array, y: Array) -> Array:
    """For a ratio that overflows, and for entries that are not positive."""
    return np.log(_inside(y)) - np.log(_inside(x))


@dataclasses.dataclass(frozen=True, init=False)
class Positive(Curved):
    """The real arrays of one shape with positive entries, with the metric Σ u v / x².

    It is flat in log(x), so the boundary is infinitely far. The retraction is `exp`.

    >>> ro.Positive(1).dist([1], [np.e])
    array(1.)
    """

    sides: Shape

    def __init__(self, *shape: int) -> None:
        vars(self).update(sides=checked_sides(type(self), shape))

    @property
    def shape(self) -> Shape:
        return self.sides

    @property
    def dim(self) -> int:
        return math.prod(self.sides)

    def _defect(self, x: Array) -> Array:
        return np.where(_is_positive(x), 0 * largest(x), math.inf)

    def _nearest_point(self, a: Array) -> Array:
        return np.where(a <= 0, spread(np.maximum(epsilon(a) * largest(a), tiny(a)), a), a)

    def _uniform_point(self, gaussian: Array) -> Array:
        return np.exp(0.5 * gaussian)

    def _project(self, x: Array, a: Array) -> Array:
        return a.copy()

    def _inner(self, x: Array, u: Array, v: Array) -> Array:
        return inner(u / x, v / x)

    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, Array]:
        return x * (x * egrad), x * egrad

    def _lower(self, x: Array, v: Array) -> Array:
        return v / x / x

    def _whiten(self, x: Array, v: Array) -> Array:
        return v / x

    def _unwhiten(self, x: Array, a: Array) -> Array:
        return x * a

    def _repair(self, x: Array) -> Array:
        """The gradient holds squares of the entries, so none may be too far below the largest."""
        return np.maximum(x, spread(tiny(x) ** 0.4 * np.minimum(largest(x), 1), x))

    def _step(self, x: Array, v: Array) -> Array:
        """`exp`, but growing only as its second-order part does.

        Near the boundary a cost is linear in x, so the quadratic model then holds for long steps.
        """
        rate = v / x
        return _inside(
            self._repair(x * np.where(rate > 0, 1 + rate * (1 + 0.5 * rate), np.exp(rate)))
        )

    def _nudged(self, x: Array, v: Array) -> Array:
        """To second order, so that a tiny entry can be nudged by many times its size."""
        return x + v * (1 + 0.5 * (v / x))

    def _nudged_back(self, x: Array, v: Array, y: Array, w: Array) -> Array:
        return w / y * (x / y) * (x + v)

    def _hessian(self, x: Array, weingarten: Array, ehess: Array, v: Array) -> Array:
        return x * (x * ehess) + weingarten * v

    def _exp(self, x: Array, v: Array) -> Array:
        return _inside(x * np.exp(v / x))

    def _log_ratios(self, x: Array, y: Array) -> Array:
        low = np.minimum(x, y)
        size = np.log1p(abs(y - x) * (1 / np.where(low > 0, low, 1)))
        ratios = np.where(low > 0, np.where(y < x, -size, size), np.nan)
        return when(~np.isfinite(inner(ratios, ratios)), _log_difference, ratios, x, y)

    def _log(self, x: Array, y: Array) -> Array:
        return x * self._log_ratios(x, y)

    def _dist(self, x: Array, y: Array) -> Array:
        ratios = self._log_ratios(x, y)
        return np.sqrt(inner(ratios, ratios))

    def _transport(self, x: Array, y: Array, v: Array) -> Array:
        return v / x * y

    def _parallel_transport(self, x: Array, direction: Array, v: Array) -> Array:
        return v * np.exp(direction / x)

    _retract, _inverse_retract = _exp, _log


def _total(a: Array) -> Array:
    return over_last("sum", a)[..., None]


@dataclasses.dataclass(frozen=True)
class Simplex(Curved):
    """The vectors of n positive entries that add up to 1, with Fisher's metric Σ u v / x.

    2 sqrt(x) lies on a sphere of radius 2, whose geodesics these are: `exp` is NaN for one that
    leaves. The retraction, x exp(v / x) over its sum, never does.

    >>> ro.Simplex(2).nearest_point([0.5, 1])
    array([0.25, 0.75])
    """

    n: int

    def __post_init__(self) -> None:
        self._check_options("n")

    @property
    def shape(self) -> Shape:
        return (self.n,)

    @property
    def dim(self) -> int:
        return self.n - 1

    @property
    def _reach(self) -> float:
        return 1.0

    def _boundary_distance(self, x: Array) -> Array:
        return 2 / np.sqrt(largest(1 / x))

    def _defect(self, x: Array) -> Array:
        return np.where(_is_positive(x), largest(_total(x) - 1), math.inf)

    def _repair(self, x: Array) -> Array:
        return np.maximum(x / _total(x), tiny(x) ** 0.5)

    def _nearest_point(self, a: Array) -> Array:
        """Michelot's method (J. Optim. Theory Appl. 50, 1986). Entries that it cuts become eps."""
        a = a - a.max(-1, keepdims=True)
        count = self.n + 0 * _total(a)
        level = while_loop(_cuts_more, _cut, ((_total(a) - 1) / count, count, count + 1), a)[0]
        return self._repair(np.where(a <= level, epsilon(a), a - level))

    def _uniform_point(self, gaussian: Array) -> Array:
        return self._repair(np.exp(0.5 * gaussian))

    def _project(self, x: Array, a: Array) -> Array:
        return a - _total(a) * x

    def _inner(self, x: Array, u: Array, v: Array) -> Array:
        return inner(u / x, v)

    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, Array]:
        centred = egrad - _total(x * egrad)
        return x * centred, centred

    def _lower(self, x: Array, v: Array) -> Array:
        return v / x

    def _whiten(self, x: Array, v: Array) -> Array:
        return v / np.sqrt(x)

    def _unwhiten(self, x: Array, a: Array) -> Array:
        return self._project(x, np.sqrt(x) * a)

    def _step(self, x: Array, v: Array) -> Array:
        """Along the sphere of sqrt(x), on which a minimum on the boundary is an ordinary one.

        An entry that would cross the boundary stops short of it. One that is as good as 0 beside
        its step grows whatever the step's sign, as it does on the sphere.
        """
        root = 1 + 0.5 * (v / x)
        root = np.maximum(np.maximum(root, -root - 1 / _LEAST_SHARE_OF_ROOT), _LEAST_SHARE_OF_ROOT)
        return self._repair(x * root * root)

    def _nudged(self, x: Array, v: Array) -> Array:
        """On that sphere exactly, since even a nudge may be longer than an entry."""
        root = 1 + 0.5 * (v / x)
        return self._repair(x * root * root)

    def _nudged_back(self, x: Array, v: Array, y: Array, w: Array) -> Array:
        return self._project(x, w / y * (x + 0.5 * v))

    def _hessian(self, x: Array, weingarten: Array, ehess: Array, v: Array) -> Array:
        return self._project(x, x * ehess + 0.5 * weingarten * v)

    def _retract(self, x: Array, v: Array) -> Array:
        rates = v / x
        grown = x * np.exp(rates - over_last("max", rates)[..., None])
        return self._repair(grown)

    def _inverse_retract(self, x: Array, y: Array) -> Array:
        return self._project(x, Positive(self.n)._log(x, y))

    def _exp(self, x: Array, v: Array) -> Array:
        root = np.sqrt(x)
        short = self._inner(x, v, v) < math.pi**2
        return nan_unless(short, _inside(Sphere(self.n)._exp(root, 0.5 * v / root))) ** 2

    def _log(self, x: Array, y: Array) -> Array:
        root = np.sqrt(_inside(x))
        return 2 * root * Sphere(self.n)._log(root, np.sqrt(_inside(y)))

    def _dist(self, x: Array, y: Array) -> Array:
        return 2 * Sphere(self.n)._dist(np.sqrt(_inside(x)), np.sqrt(_inside(y)))

    def _transport(self, x: Array, y: Array, v: Array) -> Array:
        return self._project(y, v * np.sqrt(y / x))

    def _parallel_transport(self, x: Array, direction: Array, v: Array) -> Array:
        root = np.sqrt(x)
        carried = Sphere(self.n)._parallel_transport(root, 0.5 * direction / root, v / root)
        return carried * np.sqrt(self._exp(x, direction))


def _cuts_more(state: tuple, _: Array) -> Array:
    return (state[1] < state[2])[..., 0]


def _cut(state: tuple, a: Array) -> tuple:
    level, count, _ = state
    kept = _total(np.where(a > level, np.ones_like(a), 0))
    return (_total(np.where(a > level, a, 0)) - 1) / kept, kept, count
