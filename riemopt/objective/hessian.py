"""The Riemannian Hessian at a point, from whichever callback the problem has.

A product comes in two halves around that callback, so that each half can be a kernel even where the
callback cannot: `question` makes its argument, and `product` turns its `answer` into the product.
"""

from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Array, epsilon, tiny
from ..compiler import jit
from ..linalg.basics import scaled
from ..manifolds import Manifold
from .programs import HessianSource, Objective


class Nearby(NamedTuple):
    """Where the gradient is taken for a difference: at the point plus `step` times `direction`."""

    x: Array
    step: Array
    direction: Array


class Hessian(NamedTuple):
    manifold: Manifold
    source: HessianSource
    x: Array
    grad: Array | None
    """Times `unit`. Only differences need it."""
    weingarten: Array | None
    unit: Array

    @classmethod
    def at(cls, manifold: Manifold, source: HessianSource, point: Any, unit: Array) -> "Hessian":
        """At a solver's point, which has `x`, `grad` and `weingarten`."""
        grad, weingarten = (
            (point.grad, None) if source == "differences" else (None, point.weingarten)
        )
        return cls(manifold, source, point.x, grad, weingarten, unit)

    def inner(self, u: Array, v: Array) -> Array:
        return self.manifold._inner(self.x, u, v)

    def question(self, v: Array, long: Array = None) -> tuple:
        """A difference takes sqrt(eps) of a long step: `long` times v, if that is above 0.

        That leaves the manifold by eps, so it needs no retraction.
        """
        if self.source != "differences":
            return (v,)
        manifold, x = self.manifold, self.x
        speed = np.sqrt(np.maximum(self.inner(v, v), tiny(x)))
        multiple = manifold._length(x) / speed
        if long is not None:
            multiple = np.where(long > 0, np.minimum(long, manifold._reach / speed), multiple)
        step = epsilon(x) ** 0.5 * multiple
        return Nearby(manifold._nudged(x, scaled(step, v)), step, v)

    def answer(self, objective: Objective, question: tuple) -> Array:
        if self.source == "differences":
            return objective.egrad(question[0])
        return objective.given_hessian(self.x, question[0])

    def product(self, question: Any, answer: Array) -> Array:
        """Not times `unit`."""
        manifold, source, x, grad, weingarten, unit = self
        if source == "ehess":
            return manifold._hessian(x, weingarten, answer, question[0])
        if source == "hess":
            return manifold._project(x, answer)
        there = manifold._gradient(question.x, scaled(unit, answer))[0]
        nudge = scaled(question.step, question.direction)
        change = manifold._nudged_back(x, nudge, question.x, there) - grad
        return scaled(1 / unit, scaled(1 / question.step, change))

    def preconditioned(self, objective: Objective, v: Array) -> Array:
        return _projected(self.manifold, self.x, objective.precondition(self.x, v))


def times(hessian: Any, objective: Objective, v: Array) -> Array:
    """The product with v of a `Hessian`, or of an operator with the same methods."""
    question = question_for(hessian, v)
    return product_from(hessian, question, hessian.answer(objective, question))


@jit
def question_for(hessian: Any, v: Array) -> tuple:
    return hessian.question(v)


@jit
def product_from(hessian: Any, question: tuple, answer: Array) -> Array:
    return hessian.product(question, answer)


@jit
def _projected(manifold: Manifold, x: Array, a: Array) -> Array:
    return manifold._project(x, a)
