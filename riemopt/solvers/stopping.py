"""When a member is done.

The relative rule is ‖grad‖ <= rtol ‖Hess[u]‖ for a fixed unit tangent u: the distance left is about
rtol, whatever the scale and offset of the cost. Measuring ‖Hess[u]‖ takes a gradient, so each turn
only compares with the last measurement. A member that passes is `DUE`, and measured where it is.
"""

import numpy as np

from ..arrays import Array, epsilon, tiny
from ..compiler import fused
from ..linalg.basics import noise_like, scaled
from ..manifolds import Manifold
from ..objective import Objective
from ..result import Status
from .base import Review
from .differences import Nearby, nearby
from .state import DUE, FRESH, RUNNING, STUCK, Gauge, Limits, Records, State, cost_noise

_PATIENCE = 8
"""Iterations without progress after which a gradient under its rounding bound is given up on."""

_RESCALE_BELOW = 2.0**-20


def after_review(state: State, review: Review, limits: Limits) -> State:
    """The state after a turn, with a new status for the members that need one."""
    point, (lowest, best, idle), gauge = review.point, state.records, state.gauge
    fell = ((lowest - point.cost) * gauge.unit > cost_noise(state)) | (point.grad_norm < best)
    idle = np.where(fell, 0, idle + review.counted)
    iterations = state.iterations + review.counted
    due = (point.grad_norm < gauge.alarm) | (iterations >= limits.max_iterations)
    due = due | ((idle >= _PATIENCE) & (point.grad_norm * gauge.unit <= gauge.floor))
    status = np.where(review.stuck, STUCK, np.where(due, DUE, state.status))
    return state._replace(
        point=point,
        records=Records(np.minimum(lowest, point.cost), np.minimum(best, point.grad_norm), idle),
        status=np.where(point.grad_norm <= limits.gtol, Status.CONVERGED.value, status),
        iterations=iterations,
        memory=review.memory,
    )


def examine(state: State, objective: Objective, limits: Limits) -> State:
    """Measure the scales at the present point, and give a final status or go on."""
    near = _probe_point(objective.manifold, state.point.x, state.point.grad)
    return _verdict(state, objective.manifold, limits, near, objective.egrad(near.x))


@fused
def _probe_point(manifold: Manifold, x: Array, like: Array) -> Nearby:
    v = manifold._project(x, noise_like(like))
    return nearby(
        manifold, x, scaled(1 / np.maximum(np.sqrt(manifold._inner(x, v, v)), tiny(x)), v)
    )


@fused
def _verdict(state: State, manifold: Manifold, limits: Limits, near: Nearby, egrad: Array) -> State:
    point, unit = state.point, state.gauge.unit
    egrad = scaled(unit, egrad)
    hessian = near.hessian(manifold, point.x, point.grad, egrad)
    curvature, size = manifold._norm(point.x, hessian), manifold._size(point.x)
    terms = manifold._gradient_size(point.x, egrad) + curvature * size
    known = np.isfinite(terms)  # it is not if the probe left the cost's domain
    curvature, floor = np.where(known, curvature, 0), np.where(known, 10 * epsilon(size) * terms, 0)

    norm, stuck = point.grad_norm * unit, state.status == STUCK
    goal = np.maximum(
        limits.rtol * curvature * manifold._length(point.x), 0.1 * limits.leniency * floor
    )
    spent = (stuck | (state.records.idle >= _PATIENCE)) & (norm <= floor)
    shrunk = (terms < _RESCALE_BELOW) & (terms > 0) & (unit < 1 / tiny(unit))
    status = np.full_like(state.status, RUNNING)
    for condition, code in (  # later ones take precedence
        (shrunk, FRESH),
        (state.iterations >= limits.max_iterations, Status.MAX_ITERATIONS.value),
        (stuck & ~shrunk, Status.STALLED.value),
        (spent, Status.ROUNDING_LIMIT.value),
        ((norm <= goal) | (spent & (limits.leniency > 0)), Status.CONVERGED.value),
    ):
        status = np.where(condition, code, status)

    # Far below where they were measured, the scales are stale even if no tolerance is near.
    alarm = np.maximum(goal, np.where(norm > floor, np.where(known, floor, 1e-3 * norm), 0))
    return state._replace(
        gauge=Gauge(unit, curvature, floor, size, alarm / unit),
        status=status,
        evaluations=state.evaluations._replace(gradient=state.evaluations.gradient + 1),
    )
