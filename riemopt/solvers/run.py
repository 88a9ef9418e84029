"""One round of any solver: start the fresh members, examine the due ones and step the rest."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, epsilon, tiny
from ..compiler import Probe, fused, when, while_loop
from ..linalg.basics import largest, scaled
from ..manifolds import Manifold
from ..objective import HessianSource, Objective
from ..result import Evaluations, Status
from ..trees import map_leaves
from .base import Proposal, Solver
from .log import Log
from .state import DUE, FRESH, OFF_MANIFOLD, RUNNING, STUCK, Gauge, Limits, Point, Records, State
from .stopping import after_review, examine

_SINGLE_PRECISION_DEFECT = 1e-5
"""A start may have been rounded to single precision, whatever its dtype is now."""


class Evaluated(NamedTuple):
    """What the callbacks say of a point."""

    x: Array
    cost: Array
    egrad: Array
    preconditioned: Array | None


def advance(state: State, solver: Solver, objective: Objective, limits: Limits, log: Log) -> State:
    """Run each member until it has a final status or reaches iteration `limits.until`."""
    return while_loop(_is_unfinished, _pass, state, limits, solver, objective, log)


def blank_state(solver: Solver, manifold: Manifold, dtype: np.dtype, preconditioned: bool) -> State:
    """One fresh member on the host, whose every entry but the status is a placeholder."""
    x, v = (
        map_leaves(lambda slot: np.zeros((1, *slot.shape), slot.dtype_like(dtype)), slots)
        for slots in (manifold._point_slots, manifold._tangent_slots)
    )
    cost, count = largest(x), np.zeros(1, np.int32)
    point = _point(solver, manifold, Evaluated(x, cost, v, v if preconditioned else None), cost)
    gauge, records = Gauge(*[cost] * len(Gauge._fields)), Records(cost, cost, count)
    counts = Evaluations(count, count, count)
    return State(point, gauge, records, count + FRESH, count, counts, solver.start(manifold, point))


def _is_stepping(state: State, limits: Limits, *_: object) -> Array:
    return (state.status == RUNNING) & (state.iterations < limits.until)


def _is_due(state: State) -> Array:
    return (state.status == DUE) | (state.status == STUCK)


def _is_unfinished(state: State, limits: Limits, *_: object) -> Array:
    return _unfinished(state.status, state.iterations, limits.until)


@fused
def _unfinished(status: Array, iterations: Array, until: Array) -> Array:
    return (status > OFF_MANIFOLD) & (status < np.where(iterations < until, 0, RUNNING))


def _pass(state: State, limits: Limits, solver: Solver, objective: Objective, log: Log) -> State:
    manifold, source = objective.manifold, objective.hessian_source
    probe = Probe(_plan, _try, (solver, objective))
    # No name holds the readied state, so the loop can free it.
    return while_loop(
        _is_stepping,
        _step,
        _readied(state, limits, solver, objective, log),
        limits,
        solver,
        manifold,
        source,
        log,
        probe=probe,
    )


def _readied(state: State, limits: Limits, solver: Solver, objective: Objective, log: Log) -> State:
    state = when(state.status == FRESH, _begin, state, limits, solver, objective, log)
    return when(_is_due(state), examine, state, objective, limits)


def _begin(state: State, limits: Limits, solver: Solver, objective: Objective, log: Log) -> State:
    x, off = _admitted(objective.manifold, state.point.x)
    evaluated = _evaluate(objective, x)
    counts = (state.iterations, state.evaluations)
    return _first_state(limits, solver, objective.manifold, log, counts, off, evaluated)


@fused
def _admitted(manifold: Manifold, x: Array) -> tuple[Array, Array]:
    """The start without its rounding errors, and whether it is finite but off the manifold."""
    near = manifold._defect(x) <= max(epsilon(x) ** 0.5, _SINGLE_PRECISION_DEFECT)
    return manifold._repair(x), ~near & np.isfinite(largest(x))


@fused
def _first_state(
    limits: Limits,
    solver: Solver,
    manifold: Manifold,
    log: Log,
    counts: tuple[Array, Evaluations],
    off: Array,
    evaluated: Evaluated,
) -> State:
    (x, cost, egrad, _), (iterations, evaluations) = evaluated, counts
    size = manifold._gradient_scale(x, egrad)
    unit = 1 / np.where(size > 0, np.minimum(np.maximum(size, tiny(x)), 1 / tiny(x)), 1)
    point = _point(solver, manifold, evaluated, unit)
    status = np.where(point.grad_norm <= limits.gtol, Status.CONVERGED.value, 0 * iterations + DUE)
    status = np.where(np.isfinite(cost) & np.isfinite(point.square), status, Status.NONFINITE.value)
    zero = np.zeros_like(unit)
    state = State(
        point,
        Gauge(unit, zero, zero, zero, zero),
        Records(point.cost, point.grad_norm, 0 * iterations),
        np.where(off, OFF_MANIFOLD, status),
        iterations,
        evaluations._replace(cost=evaluations.cost + 1, gradient=evaluations.gradient + 1),
        solver.start(manifold, point),
    )
    log.write(state, ~off)
    return state


def _evaluate(objective: Objective, x: Array) -> Evaluated:
    cost, egrad = objective.cost_and_egrad(x)
    if objective.preconditioner is None:
        return Evaluated(x, cost, egrad, None)
    return Evaluated(
        x, cost, egrad, objective.precondition(x, _gradient(objective.manifold, x, egrad))
    )


@fused
def _gradient(manifold: Manifold, x: Array, egrad: Array) -> Array:
    return manifold._gradient(x, egrad)[0]


def _point(solver: Solver, manifold: Manifold, evaluated: Evaluated, unit: Array) -> Point:
    x, cost, egrad, preconditioned = evaluated
    grad, bend = manifold._gradient(x, egrad)
    grad = scaled(unit, grad)
    square = manifold._inner(x, grad, grad)
    return Point(
        x,
        1 * cost,  # a copy, in case the callback writes its next answer to the same array
        grad,
        square,
        np.sqrt(square) / unit,
        bend if solver.second_order else None,
        None if preconditioned is None else manifold._project(x, preconditioned),
    )


def _plan(state: State, limits: Limits, solver: Solver, manifold: Manifold, *_: object) -> tuple:
    return solver.plan(manifold, state, limits)


def _try(plan: tuple, solver: Solver, objective: Objective) -> tuple[Proposal, Evaluated]:
    proposal = solver.propose(objective, plan)
    return proposal._replace(x=None), _evaluate(objective, proposal.x)


def _step(
    state: State,
    limits: Limits,
    solver: Solver,
    manifold: Manifold,
    hessian_source: HessianSource,
    log: Log,
    _: tuple,
    tried: tuple[Proposal, Evaluated],
) -> State:
    (_x, notes, products), evaluated = tried
    trial = _point(solver, manifold, evaluated, state.gauge.unit)
    review = solver.review(manifold, state, trial, notes)
    costs, gradients, hessians = state.evaluations
    if products is not None and hessian_source == "differences":
        gradients = gradients + products
    elif products is not None:
        hessians = hessians + products
    counts = Evaluations(costs + 1, gradients + 1, hessians)
    stepped = after_review(state, review, limits)._replace(evaluations=counts)
    log.write(stepped, review.counted & _is_stepping(state, limits))
    return stepped
