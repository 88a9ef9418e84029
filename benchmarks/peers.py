"""The workloads as an expert would solve them with JAX or Pymanopt."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from workloads import Workload

JAX_RETRACTIONS = ("cholesky", "newton-schulz")


def jax_solver(workload: Workload, retraction: str, gtol: float) -> Callable[..., Any]:
    """Polak-Ribière with one unguarded secant step, as one `jit(vmap(while_loop))`.

    It never evaluates the cost and has no safeguards, which only makes it faster.
    """
    import jax
    import jax.numpy as jnp

    def retract(y: Any) -> Any:
        if retraction == "cholesky":
            factor = jnp.linalg.cholesky(y.T @ y)
            return jax.lax.linalg.triangular_solve(factor, y, lower=True, transpose_a=True)
        for linear, cubic in [(1.25, 0.28)] + 4 * [(1.5, 0.5)]:  # enough for steps up to 1 long
            y = y @ (linear * jnp.eye(workload.k, dtype=y.dtype) - cubic * y.T @ y)
        return y

    def solve_one(x: Any, a: Any, *b: Any) -> Any:
        def gradient(y: Any) -> Any:
            return workload.tangent(y, sum(b, a @ y))

        def step(state: tuple) -> tuple:
            x, g, d, t, count = state
            longest, before = 1 / jnp.linalg.norm(d), jnp.sum(g * d)
            after = jnp.sum(gradient(retract(x + jnp.minimum(t, longest) * d)) * d)
            t = jnp.where(after > 0.75 * before, t * before / (before - after), 4 * t)
            t = jnp.minimum(t, longest)
            x = retract(x + t * d)
            h = gradient(x)
            d = jnp.maximum(jnp.sum(h * (h - g)) / jnp.sum(g * g), 0) * workload.tangent(x, d) - h
            return x, h, jnp.where(jnp.sum(d * h) < 0, d, -h), t, count + 1

        def going(state: tuple) -> Any:
            return (jnp.sum(state[1] ** 2) > gtol**2) & (state[4] < 1000)

        g = gradient(x)
        return jax.lax.while_loop(going, step, (x, g, -g, 0.1 / jnp.linalg.norm(g), 0))[0]

    return jax.jit(jax.vmap(solve_one))


def pymanopt_solver(workload: Workload, stacked: bool, gtol: float) -> Callable[..., np.ndarray]:
    """Pymanopt's trust region, member by member or on one product manifold for all of them."""

    def solve(*arrays: np.ndarray) -> np.ndarray:
        return pymanopt_run(workload, "TrustRegions", gtol, *arrays)[0]

    return solve if stacked else lambda *arrays: np.array([solve(*one) for one in zip(*arrays)])


def pymanopt_run(
    workload: Workload, solver: str, gtol: float, x: np.ndarray, a: np.ndarray, *b: np.ndarray
) -> tuple[np.ndarray, int]:
    """The point that one of Pymanopt's solvers returns, and how many callbacks it called."""
    import pymanopt
    from pymanopt import manifolds

    family = manifolds.Grassmann if workload.kind == "subspace" else manifolds.Stiefel
    manifold = family(workload.n, workload.k, k=len(x) if x.ndim == 3 else 1)
    callback, calls = pymanopt.function.numpy(manifold), itertools.count()

    def counted(value: Any) -> Any:
        next(calls)
        return value

    problem = pymanopt.Problem(
        manifold,
        callback(lambda x: counted(np.vdot(x, sum(b, 0.5 * (a @ x))))),
        euclidean_gradient=callback(lambda x: counted(sum(b, a @ x))),
        euclidean_hessian=callback(lambda x, v: counted(a @ v)),
    )
    options = {"min_gradient_norm": gtol, "max_cost_evaluations": 10**9, "verbosity": 0}
    optimizer = getattr(pymanopt.optimizers, solver)(**options)
    return optimizer.run(problem, initial_point=x).point, next(calls)
