"""Solvers that search along a line, with one trial in each pass of the loop.

A trial is accepted if it meets the strong Wolfe conditions, or Armijo's alone. Where rounding hides
the change in cost, the slope decides, as in the approximate Wolfe conditions of Hager and Zhang
(SIAM J. Optim. 16, 2005). A rejected trial narrows a bracket, and the next is a secant step in it.
"""

import abc
import dataclasses
import math
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array, check_choice, epsilon
from ..._core.trees import Tree, select
from ...compiler import jit
from ...linalg.basics import scaled
from ...manifolds import Manifold
from ..base import Proposal, Review, Solver
from ..loop.state import Limits, Point, State, cost_noise, is_admissible

_DECREASE = 1e-4
_WOLFE_TRIALS = 3
"""After so many trials on one line, any that clearly lowers the cost will do."""
_MOST_TRIALS = 40


class Line(NamedTuple):
    """The search along one direction. Steps are multiples of it, and slopes are scaled."""

    steepest: Array
    """Whether the direction is that of steepest descent, so that there is no other to try."""
    step: Array
    """The next one to try, or 0 if nothing is known."""
    low: Array
    """The longest step known to be too short."""
    low_slope: Array
    high: Array
    """The shortest step known to be too long."""
    trials: Array


class Search(NamedTuple):
    direction: Array
    line: Line
    past: Tree
    """What the solver remembers of earlier lines."""


class Attempt(NamedTuple):
    step: Array
    slope: Array
    """At step 0."""
    length: Array
    """Of the direction."""


class Move(NamedTuple):
    """The end of a search. If it failed, `after` is `before`."""

    before: Point
    after: Point
    direction: Array
    accepted: Array
    step: Array
    slope_before: Array
    slope_after: Array
    root: Array
    """The step at which the slope's secant vanishes."""


class NextLine(NamedTuple):
    direction: Array
    steepest: Array
    step: Array
    """The first to try."""
    past: Tree = None


class Products(NamedTuple):
    """Inner products of the old gradient g, the new one h and the old direction d.

    Those of two gradients are taken through the preconditioner.
    """

    gg: Array
    hh: Array
    hg: Array
    gd: Array
    hd: Array

    @classmethod
    def of(cls, manifold: Manifold, move: Move) -> "Products":
        before, after = move.before, move.after
        gg, hh = (
            p.square if p.preconditioned is None else manifold._inner(p.x, p.grad, p.preconditioned)
            for p in (before, after)
        )
        hg = manifold._inner_across(before.x, after.x, after.ascent, before.grad)
        return cls(gg, hh, hg, move.slope_before, move.slope_after)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LineSearchSolver(Solver, abc.ABC):
    line_search: str = "wolfe"

    def __post_init__(self) -> None:
        check_choice("line_search", self.line_search, ("wolfe", "armijo"))

    @property
    @abc.abstractmethod
    def wolfe_c2(self) -> float:
        """The share of the first slope that Wolfe's condition allows at an accepted step."""

    @abc.abstractmethod
    def next_line(self, manifold: Manifold, move: Move, past: Tree) -> NextLine:
        """The next line. It must descend, and be the steepest after a search that failed."""

    def first_past(self, point: Point) -> Tree:
        return None

    def _start(self, manifold: Manifold, state: State) -> Search:
        point, zero = state.point, np.zeros_like(state.point.square)
        return Search(-point.ascent, _new_line(zero == 0, zero), self.first_past(point))

    def _plan(self, manifold: Manifold, state: State, limits: Limits) -> Proposal:
        point, (direction, line, _) = state.point, state.memory
        square, slope = (manifold._inner(point.x, direction, v) for v in (direction, point.grad))
        curvature = state.scales.curvature if point.preconditioned is None else None
        attempt = _attempt(manifold._reach, line.step, slope, square, curvature)
        return Proposal(manifold._step(point.x, scaled(attempt.step, direction)), attempt)

    def _review(self, manifold: Manifold, state: State, trial: Point, notes: Attempt) -> Review:
        point, search, noise = state.point, state.memory, cost_noise(state)
        slope = manifold._inner_across(point.x, trial.x, trial.grad, search.direction)
        change = (trial.cost - point.cost) * state.scales.unit
        outcome = (slope, change, noise, is_admissible(state, trial, noise))
        accepted, failed, root, narrowed = _decide(
            self, manifold._reach, state.scales.size, search.line, notes, *outcome
        )
        reached = select(accepted, trial, point)
        move = Move(
            point, reached, search.direction, accepted, notes.step, notes.slope, slope, root
        )
        chosen = self.next_line(manifold, move, search.past)
        line = _new_line(chosen.steepest, np.where(accepted, chosen.step, 0))
        following = select(
            accepted | failed,
            Search(chosen.direction, line, chosen.past),
            search._replace(line=narrowed),
        )
        return Review(reached, following, accepted, failed & search.line.steepest)


def _new_line(steepest: Array, step: Array) -> Line:
    zero = np.zeros_like(step)
    return Line(steepest, step, zero, zero, zero + math.inf, zero)


def _longest(reach: float, length: Array) -> Array:
    return 0.5 * reach / length


@jit
def _attempt(
    reach: float, step: Array, slope: Array, square: Array, curvature: Array | None
) -> Attempt:
    """With nothing else known, try Newton's step. A preconditioner makes that 1."""
    length = np.sqrt(square)
    first = 1 if curvature is None else np.minimum(1 / curvature, 1 / length)
    return Attempt(
        np.minimum(np.where(step > 0, step, first), _longest(reach, length)), slope, length
    )


@jit
def _decide(
    solver: LineSearchSolver,
    reach: float,
    size: Array,
    line: Line,
    attempt: Attempt,
    slope: Array,
    change: Array,
    noise: Array,
    admissible: Array,
) -> tuple[Array, Array, Array, Line]:
    """Whether the step is accepted or the search has failed, the secant's root, and the bracket."""
    step, first_slope, length = attempt
    decreased = admissible & (change <= _DECREASE * step * first_slope)
    tolerable = decreased | (admissible & (change <= noise) & (-step * first_slope <= 100 * noise))
    short = tolerable & (slope < 0)
    wolfe_c2, patience = (
        (solver.wolfe_c2, _WOLFE_TRIALS) if solver.line_search == "wolfe" else (0.99, 0)
    )
    accepted = (
        (tolerable & (abs(slope) <= -wolfe_c2 * first_slope))
        | (short & (step >= 0.99 * _longest(reach, length)))
        | (decreased & (change < -noise) & (line.trials >= patience))
    )

    # Where the slope would vanish, by its secant; without positive curvature, far ahead.
    low_slope = select(line.low > 0, line.low_slope, first_slope)
    rise, gap = slope - low_slope, step - line.low
    root = line.low + gap * np.where(rise > 0, np.minimum(-low_slope / rise, 100), 4)
    low, high, low_slope = select(short, (step, line.high, slope), (line.low, step, low_slope))
    width = high - low
    inside = np.minimum(np.maximum(root, low + 1e-3 * gap), low + 0.9 * width)
    following = np.where(short | (slope > 0), inside, low + 0.25 * width)
    failed = ~accepted & ((line.trials >= _MOST_TRIALS) | (width * length <= epsilon(size) * size))
    return (
        accepted,
        failed,
        root,
        Line(line.steepest, following, low, low_slope, high, line.trials + 1),
    )
