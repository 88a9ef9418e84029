"""Low-rank matrix completion."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from riemopt._core.arrays import Array, device_of, is_sparse, to_device, to_host, working_on
from riemopt._core.trees import Parts, Tree, count_of, map_leaves, take
from riemopt.linalg.basics import adjoint, inner
from riemopt.manifolds import FixedRank
from riemopt.problem import Problem

from ._stacks import as_arguments, field_of, matrix_stacks


def low_rank(observed: Any, k: int) -> Problem:
    """Matrix completion: minimize the squared error over the known entries, for x of rank k.

    The start is the truncated SVD of the known entries, divided by the fraction that is known.

    Args:
        observed: the matrix a, of shape (m, n) or (members, m, n), with NaN where an entry is
            unknown. Or one sparse matrix, whose stored entries are the known ones, zeros too; then
            no m x n array is ever formed. An entry that is stored twice counts once.
        k: the rank.

    Returns:
        A problem on `FixedRank(m, n, k)`. Its point `(u, s, vh)` is the matrix `u * s @ vh`.

    Raises:
        ValueError: if a sparse matrix stores two different values for one entry.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> a = np.array([[1, 2, 3], [2, 4, 6], [3, np.nan, 9]])
        >>> u, s, vh = ro.minimize(low_rank(a, 1)).x
        >>> (u * s @ vh)[2].round(4)
        array([3., 6., 9.])
    """
    return (_sparse_problem if is_sparse(observed) else _dense_problem)(observed, k)


def _manifold(a: Any, k: int) -> FixedRank:
    return FixedRank(a.shape[-2], a.shape[-1], k, field_of(a))


def _dense_problem(observed: Any, k: int) -> Problem:
    (a,), members = matrix_stacks(observed=observed)
    with working_on(device_of(a)):
        known = ~np.isnan(a)
        values = np.where(known, a, 0)
    fit = _DenseFit(_manifold(a, k))

    def start() -> Tree:
        with working_on(device_of(values)):
            fraction = known.mean(axis=(1, 2), keepdims=True).astype(values.real.dtype)
            x = fit.manifold.nearest_point(values / fraction)
        return x if members is not None else map_leaves(lambda part: part[0], x)

    arguments = as_arguments([values, known], members)
    return Problem(fit.manifold, fit.cost, fit.egrad, fit.ehess, start=start, **arguments)


@dataclasses.dataclass(frozen=True)
class _DenseFit:
    """The callbacks for one member."""

    manifold: FixedRank

    def cost(self, x: Tree, values: Array, known: Array) -> Array:
        return 0.25 * np.sum(abs(self.egrad(x, values, known)) ** 2)

    def egrad(self, x: Tree, values: Array, known: Array) -> Array:
        return 2 * np.where(known, self.manifold._as_ambient(x) - values, 0)

    def ehess(self, x: Tree, v: Tree, values: Array, known: Array) -> Array:
        return 2 * np.where(known, self.manifold._as_ambient(x, v), 0)


def _sparse_problem(observed: Any, k: int) -> Problem:
    a, device = _known_entries(to_host(observed)), device_of(observed)
    fit = _SparseFit(_manifold(a, k))
    with working_on(device):
        shared = to_device((a, np.repeat(np.arange(a.shape[0]), np.diff(a.indptr))), device)
    start = functools.partial(_sparse_start, fit.manifold, a, device)
    return Problem(
        fit.manifold,
        fit.cost,
        grad=fit.grad,
        hess=fit.hess,
        shared=shared,
        start=start,
        batched=True,
    )


def _known_entries(observed: Any) -> Any:
    """A new CSR matrix with each known entry once. SciPy's own conversion would add up repeats."""
    listed = observed.tocoo()
    if len(listed.shape) != 2:
        raise ValueError(f"observed has shape {listed.shape}; expected one sparse matrix")
    values = listed.data if listed.dtype.kind in "fc" else listed.data.astype(np.float64)
    places = listed.row.astype(np.int64) * listed.shape[1] + listed.col
    order = np.argsort(places, kind="stable")
    order = order[~np.isnan(values[order])]
    if not len(order):
        raise ValueError("observed has no stored entries, or only NaN; expected the known ones")
    repeats = np.flatnonzero(np.diff(places[order]) == 0) + 1
    if len(clashes := repeats[values[order[repeats]] != values[order[repeats - 1]]]):
        i, j = order[clashes[0] - 1], order[clashes[0]]
        raise ValueError(
            f"observed lists the entry ({listed.row[i]}, {listed.col[i]}) twice, as {values[i]} "
            f"and {values[j]}; expected one value, so average or drop the duplicates"
        )
    kept = np.delete(order, repeats)
    return scipy.sparse.csr_array(
        (values[kept], (listed.row[kept], listed.col[kept])), listed.shape
    )


def _sparse_start(manifold: FixedRank, a: Any, device: int) -> Tree:
    if manifold.k >= min(a.shape) - 1 or not (np.isfinite(a.data).all() and a.data.any()):
        x = manifold.random_point(rng=0, dtype=a.dtype)
    else:
        scaled = a * (a.shape[0] * a.shape[1] / a.nnz)
        guess = np.random.default_rng(0).standard_normal(min(a.shape))
        u, s, vh = scipy.sparse.linalg.svds(scaled, manifold.k, v0=guess)
        x = manifold._truncated(u[:, ::-1], s[::-1], vh[::-1])
    with working_on(device):
        return to_device(Parts(x), device)


@dataclasses.dataclass(frozen=True)
class _SparseFit:
    """The callbacks for many points at once. `a` is CSR, and `rows` has the row of each entry."""

    manifold: FixedRank

    def cost(self, x: Tree, a: Any, rows: Array) -> Array:
        misses = _misses(x, a, rows)
        return inner(misses, misses)

    def grad(self, x: Tree, a: Any, rows: Array) -> Tree:
        def of_one(x: Tree, misses: Array) -> Tree:
            return self.manifold._project(x, _with_values(a, 2 * misses[0]))

        return _one_by_one(of_one, x, _misses(x, a, rows))

    def hess(self, x: Tree, v: Tree, a: Any, rows: Array) -> Tree:
        def of_one(x: Tree, v: Tree, misses: Array, rates: Array) -> Tree:
            egrad, ehess = _with_values(a, 2 * misses[0]), _with_values(a, 2 * rates[0])
            return self.manifold._hessian(x, egrad, ehess, v)

        (u, _, vh), (core, u_perp, v_perp) = x, v
        rates = _entries(u @ core + u_perp, adjoint(vh), a, rows) + _entries(u, v_perp, a, rows)
        return _one_by_one(of_one, x, v, _misses(x, a, rows), rates)


def _entries(left: Array, right: Array, a: Any, rows: Array) -> Array:
    """The entries of left rightᴴ at the places that `a` stores."""
    return (left.take(rows, axis=1) * right.conj().take(a.indices, axis=1)).sum(axis=2)


def _misses(x: Tree, a: Any, rows: Array) -> Array:
    u, s, vh = x
    return _entries(u * s[:, None], adjoint(vh), a, rows) - a.data


def _with_values(a: Any, values: Array) -> Any:
    return type(a)((values, a.indices, a.indptr), shape=a.shape)


def _one_by_one(formula: Callable[..., Tree], *batches: Tree) -> Tree:
    """A sparse matrix has no batch axis, and several starts are several members."""
    answers = [formula(*take(batches, slice(i, i + 1))) for i in range(count_of(batches))]
    return map_leaves(lambda *parts: np.concatenate(parts), *answers)
