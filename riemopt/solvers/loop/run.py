"""One round of any solver: start the fresh members, examine the due ones and step the rest."""

import numpy as np

from ..._core.arrays import Array, epsilon
from ..._core.trees import map_leaves
from ...compiler import ExternalCall, jit, when, while_loop
from ...linalg.basics import largest
from ...manifolds import Manifold
from ...objective.programs import HessianSource, Objective
from ...result import Evaluations, Status
from ..base import Proposal, Solver, iterate_of
from ..stopping.candidates import after_review, examine
from .evaluation import Evaluated, evaluate, plus_points, plus_products, point_from, unit_for
from .history import Log
from .state import DUE, FRESH, OFF_MANIFOLD, RUNNING, STUCK, Limits, Records, Scales, State

_SINGLE_PRECISION_DEFECT = 1e-5
"""A start may have been rounded to single precision, whatever its dtype is now."""


def advance(state: State, solver: Solver, objective: Objective, limits: Limits, log: Log) -> State:
    """Run each member until it has a final status or reaches iteration `limits.until`."""
    return while_loop(
        _is_unfinished, _pass, state, limits, solver, objective, log, timed=True, interruptible=True
    )


def blank_state(solver: Solver, manifold: Manifold, dtype: np.dtype, preconditioned: bool) -> State:
    """One fresh member on the host, whose every entry but the status is a placeholder."""
    x, v = (
        map_leaves(lambda spec: np.zeros((1, *spec.shape), spec.dtype_like(dtype)), specs)
        for specs in (manifold._point_specs, manifold._tangent_specs)
    )
    cost, count = largest(x), np.zeros(1, np.int32)
    evaluated = Evaluated(x, cost, v, v if preconditioned else None)
    point = point_from(manifold, evaluated, cost, "hessian" in solver._programs)
    scales, records = _blank_scales(cost, count, count != 0), Records(cost, cost, count, cost)
    counts = Evaluations(count, count, count)
    state = State(point, scales, records, count + FRESH, count, counts, None)
    return state._replace(memory=solver._start(manifold, state))


def _blank_scales(unit: Array, iterations: Array, depends_on_basis: Array) -> Scales:
    zero = np.zeros_like(unit)
    return Scales(
        unit, zero, zero, zero, zero, zero, zero, iterations, iterations, depends_on_basis
    )


def _is_stepping(state: State, limits: Limits, *_: object) -> Array:
    return (state.status == RUNNING) & (state.iterations < limits.until)


def _is_due(state: State) -> Array:
    return (state.status == DUE) | (state.status == STUCK)


def _is_unfinished(state: State, limits: Limits, *_: object) -> Array:
    return _unfinished(state.status, state.iterations, limits.until)


@jit
def _unfinished(status: Array, iterations: Array, until: Array) -> Array:
    return (status > OFF_MANIFOLD) & (status < np.where(iterations < until, 0, RUNNING))


def _pass(state: State, limits: Limits, solver: Solver, objective: Objective, log: Log) -> State:
    manifold, source = objective.manifold, objective.hessian_source
    external = ExternalCall(_plan, _try, (solver, objective))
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
        external=external,
        timed=True,
        interruptible=True,
    )


def _readied(state: State, limits: Limits, solver: Solver, objective: Objective, log: Log) -> State:
    state = when(state.status == FRESH, _begin, state, limits, solver, objective, log)
    return when(_is_due(state), examine, state, solver, objective, limits)


def _begin(state: State, limits: Limits, solver: Solver, objective: Objective, log: Log) -> State:
    x, off = _admitted(objective.manifold, state.point.x)
    past = (state.iterations, state.evaluations, state.records.first, state.scales.depends_on_basis)
    return _first_state(limits, solver, objective.manifold, log, past, off, evaluate(objective, x))


@jit
def _admitted(manifold: Manifold, x: Array) -> tuple[Array, Array]:
    """The start without its rounding errors, and whether it is finite but off the manifold."""
    near = manifold._defect(x) <= max(epsilon(x) ** 0.5, _SINGLE_PRECISION_DEFECT)
    return manifold._repair(x), ~near & np.isfinite(largest(x))


@jit
def _first_state(
    limits: Limits,
    solver: Solver,
    manifold: Manifold,
    log: Log,
    past: tuple,
    off: Array,
    evaluated: Evaluated,
) -> State:
    iterations, evaluations, first, depends_on_basis = past
    unit = unit_for(manifold, evaluated.x, evaluated.egrad)
    point = point_from(manifold, evaluated, unit, "hessian" in solver._programs)
    met = (point.grad_norm <= limits.gtol) & (not limits.escapes_saddles)
    status = np.where(met, Status.CONVERGED.value, 0 * iterations + DUE)
    finite = np.isfinite(point.cost) & np.isfinite(point.square)
    first = np.where(iterations > 0, first, point.cost)
    state = State(
        point,
        _blank_scales(unit, iterations, depends_on_basis),
        Records(point.cost, point.grad_norm, 0 * iterations, first),
        np.where(off, OFF_MANIFOLD, np.where(finite, status, Status.NONFINITE.value)),
        iterations,
        plus_points(evaluations),
        None,
    )
    state = _stopped(state._replace(memory=solver._start(manifold, state)), solver, manifold)
    log.write(state, ~off)
    return state


def _plan(state: State, limits: Limits, solver: Solver, manifold: Manifold, *_: object) -> tuple:
    return solver._plan(manifold, state, limits)


def _try(plan: tuple, solver: Solver, objective: Objective) -> tuple[Proposal, Evaluated]:
    proposal = solver._propose(objective, plan)
    return proposal._replace(x=None), evaluate(objective, proposal.x)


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
    trial = point_from(manifold, evaluated, state.scales.unit, "hessian" in solver._programs)
    review = solver._review(manifold, state, trial, notes)
    counts = plus_points(state.evaluations)
    if products is not None:
        counts = plus_products(counts, hessian_source, products)
    stepped = after_review(state, review, limits)._replace(evaluations=counts)
    stepped = _stopped(stepped, solver, manifold)
    log.write(stepped, review.counted & _is_stepping(state, limits))
    return stepped


def _stopped(state: State, solver: Solver, manifold: Manifold) -> State:
    if not solver._has_own_stop:
        return state
    done = solver.stop(manifold, iterate_of(state.point, state), state.memory)
    going = (state.status < 0) & (state.status > FRESH)
    return state._replace(status=np.where(going & done, Status.CONVERGED.value, state.status))
