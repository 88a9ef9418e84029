"""When a member is done.

A small gradient only makes a member a candidate. Each step compares the gradient with a threshold
from the last measurement of the problem's scales, and a member that passes is `DUE` to be examined.
With `gtol` alone that settles it. Otherwise conjugate gradient from noise bounds the inverse
Hessian, and with it the Newton step and the decrease that is left. Where the Hessian is indefinite,
singular or too ill-conditioned for that, the member is `HANDED_OVER` to `refinement`.
"""

import math
from typing import Any

import numpy as np

from ..._core.arrays import Array, epsilon, tiny
from ...compiler import jit, when
from ...linalg.basics import scaled
from ...manifolds import Manifold
from ...objective.hessian import Hessian, Nearby
from ...objective.programs import HessianSource, Objective
from ...result import Status
from ..base import Review, Solver
from ..loop.evaluation import plus_gradient, plus_products
from ..loop.state import DUE, FRESH, HANDED_OVER, RUNNING, STUCK, Limits, Records, State, cost_noise
from ..subsolvers.truncated_cg import Goal, Tally, truncated_cg
from ..trust_region import MOST_IDLE
from .noise import noise
from .rounding import GRADIENT_ULPS, certain_rounding
from .saddles import noise_goal, spent_evaluations

PATIENCE = 8
"""Iterations without progress after which a gradient under its rounding bound is given up on."""

_RESCALE_BELOW = 2.0**-20
"""A gradient whose terms have shrunk by this factor gets a new unit, before its square is lost."""

_WELL_CONDITIONED = 1e3
"""Up to this condition number, a gradient that is lost in rounding shows a minimum."""

_ALLOWED_PRODUCTS, _ALLOWED_SHARE = 60, 0.3
"""The bound may take so many products, or this share of the solve's evaluations if more."""

_STEADY = 0.01
"""By about this share the least curvature may change on the way to the minimizer (Kantorovich)."""

_FLATTENED = 1e-5
"""A curvature that is this small beside the decrease so far may be that of an inflection."""

_ILL_CONDITIONED = 1e5
"""From about this one on, bounds on norms say too little, and the refinement takes over."""


def after_review(state: State, review: Review, limits: Limits) -> State:
    """The state after a trial, with a new status for the members that need one."""
    point, (lowest, best, idle, first), scales = review.point, state.records, state.scales
    fell = ((lowest - point.cost) * scales.unit > cost_noise(state)) | (point.grad_norm < best)
    idle = np.where(fell, 0, idle + review.counted)
    iterations = state.iterations + review.counted
    due = (point.grad_norm < scales.recheck_threshold) | (iterations >= limits.max_iterations)
    due = due | ((idle >= PATIENCE) & (point.grad_norm * scales.unit <= scales.floor))
    stuck = review.stuck | ((idle >= MOST_IDLE) & limits.has_rtol)
    status = np.where(stuck, STUCK, np.where(due, DUE, state.status))
    met = DUE if limits.escapes_saddles else Status.CONVERGED.value
    lowest, best = np.minimum(lowest, point.cost), np.minimum(best, point.grad_norm)
    return state._replace(
        point=point,
        records=Records(lowest, best, idle, first),
        status=np.where(point.grad_norm <= limits.gtol, met, status),
        iterations=iterations,
        memory=review.memory,
    )


def examine(state: State, solver: Solver, objective: Objective, limits: Limits) -> State:
    """Measure the scales at the present point, and give a final status or go on."""
    hessian = Hessian.at(objective.manifold, "differences", state.point, state.scales.unit)
    near = _near(hessian)
    state = _measured(state, solver, hessian, limits, near, objective.egrad(near.x))
    if not limits.checks_curvature:
        return state
    return when(state.status == DUE, _confirmed, state, objective, limits)


def _unit_noise(hessian: Hessian, like: Array) -> Array:
    v = hessian.manifold._unwhiten(hessian.x, noise(like))
    return scaled(1 / np.maximum(np.sqrt(hessian.inner(v, v)), tiny(v)), v)


