"""What every solver keeps for each member.

Gradients and cost differences are multiplied by the member's own `unit`, so that their squares stay
in range whatever the scale of the cost. Fields marked "scaled" are in those units.
"""

from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array, epsilon
from ..._core.trees import Tree
from ...result import Evaluations

# A status below 0 is not final. A final one is a `Status`.
RUNNING = -1
DUE = -2
"""May be done, which takes a fresh measurement to tell."""
STUCK = -3
"""Due, and the solver has no step left to try."""
FRESH = -4
"""Has only its x."""
OFF_MANIFOLD = -5
HANDED_OVER = -6
"""Waits for the refinement."""
REFINING = -7


class Point(NamedTuple):
    x: Array
    cost: Array
    grad: Array
    """Scaled."""
    square: Array
    """The squared norm of `grad`."""
    grad_norm: Array
    """Not scaled."""
    weingarten: Array | None
    """What the manifold needs for Hessian products, if the solver takes any."""
    preconditioned: Array | None
    """The preconditioner applied to the gradient that is not scaled, if there is one."""

    @property
    def ascent(self) -> Array:
        """The direction of steepest ascent, as the preconditioner sees it."""
        return self.grad if self.preconditioned is None else self.preconditioned


class Scales(NamedTuple):
    """The problem's scales, as last measured."""

    unit: Array
    curvature: Array
    """‖Hess[u]‖ for a fixed unit tangent u. Scaled."""
    floor: Array
    """A bound on the rounding error of the gradient's norm. Scaled."""
    size: Array
    """‖x‖."""
    recheck_threshold: Array
    """The gradient norm at which to measure again. Not scaled."""
    cost_terms: Array
    """The manifold's `_cost_rounding`. Scaled."""
    inverse_norm: Array
    """A bound on the inverse of the Hessian, preconditioned or else scaled."""
    expiry: Array
    """The iteration from which that bound is out of date."""
    since: Array
    """The iteration at which the unit was chosen."""
    depends_on_basis: Array
    """Whether the cost has been seen to differ between arrays that are the same point."""


class Records(NamedTuple):
    lowest: Array
    """The lowest cost so far."""
    best: Array
    """The lowest gradient norm so far."""
    idle: Array
    """Iterations since either fell."""
    first: Array
    """The cost at the start."""


class State(NamedTuple):
    point: Point
    scales: Scales
    records: Records
    status: Array
    iterations: Array
    evaluations: Evaluations
    memory: Tree
    """The solver's own."""


class Limits(NamedTuple):
    """The numbers are NumPy scalars, which a kernel takes as arguments."""

    gtol: np.floating
    rtol: np.floating
    candidacy: np.floating
    """A member is examined once its gradient over its typical curvature is this, relative to x."""
    max_iterations: np.int32
    until: np.int32
    """The iteration at which this round ends."""
    has_rtol: bool
    """Whether the user's or the default one applies."""
    is_default: bool
    """Whether no tolerance was given, so that all that the dtype allows is enough."""
    escapes_saddles: bool

    @property
    def checks_curvature(self) -> bool:
        return self.has_rtol or self.escapes_saddles


def cost_noise(state: State) -> Array:
    """A bound on the rounding error of a cost difference, from the cost's size and x's. Scaled."""
    cost, scales = state.point.cost, state.scales
    return 16 * epsilon(cost) * abs(cost) * scales.unit + 2 * scales.floor * scales.size


def is_admissible(state: State, trial: Point, noise: Array) -> Array:
    """Whether a trial is finite, and within rounding of the lowest cost so far or below it."""
    rise = (trial.cost - state.records.lowest) * state.scales.unit
    return (rise <= noise) & np.isfinite(rise + trial.square)
