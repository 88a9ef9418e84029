"""A scale for each unknown, found from Hessian products alone.

A step is s = U (S y), where the diagonal S holds the scales and U is the manifold's `_unwhiten`. In
y the Hessian is S Uᴴ H U S. Each sweep of Ruiz's iteration (report RAL-TR-2001-034, 2001) divides
S by the roots of that matrix's row norms, which products with noise estimate. It tends to rows of
norm 1, and so takes the units out of a problem: y is in those of the root of the cost.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import Array, epsilon, tiny
from ..._core.trees import Tree, map_leaves, spread
from ...compiler import jit, while_loop
from ...linalg.basics import inner, largest, norm, scaled
from ...objective.hessian import Hessian, times
from ...objective.programs import Objective
from .noise import noise, reshuffled

_PRODUCTS_A_SWEEP = 4
_MOST_SWEEPS = 10
"""Each halves the logarithm of the rows' spread."""

_KEPT_ROWS = (1 / 16, 8)
"""Rows of such norms keep their scale, so that noise does not spoil a well-scaled problem."""

_SETTLED_ROWS = (1 / 256, 64)
"""A sweep that finds all rows in this range is the last."""

entrywise = functools.partial(map_leaves, np.multiply)


class Equilibrated(NamedTuple):
    """The Hessian in y, with the methods of `Hessian`."""

    hessian: Hessian
    scales: Tree
    extent: Array
    """The length of a y that counts as long, or 0 if that is not known."""

    @property
    def unit(self) -> float:
        return 1.0

    def inner(self, u: Tree, v: Tree) -> Array:
        return inner(u, v)

    def tangent(self, y: Tree) -> Tree:
        return self.hessian.manifold._unwhiten(self.hessian.x, entrywise(self.scales, y))

    def gradient(self, grad: Tree) -> Tree:
        """The gradient by y, from a Riemannian one."""
        return entrywise(self.scales, self.hessian.manifold._whiten(self.hessian.x, grad))

    def as_gradient(self, a: Tree) -> Tree:
        """The Riemannian gradient that `gradient` takes to a, if there is one."""
        unscaled = map_leaves(np.divide, a, self.scales)
        return self.hessian.manifold._unwhiten(self.hessian.x, unscaled)

    def question(self, y: Tree) -> tuple:
        differs = self.hessian.source == "differences"
        long = self.extent / np.sqrt(np.maximum(inner(y, y), tiny(y))) if differs else None
        return self.hessian.question(self.tangent(y), long)

    def answer(self, objective: Objective, question: tuple) -> Tree:
        return self.hessian.answer(objective, question)

    def product(self, question: Any, answer: Tree) -> Tree:
        return self.gradient(self.hessian.product(question, answer))

    def preconditioned(self, objective: Objective, a: Tree) -> Tree:
        return _as_step(self, objective.precondition(self.hessian.x, _as_gradient(self, a)))


@jit
def _as_gradient(model: Equilibrated, a: Tree) -> Tree:
    return model.as_gradient(a)


@jit
def _as_step(model: Equilibrated, v: Tree) -> Tree:
    manifold, x = model.hessian.manifold, model.hessian.x
    return map_leaves(np.divide, manifold._whiten(x, manifold._project(x, v)), model.scales)


class Surroundings(NamedTuple):
    """What gives a scale to the unknowns that have no curvature."""

    cost: Array
    grad: Tree
    """Not scaled."""
    rounding: Tree
    """The manifold's `_rounding` of x."""
    normal_curvature: Array
    """What directions off the manifold count as having. Without it, an entry that is almost normal
    would get a scale so large that the projection's rounding errors show."""


class Sweep(NamedTuple):
    scales: Tree
    size: Array
    """Of x in y: about sqrt(Σ Hᵢᵢ xᵢ²)."""
    products: Array
    going: Array


