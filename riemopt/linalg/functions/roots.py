"""Principal square roots and logarithms, by one iteration that needs no eigenvectors.

y <- y t and z <- t z drive z y to I, and so y from a to its root, and z from I to the inverse of
that. Newton and Schulz's t is a polynomial in z y, which suits a positive definite a and the last
steps of any. Denman and Beavers's t needs the inverse of z y (Higham, Functions of Matrices, 2008,
sections 6.3 and 6.4). Defective matrices are no special case for either.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array, epsilon
from ...compiler import jit, when, while_loop
from ..basics import (
    adjoint,
    eye_like,
    hermitian_part,
    inner,
    nan_unless,
    norm,
    root_bound,
    safe_size,
    scaled,
)
from ..decompositions.cholesky import cholesky_pair
from ..decompositions.polar_factors import FAR, lifting_step, orthonormalize
from ..decompositions.solving import inv
from .series import is_single, polynomials

_LARGEST_SINH = 0.6
_MOST_ROOTS = 64


class _Pair(NamedTuple):
    root: Array
    inverse: Array
    excess: Array
    """inverse @ root - I."""
    error: Array
    low: Array
    """A guess at the root of the least eigenvalue of inverse @ root."""
    count: Array


def _measured(root: Array, inverse: Array, product: Array, low: Array, count: Array) -> _Pair:
    excess = product - eye_like(product)
    return _Pair(root, inverse, excess, inner(excess, excess), low, count)


@jit
def root_pair(a: Array, definite: bool, least: float | Array = 0.3) -> tuple[Array, Array]:
    """The root of a and its inverse, or NaN. `least` guesses 1 / sqrt(cond(a))."""
    size = safe_size(a)
    unit = scaled(1 / size, a)
    bound = root_bound(unit @ unit) if definite else np.ones_like(size)
    unit, zero = scaled(1 / bound, unit), np.zeros_like(size)
    start = _measured(unit, np.zeros_like(a) + eye_like(a), unit, zero + least, zero)
    end = while_loop(_is_rough, _step, start, definite)
    last = eye_like(a) - 0.5 * nan_unless(end.error <= epsilon(a), end.excess)
    root, inverse, scale = end.root @ last, last @ end.inverse, np.sqrt(size) * np.sqrt(bound)
    if not definite:  # near the negative axis it can converge to something else
        miss = root @ root - unit
        scale = nan_unless(inner(miss, miss) <= epsilon(a) * inner(root, root) ** 2, scale)
    return scaled(scale, root), scaled(1 / scale, inverse)


def _is_rough(now: _Pair, _: bool) -> Array:
    most = 10 - math.log2(epsilon(now.count))
    return (now.error > epsilon(now.count)) & (now.count < most)


def _step(now: _Pair, definite: bool) -> _Pair:
    far, low = now.error > FAR, now.low
    if definite:
        t, low = lifting_step(now.excess, now.error, np.where(far, low, 1), np.ones_like(low), far)
    else:
        t = when(far, _inverting_step, eye_like(now.excess) - 0.5 * now.excess, now.excess)
    root, inverse = now.root @ t, t @ now.inverse
    return _measured(root, inverse, inverse @ root, low, now.count + 1)


def _inverting_step(_: Array, excess: Array) -> Array:
    product = excess + eye_like(excess)
    inverse = inv(product)
    gain = np.sqrt(np.sqrt(np.sqrt(inner(inverse, inverse) / inner(product, product))))
    return 0.5 * (scaled(gain, eye_like(excess)) + scaled(1 / gain, inverse))


def rounding_level(h: Array) -> Array:
    """An eigenvalue of a semidefinite h may have been rounded to about this much below 0."""
    size = safe_size(h)
    unit = scaled(1 / size, h)
    return 4 * epsilon(h) * size * np.sqrt(inner(unit, unit))


@jit
def semidefinite_root(h: Array) -> Array:
    """The root y of h + d I is the Hermitian polar factor of its Cholesky factor, which leaves a
    smaller residual than the iteration would. With z = y⁻¹, y - d z / 2 - d² z³ / 2 is right to
    second order where an eigenvalue of h is well above d, and is 0 where one is.
    """
    size = safe_size(h)
    unit = scaled(1 / size, h)
    shift = np.maximum(rounding_level(unit), epsilon(h))
    r, inverse_r = cholesky_pair(unit + scaled(shift, eye_like(h)))
    u = orthonormalize(r, 0.3)
    root, inverse = adjoint(u) @ r, inverse_r @ u
    small = scaled(shift, inverse)
    return scaled(np.sqrt(size), hermitian_part(root - 0.5 * (small + small @ (small @ inverse))))


class _Descent(NamedTuple):
    """log(a) = weight log(root) + shift I."""

    root: Array
    sinh: Array
    """Of log(root)."""
    size: Array
    shift: Array
    weight: Array


@jit
def log_by_roots(a: Array, definite: bool) -> Array:
    """Take roots y until s = (y - y⁻¹) / 2 is small. Then log(y) = asinh(s), a short series."""
    one = np.ones_like(safe_size(a))
    end = while_loop(_is_wide, _next_root, _Descent(a, a, one, 0 * one, one), definite)
    degree = 12 if is_single(a) else 30
    terms = [(-0.25) ** j * math.comb(2 * j, j) / (2 * j + 1) for j in range(degree + 1)]
    square = end.sinh @ end.sinh
    log = end.sinh @ polynomials(square, square @ square, terms)[0]
    log = scaled(nan_unless(end.size <= _LARGEST_SINH, end.weight), log)
    return (hermitian_part(log) if definite else log) + scaled(end.shift, eye_like(a))


def _is_wide(now: _Descent, _: bool) -> Array:
    return (now.size > _LARGEST_SINH) & (now.weight < 2.0**_MOST_ROOTS)


def _next_root(now: _Descent, definite: bool) -> _Descent:
    least = np.where(now.weight > 1, 1 / (now.size + np.sqrt(1 + now.size**2)), 0.15)
    root, inverse = root_pair(now.root, definite, least)
    centre = np.sqrt(norm(root)) / np.sqrt(norm(inverse))
    root = scaled(1 / centre, root)
    sinh = 0.5 * (root - scaled(centre, inverse))
    square, weight = sinh @ sinh, 2 * now.weight
    size = np.sqrt(root_bound(square @ square))
    return _Descent(root, sinh, size, now.shift + weight * np.log(centre), weight)
