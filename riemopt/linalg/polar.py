"""The orthonormal polar factor y (yᴴy)^(-1/2) of tall or square matrices, from products alone.

All of it is the Newton-Schulz iteration y <- y (3 I - yᴴy) / 2, which squares the distance from
orthonormal columns (Higham, Functions of Matrices, 2008, section 8.3). A member that the iteration
does not bring there comes out as NaN.
"""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Array, epsilon
from ..compiler import fused, when, while_loop
from ..trees import select
from .basics import eye_like, gram, inner, largest, noise_like, rough_product, scaled

_FAR = 0.8  # Above this error a singular value may be near 0, where plain steps are slow.
_LEAST_GUESS = 0.1  # Scaling for less folds the largest singular value so low that it loses digits.


class _Iterate(NamedTuple):
    y: Array
    excess: Array
    """yᴴy - I."""
    error: Array
    """The squared norm of the excess."""


def gram_excess(y: Array) -> Array:
    return gram(y) - eye_like(y)


@fused
def polar_factor(a: Array) -> Array:
    """A nearest matrix with orthonormal columns to any finite `a`, of any scale and rank."""
    size = largest(a)
    extreme = (size > 4) | (size < 0.5 / math.sqrt(a.shape[-2]))
    y = select(size != 0, a / np.where(extreme, size, 1)[..., None, None], noise_like(a))
    u = orthonormalize(y, 0.0)
    return when(np.isnan(inner(u, u)) & np.isfinite(size), _from_nudged, u, y)


def _from_nudged(_: Array, y: Array) -> Array:
    """A singular value of exactly 0 never grows. A change the size of a rounding starts it."""
    return orthonormalize(y + 4 * epsilon(y) * noise_like(y), 0.0)


@fused
def orthonormalize(y: Array, least: float) -> Array:
    """The polar factor of a `y` of moderate scale. `least` guesses its least singular value."""
    start = _measured(y)
    high = np.sqrt(1 + np.sqrt(start.error))
    state = (start, least / high, high, np.zeros_like(high))
    return _finished(while_loop(_is_far, _scaled_step, state)[0])


def polish(y: Array) -> Array:
    """The polar factor of a `y` whose columns are nearly orthonormal."""
    return _finished(_measured(y))


def _measured(y: Array) -> _Iterate:
    excess = gram_excess(y)
    return _Iterate(y, excess, inner(excess, excess))


def _is_far(state: tuple) -> Array:
    now, _, _, count = state
    return (now.error > _FAR) & (count < 20 - 1.5 * math.log2(epsilon(count)))


def _scaled_step(state: tuple) -> tuple:
    """The step that best lifts singular values in [low, 1] * high (Chen and Chow, 2014)."""
    (y, excess, error), low, high, count = state
    disproved = error * (high <= 1) > y.shape[-1] * (1 - low * low) ** 2
    low = np.maximum(np.where(disproved, 0, low), _LEAST_GUESS)
    gain = np.sqrt(3 / (1 + low + low * low))
    linear, cubic = 1.5 * gain / high, 0.5 * (gain / high) ** 3
    y = y @ (scaled(linear - cubic, eye_like(y)) - scaled(cubic, excess))
    return _measured(y), gain * low * (1.5 - 0.5 * (gain * low) ** 2), np.ones_like(high), count + 1


def _finished(start: _Iterate) -> Array:
    (y, excess, error), _ = while_loop(_is_rough, _plain_step, (start, np.zeros_like(start.error)))
    half = np.where(error <= epsilon(y), np.full_like(error, 0.5), np.nan)
    return y - rough_product(y, scaled(half, excess))  # the correction is below sqrt(eps)


def _is_rough(state: tuple) -> Array:
    now, count = state
    return (now.error > epsilon(count)) & (now.error <= _FAR) & (count < 12)


def _plain_step(state: tuple) -> tuple:
    (y, excess, _), count = state
    return _measured(y @ (eye_like(y) - 0.5 * excess)), count + 1
