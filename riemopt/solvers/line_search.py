"""Solvers that search along a line, with one trial a turn.

A trial is accepted if it meets the strong Wolfe conditions. Where rounding hides the change in
cost, the slope decides alone, as in the approximate Wolfe conditions of Hager and Zhang (SIAM J.
Optim. 16, 2005). A rejected trial narrows a bracket, inside which the next is a secant step.
"""

import abc
import math
from typing import ClassVar, NamedTuple

import numpy as np

from ..arrays import Array, epsilon
from ..compiler import fused
from ..linalg.basics import scaled
from ..manifolds import Manifold
from ..trees import select
from .base import Proposal, Review, Solver
from .state import Limits, Point, State, cost_noise, is_admissible

_DECREASE = 1e-4
_TRIALS_TO_BE_PICKY = 3
"""After so many trials on one line, any that clearly lowers the cost will do."""
_MOST_TRIALS = 40


class Line(NamedTuple):
    """The search along `Search.direction`. Steps are multiples of it, and slopes are scaled."""

    slope: Array
    """At step 0."""
    length: Array
    steepest: Array
    """Whether the direction is minus the gradient."""
    step: Array
    """The next one to try, or 0 for the solver's first."""
    low: Array
    """The longest step known to be too short."""
    low_slope: Array
    high: Array
    """The shortest step known to be too long."""
    trials: Array


class Search(NamedTuple):
    direction: Array
    line: Line


class Products(NamedTuple):
    """Inner products of the old gradient g, the new one h and the old direction d."""

    gg: Array
    hh: Array
    hg: Array
    gd: Array
    hd: Array


class LineSearchSolver(Solver):
    """Each new direction is `beta * d - h`, in the terms of `Products`."""

    flatness: ClassVar[float]
    """The share of the first slope that may be left at an accepted step."""
    conjugate: ClassVar[bool]
    """If false, beta is 0."""

    @abc.abstractmethod
    def momentum(self, products: Products) -> Array:
        """Beta."""

    def start(self, manifold: Manifold, point: Point) -> Search:
        zero = np.zeros_like(point.square)
        return Search(-point.grad, _new_line(-point.square, point.square, zero == 0, zero))

    def plan(self, manifold: Manifold, state: State, limits: Limits) -> Proposal:
        direction, line = state.memory
        step = _next_step(manifold._reach, line.step, line.length, state.gauge.curvature)
        return Proposal(manifold._step(state.point.x, scaled(step, direction)), step)

    def review(self, manifold: Manifold, state: State, trial: Point, notes: Array) -> Review:
        point, (direction, line) = state.point, state.memory
        hd = manifold._inner_across(point.x, trial.x, trial.grad, direction)
        hg = (
            manifold._inner_across(point.x, trial.x, trial.grad, point.grad)
            if self.conjugate
            else hd
        )
        noise = cost_noise(state)
        accepted, turned, stuck, beta, line = _decide(
            self,
            manifold._reach,
            line,
            notes,
            Products(point.square, trial.square, hg, line.slope, hd),
            (trial.cost - point.cost) * state.gauge.unit,
            noise,
            is_admissible(state, trial, noise),
            state.gauge.size,
        )
        reached = select(accepted, trial, point)
        if self.conjugate:
            carried = manifold._transport(point.x, reached.x, direction)
            direction = select(turned, scaled(beta, carried) - reached.grad, direction)
        else:
            direction = -reached.grad
        return Review(reached, Search(direction, line), accepted, stuck)


def _new_line(slope: Array, square: Array, steepest: Array, step: Array) -> Line:
    zero = np.zeros_like(slope)
    return Line(slope, np.sqrt(square), steepest, step, zero, slope, zero + math.inf, zero)


def _longest(reach: float, length: Array) -> Array:
    return 0.5 * reach / length


@fused
def _next_step(reach: float, step: Array, length: Array, curvature: Array) -> Array:
    first = np.minimum(1 / curvature, 1 / length)
    return np.minimum(np.where(step > 0, step, first), _longest(reach, length))


@fused
def _decide(
    solver: LineSearchSolver,
    reach: float,
    line: Line,
    step: Array,
    products: Products,
    change: Array,
    noise: Array,
    admissible: Array,
    size: Array,
) -> tuple[Array, Array, Array, Array, Line]:
    """Whether the step is accepted, the direction turns and the search is stuck; beta; the line."""
    gg, hh, _, gd, hd = products
    decreased = admissible & (change <= _DECREASE * step * gd)
    tolerable = decreased | (admissible & (change <= noise) & (-step * gd <= 100 * noise))
    short = tolerable & (hd < 0)
    accepted = (
        (tolerable & (abs(hd) <= -solver.flatness * gd))
        | (short & (step >= 0.99 * _longest(reach, line.length)))
        | (decreased & (change < -noise) & (line.trials >= _TRIALS_TO_BE_PICKY))
    )

    # Where the slope would vanish, by its secant; without positive curvature, far ahead.
    rise, gap = hd - line.low_slope, step - line.low
    root = line.low + gap * np.where(rise > 0, np.minimum(-line.low_slope / rise, 100), 4)
    low, high = select(short, (step, line.high), (line.low, step))
    width = high - low
    inside = np.minimum(np.maximum(root, low + 1e-3 * gap), low + 0.9 * width)
    following = np.where(short | (hd > 0), inside, low + 0.25 * width)
    narrowed = line._replace(
        step=following,
        low=low,
        low_slope=np.where(short, hd, line.low_slope),
        high=high,
        trials=line.trials + 1,
    )
    failed = ~accepted & (
        (line.trials >= _MOST_TRIALS) | (width * line.length <= epsilon(size) * size)
    )

    # A direction that does not descend, or whose search failed, gives way to the gradient.
    beta = solver.momentum(products)
    beta = np.where(accepted & (beta > 0) & (beta * hd <= 0.9 * hh) & np.isfinite(beta), beta, 0)
    hh, hd = select(accepted, (hh, beta * hd), (gg, 0 * gg))
    square = (beta * line.length) ** 2 - 2 * hd + hh
    guess = np.where(accepted, np.minimum(root, 4 * step), 0)
    turned = accepted | failed
    line, stuck = (
        select(turned, _new_line(hd - hh, square, beta == 0, guess), narrowed),
        failed & line.steepest,
    )
    return accepted, turned, stuck, beta, line