@jit
def _near(hessian: Hessian) -> Any:
    return hessian.question(_unit_noise(hessian, hessian.grad))


@jit
def _measured(
    state: State, solver: Solver, hessian: Hessian, limits: Limits, near: Nearby, egrad: Array
) -> State:
    """With a new scales. Candidates whose curvature is still to be checked stay `DUE`."""
    manifold, point, scales, unit = hessian.manifold, state.point, state.scales, state.scales.unit
    curvature = manifold._norm(point.x, scaled(unit, hessian.product(near, egrad)))
    egrad, size = scaled(unit, egrad), manifold._size(point.x)
    terms = manifold._gradient_size(point.x, egrad) + curvature * size
    known = np.isfinite(terms)  # it is not if the difference left the cost's domain
    curvature = np.where(known, curvature, 0)
    floor = np.where(known, GRADIENT_ULPS * epsilon(size) * terms, 0)
    skewed = manifold._basis_slope(near.x, egrad) > epsilon(size) ** (1 / 3) * terms * size

    norm, stuck = point.grad_norm * unit, state.status == STUCK
    length = np.maximum(manifold._length(point.x), np.minimum(size, math.sqrt(manifold.dim)))
    goal = limits.candidacy * curvature * length
    goal = np.maximum(goal, 0.1 * floor) if limits.has_rtol else goal
    idle = np.where(stuck, MOST_IDLE, state.records.idle)  # so that it is not sent back for ever
    spent = (idle >= PATIENCE) & (norm <= floor)
    shrunk = (terms < _RESCALE_BELOW) & (terms > 0) & (state.iterations > scales.since)
    refines = limits.has_rtol or solver._is_refined
    status = np.full_like(state.status, RUNNING)
    for condition, code in (  # later ones take precedence
        (shrunk, FRESH),
        (stuck & ~shrunk, HANDED_OVER if refines else Status.STALLED.value),
        (state.iterations >= limits.max_iterations, Status.MAX_ITERATIONS.value),
        (spent, HANDED_OVER if refines else Status.ROUNDING_LIMIT.value),
        (((norm <= goal) | spent) & limits.has_rtol, DUE),
        (point.grad_norm <= limits.gtol, DUE),
    ):
        status = np.where(condition, code, status)

    # Far below where they were measured, the scales are stale even if no tolerance is near.
    recheck_threshold = np.maximum(
        goal, np.where(norm > floor, np.where(known, floor, 1e-3 * norm), 0)
    )
    scales = scales._replace(
        curvature=curvature,
        floor=floor,
        size=size,
        recheck_threshold=recheck_threshold / unit,
        cost_terms=manifold._cost_rounding(point.x, egrad) + 0 * size,
        depends_on_basis=scales.depends_on_basis | skewed,
    )
    counts, records = plus_gradient(state.evaluations), state.records._replace(idle=idle)
    return state._replace(scales=scales, records=records, status=status, evaluations=counts)


def _confirmed(state: State, objective: Objective, limits: Limits) -> State:
    if not objective.manifold.dim:
        return state._replace(status=np.full_like(state.status, Status.CONVERGED.value))
    state = when(state.iterations >= state.scales.expiry, _with_inverse_norm, state, objective)
    return _verdict(state, objective.manifold, limits)


def _with_inverse_norm(state: State, objective: Objective) -> State:
    """It is infinite unless the Hessian is positive definite and fairly well conditioned."""
    manifold, source, point = objective.manifold, objective.hessian_source, state.point
    counts, unit = state.evaluations, state.scales.unit
    if point.weingarten is None and source == "ehess":
        point = point._replace(weingarten=_weingarten(manifold, point.x, objective.egrad(point.x)))
        counts = plus_gradient(counts)
    hessian = Hessian.at(manifold, source, point, unit)
    g, goal = _noise_problem(hessian, state)
    z = None
    if objective.programs.preconditioner is not None:
        z = hessian.preconditioned(objective, scaled(1 / unit, g))
    tally = truncated_cg(hessian, objective, g, z, goal)[1]
    return _noted(state._replace(evaluations=counts), source, tally)


