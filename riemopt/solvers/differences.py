"""Hessian products as differences of gradients, in two halves around the gradient's callback."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array, epsilon, tiny
from ..compiler import fused
from ..linalg.basics import scaled
from ..manifolds import Manifold
from ..objective import Objective
from .state import Point


class Probe(NamedTuple):
    x: Array
    """The point plus `step` times the direction."""
    step: Array
    egrad: Array


def probe_along(objective: Objective, x: Array, v: Array) -> Probe:
    near, step = _nearby(objective.manifold, x, v)
    return Probe(near, step, objective.egrad(near))


@fused
def _nearby(manifold: Manifold, x: Array, v: Array) -> tuple[Array, Array]:
    """A step of sqrt(eps) leaves the manifold by eps, so it needs no retraction."""
    step = epsilon(x) ** 0.5 / np.sqrt(np.maximum(manifold._inner(x, v, v), tiny(x)))
    return x + scaled(step, v), step


def hessian_from(manifold: Manifold, point: Point, unit: Array, probe: Probe) -> Array:
    """Hess[v] = (grad(x + h v), transported to x, minus grad(x)) / h. Scaled."""
    there = manifold._gradient(probe.x, scaled(unit, probe.egrad))[0]
    return scaled(1 / probe.step, manifold._transport(probe.x, point.x, there) - point.grad)
