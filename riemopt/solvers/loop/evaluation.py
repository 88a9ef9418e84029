"""From the callbacks' answers at a point to what solvers keep of it."""

from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array, tiny
from ...compiler import jit
from ...linalg.basics import scaled
from ...manifolds import Manifold
from ...objective.programs import HessianSource, Objective
from ...result import Evaluations
from .state import Point


class Evaluated(NamedTuple):
    """What the callbacks say of a point."""

    x: Array
    cost: Array
    egrad: Array
    preconditioned: Array | None = None


def evaluate(objective: Objective, x: Array) -> Evaluated:
    cost, egrad = objective.cost_and_egrad(x)
    if objective.programs.preconditioner is None:
        return Evaluated(x, cost, egrad)
    grad = _gradient(objective.manifold, x, egrad)
    return Evaluated(x, cost, egrad, objective.precondition(x, grad))


@jit
def _gradient(manifold: Manifold, x: Array, egrad: Array) -> Array:
    return manifold._gradient(x, egrad)[0]


def unit_for(manifold: Manifold, x: Array, egrad: Array) -> Array:
    """The factor that brings this gradient to about 1."""
    size = manifold._gradient_scale(x, egrad)
    return 1 / np.where(size > 0, np.minimum(np.maximum(size, tiny(x)), 1 / tiny(x)), 1)


def point_from(manifold: Manifold, evaluated: Evaluated, unit: Array, second_order: bool) -> Point:
    x, cost, egrad, preconditioned = evaluated
    grad, weingarten = manifold._gradient(x, egrad)
    grad = scaled(unit, grad)
    square = manifold._inner(x, grad, grad)
    return Point(
        x,
        1 * cost,  # a copy, in case the callback writes its next answer to the same array
        grad,
        square,
        np.sqrt(square) / unit,
        weingarten if second_order else None,
        None if preconditioned is None else manifold._project(x, preconditioned),
    )


def plus_points(counts: Evaluations, points: Array = 1) -> Evaluations:
    """The counts after the cost and the gradient at so many points."""
    return Evaluations(counts.cost + points, counts.gradient + points, counts.hessian)


def plus_gradient(counts: Evaluations) -> Evaluations:
    return counts._replace(gradient=counts.gradient + 1)


def plus_products(counts: Evaluations, source: HessianSource, products: Array) -> Evaluations:
    """The counts after so many Hessian products."""
    if source == "differences":
        return counts._replace(gradient=counts.gradient + products)
    return counts._replace(hessian=counts.hessian + products)
