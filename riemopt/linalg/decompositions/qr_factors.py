"""The orthonormal factor of a = q r, where r is upper triangular with a positive diagonal.

Multiplying by such a triangle does not change q. Shifted Cholesky factors (Fukaya, Kannan,
Nakatsukasa, Yamamoto and Yanagisawa, SIAM J. Sci. Comput. 42, 2020) bring `a` near it, and
first-order triangles finish. On the CPU, LAPACK's reflections are faster.
"""

import numpy as np

from ..._core.arrays import Array, epsilon
from ...compiler import choose, jit, when, while_loop
from ..basics import diagonal, eye_like, gram, inner, largest, scaled, trace
from .cholesky import cholesky_pair
from .elimination import upper_half
from .libraries import guarded
from .orthonormal import Iterate, by_gram, finished, measured

_FAR = 0.2  # Below this error, first-order steps are sure to converge.
_STEPS_FROM_COLUMNS = 6


@jit
def qr_factor(a: Array, hopeful: bool = True) -> Array:
    """q, for tall or square matrices of full rank. `hopeful` says that a is likely benign."""
    if choose(a, "lapack", "products") == "lapack":
        q, r = guarded(np.linalg.qr, a, (False, True))
        return q * np.sign(diagonal(r))[..., None, :]
    return by_gram(a, hopeful, _inverse_cholesky, _general)


def qr_factor_in_stages(a: Array) -> Array:
    """q by one Cholesky factor, which has a kernel to itself. NaN if that is not enough."""
    return _finished_from(a, cholesky_pair(gram(a))[1])


@jit
def _finished_from(a: Array, w: Array) -> Array:
    return finished(measured(a @ w), upper_half, _FAR)


@jit
def _inverse_cholesky(g: Array) -> Array:
    """The inverse of the upper triangular r with rᴴr = g. NaN unless g is positive definite.

    Elimination takes a pass for each column. If g is benign, a few first-order steps do instead.
    """
    k = g.shape[-1]
    if k < _STEPS_FROM_COLUMNS:
        return _by_elimination(g, g)
    size = trace(g).real / inner(g, g)
    excess = scaled(size, g) - eye_like(g)
    start = Iterate(scaled(np.sqrt(size), eye_like(g)), excess, inner(excess, excess))
    w = finished(start, upper_half, k / 3, g)
    positive = largest(np.minimum(diagonal(w).real, 0)) == 0
    return when(~positive, _by_elimination, w, g)


def _by_elimination(_: Array, g: Array) -> Array:
    return cholesky_pair(g)[1]


def _general(a: Array) -> Array:
    size = largest(a)
    start = measured(scaled(1 / np.where(size > 4, size, 1), a))
    near = while_loop(_is_far, _cholesky_step, (start, np.zeros_like(size)))[0]
    return finished(near, upper_half, _FAR)


def _is_far(state: tuple) -> Array:
    now, count = state
    return (now.error > _FAR) & (count < 16)


def _cholesky_step(state: tuple) -> tuple:
    (y, excess, error), count = state
    shift = 16 * epsilon(y) * (1 + np.sqrt(error))  # keeps rounding from making it indefinite
    return measured(y @ _inverse_cholesky(excess + scaled(1 + shift, eye_like(y)))), count + 1
