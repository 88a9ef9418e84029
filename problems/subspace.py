"""Subspace problems on the Grassmann manifold."""

import numbers
from typing import Any

import numpy as np

from riemopt.arrays import Array, device_of, tiny, working_on
from riemopt.linalg import eigh, svd
from riemopt.linalg.basics import adjoint, column_dots, gram, norm
from riemopt.manifolds import Grassmann
from riemopt.problem import Problem

from ._stacks import as_arguments, field_of, matrix_stacks, symmetric

_LARGEST_EIGH = 1024
"""Beyond this many rows, a solver from a random start can beat the full eigendecomposition."""


def dominant(a: Any, k: int) -> Problem:
    """Minimize -tr(xᴴ a x) over Grassmann(n, k): the eigenspace of the k largest eigenvalues.

    `a` is a Hermitian n x n matrix, dense or sparse, or a stack of dense ones. For a dense one of
    up to 1,024 rows the start is the answer, from `eigh`; otherwise the start is random.
    """
    given = symmetric("a", a)
    manifold = Grassmann(given.matrix.shape[-1], k, field_of(given.matrix))

    def start() -> Array:
        x = _leading(given.matrix, k)
        return x[0] if given.members is None else x

    known = None if given.is_sparse or manifold.n > _LARGEST_EIGH else start
    return Problem(manifold, _cost, _egrad, _ehess, start=known, **given.as_arguments())


def _leading(a: Array, k: int) -> Array:
    with working_on(device_of(a)):
        return eigh(a)[1][..., : -k - 1 : -1].copy()


def _cost(x: Array, a: Any) -> Array:
    return -np.sum(x.conj() * (a @ x)).real


def _egrad(x: Array, a: Any) -> Array:
    return -2 * (a @ x)


def _ehess(x: Array, v: Array, a: Any) -> Array:
    return -2 * (a @ v)


def robust(points: Array, k: int, smoothing: float = 1e-3) -> Problem:
    """Minimize Σ sqrt(dᵢ² + δ²) - δ over Grassmann(n, k), where dᵢ = ‖pᵢ - pᵢ x xᴴ‖.

    `points` has the pᵢ in its rows, and is m x n or a stack of those. They are not centred. δ is
    `smoothing` times their median length. The start is the principal subspace of their directions,
    in which a far outlier counts no more than any other point.
    """
    (p,), members = matrix_stacks(points=points)
    if not isinstance(smoothing, numbers.Real) or not smoothing > 0:
        raise ValueError(f"smoothing is {smoothing!r}; expected a number above 0")
    manifold = Grassmann(p.shape[2], k, field_of(p))
    with working_on(device_of(p)):
        lengths = np.sqrt(column_dots(p.mT, p.mT)).mT
        median = np.sort(lengths[..., 0], axis=1)[:, p.shape[1] // 2]
        width = float(smoothing) * np.where(
            median > 0, median, np.maximum(norm(p), tiny(p) ** 0.25)
        )

    def start() -> Array:
        with working_on(device_of(p)):
            x = _leading(gram(p / np.maximum(lengths, width[:, None, None])), k)
        return x[0] if members is None else x

    return Problem(manifold, _distances, start=start, **as_arguments([p, width], members))


def _distances(x: Array, p: Array, width: Array) -> Array:
    squares = np.sum(abs(p - (p @ x) @ adjoint(x)) ** 2, axis=1)
    return np.sum(squares / (np.sqrt(squares + width * width) + width))


def ritz_pairs(a: Any, x: Array) -> tuple[Array, Array]:
    """The estimates of eigenvalues, descending, and of eigenvectors that the subspace x holds.

    `a` is as for `dominant`, and x is n x k, or a stack of those.
    """
    given = symmetric("a", a)
    (basis,), members = matrix_stacks(x=x)
    if basis.shape[1] != given.matrix.shape[-1] or given.members not in (None, len(basis)):
        raise ValueError(f"x has shape {np.shape(x)}; expected a result's x for this a")
    with working_on(device_of(basis)):
        image = (
            np.stack([given.matrix @ one for one in basis])
            if given.is_sparse
            else given.matrix @ basis
        )
        values, turn = eigh(adjoint(basis) @ image)
        values, vectors = values[:, ::-1], basis @ turn[..., ::-1]
    return (values[0], vectors[0]) if members is None else (values, vectors)


def principal_angles(x: Array, y: Array) -> Array:
    """The angles, ascending, between the spans of x and y, which have orthonormal columns.

    They come from sines and cosines together, so tiny ones and right ones keep their digits.
    """
    (x, y), members = matrix_stacks(x=x, y=y)
    if x.shape[1] != y.shape[1]:
        raise ValueError(f"y has {y.shape[1]} rows; expected {x.shape[1]}, as x has")
    x, y = (x, y) if x.shape[2] >= y.shape[2] else (y, x)
    with working_on(device_of(x)):
        overlap = adjoint(x) @ y
        sines, cosines = (svd(part, compute_uv=False) for part in (y - x @ overlap, overlap))
        angles = np.arctan2(sines[:, ::-1], cosines)
    return angles[0] if members is None else angles
