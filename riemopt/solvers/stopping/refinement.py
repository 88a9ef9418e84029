"""A trust region in equilibrated unknowns, which finishes the members that a solver hands over.

Those are the badly scaled, the ill-conditioned, and those at a saddle or at a minimum that is not
isolated. Each iteration finds a scale for each unknown, and then a Newton step, carried far enough
to see the directions of low curvature. A member has settled once that step's decrease is lost in
the cost's rounding, which no choice of units changes. It has converged if it is then at no saddle;
after it has left one, it goes back to its solver.

The refinement is a program of its own, so well-conditioned problems never compile or run it.
"""

from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array, epsilon
from ..._core.trees import Tree, map_leaves, select
from ...compiler import jit, when, while_loop
from ...linalg.basics import inner, largest, norm, scaled
from ...objective.programs import HessianSource, Objective
from ...result import Status
from ..base import Solver
from ..loop.evaluation import plus_gradient, plus_points, plus_products
from ..loop.history import Log
from ..loop.state import FRESH, HANDED_OVER, REFINING, Limits, Point, Records, State
from ..subsolvers.truncated_cg import Goal, Tally, Thoroughness, truncated_cg
from ..trust_region import ACCEPTED_RATIO, MOST_IDLE, next_radius
from . import saddles
from .candidates import PATIENCE
from .local_model import LocalModel, Trial, local_model, tried, uniform_scales
from .rounding import GRADIENT_ULPS

_CHEAP_PRODUCTS = 20
"""Within so many products, a Newton step is solved down to rounding."""

_UNSEEN_SHARE = 1e-8
"""After them, the decrease that its residual could hide must be under this share of the cost."""

_COSTLY_PRODUCTS, _SETTLED_SHARE = 100, 1e-11
"""A Newton step that takes so many products is the last if it gains only this share of the cost."""

_LEAST_FIRST_RADIUS = 1e-3
"""As a share of a long step. A solver that was stuck hands over a radius that says nothing."""

_FORCING = 0.1
"""A step that lowers the cost needs no more than to cut the model's gradient by this factor."""


class Memory(NamedTuple):
    scales: Tree
    radius: Array
    """In the equilibrated unknowns, or 0 before the first step."""
    quiet: Array
    """For how many iterations in a row the predicted decrease was lost in rounding."""
    solvers_radius: Array = None
    """The last of the solver's own, if it has one."""


def blank_memory(state: State) -> Memory:
    zero = np.zeros_like(state.point.cost)
    return Memory(uniform_scales(state.point.grad, zero), zero, np.zeros_like(state.iterations))


def as_refined(state: State, solver: Solver, memory: Memory) -> State:
    """The parts of a solver's state that the refinement reads and writes, with its own memory."""
    x, cost, _, _, grad_norm, *_ = state.point
    memory = memory._replace(solvers_radius=solver._radius(state.memory))
    return state._replace(point=Point(x, cost, None, None, grad_norm, None, None), memory=memory)


def refine(state: State, objective: Objective, limits: Limits, log: Log) -> State:
    """Run each member until it has a final status, has left a saddle or reaches `limits.until`."""
    state = _begun(state)
    return while_loop(
        _is_going, _iteration, state, objective, limits, log, timed=True, interruptible=True
    )


@jit
def _begun(state: State) -> State:
    scales, new = state.scales, state.status == HANDED_OVER
    scale = np.sqrt(scales.unit) / np.sqrt(np.where(scales.curvature > 0, scales.curvature, 1))
    same = uniform_scales(state.memory.scales, scale)
    start = state.memory._replace(scales=same, radius=0 * scale, quiet=0 * state.iterations)
    records = Records(state.point.cost, state.point.grad_norm, start.quiet, state.records.first)
    memory, records = select(new, (start, records), (state.memory, state.records))
    return state._replace(memory=memory, records=records, status=0 * state.status + REFINING)


def _is_going(state: State, _: Objective, limits: Limits, *__: object) -> Array:
    """A member that has used up its iterations may still turn out to be done."""
    allowed = (state.iterations < limits.until) | (limits.until == limits.max_iterations)
    return (state.status == REFINING) & allowed


class Newton(NamedTuple):
    step: Tree
    """A tangent vector."""
    length: Array
    """In the equilibrated unknowns."""
    gain: Array
    at_edge: Array
    complete: Array
    """Whether it is the minimum of the model, which hides no further decrease."""


def _iteration(state: State, objective: Objective, limits: Limits, log: Log) -> State:
    point, source = state.point, objective.hessian_source
    live, fall = _is_going(state, objective, limits), state.records.first - point.cost
    model, products = local_model(objective, point.x, point.cost, fall, state.memory.scales)
    state, g, goal = _subproblem(state, model, limits, live)
    z = (
        None
        if objective.programs.preconditioner is None
        else model.hessian.preconditioned(objective, g)
    )
    y, tally = truncated_cg(model.hessian, objective, g, z, goal)
    state, newton = _assessed(state, model, source, limits, (y, goal, tally), products)
    unsettled = live & (state.status == REFINING)
    state = when(unsettled, _stepped, state, model, newton, objective, limits, log)
    if not (limits.escapes_saddles and objective.manifold.dim):
        return state
    settled = live & (state.status == Status.CONVERGED.value)
    return when(settled, _checked_for_saddle, state, model, objective, limits, log)


