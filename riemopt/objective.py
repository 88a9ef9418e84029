"""A problem as solvers see it: costs and derivatives of many members at once."""

from typing import Any, Literal, NamedTuple

from .arrays import Array
from .compiler import Opaque
from .compiler.graph import Graph
from .compiler.hoisting import Prelude
from .compiler.interpreter import run_graph
from .manifolds import Manifold

HessianSource = Literal["ehess", "hess", "differences"]


class Objective(NamedTuple):
    """A tree, so that the data in `arguments` shrinks with the live members.

    Each program takes `(x, v, *arguments)` and returns a tuple. It is a graph, or an opaque Python
    function. A Riemannian gradient passes for a Euclidean one, since projecting leaves it as it is.
    """

    manifold: Manifold
    hessian_source: HessianSource
    evaluation: Graph | Opaque
    gradient: Graph | Opaque
    hessian: Graph | Opaque | None
    preconditioner: Graph | Opaque | None
    arguments: tuple
    prelude: Prelude | None = None

    def prepared(self, x: Array) -> "Objective":
        """With the work on data alone done, which must happen before any program runs."""
        if self.prelude is None:
            return self
        arguments = self.prelude.extend((x, x, *self.arguments))[2:]
        return self._replace(arguments=tuple(arguments), prelude=None)

    def cost_and_egrad(self, x: Array) -> tuple[Array, Array]:
        return self._run(self.evaluation, x, x)

    def egrad(self, x: Array) -> Array:
        return self._run(self.gradient, x, x)[0]

    def given_hessian(self, x: Array, v: Array) -> Array:
        """What the problem's `ehess` or `hess` returns."""
        return self._run(self.hessian, x, v)[0]

    def precondition(self, x: Array, v: Array) -> Array:
        return self._run(self.preconditioner, x, v)[0]

    def _run(self, program: Any, x: Array, v: Array) -> Any:
        if isinstance(program, Opaque):
            return program.value(x, v, *self.arguments)
        return run_graph(program, x, v, *self.arguments)
