"""Linear matrix equations with coefficients of about unit size. No solution means NaN."""

import math

import numpy as np

from ..._core.arrays import Array, epsilon
from ...compiler import choose, jit, like_first, primitive, when, while_loop
from ..basics import (
    adjoint,
    diagonal,
    eye_like,
    gram,
    inner,
    largest,
    nan_unless,
    safe_size,
    scaled,
    trace,
)
from ..decompositions.elimination import eliminate, upper_half
from ..decompositions.solving import inv


@jit
def inverse(a: Array) -> Array:
    """a⁻¹, or NaN where its entries are so large that rounding alone could have made them."""
    x = _schulz_inverse(a) if choose(a, "library", "products") == "products" else inv(a)
    return nan_unless(np.sqrt(inner(x, x)) * epsilon(a) < 0.01, x)


def _schulz_inverse(a: Array) -> Array:
    """x <- x + x (I - a x) squares the residual (Schulz, Z. Angew. Math. Mech. 13, 1933).

    Where a multiple of I is a good enough start, it takes half the steps of a multiple of aᴴ.
    """
    step = trace(a).real / inner(a, a)
    residual = eye_like(a) - scaled(step, a)
    x, residual = scaled(step, eye_like(a) + residual), residual @ residual
    x, residual = when(~(inner(residual, residual) < 0.9), _adjoint_start, (x, residual), a)
    state = (x, residual, inner(residual, residual), np.zeros_like(step))
    x, residual, error, _ = while_loop(_is_rough, _schulz_step, state, a)
    return x + x @ nan_unless(error < 1e-3, residual)


def _adjoint_start(_: tuple, a: Array) -> tuple:
    g = gram(adjoint(a))
    step = 1.5 / np.sqrt(inner(g, g))
    return scaled(step, adjoint(a)), eye_like(a) - scaled(step, g)


def _is_rough(state: tuple, _: Array) -> Array:
    error, count = state[2:]
    return (error > epsilon(error)) & (count < -2 * math.log2(epsilon(error)))


def _schulz_step(state: tuple, a: Array) -> tuple:
    x, residual, _, count = state
    x = x + x @ residual
    residual = eye_like(a) - a @ x
    return x, residual, inner(residual, residual), count + 1


@jit
def solve_lyapunov(m: Array, e: Array) -> Array:
    """The d with m d + d mᴴ = e, where all eigenvalues of m have positive real parts.

    With b = (m + I)⁻¹ and c = I - 2 b, d is the sum over j of cʲ (2 b e bᴴ) cᴴʲ. Each step doubles
    the number of terms (Smith, SIAM J. Appl. Math. 16, 1968).
    """
    b = inverse(m + eye_like(m))
    c = eye_like(m) - 2 * b
    size = inner(c, c)
    state = (2 * (b @ e @ adjoint(b)), c, size, np.zeros_like(size))
    d, _, size, _ = while_loop(_has_terms, _doubled, state)
    return nan_unless(size <= epsilon(m), d)


@primitive(like_first)
def lyapunov(m: Array, e: Array) -> Array:
    """`solve_lyapunov` for an m of any scale, with a derivative."""
    shrink = 1 / safe_size(m)
    return solve_lyapunov(scaled(shrink, m), scaled(shrink, e))


@lyapunov.reversed_by
def _lyapunov_reverse(i: int, g: list, d: tuple, m: Array, e: Array) -> Array:
    back = lyapunov(adjoint(m), g[0])
    return back if i else -(back @ adjoint(d[0]) + adjoint(back) @ d[0])


def _has_terms(state: tuple) -> Array:
    size, count = state[2:]
    return (size > epsilon(size)) & (size < np.inf) & (count < -math.log2(epsilon(size)) - 3)


def _doubled(state: tuple) -> tuple:
    d, c, _, count = state
    square = c @ c
    return d + c @ d @ adjoint(c), square, inner(square, square), count + 1


@jit
def solve_triangular_lyapunov(m: Array, e: Array) -> Array:
    """The upper triangular d with a real diagonal and m d + dᴴ mᴴ = e.

    With m = l u, the upper triangular w = u d l⁻ᴴ has w + wᴴ = l⁻¹ e l⁻ᴴ. The pivots of m must
    have positive real parts.
    """
    upper, inverse_lower = eliminate(m)
    inverse_upper, pivots = inverse(upper), diagonal(upper)
    w = upper_half(inverse_lower @ e @ adjoint(inverse_lower))
    if m.dtype.kind == "c":  # the imaginary diagonal of w is free, and makes that of d real
        w = w * (1 + eye_like(m) * (pivots / pivots.real - 1)[..., None, :])
    positive = largest(np.minimum(pivots.real, 0)) == 0
    return nan_unless(positive, inverse_upper @ w @ adjoint(m @ inverse_upper))