@jit
def _subproblem(
    state: State, model: LocalModel, limits: Limits, live: Array
) -> tuple[State, Tree, Goal]:
    """For the gradient over its norm, so that no square overflows."""
    slope, extent, rounding = model.slope, model.hessian.extent, model.rounding
    radius = np.where(state.memory.radius > 0, state.memory.radius, _first_radius(state, model))
    eps, relative = epsilon(slope), slope / extent
    # Where minima are not isolated, curvature of the gradient's order is none at all.
    near = slope * slope < 1e3 * rounding.certain
    shift = GRADIENT_ULPS * (eps + np.where(near, np.minimum(relative, 1), 0))
    unseen = _UNSEEN_SHARE * _stake(model)
    strict, final = (
        np.maximum(np.minimum(a / extent / slope, _FORCING), 10 * eps)
        for a in (rounding.likely, rounding.likely + unseen)
    )
    loose = np.maximum(final, np.minimum(_FORCING, np.sqrt(relative)))
    negligible = (rounding.certain + _SETTLED_SHARE * _stake(model)) / slope / slope
    thorough = Thoroughness(_CHEAP_PRODUCTS, strict, negligible, final, shift)
    live = live & (slope > 0) & ~_is_stationary(model, limits)
    goal = Goal(radius / slope, loose, saddles.most_products(model.manifold), live, thorough)
    memory = state.memory._replace(scales=model.hessian.scales, radius=radius)
    return state._replace(memory=memory), scaled(1 / slope, model.gradient), goal


def _first_radius(state: State, model: LocalModel) -> Array:
    """A long step, or the shortest that holds the solver's last trust region."""
    long = np.maximum(model.hessian.extent, model.slope)
    if state.memory.solvers_radius is None:
        return long
    held = state.memory.solvers_radius * largest(map_leaves(lambda s: 1 / s, model.hessian.scales))
    return np.minimum(np.maximum(held, _LEAST_FIRST_RADIUS * long), long)


def _stake(model: LocalModel) -> Array:
    """The decrease that a long step could give, if the cost is not nearer to 0."""
    return np.minimum(abs(model.point.cost), model.size**2)


def _is_stationary(model: LocalModel, limits: Limits) -> Array:
    """Whether the gradient settles it: no step within reach can show a decrease."""
    point, rounding = model.point, model.rounding
    met = point.grad_norm <= limits.gtol
    if not limits.is_default:
        return met
    level = model.slope * model.hessian.extent <= rounding.certain
    level = level | (point.grad_norm * model.manifold._reach <= rounding.certain)
    lost = (model.slope <= rounding.gradient) & (level | (abs(point.cost) <= rounding.certain))
    return met | lost


@jit
def _assessed(
    state: State,
    model: LocalModel,
    source: HessianSource,
    limits: Limits,
    solve: tuple[Tree, Goal, Tally],
    products: Array,
) -> tuple[State, Newton]:
    """The Newton step, and the status `CONVERGED` for the members that have settled."""
    (y, goal, tally), manifold, x = solve, model.manifold, model.point.x
    assert goal.thoroughness
    slope, rounding, memory = model.slope, model.rounding, state.memory
    y, gain = scaled(slope, y), tally.gain * slope * slope
    step, length = model.hessian.tangent(y), norm(y)
    distance = norm(manifold._whiten(x, step))
    hidden = goal.thoroughness.shift * length * model.hessian.extent
    complete = tally.solved & (hidden <= rounding.possible)
    lost = (gain <= rounding.certain) & ~tally.going
    quiet = np.where(lost, memory.quiet + 1, 0)

    settled = _is_stationary(model, limits)
    shown = tally.solved & (hidden <= rounding.likely)
    if limits.is_default:
        precise = (gain <= (limits.candidacy * model.size) ** 2) | (quiet > PATIENCE)
        precise = precise | (slope <= 4 * rounding.gradient)
        not_worth_it = (tally.products >= _COSTLY_PRODUCTS) & (
            gain <= _SETTLED_SHARE * _stake(model)
        )
        settled = settled | (shown & lost & precise) | (tally.solved & not_worth_it)
    elif limits.has_rtol:
        short = distance <= limits.rtol * manifold._length(x)
        near = (distance <= limits.rtol * manifold._size(x)) & tally.solved
        settled = settled | (short & (near | (shown & lost)))
    exhausted = state.iterations >= limits.max_iterations
    status = np.where(exhausted, Status.MAX_ITERATIONS.value, state.status)
    status = np.where(settled, Status.CONVERGED.value, status)
    status = np.where(np.isfinite(rounding.possible + slope), status, Status.STALLED.value)

    # No step may be longer than the manifold's reach.
    share = np.minimum(manifold._reach / distance, 1)
    linear = -inner(model.gradient, y)
    gain = np.where(share < 1, share * (linear - share * (linear - gain)), gain)
    counts = plus_products(state.evaluations, source, products + tally.products)
    state = state._replace(
        status=status,
        evaluations=plus_gradient(counts),
        memory=memory._replace(quiet=quiet),
    )
    at_edge, complete = tally.at_edge & (share >= 1), complete & (share >= 1)
    return state, Newton(scaled(share, step), share * length, gain, at_edge, complete)


