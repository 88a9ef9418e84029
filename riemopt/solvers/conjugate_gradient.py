"""Riemannian nonlinear conjugate gradient."""

import dataclasses
from collections.abc import Callable

import numpy as np

from .._core.arrays import Array, check_choice
from ..compiler import jit
from ..linalg.basics import scaled
from ..manifolds import Manifold
from .subsolvers.line_search import LineSearchSolver, Move, NextLine, Products


def _hager_zhang(p: Products) -> Array:
    """With the weight 1 on ‖y‖² that Dai and Kou recommend (SIAM J. Optim. 23, 2013)."""
    dy = p.hd - p.gd
    return (p.hh - p.hg - (p.hh - 2 * p.hg + p.gg) * p.hd / dy) / dy


def _unless_jammed(p: Products, beta: Array) -> Array:
    """Powell's restart (Math. Program. 12, 1977), for the rules that do not restart themselves."""
    return np.where(abs(p.hg) < 0.5 * p.hh, beta, 0)


# With y = h - g, as in Hager and Zhang's survey (Pacific J. Optim. 2, 2006).
RULES: dict[str, Callable[[Products], Array]] = {
    "hager-zhang": _hager_zhang,
    "polak-ribiere": lambda p: (p.hh - p.hg) / p.gg,
    "hestenes-stiefel": lambda p: (p.hh - p.hg) / (p.hd - p.gd),
    "liu-storey": lambda p: (p.hh - p.hg) / -p.gd,
    "fletcher-reeves": lambda p: _unless_jammed(p, p.hh / p.gg),
    "dai-yuan": lambda p: _unless_jammed(p, p.hh / (p.hd - p.gd)),
}


@dataclasses.dataclass(frozen=True)
class ConjugateGradient(LineSearchSolver):
    """Steps along `beta * (the last direction, transported) - gradient`.

    It restarts from the gradient where beta is negative, the direction does not descend or the
    search fails.

    Args:
        beta: "hager-zhang", "polak-ribiere", "hestenes-stiefel", "liu-storey", "fletcher-reeves"
            or "dai-yuan".
        line_search: "wolfe" or "armijo".

    Example:
        >>> problem = ro.Problem(ro.Sphere(2), lambda x: x[0])
        >>> ro.minimize(problem, solver=ro.ConjugateGradient()).cost.round(9)
        np.float64(-1.0)
    """

    beta: str = "hager-zhang"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("beta", self.beta, RULES)

    @property
    def wolfe_c2(self) -> float:
        """The first and third rules stay conjugate after a rough search, and the others do not."""
        return 0.5 if self.beta in ("hager-zhang", "hestenes-stiefel") else 0.1

    def next_line(self, manifold: Manifold, move: Move, past: None) -> NextLine:
        beta = _beta(self.beta, Products.of(manifold, move), move.accepted)
        carried = manifold._transport(move.before.x, move.after.x, move.direction)
        step = np.minimum(move.root, 4 * move.step)
        return NextLine(scaled(beta, carried) - move.after.ascent, beta == 0, step)


@jit
def _beta(rule: str, p: Products, accepted: Array) -> Array:
    beta = RULES[rule](p)
    return np.where(
        accepted & (beta > 0) & (beta * p.hd <= 0.9 * p.hh) & np.isfinite(beta), beta, 0
    )
