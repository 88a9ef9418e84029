"""NumPy's functions of sampled signals and polynomials on tracers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.arrays import Array
from .indexing import take
from .numpy_api import floats, implements, lifted
from .tracer import FUNCTIONS, cast

_LONGEST_DIRECT = 32
"""A transform of more entries is split, if its length has factors."""

_LONGEST_PRIME = 256
"""A longer one without factors becomes a convolution."""


def _resized(a: Array, n: int) -> Array:
    """Cut or padded with zeros, along the last axis."""
    if n <= a.shape[-1]:
        return a[..., :n]
    return np.concatenate([a, np.zeros_like(a, shape=(*a.shape[:-1], n - a.shape[-1]))], -1)


@functools.lru_cache(maxsize=16)
def _phases(rows: int, columns: int, n: int, dtype: np.dtype) -> np.ndarray:
    turns = np.outer(np.arange(rows), np.arange(columns)) % n / n
    return np.exp(-2j * np.pi * turns).astype(dtype)


def _transform(a: Array) -> Array:
    """Along the last axis, by Cooley and Tukey's splitting into two shorter ones."""
    *stack, n = a.shape
    dtype, rows = (
        np.result_type(a.dtype, 1j),
        next(p for p in range(math.isqrt(n), 0, -1) if not n % p),
    )
    if rows == 1 and n > _LONGEST_PRIME:
        return _chirped(a, dtype)
    if n <= _LONGEST_DIRECT or rows == 1:
        return (a.reshape(-1, n) @ _phases(n, n, n, dtype)).reshape(a.shape)
    first = _transform(a.reshape(*stack, rows, -1).mT) * _phases(n // rows, rows, n, dtype)
    return _transform(first.mT).mT.reshape(a.shape)


def _chirped(a: Array, dtype: np.dtype) -> Array:
    """Bluestein's way: since 2jk = j² + k² - (k - j)², it is a convolution between two chirps."""
    n = a.shape[-1]
    length = 1 << (2 * n).bit_length()
    chirp = np.exp(-1j * np.pi * (np.arange(n) ** 2 % (2 * n)) / n)
    response = np.fft.fft(np.r_[chirp, np.zeros(length - 2 * n + 1), chirp[:0:-1]].conj()) / length
    chirp, response = chirp.astype(dtype), response.astype(dtype)
    spectrum = _transform(_resized(a * chirp, length)) * response
    return _transform(spectrum.conj()).conj()[..., :n] * chirp


def _fft(inverse: bool, a: Array, n: Any = None, axis: int = -1, norm: Any = None) -> Array:
    rows = _resized(np.moveaxis(floats(a), axis, -1), n := n or a.shape[axis])
    rows = _transform(rows.conj()).conj() if inverse else _transform(rows)
    power = {"ortho": 0.5, "forward": 1 - inverse, "backward": inverse, None: inverse}[norm]
    return np.moveaxis(rows / n**power if power else rows, -1, axis)


def _rfft(a: Array, n: Any = None, axis: int = -1, norm: Any = None) -> Array:
    rows = np.moveaxis(_fft(False, a, n, axis, norm), axis, -1)
    return np.moveaxis(rows[..., : rows.shape[-1] // 2 + 1], -1, axis)


def _irfft(a: Array, n: Any = None, axis: int = -1, norm: Any = None) -> Array:
    """The terms that are left out are the conjugates of others, which so count twice."""
    n = n or 2 * (a.shape[axis] - 1)
    rows = _resized(np.moveaxis(floats(a), axis, -1), n // 2 + 1)
    counts = (1 + (2 * np.arange(n // 2 + 1) % n != 0)).astype(rows.real.dtype)
    return np.moveaxis(_fft(True, rows * counts, n, -1, norm).real, -1, axis)


def _over_axes(
    inverse: bool, usual: Any, a: Array, s: Any = None, axes: Any = None, norm: Any = None
) -> Array:
    axes = axes or usual or range(-len(s or a.shape), 0)
    for axis, n in zip(axes, s or [None] * len(axes), strict=True):
        a = _fft(inverse, a, n, axis, norm)
    return a


for _name, _inverse in (("fft.fft", False), ("fft.ifft", True)):
    FUNCTIONS[_name] = functools.partial(_fft, _inverse)
    FUNCTIONS[f"{_name}2"] = functools.partial(_over_axes, _inverse, (-2, -1))
    FUNCTIONS[f"{_name}n"] = functools.partial(_over_axes, _inverse, None)
FUNCTIONS.update({"fft.rfft": _rfft, "fft.irfft": _irfft})


def _slid(a: Array, v: Array, mode: str, is_late: bool) -> Array:
    """The convolution. `is_late` breaks the tie where "same" cannot be centred."""
    a, v = (a, v) if len(a) >= len(v) else (v, a)
    n, m = len(a), len(v)
    start, count = {"full": (0, n + m - 1), "same": ((m - 1 + is_late) // 2, n)}.get(
        mode, (m - 1, n - m + 1)
    )
    places = np.arange(start, start + count)[:, None] - np.arange(m)
    is_inside = (places >= 0) & (places < n)
    return np.where(is_inside, a[np.where(is_inside, places, 0)] * v, False).sum(1, a.dtype)


@implements("convolve")
def _convolve(a: Any, v: Any, mode: str = "full") -> Array:
    a, v = lifted((a, v))
    return _slid(a, v, mode, False)


@implements("correlate")
def _correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    a, v = lifted((a, v))
    return _slid(a, v[::-1].conj(), mode, len(v) > len(a))


@implements("interp")
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Array:
    trace = lifted((x, xp, fp))[0].recorder
    x, xp, fp = (cast(a, np.result_type(a.dtype, float)) for a in map(trace.lift, (x, xp, fp)))
    place = np.clip(np.searchsorted(xp, x.ravel(), "right") - 1, 0, len(xp) - 2)
    (x0, x1), (f0, f1) = ([take(a, place + i).reshape(x.shape) for i in (0, 1)] for a in (xp, fp))
    inside = f0 + (f1 - f0) / (x1 - x0) * (x - x0)
    inside = np.where(x > xp[-1], fp[-1] if right is None else right, inside)
    return np.where(x < xp[0], fp[0] if left is None else left, inside)


@implements("polyval")
def _polyval(p: Any, x: Any) -> Array:
    p, x = lifted((p, x))
    return functools.reduce(lambda total, c: total * x + c, p, np.zeros_like(x))


@implements("trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    rows = np.moveaxis(y, axis, -1)
    if x is not None:
        dx = np.diff(x) if np.ndim(x) == 1 else np.diff(np.moveaxis(x, axis, -1))
    return np.sum(dx * (rows[..., 1:] + rows[..., :-1]) / 2.0, -1)


def _slope(f: Array, spacing: Any, axis: int) -> Array:
    if np.ndim(spacing):
        raise NotImplementedError("uneven spacing")
    f = np.moveaxis(floats(f), axis, 0)
    middle = [(f[2:] - f[:-2]) / 2] if len(f) > 2 else []
    return np.moveaxis(
        np.concatenate([f[1:2] - f[:1], *middle, f[-1:] - f[-2:-1]]) / spacing, 0, axis
    )


@implements("gradient")
def _gradient(f: Array, *spacings: Any, axis: Any = None) -> Any:
    axes = range(f.ndim) if axis is None else np.atleast_1d(axis).tolist()
    spacings = spacings if len(spacings) > 1 else (spacings or (1,)) * len(axes)
    slope: Callable[..., Array] = functools.partial(_slope, f)
    slopes = tuple(map(slope, spacings, axes))
    return slopes if len(slopes) > 1 else slopes[0]
