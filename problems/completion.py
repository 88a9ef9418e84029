"""Low-rank matrix completion."""

from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from riemopt.arrays import Array, device_of, is_sparse, to_device, to_host, working_on
from riemopt.linalg.basics import adjoint, inner
from riemopt.manifolds import FixedRank
from riemopt.problem import Problem
from riemopt.trees import Parts, Tree, map_leaves

from ._stacks import as_arguments, field_of, matrix_stacks


def low_rank(observed: Any, k: int) -> Problem:
    """Minimize the squared misses of u diag(s) vh at the known entries, over FixedRank(m, n, k).

    `observed` is an m x n matrix, or a stack of them, with NaN where an entry is unknown. Or it is
    a sparse matrix, whose stored entries are the known ones, zeros too; then no m x n array is ever
    formed. The start is the truncated SVD of the known entries over their share.
    """
    if is_sparse(observed):
        return _sparse_problem(observed, k)
    (a,), members = matrix_stacks(observed=observed)
    manifold = FixedRank(*a.shape[1:], k, field_of(a))  # type: ignore[call-arg]
    with working_on(device_of(a)):
        known = ~np.isnan(a)
        values = np.where(known, a, 0)

    def start() -> Tree:
        with working_on(device_of(a)):
            share = known.mean(axis=(1, 2), keepdims=True, dtype=a.real.dtype)
            x = manifold.nearest_point(values / share)
        return x if members is not None else map_leaves(lambda part: part[0], x)

    def egrad(x: Tree, values: Array, known: Array) -> Array:
        return 2 * np.where(known, manifold._as_ambient(x) - values, 0)

    return Problem(
        manifold,
        lambda *given: 0.25 * np.sum(abs(egrad(*given)) ** 2),
        egrad,
        lambda x, v, values, known: 2 * np.where(known, manifold._as_ambient(x, v), 0),
        start=start,
        **as_arguments([values, known], members),
    )


def _sparse_problem(observed: Any, k: int) -> Problem:
    a = scipy.sparse.csr_array(to_host(observed), copy=True)
    a = a if a.dtype.kind in "fc" else a.astype(float)
    a.sum_duplicates()
    if not a.nnz:
        raise ValueError("observed has no stored entries; expected the known ones")
    manifold, home = FixedRank(*a.shape, k, field_of(a)), device_of(observed)  # type: ignore[call-arg]
    with working_on(home):
        rows = np.repeat(np.arange(a.shape[0]), np.diff(a.indptr))
        shared = to_device((a, rows), home)

    def entries(left: Array, right: Array, a: Any, rows: Array) -> Array:
        """Of left rightᴴ."""
        return (left.take(rows, axis=1) * right.conj().take(a.indices, axis=1)).sum(axis=2)

    def misses(x: Tree, a: Any, rows: Array) -> Array:
        return entries(x[0] * x[1][:, None], adjoint(x[2]), a, rows) - a.data

    def matrix(values: Array, a: Any) -> Any:
        return type(a)((2 * values, a.indices, a.indptr), shape=a.shape)

    def each(formula: Any, *batches: Tree) -> Tree:
        """A sparse matrix belongs to one member, and several starts are several members."""
        ones = [map_leaves(lambda b, i=i: b[i : i + 1], batches) for i in range(len(batches[0][0]))]
        return map_leaves(lambda *parts: np.concatenate(parts), *[formula(*one) for one in ones])

    def grad(x: Tree, a: Any, rows: Array) -> Tree:
        return each(lambda x, e: manifold._project(x, matrix(e[0], a)), x, misses(x, a, rows))

    def hess(x: Tree, v: Tree, a: Any, rows: Array) -> Tree:
        rates = entries(x[0] @ v[0] + v[1], adjoint(x[2]), a, rows) + entries(x[0], v[2], a, rows)
        return each(
            lambda x, v, e, h: manifold._hessian(x, matrix(e[0], a), matrix(h[0], a), v),
            *(x, v, misses(x, a, rows), rates),
        )

    def start() -> Tree:
        spread = a * (a.shape[0] * a.shape[1] / a.nnz)
        if k >= min(a.shape) - 1 or not (np.isfinite(a.data).all() and a.data.any()):
            x = manifold.random_point(rng=0, dtype=a.dtype)
        else:
            u, s, vh = scipy.sparse.linalg.svds(spread, k, rng=0)
            x = manifold._truncated(u[:, ::-1], s[::-1], vh[::-1])
        with working_on(home):
            return to_device(Parts(x), home)

    return Problem(
        manifold,
        lambda x, a, rows: inner(*[misses(x, a, rows)] * 2),
        grad=grad,
        hess=hess,
        shared=shared,
        start=start,
        batched=True,
    )
