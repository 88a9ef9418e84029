"""The Cholesky factor with its inverse, and their derivative."""

from typing import Any

import numpy as np

from ..._core.arrays import Array, epsilon
from ...compiler import choose, jit, primitive
from ..basics import adjoint, column_dots, diagonal, eye_like, hermitian_part, largest, nan_unless
from .elimination import column_at, for_each_pivot, row_at, row_numbers, upper_half
from .entry_by_entry import cholesky_and_inverse, is_tiny
from .solving import inv


@primitive(lambda g: [(g.shape, g.dtype)] * 2)
def cholesky_pair(g: Array) -> tuple[Array, Array]:
    """The upper triangular r with rᴴr = g, and its inverse. NaN unless g is positive definite."""
    return _factored(g)


@jit
def _factored(g: Array) -> tuple[Array, Array]:
    if choose(g, "library", "elimination") == "elimination":
        r, w = map(adjoint, cholesky_and_inverse(g) if is_tiny(g) else _by_pivots(g))
    else:
        r = adjoint(_by_library(g))
        w = inv(r)
    regular = np.isfinite(largest(w))
    return nan_unless(regular, r), nan_unless(regular, w)


def _by_library(g: Array) -> Array:
    """NumPy raises for all if one member fails, so halves are tried. CuPy ignores a failure, which
    then shows in the diagonal of l lᴴ."""
    try:
        lower = np.linalg.cholesky(g)
    except np.linalg.LinAlgError:
        if len(g) == 1:
            return np.full_like(g, np.nan)
        return np.concatenate([_by_library(half) for half in np.array_split(g, 2)])
    if choose(g, "lapack", "library") == "lapack":
        return lower
    wanted = diagonal(g).real
    misses = abs(column_dots(lower.mT, lower.mT)[:, 0] - wanted) > epsilon(g) ** 0.5 * wanted
    return nan_unless(((diagonal(lower).real > 0) & ~misses).all(axis=1), lower)


def _by_pivots(g: Array) -> tuple[Array, Array]:
    return for_each_pivot(_split_off, (g, np.zeros_like(g) + eye_like(g)))


def _split_off(state: tuple, j: Any) -> tuple:
    """Only the lower triangle is read. Two that differ by rounding would drift apart."""
    a, inverse = state
    rows, column = row_numbers(a), column_at(a, j)
    scale = 1 / np.sqrt(row_at(column, j).real)
    column, row = np.where(rows >= j, column, 0) * scale, row_at(inverse, j) * scale
    a = np.where(rows.mT == j, column, a - column * adjoint(column))
    return a, np.where(rows == j, row, inverse - column * row)


@cholesky_pair.reversed_by
def _cholesky_reverse(i: int, g: list, pair: tuple, a: Array) -> Array:
    """A change d of a changes r by `upper_half(wᴴ d w) r`, where w is its inverse."""
    r, w = pair
    terms = [] if g[0] is None else [g[0] @ adjoint(r)]
    terms += [] if g[1] is None else [-(adjoint(w) @ g[1])]
    return w @ hermitian_part(upper_half(sum(terms[1:], terms[0]))) @ adjoint(w)
