"""Hessian products as differences of gradients, in two halves around the gradient's callback."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, epsilon, tiny
from ..linalg.basics import scaled
from ..manifolds import Manifold


class Nearby(NamedTuple):
    x: Array
    """The point plus `step` times the direction."""
    step: Array

    def hessian(self, manifold: Manifold, x: Array, grad: Array, egrad: Array) -> Array:
        """Hess[v] = (grad(x + h v), transported to x, minus grad(x)) / h, from `egrad` here."""
        there = manifold._gradient(self.x, egrad)[0]
        return scaled(1 / self.step, manifold._transport(self.x, x, there) - grad)


def nearby(manifold: Manifold, x: Array, v: Array) -> Nearby:
    """A step of sqrt(eps) leaves the manifold by eps, so it needs no retraction."""
    step = (
        epsilon(x) ** 0.5
        * manifold._length(x)
        / np.sqrt(np.maximum(manifold._inner(x, v, v), tiny(x)))
    )
    return Nearby(manifold._nudged(x, scaled(step, v)), step)
