"""Solvers in JAX: one `jit` over all members, with no checks or statuses."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from ..jobs.everyday import Job
from ..jobs.quadratic import Quadratic
from .frames import configure_jax, h

configure_jax()

MAX_ITERATIONS = 1000


def cholesky_qr(y: Any) -> Any:
    return jax.lax.linalg.triangular_solve(h(jnp.linalg.cholesky(h(y) @ y)), y)


def newton_schulz(y: Any) -> Any:
    for linear, cubic in [(1.25, 0.28)] + 4 * [(1.5, 0.5)]:  # enough for steps up to 1 long
        y = y @ (linear * jnp.eye(y.shape[1], dtype=y.dtype) - cubic * h(y) @ y)
    return y


def _orthonormal(y: Any) -> Any:
    if y.shape[1] > 4:
        return newton_schulz(y)
    columns: list[Any] = []
    for c in y.T:  # XLA fuses Gram-Schmidt
        c = c - sum(q * jnp.sum(q.conj() * c) for q in columns)
        columns.append(c / jnp.linalg.norm(c))
    return jnp.stack(columns, 1)


_GEOMETRIES = {  # the tangent part of g at x, and the point for a nearby array y
    "flat": (lambda x, g: g, lambda y: y),
    "frames": (lambda x, g: g - x @ (h(x) @ g + h(g) @ x) / 2, _orthonormal),
    "subspaces": (lambda x, g: g - x @ (h(x) @ g), _orthonormal),
    "columns": (lambda x, g: g - x * jnp.sum(x * g, 0), lambda y: y / jnp.linalg.norm(y, axis=0)),
    "circle": (lambda x, g: g - x * (x.conj() * g).real, lambda y: y / jnp.abs(y)),
}


def _dot(u: Any, v: Any) -> Any:
    return sum(jnp.sum(a.conj() * b).real for a, b in zip(jax.tree.leaves(u), jax.tree.leaves(v)))


def _secant(t: Any, before: Any, after: Any) -> Any:
    """The step at which the slope should vanish, from the slopes at 0 and t."""
    return jnp.where(after > 0.75 * before, t * before / (before - after), 4 * t)


def quadratic_solver(job: Quadratic, retract: Callable, gtol: float) -> Callable[..., Any]:
    """Polak-Ribière conjugate gradient with one secant step, as one `jit(vmap(while_loop))`.

    It never evaluates the cost and has no safeguards, which only makes it faster.
    """

    def solve_one(x: Any, a: Any, *b: Any) -> Any:
        def gradient(y: Any) -> Any:
            return job.tangent(y, sum(b, a @ y))

        def step(state: tuple) -> tuple:
            x, g, d, t, count = state
            longest = 1 / jnp.linalg.norm(d)
            after = _dot(gradient(retract(x + jnp.minimum(t, longest) * d)), d)
            t = jnp.minimum(_secant(t, _dot(g, d), after), longest)
            x = retract(x + t * d)
            new = gradient(x)
            d = jnp.maximum(_dot(new, new - g) / _dot(g, g), 0) * job.tangent(x, d) - new
            return x, new, jnp.where(_dot(d, new) < 0, d, -new), t, count + 1

        def going(state: tuple) -> Any:
            return (_dot(state[1], state[1]) > gtol**2) & (state[4] < MAX_ITERATIONS)

        g = gradient(x)
        return jax.lax.while_loop(going, step, (x, g, -g, 0.1 / jnp.linalg.norm(g), 0))[0]

    return jax.jit(jax.vmap(solve_one))


def _guarded_conjugate_gradient(job: Job, gtol: float) -> Callable[..., tuple]:
    """The same method for any cost: JAX derives the gradient, and a step may not raise the cost."""
    is_product = len(job.peer) > 1
    geometries = [_GEOMETRIES[name] for name in job.peer]

    def tangent(x: list, g: list) -> list:
        return [project(a, b) for (project, _), a, b in zip(geometries, x, g)]

    def moved(x: list, t: Any, d: list) -> list:
        return [retract(a + t * b) for (_, retract), a, b in zip(geometries, x, d)]

    def solve_one(x: Any, *data: Any) -> tuple:
        def evaluate(x: list) -> tuple:
            f, g = jax.value_and_grad(lambda x: job.cost(jnp, x if is_product else x[0], *data))(x)
            return f, tangent(x, [a.conj() for a in g])

        def step(state: tuple) -> tuple:
            x, f, g, d, t, count = state
            longest = _dot(d, d) ** -0.5
            t = jnp.minimum(t, longest)
            t = jnp.minimum(_secant(t, _dot(g, d), _dot(evaluate(moved(x, t, d))[1], d)), longest)
            y = moved(x, t, d)
            cost, new = evaluate(y)
            beta = jnp.maximum((_dot(new, new) - _dot(new, g)) / _dot(g, g), 0)
            e = [beta * a - b for a, b in zip(tangent(y, d), new)]
            e = [jnp.where(_dot(e, new) < 0, a, -b) for a, b in zip(e, new)]
            is_good = cost <= f + 100 * jnp.finfo(f.dtype).eps * (1 + jnp.abs(f))
            accepted, refused = (y, cost, new, e, t), (x, f, g, d, t / 8)
            return *jax.tree.map(
                lambda a, b: jnp.where(is_good, a, b), accepted, refused
            ), count + 1

        def going(state: tuple) -> Any:
            return (_dot(state[2], state[2]) > gtol**2) & (state[5] < MAX_ITERATIONS)

        x = list(x) if is_product else [x]
        f, g = evaluate(x)
        start = (x, f, g, [-a for a in g], 0.1 * _dot(g, g) ** -0.5, 0)
        x, f, g, *_ = jax.lax.while_loop(going, step, start)
        return f, _dot(g, g) ** 0.5, x

    return solve_one


def _karcher_step(whiten: Any, points: Any) -> tuple:
    w, u = jnp.linalg.eigh(whiten @ points @ whiten.T)
    logs = (u * jnp.log(w)[..., None, :]) @ h(u)
    g = logs.mean(0)
    moved = jnp.eye(len(g), dtype=g.dtype) + g + g @ g / 2
    return moved, jnp.sum(logs**2) / (2 * len(points)), g


def _student_step(whiten: Any, samples: Any) -> tuple:
    n, s = len(whiten), samples @ whiten.T
    squares = jnp.sum(s**2, axis=1)
    weights = (4 + n) / (4 + squares)
    scatter = (s.T * weights) @ s / len(s)
    cost = (4 + n) * jnp.mean(jnp.log1p(squares / 4)) - 2 * jnp.sum(jnp.log(jnp.diag(whiten)))
    return scatter / weights.mean(), cost, scatter - jnp.eye(n, dtype=s.dtype)


_FIXED_POINT_STEPS = {"karcher": _karcher_step, "student": _student_step}


def _fixed_point(job: Job, gtol: float) -> Callable[..., tuple]:
    """A classical iteration on positive definite matrices.

    Its step works where x is the identity, and gives the next point, the cost and the gradient.
    """

    def solve_one(x: Any, data: Any) -> tuple:
        def step(state: tuple) -> tuple:
            factor, eye = jnp.linalg.cholesky(state[2]), jnp.eye(len(x), dtype=x.dtype)
            whiten = jax.scipy.linalg.solve_triangular(factor, eye, lower=True)
            moved, cost, gradient = _FIXED_POINT_STEPS[job.peer[0]](whiten, data)
            return cost, jnp.linalg.norm(gradient), factor @ moved @ factor.T, state[3] + 1

        def going(state: tuple) -> Any:
            return (state[1] > gtol) & (state[3] < MAX_ITERATIONS)

        return jax.lax.while_loop(going, step, (0 * x[0, 0], jnp.inf + x[0, 0], x, 0))[:3]

    return solve_one


def everyday_solvers(job: Job, gtol: float, device: str) -> list[Callable[..., tuple]]:
    """Each gives the costs, the gradient norms and the points.

    The first moves all members in step. On a CPU the second solves one after another.
    """
    method = _fixed_point if job.peer[0] in _FIXED_POINT_STEPS else _guarded_conjugate_gradient
    solve_one = method(job, gtol)
    solvers = [jax.jit(jax.vmap(solve_one))]
    if device == "cpu":
        solvers.append(jax.jit(lambda *a: jax.lax.map(lambda member: solve_one(*member), a)))
    return solvers
