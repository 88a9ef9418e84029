"""The workloads as an expert would solve them with JAX or Pymanopt."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from map_peers import h
from workloads import Workload

JAX_RETRACTIONS = ("cholesky", "newton-schulz")


def jax_solver(workload: Workload, retraction: str, gtol: float) -> Callable[..., Any]:
    """Polak-Ribière with one unguarded secant step, as one `jit(vmap(while_loop))`.

    It never evaluates the cost and has no safeguards, which only makes it faster.
    """
    import jax
    import jax.numpy as jnp

    def dot(u: Any, v: Any) -> Any:
        return jnp.sum(u.conj() * v).real

    def retract(y: Any) -> Any:
        if retraction == "cholesky":
            factor = jnp.linalg.cholesky(h(y) @ y)
            return jax.lax.linalg.triangular_solve(h(factor), y)
        for linear, cubic in [(1.25, 0.28)] + 4 * [(1.5, 0.5)]:  # enough for steps up to 1 long
            y = y @ (linear * jnp.eye(workload.k, dtype=y.dtype) - cubic * h(y) @ y)
        return y

    def solve_one(x: Any, a: Any, *b: Any) -> Any:
        def gradient(y: Any) -> Any:
            return workload.tangent(y, sum(b, a @ y))

        def step(state: tuple) -> tuple:
            x, g, d, t, count = state
            longest, before = 1 / jnp.linalg.norm(d), dot(g, d)
            after = dot(gradient(retract(x + jnp.minimum(t, longest) * d)), d)
            t = jnp.where(after > 0.75 * before, t * before / (before - after), 4 * t)
            t = jnp.minimum(t, longest)
            x = retract(x + t * d)
            new = gradient(x)
            d = jnp.maximum(dot(new, new - g) / dot(g, g), 0) * workload.tangent(x, d) - new
            return x, new, jnp.where(dot(d, new) < 0, d, -new), t, count + 1

        def going(state: tuple) -> Any:
            return (dot(state[1], state[1]) > gtol**2) & (state[4] < 1000)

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
    family = manifolds.ComplexGrassmann if workload.field == "complex" else family
    manifold = family(workload.n, workload.k, k=len(x) if x.ndim == 3 else 1)
    callback, calls = pymanopt.function.numpy(manifold), itertools.count()

    def counted(value: Any) -> Any:
        next(calls)
        return value

    problem = pymanopt.Problem(
        manifold,
        callback(lambda x: counted(np.vdot(x, sum(b, 0.5 * (a @ x))).real)),
        euclidean_gradient=callback(lambda x: counted(sum(b, a @ x))),
        euclidean_hessian=callback(lambda x, v: counted(a @ v)),
    )
    options = {"min_gradient_norm": gtol, "max_cost_evaluations": 10**9, "verbosity": 0}
    optimizer = getattr(pymanopt.optimizers, solver)(**options)
    return optimizer.run(problem, initial_point=x).point, next(calls)
