"""Geodesics of the Stiefel manifold with the Euclidean metric.

The geodesic from x along v is expm(t (v xᴴ - x vᴴ)) x expm(-t xᴴv) (Hüper, Markina and Silva Leite,
J. Geom. Mech. 13, 2021). It stays in the span of x and v, so a tall x is first reduced to 2k rows.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array, epsilon
from ...compiler import jit, while_loop
from ...linalg.basics import (
    adjoint,
    eye_like,
    gram,
    hermitian_part,
    inner,
    largest,
    nan_unless,
    root_bound,
    scaled,
    skew_part,
)
from ...linalg.decompositions.polar_factors import polar_factor, polish
from ...linalg.functions.series import exponential, has_passes_left

_MOST_SHOTS = 200
_LONGEST_TRANSPORT = 1000


def _is_tall(x: Array) -> bool:
    return x.shape[-2] > 2 * x.shape[-1]


def _tangent(x: Array, a: Array) -> Array:
    return a - x @ hermitian_part(adjoint(x) @ a)


def _flows(x: Array, v: Array) -> tuple[Array, Array]:
    """The matrices to the left and right of x at time 1."""
    return exponential(2 * skew_part(v @ adjoint(x))), exponential(-skew_part(adjoint(x) @ v))


def _stacked(top: Array, bottom: Array) -> Array:
    return np.concatenate([top, bottom], axis=-2)


def exp(x: Array, v: Array) -> Array:
    """For a tall x, the 2k x 2k form of Edelman, Arias and Smith (1998, section 2.2.2)."""
    if not _is_tall(x):
        left, right = _flows(x, v)
        return polish(left @ x @ right)
    first, second = _thin_flow(skew_part(adjoint(x) @ v), gram(v))
    return polish(x @ first + v @ second)


@jit
def _thin_flow(a: Array, g: Array) -> tuple[Array, Array]:
    """The coefficients of x and v. The blocks are balanced by the length of v."""
    k, length = a.shape[-1], np.maximum(root_bound(g), 1)
    blocks = [_stacked(a, scaled(length, eye_like(a))), _stacked(scaled(-1 / length, g), a)]
    flow = exponential(np.concatenate(blocks, axis=-1))[..., :k] @ exponential(-a)
    return flow[..., :k, :], scaled(1 / length, flow[..., k:, :])


class _Reduction(NamedTuple):
    """Coordinates on the span of x and one more matrix.

    Where that adds under k dimensions, the spare columns of `outer` get no weight in any answer.
    """

    x: Array
    outer: Array

    def coordinates(self, a: Array) -> Array:
        inside = adjoint(self.x) @ a
        return _stacked(inside, adjoint(self.outer) @ (a - self.x @ inside))

    def matrix(self, coordinates: Array) -> Array:
        k = self.x.shape[-1]
        return self.x @ coordinates[..., :k, :] + self.outer @ coordinates[..., k:, :]


def _reduced(x: Array, a: Array) -> tuple[_Reduction, Array, Array]:
    """The reduction to the span of x and a, and the coordinates of both."""
    inside = adjoint(x) @ a
    outside = a - x @ inside
    outer, zero = polar_factor(outside), np.zeros_like(inside)
    start = _stacked(zero + eye_like(zero), zero)
    return _Reduction(x, outer), start, _stacked(inside, adjoint(outer) @ outside)


def log(x: Array, y: Array) -> Array:
    if not _is_tall(x):
        return _shoot(x, y - x)
    reduction, start, chord = _reduced(x, y - x)
    return reduction.matrix(_shoot(start, chord))


class _Shot(NamedTuple):
    aim: Array
    v: Array
    """The last aim, whose error is known."""
    correction: Array
    error: Array
    gain: Array
    """The last error over the one before."""
    count: Array


@jit
def _shoot(x: Array, chord: Array) -> Array:
    """Shooting (Zimmermann and Hüper, SIAM J. Matrix Anal. Appl. 43, 2022), with Anderson mixing.

    A geodesic with ‖v‖₂ <= π is the shortest: with its multipliers, the Lagrangian of the curve's
    energy is convex over all curves with these ends, by Wirtinger's inequality.
    """
    v = _tangent(x, chord)
    zero = np.zeros_like(inner(v, v))
    shot = while_loop(_misses, _next_shot, _Shot(v, v, v, zero + 10, zero, zero), x, chord)
    power = gram(shot.v) / math.pi**2
    for _ in range(4):
        power = power @ power
    return nan_unless((shot.error <= 64 * _rounding(x)) & (inner(power, power) <= 1), shot.v)


def _rounding(x: Array) -> float:
    return epsilon(x) * math.sqrt(x.shape[-1])


def _misses(shot: _Shot, x: Array, _: Array) -> Array:
    improving = (shot.error > 64 * _rounding(x)) | (shot.gain < 0.7)
    return (shot.error > 4 * _rounding(x)) & improving & (shot.count < _MOST_SHOTS)


def _next_shot(shot: _Shot, x: Array, chord: Array) -> _Shot:
    v = shot.aim
    left, right = _flows(x, 0.5 * v)
    middle = left @ x @ right
    end = left @ middle @ right
    gap = chord - (end - x)
    miss = _tangent(end, gap)
    back = _tangent(x, _tangent(middle, miss))
    gap_size, miss_size, back_size = (np.sqrt(inner(a, a)) for a in (gap, miss, back))
    correction = scaled(np.where(back_size > 0, miss_size / back_size, 0), back)
    change = correction - shot.correction
    square = inner(change, change)
    mix = np.where((shot.count > 0) & (square > 0), inner(correction, change) / square, 0)
    aim = v + correction - scaled(mix, v - shot.v + change)
    error = np.where(gap_size < 0.01, miss_size, gap_size)  # y itself may be off by some rounding
    return _Shot(aim, v, correction, error, error / shot.error, shot.count + 1)


def transport(x: Array, direction: Array, w: Array) -> Array:
    """The part of w outside of the geodesic's span stays as it is."""
    if not _is_tall(x):
        return _carry(x, direction, w)
    reduction, start, v = _reduced(x, direction)
    before = reduction.coordinates(w)
    return w + reduction.matrix(_carry(start, v, before) - before)


@jit
def _carry(x: Array, v: Array, w: Array) -> Array:
    """In the frame that moves with the geodesic, the transport equation has constant coefficients.

    Its Taylor series is summed over pieces of spectral length under 1, so time grows with ‖v‖.
    """
    length = root_bound(gram(v))
    pieces = nan_unless(length < _LONGEST_TRANSPORT, np.floor(length) + 1)
    step = scaled(1 / pieces, v)
    w = while_loop(has_passes_left, _piece, (w, pieces), x, step, skew_part(adjoint(x) @ step))[0]
    left, right = _flows(x, v)
    return left @ nan_unless(pieces > 0, w) @ right


def _piece(state: tuple, x: Array, v: Array, a: Array) -> tuple:
    w, pieces = state
    return while_loop(_term_matters, _next_term, (w, w, np.ones_like(pieces)), x, v, a)[
        0
    ], pieces - 1


def _term_matters(state: tuple, *_: Array) -> Array:
    total, term, order = state
    size = largest(total)
    return (largest(term) > 0.5 * epsilon(order) * size) & (order < 40)


def _next_term(state: tuple, x: Array, v: Array, a: Array) -> tuple:
    total, term, order = state
    rate = term @ a - v @ (adjoint(x) @ term) + x @ skew_part(adjoint(v) @ term)
    term = scaled(1 / order, rate)
    return total + term, term, order + 1
