"""Factorizations of a tiny matrix in a kernel, spelled out so that no work is spent on zeros."""

import itertools
from collections.abc import Sequence

import numpy as np

from ..._core.arrays import Array


def is_tiny(a: Array) -> bool:
    return max(a.shape) <= (4 if a.dtype.kind == "c" else 6)


def _entries(a: Array) -> list[list[Array]]:
    return [[a[i, j] for j in range(a.shape[1])] for i in range(len(a))]


def _matrix(rows: Sequence[Sequence[Array]]) -> Array:
    return np.stack([a for row in rows for a in row]).reshape(len(rows), -1)


def cholesky_and_inverse(g: Array) -> tuple[Array, Array]:
    """The lower triangular l with l lᴴ = g, and its inverse, from the lower triangle of g."""
    n, a, zero = len(g), _entries(g), np.zeros_like(g[0, 0])
    lower, inverse = ([[zero] * n for _ in range(n)] for _ in range(2))
    for j in range(n):
        scale = 1 / np.sqrt(a[j][j].real)
        for i in range(j, n):
            lower[i][j] = a[i][j] * scale
        for i, k in itertools.combinations_with_replacement(range(j + 1, n), 2):
            a[k][i] = a[k][i] - lower[k][j] * lower[i][j].conj()
        inverse[j][j] = scale.astype(g.dtype)
        for k in range(j):
            first, *rest = (lower[j][i] * inverse[i][k] for i in range(k, j))
            inverse[j][k] = -scale * sum(rest, first)
    return _matrix(lower), _matrix(inverse)


def solved(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The phase of det(a), the logarithm of its modulus, and a⁻¹ b, with partial pivoting."""
    n, rows = len(a), [left + right for left, right in zip(_entries(a), _entries(b))]
    phase, size = np.ones_like(a[0, 0]), np.zeros_like(a[0, 0].real)
    for j in range(n):
        for i in range(j + 1, n):
            swap = _size(rows[i][j]) > _size(rows[j][j])
            pairs = list(zip(rows[j][j:], rows[i][j:]))
            rows[j][j:] = [np.where(swap, q, p) for p, q in pairs]
            rows[i][j:] = [np.where(swap, p, q) for p, q in pairs]
            phase = np.where(swap, -phase, phase)
        pivot = rows[j][j]
        modulus = abs(pivot)
        is_clear = modulus == 0  # then so is the column, and only the answers are spoiled
        phase, size = np.where(is_clear, 0, phase * (pivot / modulus)), size + np.log(modulus)
        reciprocal = 1 / np.where(is_clear, 1, pivot)
        rows[j][j + 1 :] = [entry * reciprocal for entry in rows[j][j + 1 :]]
        for row in rows[:j] + rows[j + 1 :]:
            row[j + 1 :] = [p - row[j] * q for p, q in zip(row[j + 1 :], rows[j][j + 1 :])]
    return phase, size, np.where(phase == 0, np.nan, _matrix([row[n:] for row in rows]))


def _size(a: Array) -> Array:
    return abs(a.real) + abs(a.imag) if a.dtype.kind == "c" else abs(a)
