"""The logarithm of a unitary matrix, right at the identity and at half turns."""

import math

import numpy as np

from ..._core.arrays import Array, epsilon
from ..._core.trees import select
from ...compiler import jit, when, while_loop
from ..basics import (
    adjoint,
    eye_like,
    hermitian_part,
    inner,
    nan_unless,
    noise_like,
    norm,
    scaled,
    skew_part,
    trace,
)
from ..decompositions.elimination import unitary_determinant
from ..decompositions.polar_factors import polar_factor
from .series import angle_over_sine


@jit
def unitary_log(u: Array) -> Array:
    """A skew-Hermitian logarithm with angles in [-π, π]. NaN for a real u of determinant -1.

    The square root of u has angles t in [-π/2, π/2], where t / sin(t) is a smooth function of the
    cosine; the logarithm is 2 sin(t) times that.
    """
    if u.shape[-1] == 3 and u.dtype.kind == "f":
        return _rotation_log(u)
    root = unitary_root(u)
    return skew_part((root - adjoint(root)) @ angle_over_sine(hermitian_part(root)))


@jit
def unitary_root(u: Array) -> Array:
    """Newton's iteration r <- polar(r + rᴴu) from r = I: one step, except near a half turn."""
    error = np.ones_like(inner(u, u))
    state = (u, 0.5 * (eye_like(u) + u), error, 0 * error)
    root, _, error, _ = while_loop(_is_rough, _newton_round, state, u)
    return nan_unless(error <= 8 * _tolerance(u), root)


def _tolerance(u: Array) -> float:
    return 16 * epsilon(u) * math.sqrt(u.shape[-1])


def _is_rough(state: tuple, u: Array) -> Array:
    error, count = state[2:]
    return (error > _tolerance(u)) & (count < 8)


def _newton_round(state: tuple, u: Array) -> tuple:
    _, mean, _, count = state
    root = polar_factor(mean)
    other = adjoint(root) @ u
    gap = root - other
    error = np.sqrt(inner(gap, gap))  # which is ‖root² - u‖
    mean = when(error > 1, _pushed, 0.5 * (root + other), gap, count)
    return root, mean, error, count + 1


def _pushed(mean: Array, gap: Array, count: Array) -> Array:
    """At an exact half turn the root may have come out as a reflection. The mean is then singular
    on the range of the gap, and a skew term there picks a way to turn."""
    noise = noise_like(mean)
    return mean + gap @ skew_part(noise + scaled(count, noise * noise)) @ adjoint(gap) / 4


def rotation_angle(u: Array) -> Array:
    """The angle by which a 3 x 3 rotation turns."""
    return np.arctan2(*_sine_and_cosine(u))


def _sine_and_cosine(u: Array) -> tuple[Array, Array]:
    return norm(skew_part(u)) / math.sqrt(2), 0.5 * (trace(u) - 1)


def _rotation_log(u: Array) -> Array:
    """For 3 x 3: u = cos(t) I + sin(t) [a] + (1 - cos(t)) a aᵀ, with [a] the cross product by a."""
    axis, (sine, cosine) = skew_part(u), _sine_and_cosine(u)
    # Past a quarter turn the symmetric part knows the axis better. For a symmetric b,
    # [b z] = tr(b) [z] - b [z] - [z] b; applying that twice leaves only the part along a.
    b = hermitian_part(u) - scaled(cosine, eye_like(u))
    wide = select(sine > 4 * epsilon(u), axis, skew_part(noise_like(u)))
    for _ in range(2):
        wide = scaled(1 - cosine, wide) - 2 * skew_part(b @ wide)
    length = np.where(cosine < 0, np.sqrt(inner(wide, wide) / 2), sine)
    factor = np.where(length > 0, np.arctan2(sine, cosine) / length, 1)
    return scaled(nan_unless(unitary_determinant(u) > 0, factor), select(cosine < 0, wide, axis))
