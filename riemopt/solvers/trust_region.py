"""The Riemannian trust-region method."""

import dataclasses
import math

import numpy as np

from .._core.arrays import Array, epsilon, whole_number
from .._core.trees import select
from ..compiler import jit
from ..manifolds import Manifold
from ..objective.hessian import Hessian
from ..objective.programs import Objective
from .base import Proposal, Review, Solver
from .loop.state import RUNNING, Limits, Point, Scales, State, cost_noise, is_admissible
from .stopping.local_model import moved
from .subsolvers.truncated_cg import Goal, truncated_cg

ACCEPTED_RATIO, _POOR_RATIO, _GOOD_RATIO = 0.1, 0.25, 0.75
"""Of the actual decrease to the predicted one. A step above the first is taken. One under the
second shrinks the radius, and one above the third lets it grow (Nocedal and Wright, Numerical
Optimization, 2006, algorithm 4.1)."""

_SHRINKING, _GROWTH = 0.25, 2

_MEASURABLE = 30
"""A predicted decrease of so many rounding errors is large enough to compare costs with."""

MOST_IDLE = 40
"""Iterations without a lower cost or gradient after which a member is stuck."""

_SLOW = 60
"""After so many iterations, bad scaling is the likely cause, and the refinement takes over."""

_FORCING, _SLACK = 0.1, 30
"""A step's residual is at most the first times ‖grad‖, and the second times ‖grad‖² / curvature."""


@dataclasses.dataclass(frozen=True)
class TrustRegion(Solver):
    """Newton steps, kept inside a radius within which the quadratic model has proved right.

    From Absil, Baker and Gallivan (Found. Comput. Math. 7, 2007). Every trial is an iteration,
    accepted or not. With an exact Hessian the convergence is quadratic.

    Args:
        max_inner: the most Hessian products for one step. By default, the manifold's dimension.

    Example:
        >>> problem = ro.Problem(ro.Sphere(2), lambda x: x[0])
        >>> ro.minimize(problem, solver=ro.TrustRegion()).cost.round(9)
        np.float64(-1.0)
    """

    max_inner: int | None = None

    _programs = frozenset({"hessian"})

    def __post_init__(self) -> None:
        if self.max_inner is not None:
            object.__setattr__(self, "max_inner", whole_number("max_inner", self.max_inner, 1))

    @property
    def _is_refined(self) -> bool:
        return self.max_inner is None

    def _radius(self, memory: Array) -> Array:
        return memory

    def _start(self, manifold: Manifold, state: State) -> Array:
        """The memory is the radius."""
        reach, point = manifold._reach, state.point
        radius = 0.5 * reach if math.isfinite(reach) else manifold._length(point.x)
        return np.zeros_like(point.square) + radius

    def _plan(self, manifold: Manifold, state: State, limits: Limits) -> tuple[Point, Array, Goal]:
        square, scales, most = state.point.square, state.scales, self.max_inner or manifold.dim
        goal = _goal(state.memory, square, scales, state.status, state.iterations, limits, most)
        return state.point, scales.unit, goal

    def _propose(self, objective: Objective, plan: tuple[Point, Array, Goal]) -> Proposal:
        manifold, (point, unit, goal) = objective.manifold, plan
        hessian = Hessian.at(manifold, objective.hessian_source, point, unit)
        step, tally = truncated_cg(hessian, objective, point.grad, point.preconditioned, goal)
        return Proposal(moved(manifold, point.x, step), (step, tally), tally.products)

    def _review(self, manifold: Manifold, state: State, trial: Point, notes: tuple) -> Review:
        point, (step, tally) = state.point, notes
        noise = cost_noise(state)
        # Where rounding would spoil the ratio, the trapezoid rule on the slopes gives the decrease.
        slopes = manifold._inner(point.x, point.grad, step)
        slopes = slopes + manifold._inner_across(point.x, trial.x, trial.grad, step)
        measured = (point.cost - trial.cost) * state.scales.unit
        ratio = np.where(tally.gain > _MEASURABLE * noise, measured, -0.5 * slopes) / tally.gain
        accepted = is_admissible(state, trial, noise) & (ratio > ACCEPTED_RATIO)
        wanted = next_radius(state.memory, np.sqrt(tally.ss), tally.at_edge, accepted, ratio)
        radius: Array = np.minimum(wanted, manifold._reach)
        stuck = (radius <= epsilon(radius) * state.scales.size) | (state.records.idle >= MOST_IDLE)
        if self._is_refined:
            stuck = stuck | (state.iterations >= _SLOW)
        return Review(select(accepted, trial, point), radius, np.ones_like(accepted), stuck)


def next_radius(
    radius: Array, length: Array, at_edge: Array, accepted: Array, ratio: Array
) -> Array:
    """After a step of this length, which gave this ratio of its predicted decrease."""
    wider = np.where((ratio > _GOOD_RATIO) & at_edge, _GROWTH * radius, radius)
    narrower = _SHRINKING * select(length < radius, length, radius)
    return np.where(accepted & (ratio > _POOR_RATIO), wider, narrower)


@jit
def _goal(
    radius: Array,
    square: Array,
    scales: Scales,
    status: Array,
    iterations: Array,
    limits: Limits,
    most: int,
) -> Goal:
    """A residual of order ‖grad‖² gives quadratic convergence; one below the tolerance is waste.

    Where minima are not isolated, the model has directions of about no curvature, along which its
    gradient is of that order too. The slack stops the inner solver before it chases them.
    """
    norm = np.sqrt(square)
    needed = np.maximum(limits.gtol, scales.recheck_threshold) * scales.unit
    residual = norm * np.minimum(_FORCING, _SLACK * norm / scales.curvature)
    residual = np.maximum(residual, 0.3 * np.maximum(needed, scales.floor))
    return Goal(radius, residual, most, (status == RUNNING) & (iterations < limits.until))
