"""The affine-invariant metric tr(x⁻¹u x⁻¹v) on positive definite matrices.

With x = rᴴr and w = r⁻¹, the map a -> wᴴ a w is an isometry that takes x to I, where geodesics are
exponentials (Bhatia, Positive Definite Matrices, 2007, section 6.1).
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from ..._core.arrays import Array
from ...compiler import when, while_loop
from ...linalg import basics
from ...linalg.basics import (
    adjoint,
    eye_like,
    gram,
    hermitian_part,
    largest,
    norm,
    root_bound,
    scaled,
)
from ...linalg.decompositions.cholesky import cholesky_pair
from ...linalg.decompositions.polar_factors import polar
from ...linalg.functions.general import definite_log, expm, logm
from ...linalg.functions.roots import semidefinite_root
from ...linalg.functions.series import exponential

_WIDEST_DIRECT_LOG = 6.0


def _congruent(w: Array, a: Array) -> Array:
    return hermitian_part(adjoint(w) @ (a @ w))


def inner(x: Array, u: Array, v: Array) -> Array:
    w = cholesky_pair(x)[1]
    left = _congruent(w, u)
    return basics.inner(left, left if v is u else _congruent(w, v))


def gradient(x: Array, egrad: Array) -> tuple[Array, Array]:
    weingarten = hermitian_part(egrad) @ x
    return hermitian_part(x @ weingarten), weingarten


def lower(x: Array, v: Array) -> Array:
    w = cholesky_pair(x)[1]
    return _congruent(adjoint(w), _congruent(w, v))


def whiten(x: Array, v: Array) -> Array:
    return _congruent(cholesky_pair(x)[1], v)


def unwhiten(x: Array, a: Array) -> Array:
    return _congruent(cholesky_pair(x)[0], a)


def hessian(x: Array, weingarten: Array, ehess: Array, v: Array) -> Array:
    return hermitian_part(x @ (hermitian_part(ehess) @ x) + v @ weingarten)


def retract(x: Array, v: Array) -> Array:
    """x + v + v x⁻¹v / 2, as a sum of two definite matrices."""
    r, w = cholesky_pair(x)
    return 0.5 * hermitian_part(x + gram(r + adjoint(w) @ v))


def inverse_retract(x: Array, y: Array) -> Array:
    r, w = cholesky_pair(x)
    change = 2 * _congruent(w, y - x)
    return _congruent(r, semidefinite_root(eye_like(x) + change) - eye_like(x))


def exp(x: Array, v: Array) -> Array:
    r, w = cholesky_pair(x)
    return hermitian_part(gram(exponential(0.5 * _congruent(w, v), math.inf) @ r))


def _white_log(w: Array, y: Array) -> Array:
    """log(wᴴ y w). Forming that product loses digits as its condition, which may be 1e20."""
    product = _congruent(w, y)
    return while_loop(_needs_attempt, _attempt, (product, np.ones_like(largest(y))), w, y)[0]


def _needs_attempt(state: tuple, *_: object) -> Array:
    return state[1] > 0


def _attempt(state: tuple, w: Array, y: Array) -> tuple:
    """The state is a root of the product and which root it is, or the logarithm and 0."""
    root, degree = state
    log = scaled(degree, definite_log(root))
    again = (degree == 1) & ~(root_bound(log @ log) < _WIDEST_DIRECT_LOG)
    return when(again, _root_from_factors, log, w, y), np.where(again, degree + 1, 0)


def _root_from_factors(_: Array, w: Array, y: Array) -> Array:
    return polar(cholesky_pair(y)[0] @ w)[1]


def log(x: Array, y: Array) -> Array:
    r, w = cholesky_pair(x)
    return _congruent(r, _white_log(w, y))


def dist(x: Array, y: Array) -> Array:
    return norm(_white_log(cholesky_pair(x)[1], y))


def transport(x: Array, y: Array, v: Array) -> Array:
    """By (I + y x⁻¹) / 2, the first two terms of the root of y x⁻¹ that is parallel."""
    w = cholesky_pair(x)[1]
    return _congruent(eye_like(x) + 0.5 * (w @ (adjoint(w) @ (y - x))), v)


def parallel_transport(x: Array, direction: Array, v: Array) -> Array:
    r, w = cholesky_pair(x)
    return _congruent(exponential(0.5 * _congruent(w, direction), math.inf) @ r, _congruent(w, v))


def _through(function: Callable[[Array], Array], x: Array, a: Array) -> Array:
    r, w = cholesky_pair(x)
    return _congruent(r, function(_congruent(w, a)))


DIFFERENTIABLE: dict[str, Callable[..., Array]] = {
    "_exp": functools.partial(_through, expm),
    "_log": functools.partial(_through, logm),
    "_retract": retract,
}
