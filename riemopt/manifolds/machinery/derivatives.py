"""How a problem's Euclidean derivatives reach a manifold's formulas."""

from collections.abc import Callable, Iterable
from typing import Any

from ..._core.trees import Tree


class AmbientDerivatives:
    """They are arrays like the point, and are kept as they come."""

    are_derivable = True
    """Whether the derivatives of a cost by the point's arrays are `egrad` and `ehess`."""
    may_be_sparse = False
    ehess_needs_egrad = False
    """If so, each product calls `egrad` too, and comes out as the Riemannian one."""

    def gradient(self, run: Callable, m: Any, x: Tree, egrad: Tree) -> Tree:
        """What `_gradient` takes, from what `egrad` returns. `run(formula, *trees)` runs one."""
        return egrad

    def gradient_from_parts(self, m: Any, x: Tree, parts: Tree) -> Tree:
        """The same, from the cost's derivatives by each array of the point."""
        return parts

    def hessian(
        self, run: Callable, m: Any, x: Tree, v: Tree, ehess: Tree, egrad: Callable
    ) -> Tree:
        return ehess


AMBIENT = AmbientDerivatives()


def derivatives_of(parts: Iterable[Any]) -> AmbientDerivatives:
    """A manifold made of these takes on the needs of any that has some."""
    return next(
        (m._derivatives for m in parts if type(m._derivatives) is not AmbientDerivatives), AMBIENT
    )
