"""The search for a way down from a point whose gradient vanishes.

Conjugate gradient from noise cannot converge unless the curvature is positive in every direction
that the noise has a part in. Otherwise its iterate grows along the directions of least curvature.
Minima need not be isolated, so that is no proof of a saddle: only a lower cost along it is. Trying
the cost also finds the way on from a point of inflection.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array, epsilon
from ..._core.trees import Tree, select
from ...compiler import jit, while_loop
from ...linalg.basics import norm, scaled
from ...manifolds import Manifold
from ...objective.programs import Objective
from ..loop.state import State
from ..subsolvers.truncated_cg import Goal, Tally, Thoroughness, truncated_cg
from .local_model import LocalModel, Trial, tried
from .noise import noise
from .rounding import GRADIENT_ULPS

_MISSED_SHARE = 1e-3
"""A direction is missed only if the noise has under this share of its usual part in it."""

_CHEAP_PRODUCTS = 6
"""So many products are made for any problem, so that in few dimensions nothing is missed."""

_ALLOWED_PRODUCTS, _ALLOWED_SHARE, _ALLOWED_AT_START = 200, 0.1, 2000
"""A search ends after this many products, or this share of the solve's evaluations if more. A
start with no gradient is likely to be a saddle, and gets the last number."""

_FLAT = 1e-8
"""Curvature under this share of the usual one is not told from 0, but by trying the cost."""

_GROWTH, _MOST_TRIALS = 16, 40
"""Trials go both ways. They begin as short as can show in the cost, and grow by this factor."""

_BARRIER = 100
"""A rise of so many rounding errors ends the search on its side: what lies beyond is not local."""


def most_products(manifold: Manifold) -> int:
    """In exact arithmetic `dim` would do. Rounding delays an ill-conditioned solve."""
    return 5 * manifold.dim + 20


def noise_goal(manifold: Manifold, radius: Array, allowed: Array, shift: Array | None) -> Goal:
    """For conjugate gradient from noise of norm 1, with so many products allowed."""
    zero = np.zeros_like(radius)
    least = zero + 100 * epsilon(radius)
    enough = np.maximum(least, _MISSED_SHARE / math.sqrt(manifold.dim))
    thorough = Thoroughness(_CHEAP_PRODUCTS, least, zero, enough, shift)
    return Goal(radius, enough, np.minimum(allowed, most_products(manifold)), zero == 0, thorough)


def spent_evaluations(state: State) -> Array:
    return (state.evaluations.gradient + state.evaluations.hessian).astype(state.point.cost.dtype)


class Search(NamedTuple):
    trial: Trial
    """The best one."""
    found: Array
    length: Array
    """Of the next trial, as a multiple of the direction."""
    longest: Array
    trials: Array
    one_way: Array
    """Whether only the side of `length` is left."""
    going: Array


def search(model: LocalModel, objective: Objective, state: State) -> tuple[Search, Tally]:
    """Look for a clearly lower cost along the direction of least curvature."""
    g, goal = _noise_problem(model, state)
    z = (
        None
        if objective.programs.preconditioner is None
        else model.hessian.preconditioned(objective, g)
    )
    y, tally = truncated_cg(model.hessian, objective, g, z, goal)
    direction, start = _line(model, y, tally)
    return while_loop(_is_going, _with_trial, start, model, objective, direction), tally


@jit
def _noise_problem(model: LocalModel, state: State) -> tuple[Tree, Goal]:
    hessian = model.hessian
    g = hessian.gradient(hessian.as_gradient(noise(model.gradient)))
    shift = np.zeros_like(model.slope) + GRADIENT_ULPS * epsilon(g)
    allowed = np.maximum(_ALLOWED_SHARE * spent_evaluations(state), _ALLOWED_PRODUCTS)
    allowed = np.where(state.iterations > 0, allowed, _ALLOWED_AT_START)
    goal = noise_goal(model.manifold, 1 / (_FLAT + 30 * shift), allowed, shift)
    return scaled(1 / norm(g), g), goal


@jit
def _line(model: LocalModel, y: Tree, tally: Tally) -> tuple[Tree, Search]:
    manifold, point = model.manifold, model.point
    direction = model.hessian.tangent(scaled(1 / norm(y), y))
    speed = norm(manifold._whiten(point.x, direction))
    unscaled = epsilon(y) ** 0.5 * manifold._length(point.x) / speed
    length = np.where(model.hessian.extent > 0, 4 * np.sqrt(model.rounding.likely), unscaled)
    longest = manifold._reach / speed
    length = np.minimum(length, longest / _GROWTH**2)
    zero, no = np.zeros_like(length), length < 0
    trial = Trial(point.x, point.cost, point.grad_norm, zero, zero, zero)
    going = ~tally.going & np.isfinite(length)
    return direction, Search(trial, no, length, longest, np.zeros_like(tally.products), no, going)


def _is_going(now: Search, *_: object) -> Array:
    return now.going


def _with_trial(now: Search, model: LocalModel, objective: Objective, direction: Tree) -> Search:
    return _judged(now, model, tried(model, objective, scaled(now.length, direction)))


@jit
def _judged(now: Search, model: LocalModel, trial: Trial) -> Search:
    """A decrease must be more than the gradient explains. One that could be rounding counts if the
    slopes bear it out."""
    decrease, by_slopes, rounding = trial.decrease, trial.decrease_by_slopes, model.rounding
    there = rounding.further(model.point.cost, abs(now.length))
    borne_out = (decrease > there.likely) & (by_slopes > decrease / 4) & (by_slopes < 4 * decrease)
    better = ((decrease > there.possible) | borne_out) & (decrease > now.trial.decrease)
    better = better & (now.found | (decrease > 2 * model.slope * abs(now.length)))
    blocked = ~better & (now.found | ~(decrease >= -_BARRIER * rounding.possible))
    flips = ~better & ~now.one_way
    grows = ~flips | (now.length < 0)
    length = np.where(flips, -now.length, now.length) * np.where(grows, _GROWTH, 1 + 0 * decrease)
    trials = now.trials + 1
    going = ~(blocked & now.one_way) & (abs(length) <= now.longest) & (trials < _MOST_TRIALS)
    best, one_way = select(better, trial, now.trial), now.one_way | better | blocked
    return Search(best, now.found | better, length, now.longest, trials, one_way, going)
