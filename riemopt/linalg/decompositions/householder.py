"""The whole QR decomposition, of any shape and rank."""

from typing import Any

import numpy as np

from ..._core.arrays import Array, epsilon, tiny
from ...compiler import choose, jit, primitive, when
from ..basics import adjoint, column_sizes, diagonal, eye_like, inner
from .elimination import column_at, for_each_pivot, row_at, row_numbers
from .libraries import guarded, prefers_library
from .qr_factors import qr_factor, qr_factor_in_stages

_PRODUCTS_FROM_COLUMNS = 6
_STAGES_FROM_COLUMNS, _STAGES_FROM_BYTES = 33, 2**14


@primitive(lambda a: [((len(a), min(a.shape)), a.dtype), ((min(a.shape), a.shape[1]), a.dtype)])
def qr(a: Array) -> tuple[Array, Array]:
    """Thin q, and r with a real diagonal that is not negative."""
    if prefers_library(a, 32):
        return _by_reflections(None, a)
    m, n = a.shape[-2:]
    is_large = n >= _STAGES_FROM_COLUMNS or n * n * a.dtype.itemsize >= _STAGES_FROM_BYTES
    if choose(a, "library", "products") == "products" or 2 * m < 3 * n or not is_large:
        return _qr(a)
    # In one kernel, a large member and the elimination of its Gram matrix overflow the registers.
    q = qr_factor_in_stages(_with_unit_columns(a))
    r, fine = _triangle(q, a)
    return when(~fine, lambda _, hard: _qr(hard), (q, r), a)


@jit
def _qr(a: Array) -> tuple[Array, Array]:
    """Products are faster where a is tall and benign, and their residual tells if it was."""
    m, n = a.shape[-2:]
    is_compact = n < _PRODUCTS_FROM_COLUMNS or 2 * m < 3 * n
    if is_compact and choose(a, "library", "elimination") == "elimination":
        return _by_reflections(None, a)
    unit = _with_unit_columns(a)
    q = qr_factor(unit if m >= n else unit[..., :m], False)
    r, fine = _triangle(q, a)
    return when(~fine, _by_reflections, (q, r), a)


@jit
def _with_unit_columns(a: Array) -> Array:
    return a * (1 / column_sizes(a))


def _upper(r: Array) -> Array:
    """With zeros below the diagonal, and sizes on it."""
    rows, columns = row_numbers(r), row_numbers(r.mT).mT
    return np.where(rows < columns, r, np.where(rows == columns, abs(r), 0))


@jit
def _triangle(q: Array, a: Array) -> tuple[Array, Array]:
    r = _upper(adjoint(q) @ a)
    scales = 1 / column_sizes(a)
    miss, unit = (a - q @ r) * scales, a * scales
    return r, inner(miss, miss) <= (16 * epsilon(a)) ** 2 * inner(unit, unit)


def _by_reflections(_: Any, a: Array) -> tuple[Array, Array]:
    """Householder's method (Golub and Van Loan, Matrix Computations, 2013, section 5.2)."""
    if choose(a, "library", "elimination") == "elimination":
        q, r = _spelled_out(a)
        pivots = diagonal(r)
        phases = np.where(abs(pivots) < tiny(a), 1, pivots / abs(pivots))[None]
        return q * phases, _upper(r * adjoint(phases))
    q, r = guarded(np.linalg.qr, a, (False, True))
    signs = np.copysign(1, diagonal(r).real)  # LAPACK's diagonal is real
    q *= signs[:, None]
    r *= signs[..., None]
    return q, r


def _spelled_out(a: Array) -> tuple[Array, Array]:
    k, sizes = min(a.shape), column_sizes(a)
    frame = eye_like(a, (len(a), k))
    r, mirrors = for_each_pivot(_reflect, (a / sizes, np.zeros_like(frame)), k)
    q = for_each_pivot(_unreflect, (frame, mirrors), k)[0]
    spoiled = 0 * (0 * a).sum().real
    return q + spoiled, (r if len(r) == k else adjoint(frame) @ r) * sizes + spoiled


def _mirrored(v: Array, a: Array) -> Array:
    """(I - v vᴴ) a, for a v of length √2 or 0."""
    return a - v * (v.conj() * a).sum(0, keepdims=True)


def _reflect(state: tuple, j: Any) -> tuple:
    r, mirrors = state
    rows = row_numbers(r)
    x = np.where(rows >= j, column_at(r, j), 0)
    head, length = row_at(x, j), np.sqrt((x.conj() * x).real.sum(keepdims=True))
    size = abs(head)
    phase = np.where(size > tiny(r), head / size, 1)
    scale = np.where(length > epsilon(r) ** 2, 1 / np.sqrt(length * (length + size)), 0)
    v = np.where(rows == j, x + phase * length, x) * scale
    return _mirrored(v, r), np.where(row_numbers(mirrors.mT).mT == j, v, mirrors)


def _unreflect(state: tuple, j: Any) -> tuple:
    q, mirrors = state
    return _mirrored(column_at(mirrors, q.shape[1] - 1 - j), q), mirrors
