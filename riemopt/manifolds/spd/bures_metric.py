"""The Bures-Wasserstein metric tr(l v) / 2 on positive definite matrices, where x l + l x = u.

It is the least distance between factors r with rᴴr = x, and geodesics are straight lines of factors
(Bhatia, Jain and Lim, Expo. Math. 37, 2019). They reach the boundary in finite time.
"""

import numpy as np

from ..._core.arrays import Array
from ...linalg import basics
from ...linalg.basics import adjoint, eye_like, gram, hermitian_part, largest, nan_unless, norm
from ...linalg.decompositions.cholesky import cholesky_pair
from ...linalg.decompositions.polar_factors import polar_factor
from ...linalg.functions.equations import lyapunov


def inner(x: Array, u: Array, v: Array) -> Array:
    return basics.inner(lower(x, u), v)


def gradient(x: Array, egrad: Array) -> tuple[Array, Array]:
    weingarten = hermitian_part(egrad)
    return 4 * hermitian_part(weingarten @ x), weingarten


def lower(x: Array, v: Array) -> Array:
    return 0.5 * lyapunov(x, hermitian_part(v))


def whiten(x: Array, v: Array) -> Array:
    return cholesky_pair(x)[0] @ lyapunov(x, v)


def unwhiten(x: Array, a: Array) -> Array:
    return 2 * hermitian_part(adjoint(cholesky_pair(x)[0]) @ a)


def hessian(x: Array, weingarten: Array, ehess: Array, v: Array) -> Array:
    return 4 * hermitian_part(hermitian_part(ehess) @ x + (x @ lyapunov(x, v)) @ weingarten)


def _stretch(x: Array, v: Array) -> Array:
    return eye_like(x) + hermitian_part(lyapunov(x, v))


def retract(x: Array, v: Array) -> Array:
    """The geodesic, which here goes on through the boundary."""
    return hermitian_part(gram(cholesky_pair(x)[0] @ _stretch(x, v)))


def exp(x: Array, v: Array) -> Array:
    return nan_unless(np.isfinite(largest(cholesky_pair(_stretch(x, v))[1])), retract(x, v))


def _factor_and_step(x: Array, y: Array) -> tuple[Array, Array]:
    """A factor of x, and the step from it to the nearest factor of y."""
    r, s = cholesky_pair(x)[0], cholesky_pair(y)[0]
    return r, polar_factor(r @ adjoint(s)) @ s - r


def log(x: Array, y: Array) -> Array:
    r, step = _factor_and_step(x, y)
    return 2 * hermitian_part(adjoint(r) @ step)


def dist(x: Array, y: Array) -> Array:
    return norm(_factor_and_step(x, y)[1])


def transport(x: Array, y: Array, v: Array) -> Array:
    return v + 2 * hermitian_part(lyapunov(x, y - x) @ x @ lyapunov(x, v))


inverse_retract = log
