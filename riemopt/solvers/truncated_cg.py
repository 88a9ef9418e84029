"""The trust-region subproblem: lower ⟨g, s⟩ + ⟨s, Hess[s]⟩ / 2 over tangent s with ‖s‖ <= radius.

Steihaug and Toint's truncated conjugate gradient (Conn, Gould and Toint, Trust-Region Methods,
2000, section 7.5.1). A preconditioner changes the directions, but the radius stays a distance on
the manifold. All gradients and costs here are scaled.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..compiler import Probe, fused, while_loop
from ..linalg.basics import scaled
from ..manifolds import Manifold
from ..objective import HessianSource, Objective
from ..trees import map_arrays
from .differences import Nearby, nearby
from .state import Point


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


class Iterate(NamedTuple):
    step: Array
    residual: Array
    preconditioned: Array | None
    direction: Array
    tally: Tally


class Goal(NamedTuple):
    radius: Array
    residual: Array
    """The norm of the model's gradient that is small enough."""
    unit: Array
    live: Array


class Model(NamedTuple):
    """What turns a callback's answer into a Hessian product."""

    manifold: Manifold
    source: HessianSource
    point: Point
    unit: Array

    def product(self, question: tuple, answer: Array) -> Array:
        """Not scaled."""
        manifold, source, point, unit = self
        if isinstance(question, Nearby):
            return scaled(
                1 / unit, question.hessian(manifold, point.x, point.grad, scaled(unit, answer))
            )
        if source == "ehess":
            return manifold._hessian(point.x, point.bend, answer, question[0])
        return manifold._project(point.x, answer)


def truncated_cg(objective: Objective, point: Point, goal: Goal, most: int) -> tuple[Array, Tally]:
    """The step, after at most `most` Hessian products."""
    manifold, source = objective.manifold, objective.hessian_source
    needed = point._replace(
        grad=point.grad if source == "differences" else None, preconditioned=None
    )
    model = Model(manifold, source, needed, goal.unit)
    probe = Probe(_question, _answer, (objective, model))
    end = while_loop(
        _is_going, _update, _start(manifold, point, goal.live), model, goal, most, probe=probe
    )
    return end.step, end.tally


@fused
def _start(manifold: Manifold, point: Point, live: Array) -> Iterate:
    rz = dd = point.square
    if point.preconditioned is not None:
        rz, dd = (manifold._inner(point.x, point.ascent, v) for v in (point.grad, point.ascent))
    zero = np.zeros_like(rz)
    tally = Tally(rz, zero, zero, dd, zero, np.zeros_like(rz, np.int32), zero != 0, live)
    return Iterate(
        map_arrays(np.zeros_like, point.grad),
        point.grad,
        point.preconditioned,
        -point.ascent,
        tally,
    )


def _is_going(now: Iterate, *_: object) -> Array:
    return now.tally.going


def _question(now: Iterate, model: Model, *_: object) -> tuple:
    if model.source == "differences":
        return nearby(model.manifold, model.point.x, now.direction)
    return (now.direction,)


def _answer(question: tuple, objective: Objective, model: Model) -> Any:
    """The callback's answer; with a preconditioner, the product and its preconditioned form."""
    x = model.point.x
    differences = isinstance(question, Nearby)
    answer = (
        objective.egrad(question[0]) if differences else objective.given_hessian(x, question[0])
    )
    if objective.preconditioner is None:
        return answer
    product = _product(model, question, answer)
    return product, objective.precondition(x, product)


@fused
def _product(model: Model, question: tuple, answer: Array) -> Array:
    return model.product(question, answer)


def _update(
    now: Iterate, model: Model, goal: Goal, most: int, question: tuple, answer: Any
) -> Iterate:
    manifold, x, unit, plain = model.manifold, model.point.x, model.unit, now.preconditioned is None
    product = model.product(question, answer) if plain else answer[0]
    curvature = unit * manifold._inner(x, now.direction, product)
    length, tally = _advance(now.tally, curvature, goal.radius)
    step = now.step + scaled(length, now.direction)
    residual = now.residual + scaled(length * unit, product)
    rr = manifold._inner(x, residual, residual)
    if plain:
        beta, tally = _turn(tally, length, rr, rr, goal.residual, most)
        return Iterate(step, residual, None, scaled(beta, now.direction) - residual, tally)
    z = now.preconditioned + scaled(length, manifold._project(x, answer[1]))
    beta, tally = _turn(tally, length, rr, manifold._inner(x, residual, z), goal.residual, most)
    direction = scaled(beta, now.direction) - z
    sd, dd = (manifold._inner(x, direction, v) for v in (step, direction))
    return Iterate(step, residual, z, direction, tally._replace(sd=sd, dd=dd))


@fused
def _advance(tally: Tally, curvature: Array, radius: Array) -> tuple[Array, Tally]:
    """How far to go along the direction: to the model's minimum there, or to the edge."""
    rz, ss, sd, dd = tally[:4]
    curvature = np.where(np.isfinite(curvature), curvature, 0)
    room = np.maximum(radius * radius - ss, 0)
    to_edge = room / (sd + np.sqrt(sd * sd + dd * room))
    at_edge = curvature * to_edge <= rz
    length = np.where(at_edge, to_edge, rz / curvature)
    return length, tally._replace(
        ss=ss + length * (2 * sd + length * dd),
        gain=tally.gain + length * (rz - 0.5 * length * curvature),
        products=tally.products + 1,
        at_edge=at_edge,
    )


@fused
def _turn(
    tally: Tally, length: Array, rr: Array, rz: Array, enough: Array, most: int
) -> tuple[Array, Tally]:
    """The recurrences for `sd` and `dd` hold without a preconditioner."""
    beta = rz / tally.rz
    return beta, tally._replace(
        rz=rz,
        sd=beta * (tally.sd + length * tally.dd),
        dd=rz + beta * beta * tally.dd,
        going=~tally.at_edge & (rr > enough * enough) & (rz > 0) & (tally.products < most),
    )
