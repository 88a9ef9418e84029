"""Gaussian elimination, and determinants."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.arrays import Array
from ..._core.trees import Tree
from ...compiler import Tracer, choose, constant_like, for_loop, jit, take
from ..basics import eye_like
from .entry_by_entry import is_tiny, solved

_UNROLLED = 4


def for_each_pivot(step: Callable[[Tree, Any], Tree], state: tuple, count: int = 0) -> Tree:
    """`state = step(state, j)` for `count` pivots, by default one for each column of `state[0]`.

    In a large kernel j is a value, not an int.
    """
    first, count = state[0], count or state[0].shape[-1]
    if isinstance(first, Tracer) and count > _UNROLLED:
        return for_loop(count, step, state)
    for j in range(count):
        state = step(state, j)
    return state


def row_numbers(a: Array) -> Array:
    return constant_like(a, np.arange, 0, a.shape[-2], 1, np.int32)[..., None]


def row_at(a: Array, j: Any) -> Array:
    if isinstance(j, int):
        return a[..., j : j + 1, :]
    if a.size > _UNROLLED**2:
        return take(a, j.reshape(1))
    return np.where(row_numbers(a) == j, a, 0).sum(-2, keepdims=True)


def column_at(a: Array, j: Any) -> Array:
    return a[..., j : j + 1] if isinstance(j, int) else row_at(a.mT, j).mT


def upper_half(a: Array) -> Array:
    """What lies above the diagonal, and half of the diagonal."""
    rows = row_numbers(a)
    return np.where(rows < rows.mT, a, np.where(rows == rows.mT, 0.5 * a, 0))


@jit
def eliminate(a: Array) -> tuple[Array, Array]:
    """u and the inverse of l, where a = l u and l has a unit diagonal. No rows are exchanged."""
    return for_each_pivot(_clear_below, (a, np.zeros_like(a) + eye_like(a)))


def _clear_below(state: tuple, j: Any) -> tuple:
    column = column_at(state[0], j)
    factors = np.where(row_numbers(column) > j, column * (1 / row_at(column, j)), 0)
    return tuple(a - factors * row_at(a, j) for a in state)


def gauss_jordan(a: Array, b: Array) -> tuple:
    """The phase of det(a), the logarithm of its modulus, and a⁻¹ b.

    With partial pivoting. It is for kernels, since LAPACK and cuBLAS serve arrays.
    """
    if is_tiny(a) and is_tiny(b):
        return solved(a, b)
    one = np.ones_like(a[:1, :1])
    _, phase, size, x = for_each_pivot(_clear_column, (a, one, 0 * one.real, b))
    return phase[0, 0], size[0, 0], x


def _clear_column(state: tuple, j: Any) -> tuple:
    a, phase, size, right = state
    rows, column = row_numbers(a), column_at(a, j)
    moduli = np.where(rows >= j, abs(column), -1)
    best = moduli.max(keepdims=True)
    chosen = np.where(moduli < best, len(a), rows.astype(best.dtype)).min().astype(np.int32)
    pivot = row_at(column, chosen)
    pivot = np.where(best == 0, 1, pivot)  # the column is clear, and only the answers are spoiled
    factors = np.where(rows == chosen, row_at(column, j), column)

    def cleared(b: Array) -> Array:
        row = row_at(b, chosen) / pivot
        return np.where(rows == j, row, np.where(rows == chosen, row_at(b, j), b) - factors * row)

    phase = np.where(best == 0, 0, np.where(chosen == j, phase, -phase) * (pivot / best))
    return cleared(a), phase, size + np.log(best), np.where(best == 0, np.nan, cleared(right))


def small_determinant(a: Array) -> Array:
    """By cofactors, up to 3 x 3. As a polynomial it has derivatives where a is singular."""
    n = a.shape[-1]
    rows = [[a[..., i, j % n] for j in range(2 * n - 1)] for i in range(n)]
    if n < 3:
        return rows[0][0] if n == 1 else rows[0][0] * rows[1][1] - rows[0][1] * rows[1][0]
    top, middle, bottom = rows
    p, q, r = (
        top[j] * (middle[j + 1] * bottom[j + 2] - middle[j + 2] * bottom[j + 1]) for j in range(3)
    )
    return p + q + r


@jit
def unitary_determinant(q: Array) -> Array:
    """The determinant of a square matrix with orthonormal columns, of modulus 1.

    With s the phase of the pivot p, eliminating with p + s in its place leaves a unitary matrix
    whose determinant is det(q) / s. No pivot is small, so no rows are exchanged.
    """
    if q.shape[-1] == 3:
        determinant = small_determinant(q)
        return determinant / abs(determinant)
    if choose(q, "lapack", "elimination") == "lapack":
        return np.linalg.slogdet(q).sign
    return for_each_pivot(_deflate, (q, np.ones_like(q[..., :1, :1])))[1][..., 0, 0]


def _deflate(state: tuple, j: Any) -> tuple:
    q, determinant = state
    column = column_at(q, j)
    pivot = row_at(column, j)
    size = abs(pivot)
    phase = np.where(size < 1e-18, 1, pivot / size)
    return q - column * (1 / (pivot + phase)) * row_at(q, j), determinant * phase
