"""What the polar and the QR factor share: both multiply y by small matrices until yᴴy = I."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array, epsilon
from ...compiler import when, while_loop
from ..basics import adjoint, eye_like, gram, inner, nan_unless, rough_product, trace

_LARGE_BYTES = 2**15

Half = Callable[[Array], Array]
"""Takes a Hermitian e to an h with h + hᴴ = e. Then y (I - h) has the square of y's excess."""


class Iterate(NamedTuple):
    y: Array
    excess: Array
    """yᴴy - I, or yᴴ metric y - I where there is a metric."""
    error: Array
    """The squared norm of the excess."""


def measured(y: Array, metric: Array | None = None) -> Iterate:
    excess = (gram(y) if metric is None else adjoint(y) @ (metric @ y)) - eye_like(y)
    return Iterate(y, excess, inner(excess, excess))


def finished(start: Iterate, half: Half, reach: float, metric: Array | None = None) -> Array:
    """Correct to first order until y is orthonormal. NaN if the error starts above `reach`."""
    state = (start, np.zeros_like(start.error))
    (y, excess, error), _ = while_loop(_is_rough, _corrected, state, half, reach, metric)
    last = half(nan_unless(error <= epsilon(y), excess))
    return y - rough_product(y, last)  # the correction is below sqrt(eps)


def _is_rough(state: tuple, _: Half, reach: float, metric: Array | None) -> Array:
    now, count = state
    return (now.error > epsilon(count)) & (now.error <= reach) & (count < 12)


def _corrected(state: tuple, half: Half, _: float, metric: Array | None) -> tuple:
    (y, excess, _error), count = state
    return measured(y @ (eye_like(y) - half(excess)), metric), count + 1


def by_gram(
    y: Array, hopeful: bool, inverse_factor: Callable, general: Callable, *options: float
) -> Array:
    """`general(y, *options)`, in just two products with the long side of a tall, benign y.

    It is then y w, for the `w = inverse_factor(yᴴy)` that has wᴴ yᴴy w = I. If y is likely to be
    benign, trying that pays for a large y that is less tall.
    """
    n, k = y.shape[-2:]
    if n < (2 if hopeful and n * k * y.dtype.itemsize >= _LARGE_BYTES else 8) * k:
        return general(y, *options)
    g = gram(y)
    mean = trace(g).real / k
    w = inverse_factor(g / mean[..., None, None])
    fine = (inner(w, w) <= 1.5 * k) & (mean > epsilon(y) ** 2) & (mean < epsilon(y) ** -2)
    return when(~fine, _redone, y @ (w / np.sqrt(mean)[..., None, None]), general, y, *options)


def _redone(_: Array, general: Callable, *arguments: Array) -> Array:
    return general(*arguments)
