"""The cost around a point, in equilibrated unknowns, and the trial of a step against it."""

from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array, epsilon, real_dtype
from ..._core.trees import Tree, map_leaves
from ...compiler import jit
from ...linalg.basics import norm, scaled
from ...manifolds import Manifold
from ...objective.hessian import Hessian
from ...objective.programs import HessianSource, Objective
from ..loop.evaluation import Evaluated, point_from, unit_for
from ..loop.state import Point
from .equilibration import Equilibrated, Surroundings, Sweep, entrywise, equilibrate
from .noise import noise
from .rounding import COST_ULPS, Rounding


class LocalModel(NamedTuple):
    point: Point
    hessian: Equilibrated
    gradient: Tree
    """By the equilibrated unknowns."""
    slope: Array
    """Its norm."""
    size: Array
    """That of x in them."""
    rounding: Rounding

    @property
    def manifold(self) -> Manifold:
        return self.hessian.hessian.manifold


class Trial(NamedTuple):
    x: Tree
    cost: Array
    grad_norm: Array
    decrease: Array
    """NaN unless the cost and the gradient are finite."""
    decrease_by_slopes: Array
    """By the trapezoid rule, which rounding errors in the cost do not touch."""
    slope: Array
    """As in `LocalModel`."""


def local_model(
    objective: Objective, x: Tree, cost: Array, fall: Array, scales: Tree
) -> tuple[LocalModel, Array]:
    """The model, from one gradient and the Hessian products that are counted beside it.

    `fall` is the decrease since the start, and `scales` are a first guess.
    """
    source = objective.hessian_source
    point, hessian, around, terms = _at(objective.manifold, source, x, cost, objective.egrad(x))
    sweep = equilibrate(hessian, objective, scales, around)
    return _assembled(point, hessian, sweep, around, terms, fall), sweep.products


@jit
def _at(manifold: Manifold, source: HessianSource, x: Tree, cost: Array, egrad: Tree) -> tuple:
    unit = unit_for(manifold, x, egrad)
    point = _tangent_point(manifold, Evaluated(x, cost, egrad), unit, True)
    cost_terms = manifold._cost_rounding(x, egrad) + np.zeros_like(cost)
    gradient_terms = manifold._gradient(x, entrywise(egrad, noise(egrad)))[0]
    normal = COST_ULPS * epsilon(x) * (abs(cost) + cost_terms) / manifold._length(x) ** 2
    around = Surroundings(cost, scaled(1 / unit, point.grad), manifold._rounding(x), normal)
    hessian = Hessian.at(manifold, source, point, unit)
    return point._replace(weingarten=None), hessian, around, (cost_terms, gradient_terms)


def _tangent_point(
    manifold: Manifold, evaluated: Evaluated, unit: Array, weingartens: bool
) -> Point:
    """One projection leaves a normal part of eps times egrad, which large scales would magnify."""
    point = point_from(manifold, evaluated, unit, weingartens)
    return point._replace(grad=manifold._project(point.x, point.grad))


@jit
def _assembled(
    point: Point, hessian: Hessian, sweep: Sweep, around: Surroundings, terms: tuple, fall: Array
) -> LocalModel:
    model = Equilibrated(hessian, sweep.scales, np.maximum(sweep.size, np.sqrt(abs(point.cost))))
    g, gradient_terms = model.gradient(around.grad), norm(model.gradient(terms[1]))
    rounding = Rounding.of(point.cost, terms[0], gradient_terms, sweep.size, fall)
    return LocalModel(point, model, g, norm(g), sweep.size, rounding)


def uniform_scales(like: Tree, scale: Array) -> Tree:
    return scaled(scale, map_leaves(lambda a: np.ones_like(a, real_dtype(a.dtype)), like))


def tried(model: LocalModel, objective: Objective, step: Tree) -> Trial:
    """Evaluate the problem at the end of a tangent step."""
    x = moved(model.manifold, model.point.x, step)
    return _trial(model, step, Evaluated(x, *objective.cost_and_egrad(x)))


@jit
def moved(manifold: Manifold, x: Tree, step: Tree) -> Tree:
    return manifold._step(x, step)


@jit
def _trial(model: LocalModel, step: Tree, evaluated: Evaluated) -> Trial:
    manifold, here, unit = model.manifold, model.point, model.hessian.hessian.unit
    there = _tangent_point(manifold, evaluated, unit, False)
    slopes = manifold._inner(here.x, here.grad, step)
    slopes = slopes + manifold._inner_across(here.x, there.x, there.grad, step)
    g = entrywise(model.hessian.scales, manifold._whiten(there.x, scaled(1 / unit, there.grad)))
    decrease = np.where(np.isfinite(there.cost + there.square), here.cost - there.cost, np.nan)
    return Trial(there.x, there.cost, there.grad_norm, decrease, -0.5 * slopes / unit, norm(g))
