"""The orthonormal polar factor y (yᴴy)^(-1/2) of tall or square matrices, from products alone.

All of it is the Newton-Schulz iteration y <- y (3 I - yᴴy) / 2, which squares the distance from
orthonormal columns (Higham, Functions of Matrices, 2008, section 8.3). A member that the iteration
does not bring there comes out as NaN.
"""

import math

import numpy as np

from ..._core.arrays import Array, epsilon
from ..._core.trees import select
from ...compiler import choose, jit, like_first, primitive, when, while_loop
from ..basics import (
    adjoint,
    eye_like,
    hermitian_part,
    inner,
    largest,
    noise_like,
    scaled,
    skew_part,
)
from ..functions.equations import lyapunov
from .libraries import guarded_svd
from .orthonormal import Iterate, by_gram, finished, measured
from .solving import inv

FAR = 0.8  # Above this error a singular value may be near 0, where plain steps are slow.
_LEAST_GUESS = 0.1  # Scaling for less folds the largest singular value so low that it loses digits.
_RETRIES = 8
# In units of n k²: what LAPACK's SVD costs a member beyond that, and what the iteration costs a
# batch in NumPy's overhead alone.
_SVD_CALL, _NUMPY_CALLS = 1000, 60_000


@jit
def polar_factor(a: Array, least: float = 0.0) -> Array:
    """A nearest matrix with orthonormal columns to any finite `a`, of any scale and rank.

    `least` guesses the least singular value. A good guess saves steps, and a bad one costs some.
    """
    if choose(a, "lapack", "products") == "lapack" and _is_for_lapack(a, least):
        u, _, vh = guarded_svd(a, full_matrices=False)
        return u @ vh
    return by_gram(a, least > 0, _inverse_root, _general, least)


def _is_for_lapack(a: np.ndarray, least: float) -> bool:
    """For a small job, and where many steps of the dearest products are likely."""
    n, k = a.shape[-2:]
    dear = least == 0 and a.dtype == np.complex128 and k >= 32 and n <= 2 * k
    return dear or a.size * k + _SVD_CALL * len(a) < _NUMPY_CALLS


def _general(a: Array, least: float) -> Array:
    size = largest(a)
    extreme = (size > 4) | (size < 0.5 / math.sqrt(a.shape[-2]))
    y = select(size != 0, a / np.where(extreme, size, 1)[..., None, None], noise_like(a))
    return while_loop(
        _needs_attempt, _attempt, (y, np.isfinite(size), np.zeros_like(size)), y, least
    )[0]


def _needs_attempt(state: tuple, *_: object) -> Array:
    _u, may_retry, count = state
    return (count == 0) | (may_retry & (count <= _RETRIES))


def _attempt(state: tuple, y: Array, least: float) -> tuple:
    _, may_retry, count = state
    u = orthonormalize(when(count > 0, _nudged, y, count), least)
    return u, may_retry & np.isnan(inner(u, u)), count + 1


def _nudged(y: Array, attempt: Array) -> Array:
    """A singular value of exactly 0 never grows. A change the size of a rounding starts it, unless
    rounding undoes it, so each attempt changes more."""
    return y + scaled(4 * epsilon(y) * attempt * attempt, noise_like(y))


@jit
def _inverse_root(g: Array) -> Array:
    """The iteration on y w, for any y with yᴴy = g, changes only w."""
    excess = g - eye_like(g)
    return _iterated(Iterate(np.zeros_like(g) + eye_like(g), excess, inner(excess, excess)), 0.7, g)


@jit
def orthonormalize(y: Array, least: float) -> Array:
    """`polar_factor` for a `y` of full rank and moderate scale, in less code."""
    return _iterated(measured(y), least, None)


def polish(y: Array) -> Array:
    """The polar factor of a `y` whose columns are nearly orthonormal, and NaN for any other."""
    return finished(measured(y), _half, FAR)


def _half(excess: Array) -> Array:
    return 0.5 * excess


def _iterated(start: Iterate, least: float, metric: Array | None) -> Array:
    high = np.sqrt(1 + np.sqrt(start.error))
    state = (start, least / high, high, np.zeros_like(high))
    return finished(while_loop(_is_far, _scaled_step, state, metric)[0], _half, FAR, metric)


def _is_far(state: tuple, metric: Array | None) -> Array:
    now, _, _, count = state
    most = 20 - 1.5 * math.log2(epsilon(count)) if metric is None else 6
    return (now.error > FAR) & (count < most)


def _scaled_step(state: tuple, metric: Array | None) -> tuple:
    (y, excess, error), low, high, count = state
    factor, low = lifting_step(excess, error, low, high, high <= 1)
    return measured(y @ factor, metric), low, np.ones_like(high), count + 1


def lifting_step(
    excess: Array, error: Array, low: Array, high: Array, doubtful: Array
) -> tuple[Array, Array]:
    """The factor that best lifts singular values in [low, 1] * high (Chen and Chow, 2014), and the
    next low. A `doubtful` low is dropped if the error is too large for it."""
    disproved = error * doubtful > excess.shape[-1] * (1 - low * low) ** 2
    low = np.maximum(np.where(disproved, 0, low), _LEAST_GUESS)
    gain = np.sqrt(3 / (1 + low + low * low))
    linear, cubic = 1.5 * gain / high, 0.5 * (gain / high) ** 3
    factor = scaled(linear - cubic, eye_like(excess)) - scaled(cubic, excess)
    return factor, gain * low * (1.5 - 0.5 * (gain * low) ** 2)


@jit
def polar(a: Array) -> tuple[Array, Array]:
    """u and p with a = u p, for any shape."""
    u = adjoint(unitary_factor(adjoint(a))) if a.shape[-2] < a.shape[-1] else unitary_factor(a)
    return u, hermitian_part(adjoint(u) @ a)


@primitive(like_first)
def unitary_factor(a: Array) -> Array:
    """`polar_factor`, with a derivative."""
    return polar_factor(a)


@unitary_factor.reversed_by
def _unitary_factor_reverse(i: int, g: list, factor: tuple, a: Array) -> Array:
    """It turns by x, where p x + x p is twice the skew part of uᴴg, and tilts out of its span."""
    u = factor[0]
    p, inside = hermitian_part(adjoint(u) @ a), adjoint(u) @ g[0]
    turn = u @ lyapunov(p, 2 * skew_part(inside))
    return turn if len(a) == len(p) else turn + (g[0] - u @ inside) @ inv(p)
