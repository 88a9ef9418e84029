"""Riemannian gradient descent."""

import dataclasses

import numpy as np

from ..manifolds import Manifold
from .subsolvers.line_search import LineSearchSolver, Move, Products, Turn


@dataclasses.dataclass(frozen=True)
class GradientDescent(LineSearchSolver):
    """Steps along minus the gradient.

    Each search first tries the step ⟨s, y⟩ / ⟨y, y⟩ of Barzilai and Borwein (IMA J. Numer. Anal.
    8, 1988), from the last changes s of the point and y of the gradient. Unlike their longer step,
    it seldom raises the cost, so the search seldom spoils it.

    Args:
        line_search: "wolfe" or "armijo".
    """

    flatness = 0.99

    def turn(self, manifold: Manifold, move: Move, past: None) -> Turn:
        p = Products.of(manifold, move)
        short = move.step * (p.hd - p.gd) / (p.hh - 2 * p.hg + p.gg)
        step = np.where((short > 0) & (short < move.root), short, move.root)
        return Turn(-move.after.ascent, np.ones_like(move.accepted), step)
