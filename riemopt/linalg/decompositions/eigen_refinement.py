"""Eigenvectors in double precision from those in single, which a GPU finds three times faster.

In a nearly right basis, bᵢⱼ / (bⱼⱼ - bᵢᵢ) is the turn that is left, so each step squares the error
(Ogita and Aishima, Japan J. Indust. Appl. Math. 35, 2018). It fails for values that single
precision cannot tell apart, and the residual shows that.
"""

import numpy as np

from ..._core.arrays import Array, epsilon
from ...compiler import jit, while_loop
from ..basics import adjoint, diagonal, eye_like, gram, hermitian_part, inner, safe_size, scaled
from .elimination import row_numbers, upper_half

_MOST_STEPS = 5


def mirrored(a: Array) -> Array:
    """The Hermitian matrix with the lower triangle of a."""
    half = upper_half(a.mT)
    return half.mT + half.conj()


@jit
def in_single_precision(h: Array) -> Array:
    return scaled(1 / safe_size(h), h).astype(np.complex64 if h.dtype.kind == "c" else np.float32)


@jit
def refined(lower: Array, rough: Array) -> tuple[Array, Array, Array]:
    """Eigenvalues, eigenvectors, and whether they are accurate and ascending."""
    size = safe_size(lower)
    h = mirrored(scaled(1 / size, lower))
    goal = (4 * epsilon(h)) ** 2 * (inner(h, h) + h.shape[-1])
    start = (*_measured(rough.astype(h.dtype), h), np.zeros_like(size))
    vectors, values, _, error, _ = while_loop(_is_rough, _step, start, h, goal)
    rows = row_numbers(h)
    disorder = (rows < rows.mT) & (values[..., None] > values[..., None, :])
    return scaled(size, values), vectors, (error <= goal) & ~disorder.any(axis=(-2, -1))


def _measured(v: Array, h: Array) -> tuple[Array, Array, Array, Array]:
    """v, its Rayleigh quotients, its correction, and how far it is from eigenvectors."""
    b, excess = hermitian_part(adjoint(v) @ (h @ v)), hermitian_part(gram(v)) - eye_like(v)
    values = diagonal(b).real / (1 + diagonal(excess).real)
    left, right = values[..., None], values[..., None, :]
    coupling = np.where(eye_like(v) == 0, b - 0.5 * (left + right) * excess, 0)
    turn = np.where(abs(coupling) < 0.1 * abs(right - left), coupling / (right - left), 0)
    return v, values, turn - 0.5 * excess, inner(coupling, coupling) + inner(excess, excess)


def _is_rough(state: tuple, _: Array, goal: Array) -> Array:
    return (state[3] > goal) & (state[4] < _MOST_STEPS)


def _step(state: tuple, h: Array, _: Array) -> tuple:
    v, _values, correction, _error, count = state
    return *_measured(v + v @ correction, h), count + 1
