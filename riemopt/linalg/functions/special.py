"""SciPy's special functions of real numbers, from formulas that kernels can run.

The series are those of the NIST Digital Library of Mathematical Functions, sections 5.11, 5.15,
7.6, 10.25 and 10.40.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.arrays import Array
from ...compiler import floats, implements, lifted, like_first, primitive
from .series import horner

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_SHIFT = 10
"""From here on Stirling's series has all the digits."""

_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)


@functools.cache
def _erfcx_fit() -> list[float]:
    """Of (1 + x) erfcx(x), in t = (x - 3) / (x + 3)."""
    from scipy.special import erfcx

    def function(t: Array) -> Array:
        x = 3 * (1 + t) / (1 - t)
        return (1 + x) * erfcx(x)

    return np.polynomial.chebyshev.chebinterpolate(function, 26).tolist()


@primitive(like_first)
def _erfcx(x: Array) -> Array:
    """exp(x²) erfc(x) for x >= 0, by Clenshaw's recurrence."""
    t, (first, *rest) = 1 - 6 / (x + 3), _erfcx_fit()
    last, before = 0 * t, 0 * t
    for c in reversed(rest):
        last, before = 2 * t * last - before + c, last
    return (t * last - before + first) / (1 + x)


_erfcx.reversed_by(lambda i, g, y, x: g[0] * (2 * x * y[0] - 2 / _ROOT_PI))


@primitive(like_first)
def _erfc(x: Array) -> Array:
    tail = np.exp(-x * x) * _erfcx(abs(x))
    return np.where(x < 0, 2 - tail, tail)


@primitive(like_first)
def _erf(x: Array) -> Array:
    terms = [2 / _ROOT_PI * (-1) ** j / (math.factorial(j) * (2 * j + 1)) for j in range(19)]
    return np.where(abs(x) < 1, x * horner(x * x, terms), np.sign(x) * (1 - _erfc(abs(x))))


_erf.reversed_by(lambda i, g, y, x: g[0] * (2 / _ROOT_PI) * np.exp(-x * x))
_erfc.reversed_by(lambda i, g, y, x: g[0] * (-2 / _ROOT_PI) * np.exp(-x * x))


def _log_ndtr(x: Array) -> Array:
    left = np.log(_erfcx(-x / _ROOT_2) / 2) - x * x / 2
    return np.where(x < 0, left, np.log1p(-_erfc(x / _ROOT_2) / 2))


@primitive(like_first)
def _log_gamma(x: Array, order: int) -> Array:
    """That derivative of log Γ(x), for x > 0."""
    z, sign = x + _SHIFT, (-1) ** order
    terms = [
        b * math.factorial(2 * j + order) / math.factorial(2 * j + 2)
        for j, b in enumerate(_BERNOULLI)
    ]
    tail = sign * horner(1 / (z * z), terms) / z ** (order + 1)
    if order == 0:
        steps = sum(np.log((x + j) / z) for j in range(_SHIFT))
        return (x - 0.5) * np.log(z) - z + 0.5 * math.log(2 * math.pi) + tail - steps
    steps = sum((x + j) ** -order for j in range(_SHIFT)) + 0.5 * z**-order
    head = np.log(z) if order == 1 else sign * math.factorial(order - 2) * z ** (1 - order)
    return head + tail + sign * math.factorial(order - 1) * steps


_log_gamma.reversed_by(lambda i, g, y, x, order: g[0] * _log_gamma(x, order=order + 1))


def _gammaln(x: Array) -> Array:
    turn = math.pi * (x - np.floor(x))
    reflected = math.log(math.pi) - np.log(np.sin(turn)) - _log_gamma(1 - x, order=0)
    return np.where(x > 0, _log_gamma(x, order=0), reflected)


def _digamma(x: Array) -> Array:
    reflected = _log_gamma(1 - x, order=1) - math.pi / np.tan(math.pi * (x - np.floor(x)))
    return np.where(x > 0, _log_gamma(x, order=1), reflected)


@primitive(like_first)
def _bessel(x: Array, order: int) -> Array:
    """The modified Bessel function I of this order."""
    ratios = [25 / (j * (j + order)) for j in range(1, 45)]  # in x / 10, to stay in range
    near = horner((x / 10) ** 2, np.cumprod([1 / math.factorial(order), *ratios]).tolist())
    ratios = [((2 * j - 1) ** 2 - 4 * order**2) / (8 * j) for j in range(1, 22)]
    far = horner(1 / abs(x), np.cumprod([1, *ratios]).tolist())
    far = far * np.exp(abs(x) - 0.5 * np.log(2 * math.pi * abs(x))) * np.sign(x) ** order
    return np.where(abs(x) < 22, near * (x / 2) ** order, far)


@_bessel.reversed_by
def _bessel_reverse(i: int, g: list, _: tuple, x: Array, order: int) -> Array:
    return g[0] * (_bessel(x, order=abs(order - 1)) + _bessel(x, order=order + 1)) / 2


def _huber(delta: Array, r: Array) -> Array:
    size = np.where(abs(r) <= delta, r * r / 2, delta * (abs(r) - delta / 2))
    return np.where(delta < 0, math.inf, size)


def _times(x: Array, logarithm: Array) -> Array:
    """Their product, which is 0 where x is, even beside an infinity."""
    return np.where((x == 0) & np.isinf(logarithm), 0, x * logarithm)


_FORMULAS: dict[str, Callable[..., Array]] = {
    "expit": lambda x: np.exp(-np.logaddexp(0, -x)),
    "log_expit": lambda x: -np.logaddexp(0, -x),
    "logit": lambda p: np.log(p / (1 - p)),
    "erf": _erf,
    "erfc": _erfc,
    "ndtr": lambda x: _erfc(-x / _ROOT_2) / 2,
    "log_ndtr": _log_ndtr,
    "gammaln": _gammaln,
    "betaln": lambda a, b: _gammaln(a) + _gammaln(b) - _gammaln(a + b),
    "psi": _digamma,
    "i0": lambda x: _bessel(x, order=0),
    "i1": lambda x: _bessel(x, order=1),
    "xlogy": lambda x, y: _times(x, np.log(y)),
    "xlog1py": lambda x, y: _times(x, np.log1p(y)),
    "entr": lambda x: np.where(x < 0, -math.inf, -_times(x, np.log(x))),
    "huber": _huber,
    "pseudo_huber": lambda delta, r: r * r / (1 + np.hypot(1, r / delta)),
}


def _of_reals(formula: Callable[..., Array], *operands: Any) -> Array:
    arrays = [floats(a) for a in lifted(operands)]
    if arrays[0].dtype.char not in "fd":
        raise NotImplementedError(f"dtype {arrays[0].dtype}")
    return formula(*arrays)


for _name, _formula in _FORMULAS.items():
    implements(f"scipy.special.{_name}")(functools.partial(_of_reals, _formula))
implements("i0")(functools.partial(_of_reals, _FORMULAS["i0"]))
