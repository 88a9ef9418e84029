"""Solves with Pymanopt, with hand-written derivatives."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymanopt
import scipy.sparse
from pymanopt import manifolds

from riemopt.problems import synchronization

from ..jobs.quadratic import Quadratic

NAMES = {"GD": "SteepestDescent", "CG": "ConjugateGradient", "TR": "TrustRegions"}


def _run(
    manifold: Any,
    callbacks: Sequence[Callable],
    x0: np.ndarray,
    gtol: float,
    solver: str = "TR",
    preconditioner: Callable | None = None,
) -> Any:
    cost, egrad, ehess = map(pymanopt.function.numpy(manifold), callbacks)
    derivatives = {"euclidean_gradient": egrad, "euclidean_hessian": ehess}
    problem = pymanopt.Problem(manifold, cost, **derivatives, preconditioner=preconditioner)
    options = {"min_gradient_norm": gtol, "max_cost_evaluations": 10**9, "verbosity": 0}
    return getattr(pymanopt.optimizers, NAMES[solver])(**options).run(problem, initial_point=x0)


def quadratic_solver(job: Quadratic, stacked: bool, gtol: float) -> Callable[..., np.ndarray]:
    """The trust region, member by member or on one product manifold for all of them."""

    def solve(*arrays: np.ndarray) -> np.ndarray:
        x0, *data = (a[0] for a in arrays) if len(arrays[0]) == 1 else arrays
        return counted_solve(job, "TR", gtol, x0, *data)[0].reshape(arrays[0].shape)

    def loop(*arrays: np.ndarray) -> np.ndarray:
        return np.array([counted_solve(job, "TR", gtol, *one)[0] for one in zip(*arrays)])

    return solve if stacked else loop


def counted_solve(
    job: Quadratic, solver: str, gtol: float, x: np.ndarray, a: np.ndarray, *b: np.ndarray
) -> tuple[np.ndarray, int]:
    """The point that a solver returns, and how many callbacks it called."""
    family = manifolds.Grassmann if job.kind == "subspace" else manifolds.Stiefel
    family = manifolds.ComplexGrassmann if job.field == "complex" else family
    manifold, calls = family(job.n, job.k, k=len(x) if x.ndim == 3 else 1), itertools.count()

    def counted(value: Any) -> Any:
        next(calls)
        return value

    callbacks = (
        lambda x: counted(np.vdot(x, sum(b, 0.5 * (a @ x))).real),
        lambda x: counted(sum(b, a @ x)),
        lambda x, v: counted(a @ v),
    )
    return _run(manifold, callbacks, x, gtol, solver).point, next(calls)


def _least_quadratic_form(
    manifold: Any, times: Callable, x0: np.ndarray, gtol: float, **options: Any
) -> float:
    """The least ⟨x, times(x)⟩ / 2."""
    callbacks = (lambda x: np.vdot(x, times(x)) / 2, lambda x: times(x), lambda x, v: times(v))
    result = _run(manifold, callbacks, x0, gtol, **options)
    assert result.gradient_norm <= gtol
    return result.cost


def max_cut(a: Any, x0: np.ndarray, gtol: float) -> float:
    half, manifold = a / 2, manifolds.Oblique(*x0.shape)
    return _least_quadratic_form(manifold, lambda v: (half @ v.T).T, x0, gtol) - a.sum() / 4


def rotations(edges: np.ndarray, relative: np.ndarray, gtol: float) -> float:
    """With the start and the preconditioner of riemopt's builder, and the cost's sparse matrix."""
    ours, rows = synchronization.rotations(edges, relative), np.arange(len(edges) + 1)
    x0 = ours.start
    shape, eyes = (3 * len(edges), 3 * len(x0)), np.tile(np.eye(3), (len(edges), 1, 1))
    residuals = (
        scipy.sparse.bsr_array((eyes, edges[:, 1], rows), shape).tocsr()
        - scipy.sparse.bsr_array((relative.mT, edges[:, 0], rows), shape).tocsr()
    )
    hessian = (2 * residuals.T @ residuals).tocsr()

    def times(v: np.ndarray) -> np.ndarray:
        return (hessian @ v.mT.reshape(-1, 3)).reshape(v.shape).mT

    def precondition(x: np.ndarray, skew: np.ndarray) -> np.ndarray:
        """Pymanopt holds the tangent vector x s as s."""
        return x.mT @ ours.precondition(x[None], (x @ skew)[None], *ours.shared)[0]

    group = manifolds.SpecialOrthogonalGroup(3, k=len(x0), retraction="polar")
    return _least_quadratic_form(group, times, x0, gtol, preconditioner=precondition)
