"""The parts of a solver's turn."""

import abc
from typing import Any, ClassVar, NamedTuple

from .._core.arrays import Array
from .._core.trees import Tree
from ..manifolds import Manifold
from ..objective.programs import Objective
from .loop.state import Limits, Point, State


class Proposal(NamedTuple):
    x: Array
    """The point to try."""
    notes: Tree
    """What the solver wants to know of the step when it reviews it."""
    products: Array | None = None
    """How many Hessian products it took."""


class Review(NamedTuple):
    point: Point
    """The trial if it is accepted, else the present point."""
    memory: Tree
    counted: Array
    """Whether this turn completes an iteration."""
    stuck: Array


class Solver(abc.ABC):
    """A frozen dataclass of options. A turn proposes a point, evaluates it and reviews it.

    Every turn costs one evaluation, so a member that needs another trial holds up no other.
    """

    second_order: ClassVar[bool] = False

    @property
    def is_refined(self) -> bool:
        """Whether the refinement takes the members that it cannot finish even with `gtol` alone."""
        return False

    def radius(self, memory: Tree) -> Array | None:
        """The length of the steps that it trusts, for the refinement to begin with."""
        return None

    @property
    def points_held(self) -> int:
        """A bound on a member's memory during a solve, in points."""
        return 20

    @abc.abstractmethod
    def start(self, manifold: Manifold, point: Point) -> Tree:
        """The solver's memory at the first point."""

    @abc.abstractmethod
    def plan(self, manifold: Manifold, state: State, limits: Limits) -> Any:
        """A tuple of what `propose` needs, made without calling the problem."""

    def propose(self, objective: Objective, plan: Any) -> Proposal:
        """By default the plan is the proposal."""
        return plan

    @abc.abstractmethod
    def review(self, manifold: Manifold, state: State, trial: Point, notes: Tree) -> Review: ...
