"""Gaussian elimination without row exchanges, for matrices that need none."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import Array
from ..compiler import StandIn, constant_like, fused, while_loop
from ..trees import Tree
from .basics import eye_like

_UNROLLED = 4


def _for_each_pivot(step: Callable[[Tree, Any], Tree], state: tuple) -> Tree:
    """`state = step(state, j)` down the diagonal. In a large kernel j is a value, not an int."""
    first, n = state[0], state[0].shape[-1]
    if isinstance(first, StandIn) and n > _UNROLLED:
        return while_loop(_has_pivots, _next_pivot, (state, first.trace.lift(np.int32(0))), step)[0]
    for j in range(n):
        state = step(state, j)
    return state


def _has_pivots(counted: tuple, _: Callable) -> Array:
    state, j = counted
    return j < state[0].shape[-1]


def _next_pivot(counted: tuple, step: Callable) -> tuple:
    state, j = counted
    return step(state, j), j + 1


def _row_numbers(a: Array) -> Array:
    return constant_like(a, np.arange, 0, a.shape[-2], 1, np.int32)[..., None]


def _row(a: Array, j: Any) -> Array:
    if isinstance(j, int):
        return a[..., j : j + 1, :]
    return np.where(_row_numbers(a) == j, a, 0).sum(-2, keepdims=True)


def _column(a: Array, j: Any) -> Array:
    if isinstance(j, int):
        return a[..., j : j + 1]
    return np.where(_row_numbers(a.mT).mT == j, a, 0).sum(-1, keepdims=True)


def upper_half(a: Array) -> Array:
    """What lies above the diagonal, and half of the diagonal."""
    rows = _row_numbers(a)
    return np.where(rows < rows.mT, a, np.where(rows == rows.mT, 0.5 * a, 0))


@fused
def eliminate(a: Array) -> tuple[Array, Array]:
    """u and the inverse of l, where a = l u and l has a unit diagonal."""
    return _for_each_pivot(_clear_below, (a, np.zeros_like(a) + eye_like(a)))


def _clear_below(state: tuple, j: Any) -> tuple:
    column = _column(state[0], j)
    factors = np.where(_row_numbers(column) > j, column * (1 / _row(column, j)), 0)
    return tuple(a - factors * _row(a, j) for a in state)


@fused
def unitary_determinant(q: Array) -> Array:
    """The determinant of a square matrix with orthonormal columns, of modulus 1.

    With s the phase of the pivot p, eliminating with p + s in its place leaves a unitary matrix
    whose determinant is det(q) / s. No pivot is small, so no rows are exchanged.
    """
    if q.shape[-1] == 3:
        rows = [[q[..., i, j] for j in (0, 1, 2, 0, 1)] for i in range(3)]
        a, b, c = (
            rows[0][j] * (rows[1][j + 1] * rows[2][j + 2] - rows[1][j + 2] * rows[2][j + 1])
            for j in range(3)
        )
        return (a + b + c) / abs(a + b + c)
    if isinstance(q, np.ndarray):
        return np.linalg.slogdet(q).sign
    return _for_each_pivot(_deflate, (q, np.ones_like(q[..., :1, :1])))[1][..., 0, 0]


def _deflate(state: tuple, j: Any) -> tuple:
    q, determinant = state
    column = _column(q, j)
    pivot = _row(column, j)
    size = abs(pivot)
    phase = np.where(size < 1e-18, 1, pivot / size)
    return q - column * (1 / (pivot + phase)) * _row(q, j), determinant * phase
