"""A problem as solvers see it: costs and derivatives of many members at once."""

from typing import Any, Literal, NamedTuple

from .._core.arrays import Array
from .._core.trees import Tree, leaves, rebuilt
from ..compiler import Opaque, Prelude, run_graph
from ..manifolds import Manifold

HessianSource = Literal["ehess", "hess", "differences"]


class TracingWarning(UserWarning):
    """A callback cannot be traced, so it is called member by member, which is slow."""


class Programs(NamedTuple):
    """Each takes x, v and the objective's arguments, and returns a tuple. It is a graph of their
    arrays, or an opaque Python function, or None if the problem lacks it or no one asked for it.

    Gradients are in the form that `Manifold._gradient` takes.
    """

    value_and_gradient: Any
    gradient: Any
    hessian: Any
    preconditioner: Any


class Objective(NamedTuple):
    """A tree, so that the data in `arguments` shrinks with the live members."""

    manifold: Manifold
    hessian_source: HessianSource
    programs: Programs
    arguments: tuple
    prelude: Prelude | None = None

    def prepared(self, x: Array) -> "Objective":
        """With the work on data alone done, which must happen before any program runs."""
        if self.prelude is None:
            return self
        variables = leaves((x, x))
        arguments = self.prelude.extend((*variables, *self.arguments))[len(variables) :]
        return self._replace(arguments=tuple(arguments), prelude=None)

    def cost_and_egrad(self, x: Tree) -> tuple[Array, Tree]:
        cost, *parts = self._run(self.programs.value_and_gradient, x, x)
        return cost, rebuilt(x, parts)

    def egrad(self, x: Tree) -> Tree:
        return rebuilt(x, self._run(self.programs.gradient, x, x))

    def given_hessian(self, x: Tree, v: Tree) -> Tree:
        """What the problem's `ehess` or `hess` returns."""
        return rebuilt(x, self._run(self.programs.hessian, x, v))

    def precondition(self, x: Tree, v: Tree) -> Tree:
        return rebuilt(x, self._run(self.programs.preconditioner, x, v))

    def _run(self, program: Any, x: Tree, v: Tree) -> Any:
        if isinstance(program, Opaque):
            return leaves(program.value(x, v, *self.arguments))
        return run_graph(program, *leaves((x, v)), *self.arguments)
