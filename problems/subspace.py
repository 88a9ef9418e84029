"""Subspace problems on the Grassmann manifold."""

import math
import numbers
from typing import Any

import numpy as np

from riemopt._core.arrays import Array, device_of, tiny, working_on
from riemopt.linalg import eigh, svd
from riemopt.linalg.basics import adjoint, column_dots, gram, norm
from riemopt.manifolds import Grassmann
from riemopt.problem import Problem

from ._stacks import as_arguments, field_of, matrix_stacks, snapshot, symmetric

_LARGEST_EIGH = 1024
"""Beyond this many rows, a solver from a random start can beat the full eigendecomposition."""


def dominant(a: Any, k: int) -> Problem:
    """The eigenspace of the k largest eigenvalues: minimize -tr(xᴴ a x) over subspaces.

    For a dense matrix of up to 1,024 rows the start is the answer, from `eigh`; otherwise the
    start is random.

    Args:
        a: symmetric or Hermitian, of shape (n, n) or (members, n, n), or one sparse matrix.
        k: the dimension of the subspace.

    Returns:
        A problem on `Grassmann(n, k)`. `ritz_pairs` gives the eigenvalues and eigenvectors in its
        minimizer.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> print(ro.minimize(dominant(np.diag([1, 5, 3]), 2)).cost.round(4))
        -8.0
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
    """A subspace that outliers do not move: minimize Σ sqrt(dᵢ² + δ²) - δ.

    dᵢ = ‖pᵢ - pᵢ x xᴴ‖ is the distance from point i to the subspace. The start is the principal
    subspace of the points' directions, in which a far outlier counts no more than any other point.

    Args:
        points: the pᵢ in its rows, of shape (m, n) or (members, m, n). They are not centred.
        k: the dimension of the subspace.
        smoothing: δ, relative to the median length of the points.

    Returns:
        A problem on `Grassmann(n, k)`.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> points = np.array([[1, 0], [-2, 0], [3, 0], [-4, 0], [1, 6]])
        >>> abs(ro.minimize(robust(points, 1)).x[:, 0]).round(2)
        array([1., 0.])
    """
    (p,), members = matrix_stacks(points=points)
    if not isinstance(smoothing, numbers.Real) or not 0 < float(smoothing) < math.inf:
        raise ValueError(f"smoothing is {smoothing!r}; expected a finite number above 0")
    manifold, p = Grassmann(p.shape[2], k, field_of(p)), snapshot(p)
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
    """The estimates of a matrix's eigenvalues and eigenvectors that a subspace holds.

    Args:
        a: symmetric or Hermitian, of shape (n, n) or (members, n, n), or one sparse matrix.
        x: an orthonormal basis, such as the minimizer of `dominant`, of shape (n, k) or
            (members, n, k).

    Returns:
        For each member, the k eigenvalues of xᴴ a x, descending, and their vectors as the columns
        of an n x k matrix.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> a = np.diag([1, 5, 3])
        >>> values, vectors = ritz_pairs(a, ro.minimize(dominant(a, 2)).x)
        >>> values.round(4)
        array([5., 3.])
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
    """The principal angles between two subspaces.

    They come from sines and cosines together, so tiny ones and right ones keep their digits.

    Args:
        x: an orthonormal basis, of shape (n, k) or (members, n, k).
        y: another, of shape (n, l) or (members, n, l).

    Returns:
        For each member, min(k, l) angles in radians, ascending.

    Example:
        >>> import numpy as np
        >>> plane, line = np.eye(3, 2), np.array([[np.cos(0.3)], [0], [np.sin(0.3)]])
        >>> principal_angles(plane, line).round(4)
        array([0.3])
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
