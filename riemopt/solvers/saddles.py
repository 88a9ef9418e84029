"""The search for a way down from a point whose gradient vanishes.

Conjugate gradient from noise cannot converge unless the curvature is positive in every direction
that the noise has a part in. Otherwise its iterate grows along the directions of least curvature.
Minima need not be isolated, so that is no proof of a saddle: only a lower cost along it is.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array, epsilon
from ..compiler import fused, while_loop
from ..linalg.basics import norm, scaled
from ..manifolds import Manifold
from ..objective import Objective
from ..trees import Tree
from .local_model import LocalModel, Trial, tried
from .noise import noise
from .rounding import GRADIENT_ULPS
from .state import State
from .truncated_cg import Goal, Tally, Thoroughness, truncated_cg

_MISSED_SHARE = 1e-3
"""A direction is missed only if the noise has under this share of its usual part in it."""

_CHEAP_PRODUCTS = 6
"""So many products are made for any problem, so that in few dimensions nothing is missed."""

_ALLOWED_PRODUCTS, _ALLOWED_SHARE = 200, 0.25
"""A search ends after this many products, or this share of the solve's evaluations if more."""

_FIRST_SHARE, _SHRINKING, _MOST_TRIALS = 0.1, 8, 40
"""Trials go both ways, from this share of a long step, and shrink by this factor."""


def most_products(manifold: Manifold) -> int:
    """In exact arithmetic `dim` would do. Rounding delays an ill-conditioned solve."""
    return 5 * manifold.dim + 20


def noise_goal(manifold: Manifold, state: State, radius: Array, shift: Array | None) -> Goal:
    """For conjugate gradient from noise of norm 1."""
    zero = np.zeros_like(radius)
    least = zero + 100 * epsilon(radius)
    enough = np.maximum(least, _MISSED_SHARE / math.sqrt(manifold.dim))
    spent = (state.evaluations.gradient + state.evaluations.hessian).astype(radius.dtype)
    most = np.minimum(
        np.maximum(_ALLOWED_SHARE * spent, _ALLOWED_PRODUCTS), most_products(manifold)
    )
    thorough = Thoroughness(_CHEAP_PRODUCTS, least, zero, enough, shift)
    return Goal(radius, enough, most, zero == 0, thorough)


class Search(NamedTuple):
    trial: Trial
    """The last one."""
    found: Array
    length: Array
    """Of the next trial, as a multiple of the direction."""
    trials: Array
    visible: Array
    """Whether the cost changed by more than rounding at the present length."""
    going: Array


def search(model: LocalModel, objective: Objective, state: State) -> tuple[Search, Tally]:
    """Look for a clearly lower cost along the direction of least curvature."""
    g, goal = _noise_problem(model, state)
    z = None if objective.preconditioner is None else model.hessian.preconditioned(objective, g)
    y, tally = truncated_cg(model.hessian, objective, g, z, goal)
    direction, start = _line(model, y, tally)
    return while_loop(_is_going, _with_trial, start, model, objective, direction), tally


@fused
def _noise_problem(model: LocalModel, state: State) -> tuple[Tree, Goal]:
    hessian = model.hessian
    g = hessian.gradient(hessian.as_gradient(noise(model.gradient)))
    shift = np.zeros_like(model.slope) + GRADIENT_ULPS * epsilon(g)
    return scaled(1 / norm(g), g), noise_goal(model.manifold, state, 10 / shift, shift)


@fused
def _line(model: LocalModel, y: Tree, tally: Tally) -> tuple[Tree, Search]:
    manifold, point, extent = model.manifold, model.point, model.hessian.extent
    direction = model.hessian.tangent(scaled(1 / norm(y), y))
    speed = norm(manifold._whiten(point.x, direction))
    long = np.where(extent > 0, extent, manifold._length(point.x) / speed)
    length = _FIRST_SHARE * np.minimum(long, manifold._reach / speed)
    flat = tally.at_edge | (tally.ss > epsilon(y) ** -0.5)
    zero, no = np.zeros_like(length), length < 0
    trial = Trial(point.x, point.cost, point.grad_norm, zero, zero, zero)
    going = flat & ~tally.going & np.isfinite(length)
    return direction, Search(trial, no, length, np.zeros_like(tally.products), no, going)


def _is_going(now: Search, *_: object) -> Array:
    return now.going


def _with_trial(now: Search, model: LocalModel, objective: Objective, direction: Tree) -> Search:
    return _judged(now, model, tried(model, objective, scaled(now.length, direction)))


@fused
def _judged(now: Search, model: LocalModel, trial: Trial) -> Search:
    """A decrease that could be rounding counts if the slopes bear it out."""
    decrease, by_slopes, rounding = trial.decrease, trial.decrease_by_slopes, model.rounding
    borne_out = (
        (decrease > rounding.likely) & (by_slopes > decrease / 4) & (by_slopes < 4 * decrease)
    )
    found = (decrease > rounding.possible) | borne_out
    first_way, trials = now.length > 0, now.trials + 1
    visible = ~(abs(decrease) <= rounding.likely) | (now.visible & ~first_way)
    length = np.where(first_way, -now.length, -now.length / _SHRINKING)
    going = ~found & (first_way | visible) & (trials < _MOST_TRIALS)
    return Search(trial, found, length, trials, visible, going)
