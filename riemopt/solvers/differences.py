"""Hessian products as differences of gradients, in two halves around the gradient's callback."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, epsilon, tiny
from ..linalg.basics import scaled
from ..manifolds import Manifold
from .state import Point


class Nearby(NamedTuple):
    x: Array
    """The point plus `step` times the direction."""
    step: Array


def nearby(manifold: Manifold, x: Array, v: Array) -> Nearby:
    """A step of sqrt(eps) leaves the manifold by eps, so it needs no retraction."""
    step = (
        epsilon(x) ** 0.5
        * manifold._length(x)
        / np.sqrt(np.maximum(manifold._inner(x, v, v), tiny(x)))
    )
    return Nearby(x + scaled(step, v), step)


def hessian_from(
    manifold: Manifold, point: Point, unit: Array, near: Nearby, egrad: Array
) -> Array:
    """Hess[v] = (grad(x + h v), transported to x, minus grad(x)) / h. Scaled."""
    there = manifold._gradient(near.x, scaled(unit, egrad))[0]
    return scaled(1 / near.step, manifold._transport(near.x, point.x, there) - point.grad)
