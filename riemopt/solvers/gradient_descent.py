"""Riemannian gradient descent."""

import dataclasses

import numpy as np

from ..arrays import Array
from .line_search import LineSearchSolver, Products


@dataclasses.dataclass(frozen=True)
class GradientDescent(LineSearchSolver):
    """Steps along minus the gradient, with a Wolfe line search.

    Each search first tries the step that would have been exact on the line before, which is that of
    Barzilai and Borwein (IMA J. Numer. Anal. 8, 1988).
    """

    flatness = 0.99
    conjugate = False

    def momentum(self, products: Products) -> Array:
        return np.zeros_like(products.hh)