def _stepped(
    state: State, model: LocalModel, newton: Newton, objective: Objective, limits: Limits, log: Log
) -> State:
    return _reviewed(state, model, newton, tried(model, objective, newton.step), limits, log)


@jit
def _reviewed(
    state: State, model: LocalModel, newton: Newton, trial: Trial, limits: Limits, log: Log
) -> State:
    rounding, (lowest, best, idle, first), gain = model.rounding, state.records, newton.gain
    # Where rounding may spoil the decrease, the slopes give it, if the gradient bears them out.
    rise, measured = trial.cost - lowest, trial.decrease / gain
    tolerable = rise <= np.where(
        trial.slope < 0.5 * model.slope, rounding.possible, rounding.likely
    )
    blurred = tolerable & (gain <= 30 * rounding.possible) & ~(measured > ACCEPTED_RATIO)
    blurred = blurred | (tolerable & (gain <= 30 * rounding.certain))
    ratio = np.where(blurred, trial.decrease_by_slopes / gain, measured)
    accepted = (ratio > ACCEPTED_RATIO) & np.isfinite(trial.decrease)

    at_floor = model.slope <= rounding.gradient
    settled = _ends_in_noise(model, newton, trial, accepted) & limits.is_default
    accepted = accepted & ~settled

    fell = accepted & ((-rise > rounding.certain) | (trial.grad_norm < best))
    idle = np.where(fell, 0, idle + 1)
    radius = next_radius(state.memory.radius, newton.length, newton.at_edge, accepted, ratio)
    stuck = ~(radius > epsilon(radius) * model.size) | (idle >= MOST_IDLE)
    status = np.where(stuck, Status.STALLED.value, state.status)
    spent = at_floor & (stuck | (idle >= PATIENCE))
    status = np.where(spent, Status.ROUNDING_LIMIT.value, status)
    state = _at_trial(state, trial, accepted)
    point = state.point
    state = state._replace(
        records=Records(
            np.minimum(lowest, point.cost), np.minimum(best, point.grad_norm), idle, first
        ),
        status=np.where(settled, Status.CONVERGED.value, status),
        iterations=state.iterations + ~settled,
        evaluations=plus_points(state.evaluations),
        memory=state.memory._replace(radius=radius),
    )
    if not limits.escapes_saddles:
        met = point.grad_norm <= limits.gtol
        state = state._replace(status=np.where(met, Status.CONVERGED.value, state.status))
    log.write(state, ~settled)
    return state


def _ends_in_noise(model: LocalModel, newton: Newton, trial: Trial, accepted: Array) -> Array:
    """Whether a step that gained nothing shows that only rounding errors are left."""
    rounding, gain, stake = model.rounding, newton.gain, _stake(model)
    unmeasured = np.maximum(gain, abs(trial.decrease)) <= rounding.possible
    at_floor = (model.slope <= rounding.gradient) & (trial.decrease <= ACCEPTED_RATIO * gain)
    # Terms that cancel inside the cost can lift the gradient's errors far above their bound.
    level = (
        model.slope * model.hessian.extent <= (10 * _SETTLED_SHARE + 100 * epsilon(gain)) * stake
    )
    futile = ~accepted | ((trial.slope > 0.5 * model.slope) & (trial.decrease <= rounding.certain))
    nothing_left = level | (newton.complete & (gain <= rounding.certain))
    nothing_left = nothing_left & (rounding.likely <= epsilon(gain) ** 0.5 * abs(model.point.cost))
    return (at_floor & newton.complete & unmeasured) | (futile & nothing_left)


def _at_trial(state: State, trial: Trial, accepted: Array) -> State:
    there = state.point._replace(x=trial.x, cost=trial.cost, grad_norm=trial.grad_norm)
    return state._replace(point=select(accepted, there, state.point))


def _checked_for_saddle(
    state: State, model: LocalModel, objective: Objective, limits: Limits, log: Log
) -> State:
    found = saddles.search(model, objective, state)
    return _escaped(state, objective.hessian_source, *found, limits, log)


@jit
def _escaped(
    state: State,
    source: HessianSource,
    search: saddles.Search,
    tally: Tally,
    limits: Limits,
    log: Log,
) -> State:
    """Leaving a saddle is an iteration, so that no member can go back and forth for ever."""
    leaves = search.found & (state.iterations < limits.max_iterations)
    status = np.where(search.found, Status.MAX_ITERATIONS.value, state.status)
    state = _at_trial(state, search.trial, leaves)._replace(
        status=np.where(leaves, FRESH, np.where(tally.going, REFINING, status)),
        iterations=state.iterations + leaves,
        evaluations=plus_products(
            plus_points(state.evaluations, search.trials), source, tally.products
        ),
    )
    log.write(state, leaves)
    return state
