"""The trust-region subproblem: lower ⟨g, s⟩ + ⟨s, H s⟩ / 2 over all s with ‖s‖ <= radius.

Steihaug and Toint's truncated conjugate gradient (Conn, Gould and Toint, Trust-Region Methods,
2000, section 7.5.1). H is a `Hessian` times its `unit`, or an operator with the same methods. A
preconditioner changes the directions, but not the norm that the radius refers to.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import Array
from ..._core.trees import map_arrays
from ...compiler import ExternalCall, jit, while_loop
from ...linalg.basics import scaled
from ...objective.hessian import product_from
from ...objective.programs import Objective


class Thoroughness(NamedTuple):
    """For a solve that must not miss directions of low curvature, which it comes to last."""

    products: int
    residual: Array
    """The goal during that many products, which cost little."""
    negligible_gain: Array
    final_residual: Array
    """The goal after them, while the gain is no more than negligible."""
    shift: Array
    """A multiple of the identity that is added to H."""


class Goal(NamedTuple):
    radius: Array
    residual: Array
    """The norm of the model's gradient that is small enough."""
    most_products: Array | int
    live: Array
    thoroughness: Thoroughness | None = None


class Ritz(NamedTuple):
    """The residual is p(H) g and the direction -d(H) g, for polynomials that begin as
    p = 1 - p1 t + p2 t² and d = d0 - d1 t. The roots of p are the Ritz values of H."""

    p1: Array
    p2: Array
    d0: Array
    d1: Array

    @property
    def inverse_norm(self) -> Array:
        """The root of Σ 1 / θ² over the Ritz values θ: a little more than 1 / the least."""
        return self.p1 * np.sqrt(1 - 2 * (self.p2 / self.p1) / self.p1)

    def updated(self, length: Array, beta: Array) -> "Ritz":
        p1 = self.p1 + length * self.d0
        return Ritz(p1, self.p2 + length * self.d1, 1 + beta * self.d0, p1 + beta * self.d1)


class Tally(NamedTuple):
    """Inner products of the residual r, its preconditioned form z, the step s and direction d."""

    rz: Array
    ss: Array
    sd: Array
    dd: Array
    gain: Array
    """The decrease that the model predicts."""
    products: Array
    at_edge: Array
    going: Array
    """True at the end only if the time ran out."""
    solved: Array
    """Whether the residual met its goal inside of the radius. None unless the solve is thorough."""
    ritz: Ritz | None
    """None unless the solve is thorough."""


class Iterate(NamedTuple):
    step: Array
    residual: Array
    preconditioned: Array | None
    direction: Array
    tally: Tally


def truncated_cg(
    hessian: Any, objective: Objective, g: Array, preconditioned: Array | None, goal: Goal
) -> tuple[Array, Tally]:
    """The step. `preconditioned` is the preconditioner applied to g / unit, if there is one."""
    end = while_loop(
        _is_going,
        _update,
        _start(hessian, g, preconditioned, goal),
        hessian,
        goal,
        external=ExternalCall(_question, _answer, (objective, hessian)),
        timed=True,
    )
    return end.step, end.tally


@jit
def _start(hessian: Any, g: Array, preconditioned: Array | None, goal: Goal) -> Iterate:
    z = g if preconditioned is None else preconditioned
    rz = hessian.inner(g, z)
    dd, zero = rz if z is g else hessian.inner(z, z), np.zeros_like(rz)
    count, no = np.zeros_like(rz, np.int32), zero != 0
    more = (no, Ritz(zero, zero, zero + 1, zero)) if goal.thoroughness else (None, None)
    tally = Tally(rz, zero, zero, dd, zero, count, no, goal.live, *more)
    return Iterate(map_arrays(np.zeros_like, g), g, preconditioned, -z, tally)


def _is_going(now: Iterate, *_: object) -> Array:
    return now.tally.going


def _question(now: Iterate, hessian: Any, _: Goal) -> tuple:
    return hessian.question(now.direction)


def _answer(question: tuple, objective: Objective, hessian: Any) -> Any:
    """The callback's answer; with a preconditioner, the product and its preconditioned form."""
    answer = hessian.answer(objective, question)
    if objective.programs.preconditioner is None:
        return answer
    product = product_from(hessian, question, answer)
    return product, hessian.preconditioned(objective, product)


def _update(now: Iterate, hessian: Any, goal: Goal, question: tuple, answer: Any) -> Iterate:
    plain, unit = now.preconditioned is None, hessian.unit
    product = hessian.product(question, answer) if plain else answer[0]
    if plain and goal.thoroughness and goal.thoroughness.shift is not None:
        product = product + scaled(goal.thoroughness.shift / unit, now.direction)
    length, tally = _advance(now.tally, unit * hessian.inner(now.direction, product), goal)
    step = now.step + scaled(length, now.direction)
    residual = now.residual + scaled(length * unit, product)
    rr = hessian.inner(residual, residual)
    if plain:
        beta, tally = _conjugated(tally, length, rr, rr, goal)
        return Iterate(step, residual, None, scaled(beta, now.direction) - residual, tally)
    z = now.preconditioned + scaled(length, answer[1])
    beta, tally = _conjugated(tally, length, rr, hessian.inner(residual, z), goal)
    direction = scaled(beta, now.direction) - z
    sd, dd = (hessian.inner(direction, v) for v in (step, direction))
    return Iterate(step, residual, z, direction, tally._replace(sd=sd, dd=dd))


@jit
def _advance(tally: Tally, curvature: Array, goal: Goal) -> tuple[Array, Tally]:
    """How far to go along the direction: to the model's minimum there, or to the edge."""
    rz, ss, sd, dd = tally[:4]
    curvature = np.where(np.isfinite(curvature), curvature, 0)
    room = np.maximum(goal.radius * goal.radius - ss, 0)
    to_edge = room / (sd + np.sqrt(sd * sd + dd * room))
    at_edge = curvature * to_edge <= rz
    length = np.where(at_edge, to_edge, rz / curvature)
    return length, tally._replace(
        ss=ss + length * (2 * sd + length * dd),
        gain=tally.gain + length * (rz - 0.5 * length * curvature),
        products=tally.products + 1,
        at_edge=at_edge,
    )


@jit
def _conjugated(
    tally: Tally, length: Array, rr: Array, rz: Array, goal: Goal
) -> tuple[Array, Tally]:
    """The recurrences for `sd` and `dd` hold without a preconditioner."""
    beta, enough = rz / tally.rz, goal.residual
    if (thorough := goal.thoroughness) and tally.ritz:
        enough = np.where(tally.gain > thorough.negligible_gain, enough, thorough.final_residual)
        enough = np.where(tally.products < thorough.products, thorough.residual, enough)
        solved = ~tally.at_edge & (rr <= enough * enough)
        tally = tally._replace(solved=solved, ritz=tally.ritz.updated(length, beta))
    unsolved = ~tally.at_edge & (rr > enough * enough)
    return beta, tally._replace(
        rz=rz,
        sd=beta * (tally.sd + length * tally.dd),
        dd=rz + beta * beta * tally.dd,
        going=unsolved & (rz > 0) & (tally.products < goal.most_products),
    )
