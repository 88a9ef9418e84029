"""Riemannian nonlinear conjugate gradient."""

import dataclasses
from collections.abc import Callable

from ..arrays import Array
from .line_search import LineSearchSolver, Products


def _hager_zhang(p: Products) -> Array:
    """With the weight 1 on ‖y‖² that Dai and Kou recommend (SIAM J. Optim. 23, 2013)."""
    dy = p.hd - p.gd
    return (p.hh - p.hg - (p.hh - 2 * p.hg + p.gg) * p.hd / dy) / dy


# With y = h - g, as in Hager and Zhang's survey (Pacific J. Optim. 2, 2006).
RULES: dict[str, Callable[[Products], Array]] = {
    "hager-zhang": _hager_zhang,
    "polak-ribiere": lambda p: (p.hh - p.hg) / p.gg,
    "hestenes-stiefel": lambda p: (p.hh - p.hg) / (p.hd - p.gd),
}


@dataclasses.dataclass(frozen=True)
class ConjugateGradient(LineSearchSolver):
    """Steps along `beta * (the last direction, transported) - gradient`, with a Wolfe line search.

    It restarts from the gradient where beta is negative, the direction does not descend or the
    search fails.

    Args:
        beta: "hager-zhang", "polak-ribiere" or "hestenes-stiefel".
    """

    beta: str = "hager-zhang"

    flatness = 0.5
    conjugate = True

    def __post_init__(self) -> None:
        if not isinstance(self.beta, str) or self.beta not in RULES:
            raise ValueError(
                f"beta is {self.beta!r}; expected one of {', '.join(map(repr, RULES))}"
            )

    def momentum(self, products: Products) -> Array:
        return RULES[self.beta](products)
