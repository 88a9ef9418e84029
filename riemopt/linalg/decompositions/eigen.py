"""Eigenvalues and eigenspaces of Hermitian matrices, and the derivatives of the eigenvalues."""

import math

import numpy as np

from ..._core.arrays import Array, epsilon, real_dtype
from ...compiler import (
    Tracer,
    choose,
    is_in_solve,
    jit,
    like_first,
    primitive,
    push_forward,
    when,
    while_loop,
)
from ..basics import (
    adjoint,
    diagonal,
    eye_like,
    hermitian_part,
    inner,
    largest,
    nan_unless,
    noise_like,
    scaled,
    skew_part,
    trace,
    with_eigenvalues,
)
from ..functions.series import is_single
from . import jacobi
from .eigen_refinement import in_single_precision, mirrored, refined
from .libraries import guarded, prefers_library

_LARGEST_REFINED = 64


@primitive(lambda h: [(h.shape[:1], real_dtype(h.dtype)), (h.shape, h.dtype)])
def eigh(h: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues, and eigenvectors. Only a small h can be part of a kernel."""
    return _decomposed(h, True)


def eigenvalues(h: Array) -> Array:
    return eigh(h)[0] if isinstance(h, Tracer) else _decomposed(h, False)[0]


def eigh_of_lower(a: Array) -> tuple[Array, Array]:
    """For the Hermitian matrix with the lower triangle of a, which is all that `eigh` reads."""
    if choose(a, "symbolic", "products") == "symbolic":  # its derivative does not know that
        a = mirrored(a)
    return eigh(a)


@jit
def _decomposed(h: Array, with_vectors: bool) -> tuple:
    if choose(h, "library", "elimination") == "elimination":
        if len(h) > (most := h.recorder.backend.most_eigenvalues[is_in_solve()]):
            h.recorder.refuse(f"it needs the eigenvalues of a matrix of over {most} rows")
        return jacobi.jacobi(h)[: 1 + with_vectors]
    if is_single(h) or h.shape[-1] > _LARGEST_REFINED or prefers_library(h, math.inf):
        return _by_library(None, h, with_vectors)
    values, vectors, fine = refined(h, _by_library(None, in_single_precision(h), True)[1])
    return when(~fine, _by_library, (values, vectors)[: 1 + with_vectors], h, with_vectors)


def _by_library(_: object, h: Array, with_vectors: bool) -> tuple:
    routine = np.linalg.eigh if with_vectors else np.linalg.eigvalsh
    return guarded(routine, h, (True, False)[: 1 + with_vectors])


@eigh.reversed_by
def _eigh_reverse(i: int, g: list, pairs: tuple, h: Array) -> Array:
    if g[1] is None:
        return _assembled(h, *pairs, g[0])
    values, vectors = pairs
    turn = skew_part(adjoint(vectors) @ g[1]) * inverse_gaps(values, g[0], g[1])
    slope = vectors @ turn @ adjoint(vectors)
    return slope if g[0] is None else slope + _assembled(h, *pairs, g[0])


def inverse_gaps(values: Array, of_values: Array | None, *of_vectors: Array) -> Array:
    """1 / (vⱼ - vᵢ), given the cotangents of a decomposition.

    At a tie it is 0 if the cost reads neither vector or no value. Else first derivatives do not
    tell the answer, and it is NaN.
    """
    gaps = values - values[:, None]
    tied = abs(gaps) <= 8 * epsilon(values) * largest(values)
    inverse = np.where(tied, 0, 1 / np.where(tied, 1, gaps))
    if of_values is None:
        return inverse
    read: Array = sum((g != 0).any(0) for g in of_vectors) > 0
    unknown = tied & (read | read[:, None]) & ~np.eye(len(values), dtype=bool)
    return inverse * np.where(unknown, np.nan, np.ones_like(gaps))


@primitive(like_first)
def _assembled(h: Array, values: Array, vectors: Array, weights: Array) -> Array:
    """The matrix with the eigenvectors of h and these weights for eigenvalues."""
    return with_eigenvalues(vectors, weights)


@_assembled.reversed_by
def _assembled_reverse(i: int, g: list, _: tuple, *operands: Array) -> Array:
    """Lewis and Sendov (SIAM J. Matrix Anal. Appl. 23, 2001). It needs no eigenvector's slope."""
    _h, values, vectors, weights = operands
    turned = adjoint(vectors) @ hermitian_part(g[0]) @ vectors
    if i:
        return diagonal(turned).real if i == 3 else None
    return vectors @ (divided_differences(values, weights) * turned) @ adjoint(vectors)


def divided_differences(values: Array, weights: Array, sign: int = 1) -> Array:
    """(wᵢ - sign wⱼ) / (vᵢ - sign vⱼ), or 0 for 0 / 0, for tracers where w follows from v.

    At a tie it is the limit, which parting the values in any direction shows.
    """
    way = values.recorder.lift(np.arange(1, len(values) + 1, dtype=values.dtype))
    (rates,) = push_forward([weights], [values], [way])
    gaps, rises, parted, limits = (a[:, None] - sign * a for a in (values, weights, way, rates))
    tied = abs(gaps) <= epsilon(values) ** 0.5 * (abs(values)[:, None] + abs(values))
    tied = tied | (abs(gaps) <= 8 * epsilon(values) * largest(values))
    return np.where(tied, limits / np.where(parted == 0, 1, parted), rises / gaps)


@jit
def top_projector(h: Array, rank: Array) -> Array:
    """The projector onto an eigenspace of the `rank` largest eigenvalues of h, all in [-1, 1].

    With the spectrum moved into [0, 1], p² lowers the trace and 2 p - p² raises it, and both keep
    the order. Steering the trace to the rank drives p to a projector (Niklasson, Phys. Rev. B 66,
    2002). A change the size of a rounding breaks ties. On the CPU, `eigh` is faster.
    """
    if choose(h, "lapack", "products") == "lapack":
        return with_eigenvalues(eigh(h)[1], np.arange(h.shape[-1])[::-1] < rank[:, None])
    p = 0.499 * h + 0.5 * eye_like(h) + 2 * epsilon(h) * hermitian_part(noise_like(h))
    p, square, error, _ = while_loop(_is_mixed, _purified, (*_squared(p, rank), 0 * rank), rank)
    return nan_unless(error <= epsilon(h), 3 * square - 2 * (square @ p))


def _squared(p: Array, rank: Array) -> tuple[Array, Array, Array]:
    square = hermitian_part(p @ p)
    gap = p - square
    return p, square, inner(gap, gap) + (abs(trace(p).real - rank) > 0.5)


def _is_mixed(state: tuple, _: Array) -> Array:
    error, count = state[2:]
    return (error > epsilon(error)) & (count < -8 * math.log2(epsilon(error)))


def _purified(state: tuple, rank: Array) -> tuple:
    p, square, _, count = state
    way = np.where(trace(p).real > rank, -np.ones_like(rank), 1)
    return *_squared(p + scaled(way, p - square), rank), count + 1
