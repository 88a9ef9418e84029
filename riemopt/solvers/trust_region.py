"""The Riemannian trust-region method."""

import dataclasses
import math

import numpy as np

from ..arrays import Array, epsilon, whole_number
from ..compiler import fused
from ..manifolds import Manifold
from ..objective import Objective
from ..trees import select
from .base import Proposal, Review, Solver
from .state import RUNNING, Gauge, Limits, Point, State, cost_noise, is_admissible
from .truncated_cg import Goal, truncated_cg

_MOST_IDLE = 40
_SLACK = 30


@dataclasses.dataclass(frozen=True)
class TrustRegion(Solver):
    """Newton steps, kept inside a radius within which the quadratic model has proved right.

    From Absil, Baker and Gallivan (Found. Comput. Math. 7, 2007). Every trial is an iteration,
    accepted or not. With an exact Hessian the convergence is quadratic.

    Args:
        max_inner: the most Hessian products for one step. By default, the manifold's dimension.
    """

    max_inner: int | None = None

    second_order = True

    def __post_init__(self) -> None:
        if self.max_inner is not None:
            object.__setattr__(self, "max_inner", whole_number("max_inner", self.max_inner, 1))

    def start(self, manifold: Manifold, point: Point) -> Array:
        """The memory is the radius."""
        reach = manifold._reach
        radius = 0.5 * reach if math.isfinite(reach) else manifold._length(point.x)
        return np.zeros_like(point.square) + radius

    def plan(self, manifold: Manifold, state: State, limits: Limits) -> tuple[Point, Goal]:
        square, gauge = state.point.square, state.gauge
        return state.point, _goal(
            state.memory, square, gauge, state.status, state.iterations, limits
        )

    def propose(self, objective: Objective, plan: tuple[Point, Goal]) -> Proposal:
        manifold, (point, goal) = objective.manifold, plan
        step, tally = truncated_cg(objective, point, goal, self.max_inner or manifold.dim)
        return Proposal(_moved(manifold, point.x, step), (step, tally), tally.products)

    def review(self, manifold: Manifold, state: State, trial: Point, notes: tuple) -> Review:
        point, radius, (step, tally) = state.point, state.memory, notes
        noise = cost_noise(state)
        # Where rounding would spoil the ratio, the trapezoid rule on the slopes gives the decrease.
        slopes = manifold._inner(point.x, point.grad, step)
        slopes = slopes + manifold._inner_across(point.x, trial.x, trial.grad, step)
        measured = (point.cost - trial.cost) * state.gauge.unit
        ratio = np.where(tally.gain > 30 * noise, measured, -0.5 * slopes) / tally.gain
        accepted = is_admissible(state, trial, noise) & (ratio > 0.1)
        wider = np.where((ratio > 0.75) & tally.at_edge, 2 * radius, radius)
        narrower = 0.25 * np.where(tally.ss < radius * radius, np.sqrt(tally.ss), radius)
        radius = np.where(accepted & (ratio > 0.25), np.minimum(wider, manifold._reach), narrower)
        stuck = (radius <= epsilon(radius) * state.gauge.size) | (state.records.idle >= _MOST_IDLE)
        return Review(select(accepted, trial, point), radius, np.ones_like(accepted), stuck)


@fused
def _goal(
    radius: Array, square: Array, gauge: Gauge, status: Array, iterations: Array, limits: Limits
) -> Goal:
    """A residual of order ‖grad‖² gives quadratic convergence; one below the tolerance is waste.

    Where minima are not isolated, the model has directions of about no curvature, along which its
    gradient is of that order too. The slack stops the inner solver before it chases them.
    """
    norm = np.sqrt(square)
    needed = np.maximum(limits.gtol * gauge.unit, limits.rtol * gauge.curvature)
    residual = norm * np.minimum(0.1, _SLACK * norm / gauge.curvature)
    residual = np.maximum(residual, 0.3 * np.maximum(needed, gauge.floor))
    return Goal(radius, residual, gauge.unit, (status == RUNNING) & (iterations < limits.until))


@fused
def _moved(manifold: Manifold, x: Array, step: Array) -> Array:
    return manifold._step(x, step)
