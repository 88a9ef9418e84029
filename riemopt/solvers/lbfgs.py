"""Riemannian limited-memory BFGS."""

import dataclasses
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array, epsilon, whole_number
from .._core.trees import map_arrays, select
from ..linalg.basics import scaled
from ..manifolds import Manifold
from .loop.state import Point
from .subsolvers.line_search import LineSearchSolver, Move, NextLine


class Pair(NamedTuple):
    step: Array
    change: Array
    """Of the gradient."""
    preconditioned: Array | None
    """The change of the preconditioned gradient, if there is one."""
    weight: Array
    """1 / ⟨step, change⟩, or 0 for a pair that is not in use."""

    @property
    def ascent_change(self) -> Array:
        return self.change if self.preconditioned is None else self.preconditioned


class Past(NamedTuple):
    pairs: tuple[Pair, ...]
    """The newest first."""
    scale: Array
    """Of the first guess at the inverse Hessian, or 0 while there is no pair."""


@dataclasses.dataclass(frozen=True)
class LBFGS(LineSearchSolver):
    """Quasi-Newton steps from the last few changes of point and gradient.

    The two-loop recursion (Nocedal and Wright, Numerical Optimization, 2006, section 7.2) runs in
    the ambient space, and only its result is projected, so no pair is transported. Only where
    the metric is not the ambient one, or on fixed rank, are they carried along. Pairs without
    positive curvature are left out, and a failed search forgets them all.

    Args:
        memory: how many pairs to keep. Each takes two points of memory, or three with a
            preconditioner.
        line_search: "wolfe" or "armijo".

    Example:
        >>> ro.minimize(ro.Problem(ro.Sphere(2), lambda x: x[0]), solver=ro.LBFGS()).cost.round(9)
        np.float64(-1.0)
    """

    memory: int = 5

    wolfe_c2 = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "memory", whole_number("memory", self.memory, 1))

    @property
    def _points_held(self) -> int:
        return super()._points_held + 6 * self.memory

    def first_past(self, point: Point) -> Past:
        zero, none = map_arrays(np.zeros_like, point.grad), np.zeros_like(point.square)
        pair = Pair(zero, zero, None if point.preconditioned is None else zero, none)
        return Past((pair,) * self.memory, none)

    def next_line(self, manifold: Manifold, move: Move, past: Past) -> NextLine:
        point = move.after
        past = _remembered(manifold, move, past)
        direction = manifold._project(
            point.x, -_inverse_hessian_times_gradient(manifold, point, past)
        )
        usable = (
            move.accepted & (past.scale > 0) & (manifold._inner(point.x, point.grad, direction) < 0)
        )
        pairs = tuple(pair._replace(weight=np.where(usable, pair.weight, 0)) for pair in past.pairs)
        return NextLine(
            select(usable, direction, -point.ascent),
            ~usable,
            np.where(usable, 1, np.minimum(move.root, 4 * move.step)),
            Past(pairs, np.where(usable, past.scale, 0)),
        )


def _remembered(manifold: Manifold, move: Move, past: Past) -> Past:
    before, after = move.before, move.after
    rise = move.slope_after - move.slope_before

    def carried(v: Array) -> Array:
        return (
            v if manifold._is_embedded or v is None else manifold._transport(before.x, after.x, v)
        )

    past = past._replace(
        pairs=tuple(Pair._make([*map(carried, p[:3]), p.weight]) for p in past.pairs)
    )
    pair = Pair(
        scaled(move.step, carried(move.direction)),
        after.grad - carried(before.grad),
        None if after.preconditioned is None else after.ascent - carried(before.ascent),
        1 / (move.step * rise),
    )
    scale = move.step * rise / manifold._inner(after.x, pair.change, pair.ascent_change)
    curved = move.accepted & (rise > -epsilon(rise) * move.slope_before) & (scale > 0)
    return select(
        curved & np.isfinite(scale * pair.weight), Past((pair, *past.pairs[:-1]), scale), past
    )


def _inverse_hessian_times_gradient(manifold: Manifold, point: Point, past: Past) -> Array:
    """The preconditioner is applied by linearity, from the changes that it made to the pairs."""
    rest, product, shares = point.grad, point.preconditioned, []
    for pair in past.pairs:
        shares.append(pair.weight * manifold._inner(point.x, pair.step, rest))
        rest = rest - scaled(shares[-1], pair.change)
        product = None if product is None else product - scaled(shares[-1], pair.preconditioned)
    product = scaled(past.scale, rest if product is None else product)
    for pair, share in zip(past.pairs[::-1], shares[::-1]):
        excess = share - pair.weight * manifold._inner(point.x, pair.change, product)
        product = product + scaled(excess, pair.step)
    return product
