"""Covariances and correlations, with samples in rows."""

import numpy as np

from ..._core.arrays import Array, epsilon, tiny
from ...compiler import choose, jit, primitive, when
from ..basics import column_sizes, diagonal, gram, largest


def _centred(a: Array) -> Array:
    """Taking away the first sample is exact where the mean is large, and leaves a constant column
    exactly 0."""
    if choose(a, "library", "products") == "products":
        shifted = a - a[0]
        return shifted - shifted.mean(0)
    shifted = a - a[:, :1]
    shifted -= np.full_like(a[0, :, :1].T, 1 / a.shape[1], order="C") @ shifted
    return shifted


@jit
def covariance(a: Array, divisor: Array) -> Array:
    c = gram(_centred(a)).conj() / divisor
    if choose(a, "symbolic", "products") == "symbolic":
        return c
    return when(~np.isfinite(largest(diagonal(c))), _with_small_terms, c, a, divisor)


def _with_small_terms(_: Array, a: Array, divisor: Array) -> Array:
    """The sum may overflow where the mean does not."""
    return gram(_centred(a) / np.sqrt(divisor)).conj()


@primitive(lambda a: [(a.shape[1:] * 2, a.dtype)])
def corrcoef(a: Array) -> Array:
    return _correlation(a)


@jit
def _correlation(a: Array) -> Array:
    g = gram(_centred(a))
    squares = diagonal(g).real
    safe = ((squares > tiny(a) / epsilon(a) ** 2) & (squares < 1 / tiny(a))).all(axis=-1)
    g = when(~safe, _of_unit_columns, g, a)
    squares = diagonal(g).real
    scales = np.where(squares == 0, 0, 1 / np.sqrt(squares))
    r = g.conj() * (scales[..., None] * scales[..., None, :])
    return r if r.dtype.kind == "c" else np.clip(r, -1, 1)  # rounding may have left it outside


def _of_unit_columns(_: Array, a: Array) -> Array:
    centred = _centred(0.25 * a)
    return gram(centred * (1 / column_sizes(centred)))
