"""`Solver`: the base of the built-in solvers, and of those that users write."""

import numbers
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._core.arrays import Array
from .._core.trees import Tree, leaves, select
from ..linalg.basics import scaled
from ..manifolds import Manifold
from ..objective.programs import Objective
from .loop.state import Limits, Point, State


class Iterate(NamedTuple):
    """A point and what is known of it, for each member, in the units of the user's cost."""

    x: Array
    """The point."""
    cost: Array
    """The cost there."""
    grad: Array
    """The Riemannian gradient."""
    grad_norm: Array
    """Its norm."""
    preconditioned: Array
    """The problem's `precondition` applied to `grad`, or `grad` if there is none."""
    iteration: Array
    """How many iterations the member has made."""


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
    """Whether this trial completes an iteration."""
    stuck: Array


class Solver:
    """The base class of solvers. A subclass is a frozen dataclass of options that writes `step`.

    Each iteration retracts along the step, evaluates the cost and gradient there, and calls
    `review`. The methods work on all members at once, and choose with `np.where`, never with `if`.
    Their `point` and `trial` are of type `Iterate`.

    >>> import dataclasses
    >>> @dataclasses.dataclass(frozen=True)
    ... class FixedStep(ro.Solver):
    ...     def step(self, manifold, point, memory):
    ...         return -0.5 * point.grad
    >>> ro.minimize(ro.Problem(ro.Euclidean(1), lambda x: (x[0] - 3) ** 2), [0.0], FixedStep()).x
    array([3.])
    """

    def start(self, manifold: Manifold, point: Iterate) -> Tree:
        """What the solver remembers at first: None, or arrays or tuples of them, for each member.

        It is called again when a member has left a saddle, or its gradient is rescaled.
        """

    def step(self, manifold: Manifold, point: Iterate, memory: Tree) -> Tree:
        """The tangent vector at `point.x` to try next."""
        raise NotImplementedError(f"{type(self).__name__} has no step")

    def review(
        self, manifold: Manifold, point: Iterate, step: Tree, trial: Iterate, memory: Tree
    ) -> tuple[Array, Tree]:
        """Whether each member moves to the trial, and its next memory. By default all move."""
        return np.isfinite(trial.cost), memory

    def stop(self, manifold: Manifold, point: Iterate, memory: Tree) -> Array:
        """Whether each member has converged. If written, it replaces the default rule.

        A `gtol` or `rtol` that is given still applies too.
        """
        return False

    # The shared loop calls what follows. The built-in solvers write these instead, and work in
    # scaled units, in which no square overflows.

    _programs: ClassVar[frozenset[str]] = frozenset()
    """Those of the objective that it needs beyond the value and the gradient."""

    @property
    def _has_own_stop(self) -> bool:
        return type(self).stop is not Solver.stop

    @property
    def _is_refined(self) -> bool:
        """Whether the refinement takes the members that it cannot finish even with `gtol` alone."""
        return False

    @property
    def _points_held(self) -> int:
        """A bound on a member's memory during a solve, in points."""
        return 20

    def _radius(self, memory: Tree) -> Array | None:
        """The length of the steps that it trusts, for the refinement to begin with."""
        return None

    def _start(self, manifold: Manifold, state: State) -> Tree:
        memory = self.start(manifold, iterate_of(state.point, state))
        if any(isinstance(a, numbers.Number) for a in leaves(memory)):
            raise TypeError("start returned a number; expected arrays, such as 0 * point.cost + 1")
        return memory

    def _plan(self, manifold: Manifold, state: State, limits: Limits) -> Any:
        """A tuple of what `_propose` needs, made without calling the problem."""
        step = self.step(manifold, iterate_of(state.point, state), state.memory)
        return Proposal(manifold._retract(state.point.x, step), step)

    def _propose(self, objective: Objective, plan: Any) -> Proposal:
        return plan

    def _review(self, manifold: Manifold, state: State, trial: Point, notes: Tree) -> Review:
        here, there = iterate_of(state.point, state), iterate_of(trial, state)
        accepted, memory = self.review(manifold, here, notes, there, state.memory)
        finite = np.isfinite(trial.cost + trial.square)
        point = select(accepted & finite, trial, state.point)
        return Review(point, memory, np.ones_like(finite), accepted & ~finite)


def iterate_of(point: Point, state: State) -> Iterate:
    grad = scaled(1 / state.scales.unit, point.grad)
    ascent = grad if point.preconditioned is None else point.preconditioned
    return Iterate(point.x, point.cost, grad, point.grad_norm, ascent, state.iterations)