def equilibrate(
    hessian: Hessian, objective: Objective, scales: Tree, around: Surroundings
) -> Sweep:
    """Improve on these scales until all rows have about the norm 1."""
    count = np.zeros_like(around.cost, np.int32)
    start = Sweep(scales, np.zeros_like(around.cost), count, count == 0)
    return while_loop(_is_going, _sweep, start, hessian, objective, around)


def _is_going(sweep: Sweep, *_: object) -> Array:
    return sweep.going


def _sweep(sweep: Sweep, hessian: Hessian, objective: Objective, around: Surroundings) -> Sweep:
    model, start = _blank_rows(hessian, sweep.scales, around)
    rows = while_loop(_needs_products, _with_product, start, model, objective, around)[0]
    return _rescaled(sweep, model, rows, around)


@jit
def _blank_rows(hessian: Hessian, scales: Tree, around: Surroundings) -> tuple:
    extent = np.maximum(norm(map_leaves(np.divide, around.rounding, scales)), _root(around))
    start = (map_leaves(np.zeros_like, scales), np.zeros_like(extent))
    return Equilibrated(hessian, scales, extent), start


def _root(around: Surroundings) -> Array:
    return np.sqrt(abs(around.cost))


def _needs_products(state: tuple, *_: object) -> Array:
    return state[1] < _PRODUCTS_A_SWEEP


def _with_product(
    state: tuple, model: Equilibrated, objective: Objective, around: Surroundings
) -> tuple:
    z = _draw(around.grad, state[1])
    return _widest(state, model, z, times(model, objective, z), around.normal_curvature)


@jit
def _draw(like: Tree, draw: Array) -> Tree:
    return reshuffled(noise(like), draw)


@jit
def _widest(state: tuple, model: Equilibrated, z: Tree, product: Tree, curvature: Array) -> tuple:
    (rows, draw), (manifold, _, x, *_), scales = state, model.hessian, model.scales
    normal = map_leaves(
        _clear_difference, entrywise(scales, z), manifold._whiten(x, model.tangent(z))
    )
    normal = entrywise(scales, scaled(curvature, normal))
    rows = map_leaves(lambda r, *a: np.maximum(r, abs(a[0]) + abs(a[1])), rows, product, normal)
    return rows, draw + 1


def _clear_difference(a: Array, b: Array) -> Array:
    return np.where(abs(a - b) > 8 * epsilon(a) * abs(a), a - b, 0)


@jit
def _rescaled(sweep: Sweep, model: Equilibrated, rows: Tree, around: Surroundings) -> Sweep:
    """An unknown that has a slope but no curvature gets the scale at which it changes the cost."""
    g = model.gradient(around.grad)
    level = np.maximum(norm(g), _root(around))
    shares = scaled(np.where(level > 0, 1 / level, 0), g)

    def divisor(row: Array, share: Array, scale: Array, rounding: Array) -> Array:
        # Where a product overflows or leaves the cost's domain, the unknown's own size is a guess.
        own = np.where(rounding == 0, 1, scale * spread(model.extent, row) / abs(rounding))
        row = np.where(np.isfinite(row), np.maximum(row, abs(share)), own * own)
        kept = (row == 0) | ((row > _KEPT_ROWS[0]) & (row < _KEPT_ROWS[1])) | ~np.isfinite(row)
        return np.where(kept, 1, np.sqrt(row))

    def size(row: Array, scale: Array, rounding: Array) -> Array:
        return np.where(np.isfinite(row), np.sqrt(row) * abs(rounding) / scale, 0)

    divisors = map_leaves(divisor, rows, shares, model.scales, around.rounding)
    least, most = 1 / largest(map_leaves(lambda a: 1 / a, divisors)), largest(divisors)
    settled = (least > _SETTLED_ROWS[0] ** 0.5) & (most < _SETTLED_ROWS[1] ** 0.5)
    products = sweep.products + _PRODUCTS_A_SWEEP
    return Sweep(
        map_leaves(np.divide, model.scales, divisors),
        norm(map_leaves(size, rows, model.scales, around.rounding)),
        products,
        ~settled & (products < _MOST_SWEEPS * _PRODUCTS_A_SWEEP),
    )
