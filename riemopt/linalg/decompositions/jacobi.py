"""Jacobi's eigenvalue method, spelled out entry by entry for a tiny matrix in a kernel."""

import itertools

import numpy as np

from ..._core.arrays import Array, epsilon
from ...compiler import Tracer, while_loop
from ..basics import safe_size

_MOST_SWEEPS = 12


def jacobi(h: Tracer) -> tuple[Array, Array]:
    """Ascending eigenvalues, and eigenvectors, from the lower triangle of h."""
    n, size = len(h), safe_size(h)
    unit, spoiled = h / size, 0 * (0 * h).sum().real
    one = np.ones_like(unit[0, 0])
    diagonal = tuple(unit[i, i].real for i in range(n))
    upper = tuple(unit[q, p].conj() for p, q in _pairs(n))
    columns = tuple(tuple(one * (i == j) for i in range(n)) for j in range(n))
    diagonal, _, columns, _ = while_loop(_is_rough, _sweep, (diagonal, upper, columns, 0 * size))
    pairs: list[tuple] = [(value, np.stack(column)) for value, column in zip(diagonal, columns)]
    for p, q in _pairs(n):
        swap = pairs[q][0] < pairs[p][0]
        pairs[p], pairs[q] = (
            tuple(np.where(swap, b, a) for a, b in zip(pairs[i], pairs[j]))
            for i, j in ((p, q), (q, p))
        )
    values, vectors = zip(*pairs)
    return np.stack(values) * (size + spoiled), np.stack(vectors, axis=1) + spoiled


def _pairs(n: int) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(n), 2))


def _is_rough(state: tuple) -> Array:
    _, upper, _, count = state
    rest = sum(((b.conj() * b).real for b in upper), 0 * count)
    return (rest > epsilon(count) ** 2 / 16) & (count < _MOST_SWEEPS)


def _sweep(state: tuple) -> tuple:
    """One turn in each plane (Golub and Van Loan, Matrix Computations, 2013, section 8.5)."""
    n = len(state[0])
    diagonal, entries, columns = list(state[0]), dict(zip(_pairs(n), state[1])), list(state[2])
    entries.update({(q, p): b.conj() for (p, q), b in entries.items()})
    for p, q in _pairs(n):
        b, gap = entries[p, q], diagonal[q] - diagonal[p]
        square = (b.conj() * b).real
        width = abs(gap) + np.sqrt(gap * gap + 4 * square) + epsilon(gap) ** 2
        ratio = 2 / np.where(gap < 0, -width, width)  # the turn's tangent is this times b
        cosine = 1 / np.sqrt(1 + ratio * ratio * square)
        sine = cosine * ratio * b

        def turned(x: Array, y: Array, c: Array = cosine, s: Array = sine) -> tuple[Array, Array]:
            return c * x - s.conj() * y, s * x + c * y

        diagonal[p], diagonal[q] = diagonal[p] - ratio * square, diagonal[q] + ratio * square
        entries[p, q] = entries[q, p] = np.zeros_like(b)
        for r in set(range(n)) - {p, q}:
            entries[r, p], entries[r, q] = turned(entries[r, p], entries[r, q])
            entries[p, r], entries[q, r] = entries[r, p].conj(), entries[r, q].conj()
        columns[p], columns[q] = zip(*map(turned, columns[p], columns[q]))
    return tuple(diagonal), tuple(entries[pair] for pair in _pairs(n)), tuple(columns), state[3] + 1
