"""One basis that makes several matrices as diagonal as they can be."""

import numpy as np

from riemopt._core.arrays import Array, device_of, to_device, working_on
from riemopt.linalg import eigh
from riemopt.linalg.basics import adjoint
from riemopt.manifolds import Orthogonal, Unitary
from riemopt.problem import Problem

from ._stacks import as_arguments, matrix_sets, symmetrized


def joint(matrices: Array) -> Problem:
    """Joint diagonalization: minimize the squares off the diagonals of all xᴴ aᵢ x.

    The start is the eigenbasis of a fixed combination of the aᵢ, which is the answer if they
    commute.

    Args:
        matrices: the aᵢ, each symmetric or Hermitian, of shape (m, n, n) or (members, m, n, n).

    Returns:
        A problem on `Orthogonal(n)`, or `Unitary(n)` for complex matrices. The columns of its
        minimizer are the common basis.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> matrices = np.array([[[2, 1], [1, 2]], [[5, -3], [-3, 5]]])
        >>> x = ro.minimize(joint(matrices)).x
        >>> np.sort(np.diag(x.T @ matrices[1] @ x)).round(4)
        array([2., 8.])
    """
    a, stacked = matrix_sets("matrices", matrices)
    m, n = a.shape[1:3]
    with working_on(device := device_of(a)):
        a = symmetrized("matrices", a)

    def start() -> Array:
        with working_on(device):
            mix = np.random.default_rng(0).standard_normal((m, 1, 1)).astype(a.real.dtype)
            x = eigh((to_device(mix, device) * a).sum(axis=1))[1]
        return x if stacked else x[0]

    manifold = Unitary(n) if a.dtype.kind == "c" else Orthogonal(n)
    arguments = as_arguments([a], len(a) if stacked else None)
    return Problem(manifold, _cost, start=start, **arguments)


def _cost(x: Array, a: Array) -> Array:
    return np.sum(abs(np.where(np.eye(len(x), dtype=bool), 0, adjoint(x) @ a @ x)) ** 2)
