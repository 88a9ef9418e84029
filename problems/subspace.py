"""Subspace problems on the Grassmann manifold."""

from typing import Any

import numpy as np

from riemopt.arrays import Array, device_of, epsilon, is_sparse, to_host, working_on
from riemopt.linalg.basics import adjoint, largest
from riemopt.linalg.eigen import eigh
from riemopt.manifolds import Grassmann
from riemopt.problem import Problem

from ._stacks import as_arguments, field_of, matrix_stacks

_LARGEST_EIGH = 1024
"""Beyond this many rows, a solver from a random start can beat the full eigendecomposition."""


def dominant(a: Any, k: int) -> Problem:
    """Minimize -tr(xᴴ a x) over Grassmann(n, k): the eigenspace of the k largest eigenvalues.

    `a` is a Hermitian n x n matrix, dense or sparse, or a stack of dense ones. For a dense one of
    up to 1,024 rows the start is the answer, from `eigh`; otherwise the start is random.
    """
    if is_sparse(a):
        return _sparse_dominant(a, k)
    (stack,), members = matrix_stacks(a=a)
    manifold = _manifold(stack, k)
    with working_on(device_of(stack)):
        _check_symmetric(largest(stack - adjoint(stack)), largest(stack))

    def start() -> Array:
        with working_on(device_of(stack)):
            x = eigh(stack)[1][..., : -k - 1 : -1].copy()
        return x[0] if members is None else x

    known = start if manifold.n <= _LARGEST_EIGH and len(stack) else None
    arguments = as_arguments([stack], members)
    return Problem(manifold, _cost, _egrad, _ehess, start=known, **arguments)


def _sparse_dominant(a: Any, k: int) -> Problem:
    manifold = _manifold(a, k)
    with working_on(device_of(a)):
        a = a.tocsr() if a.dtype.kind in "fc" else a.tocsr().astype(np.float64)
        _check_symmetric(abs(a - a.T.conj()).max(), abs(a).max())
    return Problem(manifold, _cost, _egrad, _ehess, shared=(a,))


def _manifold(a: Any, k: int) -> Grassmann:
    if a.shape[-2] != a.shape[-1]:
        raise ValueError(f"a is {a.shape[-2]} x {a.shape[-1]}; expected a square matrix")
    return Grassmann(a.shape[-1], k, field_of(a))


def _check_symmetric(asymmetry: Array, size: Array) -> None:
    members = np.flatnonzero(to_host(asymmetry > epsilon(size) ** 0.5 * size))
    if len(members):
        which = f" (member {members[0]})" if asymmetry.size > 1 else ""
        raise ValueError(f"a is not symmetric{which}; expected a equal to its conjugate transpose")


def _cost(x: Array, a: Any) -> Array:
    return -np.sum(x.conj() * (a @ x)).real


def _egrad(x: Array, a: Any) -> Array:
    return -2 * (a @ x)


def _ehess(x: Array, v: Array, a: Any) -> Array:
    return -2 * (a @ v)
