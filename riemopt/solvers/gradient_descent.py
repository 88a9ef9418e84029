"""Riemannian gradient descent."""

import dataclasses

import numpy as np

from ..manifolds import Manifold
from .subsolvers.line_search import LineSearchSolver, Move, NextLine, Products


@dataclasses.dataclass(frozen=True)
class GradientDescent(LineSearchSolver):
    """Steps along minus the gradient.

    Each search first tries the step ⟨s, y⟩ / ⟨y, y⟩ of Barzilai and Borwein (IMA J. Numer. Anal.
    8, 1988), from the last changes s of the point and y of the gradient. Unlike their longer step,
    it seldom raises the cost, so the search seldom spoils it.

    Args:
        line_search: "wolfe" or "armijo".

    Example:
        >>> problem = ro.Problem(ro.Sphere(2), lambda x: x[0])
        >>> ro.minimize(problem, solver=ro.GradientDescent()).cost.round(9)
        np.float64(-1.0)
    """

    wolfe_c2 = 0.99

    def next_line(self, manifold: Manifold, move: Move, past: None) -> NextLine:
        p = Products.of(manifold, move)
        short = move.step * (p.hd - p.gd) / (p.hh - 2 * p.hg + p.gg)
        step = np.where((short > 0) & (short < move.root), short, move.root)
        return NextLine(-move.after.ascent, np.ones_like(move.accepted), step)
