"""Matrix functions from polynomials, which need only products and take repeated eigenvalues."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ..._core.arrays import Array, epsilon, real_dtype
from ...compiler import jit, while_loop
from ..basics import eye_like, norm, root_bound, scaled


def polynomials(a: Array, square: Array, *coefficients: Sequence[float]) -> list[Array]:
    """Each polynomial, lowest coefficient first, at `a`, whose square is given.

    Horner's rule in a³ (Paterson and Stockmeyer, SIAM J. Comput. 2, 1973).
    """
    cube, values, real = square @ a, [], real_dtype(a.dtype).type
    for terms in coefficients:
        powers, weights = (eye_like(a), a, square, cube), tuple(map(real, terms))
        top = (len(terms) - 2) // 3 * 3  # the leading block has two to four terms
        value = _combination(weights[top:], powers)
        for start in reversed(range(0, top, 3)):
            value = _combination(weights[start : start + 3], powers[:3], cube @ value)
        values.append(value)
    return values


@jit
def _combination(weights: tuple, powers: tuple, *rest: Array) -> Array:
    total = functools.reduce(np.add, [w * power for w, power in zip(weights, powers)])
    return rest[0] + total if rest else total


def is_single(a: Array) -> bool:
    return epsilon(a) > 1e-10


def halvings(size: Array, limit: float, most: float | None = None) -> tuple[Array, Array]:
    """2⁻ʰ and the least h that brings size 2⁻ʰ within the limit.

    The first is NaN from the size `most`, by default where no digit of an angle would be left.
    """
    one = np.where(size < (most or 0.01 / epsilon(size)), np.ones_like(size), np.nan)
    return while_loop(_is_large, _halved, (one, np.zeros_like(size)), size / limit)


def _is_large(state: tuple, size: Array) -> Array:
    return state[0] * size > 1


def _halved(state: tuple, _: Array) -> tuple:
    return 0.5 * state[0], state[1] + 1


def has_passes_left(state: tuple, *_: object) -> Array:
    """For a loop whose state ends in the number of passes to go."""
    return state[-1] > 0


@jit
def exponential(a: Array, most: float | None = None) -> Array:
    """By scaling and squaring. ‖a²‖ sets the scale, so a lopsided a is not scaled too far.

    By default it is for a skew-Hermitian a, and NaN where the angles have no digit left.
    """
    square = a @ a
    bound = root_bound(square) if most is None else np.sqrt(norm(square))
    scale, count = halvings(bound, 1.0, most)
    taylor = [1 / math.factorial(j) for j in range(13 if is_single(a) else 19)]
    (value,) = polynomials(scaled(scale, a), scaled(scale * scale, square), taylor)
    return while_loop(has_passes_left, _squared, (value, count))[0]


def _squared(state: tuple) -> tuple:
    value, count = state
    return value @ value, count - 1


@jit
def cos_and_sinc_of_root(g: Array) -> tuple[Array, Array, Array]:
    """cos(s t), sin(s t) / t and h, for a Hermitian t² = g and the s = 2⁻ʰ that brings s t to 2."""
    square = g @ g
    scale, count = halvings(np.sqrt(root_bound(square)), 2.0)
    terms = range(7 if is_single(g) else 13)
    cos, sinc = ([(-1) ** j / math.factorial(2 * j + odd) for j in terms] for odd in (0, 1))
    cos, sinc = polynomials(scaled(scale**2, g), scaled(scale**4, square), cos, sinc)
    return cos, scaled(scale, sinc), count


@jit
def angle_over_sine(cosine: Array) -> Array:
    """t / sin(t), where cos(t) is Hermitian with eigenvalues in [0, 1]."""
    centred = 2 * cosine - eye_like(cosine)
    return polynomials(centred, centred @ centred, _angle_fit(9 if is_single(cosine) else 21))[0]


@functools.cache
def _angle_fit(degree: int) -> Sequence[float]:
    """The function's nearest singularity is at cos(t) = -1, so each degree gains a factor 5.8."""

    def function(s: Array) -> Array:
        cosine = (s + 1) / 2
        sine = np.sqrt((1 - s) / 2 * (1 + cosine))
        return np.arctan2(sine, cosine) / sine

    return np.polynomial.chebyshev.cheb2poly(
        np.polynomial.chebyshev.chebinterpolate(function, degree)
    ).tolist()


def horner(x: Array, coefficients: Sequence[float]) -> Array:
    """Σ cⱼ xʲ, entry by entry, in the precision of x."""
    return functools.reduce(lambda total, c: total * x + c, coefficients[::-1])


def _near_zero(square: Array, is_near: Array, terms: list[float], far: Callable) -> Array:
    """A series in the square where it is small, since a root has no derivative at 0."""
    return np.where(is_near, horner(square, terms), far(np.sqrt(np.where(is_near, 1, square))))


def smooth_cos_and_sinc(square: Array) -> tuple[Array, Array]:
    """cos(t) and sin(t) / t from t², entry by entry, with derivatives at 0."""
    cos, sinc = ([(-1) ** j / math.factorial(2 * j + odd) for j in range(8)] for odd in (0, 1))
    is_near = square < 0.1
    return (
        _near_zero(square, is_near, cos, np.cos),
        _near_zero(square, is_near, sinc, lambda t: np.sin(t) / t),
    )


def smooth_angle_over_sine(square: Array, cosine: Array) -> Array:
    """t / sin(t) from sin(t)² and cos(t), entry by entry, with derivatives at 0."""
    terms = [0.25**j * math.comb(2 * j, j) / (2 * j + 1) for j in range(10)]
    is_near = (square < 0.01) & (cosine > 0)
    return _near_zero(square, is_near, terms, lambda sine: np.arctan2(sine, cosine) / sine)