@jit
def _weingarten(manifold: Manifold, x: Array, egrad: Array) -> tuple:
    return manifold._gradient(x, egrad)[1]


@jit
def _noise_problem(hessian: Hessian, state: State) -> tuple[Array, Goal]:
    radius = _ILL_CONDITIONED / math.sqrt(hessian.manifold.dim) / state.scales.curvature
    allowed = np.maximum(_ALLOWED_SHARE * spent_evaluations(state), _ALLOWED_PRODUCTS)
    goal = noise_goal(hessian.manifold, radius, allowed, None)
    return _unit_noise(hessian, state.point.grad), goal


@jit
def _noted(state: State, source: HessianSource, tally: Tally) -> State:
    assert tally.ritz
    bound = np.where(tally.solved, tally.ritz.inverse_norm, math.inf)
    return state._replace(
        scales=state.scales._replace(inverse_norm=bound, expiry=state.iterations + 2),
        evaluations=plus_products(state.evaluations, source, tally.products),
    )


@jit
def _verdict(state: State, manifold: Manifold, limits: Limits) -> State:
    """Judge a candidate by bounds on its Newton step, and on the decrease that the step gives."""
    point, scales = state.point, state.scales
    norm, length, bound = np.sqrt(point.square), manifold._length(point.x), scales.inverse_norm
    slope, distance, compliance = point.square, bound * norm, bound
    if point.preconditioned is not None:
        slope = abs(manifold._inner(point.x, point.grad, point.preconditioned))
        distance = bound * manifold._norm(point.x, point.preconditioned)
        compliance = np.where(norm > 0, distance / norm, 1 / scales.curvature)
    size = scales.size / np.sqrt(compliance)
    rounding = certain_rounding(point.cost * scales.unit, scales.cost_terms, size)

    # The factor by which the gradient still has to fall.
    excess = np.sqrt(0.5 * bound * slope / rounding)
    if not limits.is_default:
        excess = np.minimum(excess, distance / (limits.rtol * scales.size))
    excess = np.where(norm > 0, np.maximum(excess, distance / (limits.rtol * length)), 0)
    condition = compliance * scales.curvature
    drift = condition * distance / (_STEADY * length)
    spent = (state.records.idle >= PATIENCE) | (norm <= 0.1 * scales.floor)
    lost = (norm <= scales.floor) & (spent | (excess < 10)) & (condition <= _WELL_CONDITIONED)
    excess = np.maximum(excess, drift) if limits.is_default else excess
    met = point.grad_norm <= limits.gtol
    if limits.has_rtol:
        met = met | (excess <= 1) | (lost & limits.is_default)

    floor = np.where(condition <= _WELL_CONDITIONED, 0.1 * scales.floor, scales.floor)
    within_reach = (norm > floor) & (state.records.idle < PATIENCE) & limits.has_rtol
    goes_on = within_reach & (state.iterations < limits.max_iterations) & np.isfinite(excess)
    status = np.where(goes_on, RUNNING, 0 * state.status + HANDED_OVER)
    recheck_threshold = np.maximum(0.5 * norm / excess, np.minimum(scales.floor, 0.5 * norm))
    scales = scales._replace(
        recheck_threshold=recheck_threshold / scales.unit,
        expiry=np.where(drift < 1, limits.max_iterations, scales.expiry),
    )
    flat = (
        scales.curvature * np.maximum(length, scales.size) ** 2
        < _FLATTENED * (state.records.first - point.cost) * scales.unit
    )
    done = np.where(flat & limits.escapes_saddles, HANDED_OVER, 0 * status + Status.CONVERGED.value)
    status = np.where(met & np.isfinite(bound + rounding), done, status)
    return state._replace(scales=scales, status=status)
