"""The trust-region subproblem: lower ⟨g, s⟩ + ⟨s, Hess[s]⟩ / 2 over tangent s with ‖s‖ <= radius.

Steihaug and Toint's truncated conjugate gradient (Conn, Gould and Toint, Trust-Region Methods,
2000, section 7.5.1). All gradients and costs here are scaled.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..compiler import Probe, fused, while_loop
from ..linalg.basics import scaled
from ..manifolds import Manifold
from ..objective import HessianSource, Objective
from .differences import Nearby, hessian_from, nearby
from .state import Point


class Tally(NamedTuple):
    """Inner products of the residual r, the step s and the direction d, kept by recurrences."""

    rr: Array
    ss: Array
    sd: Array
    dd: Array
    gain: Array
    """The decrease that the model predicts."""
    products: Array
    at_edge: Array
    going: Array


class Iterate(NamedTuple):
    step: Array
    residual: Array
    direction: Array
    tally: Tally


class Goal(NamedTuple):
    radius: Array
    residual: Array
    """The norm of the model's gradient that is small enough."""
    unit: Array
    live: Array


def truncated_cg(objective: Objective, point: Point, goal: Goal, most: int) -> tuple[Array, Tally]:
    """The step, after at most `most` Hessian products."""
    source = objective.hessian_source
    here = point if source == "differences" else point._replace(grad=None)
    fixed = (objective.manifold, source, here, goal, most)
    probe = Probe(_question, _answer, (objective, point.x))
    end = while_loop(_is_going, _update, _start(point, goal.live), *fixed, probe=probe)
    return end.step, end.tally


@fused
def _start(point: Point, live: Array) -> Iterate:
    rr, zero = point.square, np.zeros_like(point.square)
    tally = Tally(rr, zero, zero, rr, zero, np.zeros_like(rr, np.int32), zero != 0, live)
    return Iterate(np.zeros_like(point.grad), point.grad, -point.grad, tally)


def _is_going(now: Iterate, *_: object) -> Array:
    return now.tally.going


def _question(
    now: Iterate, manifold: Manifold, source: HessianSource, point: Point, *_: object
) -> tuple:
    return nearby(manifold, point.x, now.direction) if source == "differences" else (now.direction,)


def _answer(question: tuple, objective: Objective, x: Array) -> Array:
    if isinstance(question, Nearby):
        return objective.egrad(question.x)
    return objective.given_hessian(x, question[0])


def _update(
    now: Iterate,
    manifold: Manifold,
    source: HessianSource,
    point: Point,
    goal: Goal,
    most: int,
    question: tuple,
    answer: Array,
) -> Iterate:
    x, direction, unit = point.x, now.direction, goal.unit
    if isinstance(question, Nearby):
        product, unit = hessian_from(manifold, point, unit, question, answer), np.ones_like(unit)
    elif source == "ehess":
        product = manifold._hessian(x, point.bend, answer, direction)
    else:
        product = manifold._project(x, answer)
    length, tally = _advance(now.tally, unit * manifold._inner(x, direction, product), goal.radius)
    residual = now.residual + scaled(length * unit, product)
    beta, tally = _turn(tally, length, manifold._inner(x, residual, residual), goal.residual, most)
    step = now.step + scaled(length, direction)
    return Iterate(step, residual, scaled(beta, direction) - residual, tally)


@fused
def _advance(tally: Tally, curvature: Array, radius: Array) -> tuple[Array, Tally]:
    """How far to go along the direction: to the model's minimum there, or to the edge."""
    rr, ss, sd, dd = tally[:4]
    curvature = np.where(np.isfinite(curvature), curvature, 0)
    room = np.maximum(radius * radius - ss, 0)
    to_edge = room / (sd + np.sqrt(sd * sd + dd * room))
    at_edge = curvature * to_edge <= rr
    length = np.where(at_edge, to_edge, rr / curvature)
    return length, tally._replace(
        ss=ss + length * (2 * sd + length * dd),
        gain=tally.gain + length * (rr - 0.5 * length * curvature),
        products=tally.products + 1,
        at_edge=at_edge,
    )


@fused
def _turn(tally: Tally, length: Array, rr: Array, enough: Array, most: int) -> tuple[Array, Tally]:
    beta = rr / tally.rr
    return beta, tally._replace(
        rr=rr,
        sd=beta * (tally.sd + length * tally.dd),
        dd=rr + beta * beta * tally.dd,
        going=~tally.at_edge & (rr > enough * enough) & (tally.products < most),
    )
