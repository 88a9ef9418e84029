"""Jacobi's eigenvalue method for kernels (Golub and Van Loan, Matrix Computations, 2013, 8.5).

For a tiny matrix it is spelled out entry by entry. A larger one takes half as many rotations at
once as it has rows, paired as in a round-robin tournament.
"""

import itertools

import numpy as np

from ..._core.arrays import Array, epsilon
from ...compiler import Tracer, for_loop, take, while_loop
from ..basics import column_dots, eye_like, gram, inner, safe_size
from .eigen_refinement import mirrored
from .entry_by_entry import is_tiny

_MOST_SWEEPS = 30


def jacobi(h: Tracer) -> tuple[Array, Array]:
    """Ascending eigenvalues, and eigenvectors, from the lower triangle of h."""
    size, spoiled = safe_size(h), 0 * (0 * h).sum().real
    values, vectors = (_spelled_out if is_tiny(h) else _in_rounds)(h / size)
    return values * (size + spoiled), vectors + spoiled


def _rotation(b: Array, gap: Array) -> tuple[Array, Array, Array]:
    """The cosine and sine that clear b in [[0, b], [bᴴ, gap]], and how far that parts 0 and gap."""
    square = (b.conj() * b).real
    width = abs(gap) + np.sqrt(gap * gap + 4 * square) + epsilon(gap) ** 2
    ratio = 2 / np.where(gap < 0, -width, width)  # the tangent is this times b
    cosine = 1 / np.sqrt(1 + ratio * ratio * square)
    return cosine, cosine * ratio * b, ratio * square


def _spelled_out(unit: Array) -> tuple[Array, Array]:
    n, one = len(unit), np.ones_like(unit[0, 0])
    diagonal = tuple(unit[i, i].real for i in range(n))
    upper = tuple(unit[q, p].conj() for p, q in _pairs(n))
    columns = tuple(tuple(one * (i == j) for i in range(n)) for j in range(n))
    start = (diagonal, upper, columns, np.zeros_like(one.real))
    diagonal, _, columns, _ = while_loop(_is_rough, _sweep, start)
    pairs: list[tuple] = [(value, np.stack(column)) for value, column in zip(diagonal, columns)]
    for p, q in _pairs(n):
        swap = pairs[q][0] < pairs[p][0]
        pairs[p], pairs[q] = (
            tuple(np.where(swap, b, a) for a, b in zip(pairs[i], pairs[j]))
            for i, j in ((p, q), (q, p))
        )
    values, vectors = zip(*pairs)
    return np.stack(values), np.stack(vectors, axis=1)


def _pairs(n: int) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(n), 2))


def _is_rough(state: tuple) -> Array:
    _, upper, _, count = state
    rest = sum(((b.conj() * b).real for b in upper), 0 * count)
    return (rest > epsilon(count) ** 2 / 16) & (count < _MOST_SWEEPS)


def _sweep(state: tuple) -> tuple:
    """One rotation in each plane."""
    n = len(state[0])
    diagonal, entries, columns = list(state[0]), dict(zip(_pairs(n), state[1])), list(state[2])
    entries.update({(q, p): b.conj() for (p, q), b in entries.items()})
    for p, q in _pairs(n):
        cosine, sine, parting = _rotation(entries[p, q], diagonal[q] - diagonal[p])

        def turned(x: Array, y: Array, c: Array = cosine, s: Array = sine) -> tuple[Array, Array]:
            return c * x - s.conj() * y, s * x + c * y

        diagonal[p], diagonal[q] = diagonal[p] - parting, diagonal[q] + parting
        entries[p, q] = entries[q, p] = np.zeros_like(sine)
        for r in set(range(n)) - {p, q}:
            entries[r, p], entries[r, q] = turned(entries[r, p], entries[r, q])
            entries[p, r], entries[q, r] = entries[r, p].conj(), entries[r, q].conj()
        columns[p], columns[q] = zip(*map(turned, columns[p], columns[q]))
    return tuple(diagonal), tuple(entries[pair] for pair in _pairs(n)), tuple(columns), state[3] + 1


def _in_rounds(unit: Tracer) -> tuple[Array, Array]:
    n, h = len(unit), mirrored(unit)
    start = (
        _entries(h, np.arange(n), np.arange(n)).real,
        _hollow(h),
        np.zeros_like(h) + eye_like(h),
    )
    (_, _, vectors), _ = while_loop(_is_far, _all_rounds, (start, np.zeros_like(start[0][0])))
    vectors = vectors @ (1.5 * eye_like(h) - 0.5 * gram(vectors))  # rotations gather rounding
    values = column_dots(vectors, h @ vectors)[0]
    order = np.argsort(values)
    return take(values, order), take(vectors.mT, order).mT


def _entries(h: Array, rows: Array, columns: Array) -> Array:
    return take(h.reshape(-1), h.recorder.lift(rows * len(h) + columns))


def _hollow(h: Array) -> Array:
    return np.where(eye_like(h.real) == 0, h, 0)


def _is_far(state: tuple) -> Array:
    (_, rest, _), count = state
    return (inner(rest, rest) > epsilon(count) ** 2 / 8) & (count < _MOST_SWEEPS)


def _all_rounds(state: tuple) -> tuple:
    n = len(state[0][0])
    return for_loop(n - 1 + n % 2, _round, state[0]), state[1] + 1


def _round(state: tuple, number: Tracer) -> tuple:
    """Row i meets row `number` - i, modulo an odd count. The one that would meet itself meets the
    last row instead, or sits out."""
    values, rest, vectors = state
    n, count = len(values), len(values) - 1 + len(values) % 2
    own = number.recorder.lift(np.arange(n, dtype=np.int32))
    other = number - own + np.where(number < own, np.int32(count), 0)
    if count < n:
        alone = np.where(other == own, own, 0)[:count].sum().astype(np.int32)
        other = np.where(own == count, alone, np.where(other == own, count, other))
    # Both rows of a pair read the same entry, so that their rotations are exactly one.
    first, second, sign = np.minimum(own, other), np.maximum(own, other), np.sign(other - own)
    gap = take(values, second) - take(values, first)
    cosine, sine, parting = _rotation(_entries(rest, first, second), gap)
    sine = np.where(sign > 0, -sine.conj(), sine)

    def turned(a: Array) -> Array:
        return a * cosine + take(a.mT, other).mT * sine

    rest = turned(turned(rest).mT.conj())
    is_cleared = (own[:, None] == own) | (own[:, None] == other)
    return (
        values - sign.astype(values.dtype) * parting,
        np.where(is_cleared, 0, rest),
        turned(vectors),
    )
