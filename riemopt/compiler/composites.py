"""NumPy's functions on stand-ins that are short formulas in other NumPy functions."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..arrays import Array
from .numpy_api import implements, lifted
from .tracer import FUNCTIONS, StandIn, cast, reshaped, with_rank

FUNCTIONS.update(
    square=lambda a: a * a,
    reciprocal=lambda a: 1 / a,
    fabs=lambda a: abs(a),
    log2=lambda a: np.log(a) / math.log(2),
    log10=lambda a: np.log(a) / math.log(10),
    exp2=lambda a: 2.0**a,
    angle=lambda z: np.arctan2(z.imag, z.real),
    inner=lambda a, b: np.tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else a * b,
)


@implements("moveaxis")
def _moveaxis(a: Array, source: Any, destination: Any) -> Array:
    source, destination = (normalize_axis_tuple(axes, a.ndim) for axes in (source, destination))
    order = [axis for axis in range(a.ndim) if axis not in source]
    for place, axis in sorted(zip(destination, source, strict=True)):
        order.insert(place, axis)
    return a if order == sorted(order) else a.transpose(order)


def _along(a: Array, axis: int, key: Any) -> Array:
    return a[(*[slice(None)] * normalize_axis_index(axis, a.ndim), key)]


@implements("take")
def _take(a: Any, indices: Any, axis: int | None = None) -> Array:
    a = a if isinstance(a, StandIn) else indices.trace.lift(a)
    return a.ravel()[indices] if axis is None else _along(a, axis, indices)


@implements("flip")
def _flip(m: Array, axis: Any = None) -> Array:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


@implements("roll")
def _roll(a: Array, shift: int, axis: int | None = None) -> Array:
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape)
    cut = -operator.index(shift) % a.shape[axis]
    if not cut:
        return a.copy()
    return np.concatenate([_along(a, axis, slice(cut, None)), _along(a, axis, slice(cut))], axis)


@implements("diff")
def _diff(a: Array, n: int = 1, axis: int = -1) -> Array:
    for _ in range(n):
        a = _along(a, axis, slice(1, None)) - _along(a, axis, slice(-1))
    return a


@implements("vstack")
def _vstack(tup: Sequence[Any]) -> Array:
    return np.concatenate([with_rank(a, 2) for a in lifted(list(tup))])


@implements("hstack")
def _hstack(tup: Sequence[Any]) -> Array:
    parts = [with_rank(a, 1) for a in lifted(list(tup))]
    return np.concatenate(parts, min(1, parts[0].ndim - 1))


@implements("column_stack")
def _column_stack(tup: Sequence[Any]) -> Array:
    return _hstack([a if a.ndim > 1 else a.reshape(-1, 1) for a in lifted(list(tup))])


@implements("tril")
def _tril(m: Array, k: int = 0) -> Array:
    return np.where(np.tri(m.shape[-2], m.shape[-1], k, bool), m, 0)


@implements("triu")
def _triu(m: Array, k: int = 0) -> Array:
    return np.where(np.tri(m.shape[-2], m.shape[-1], k - 1, bool), 0, m)


@implements("prod")
def _prod(a: Array, axis: int | None = None) -> Array:
    """By halves, so that the derivative has no division and is right where an entry is 0."""
    a = a.ravel() if axis is None else np.moveaxis(a, axis, 0)
    spare = []
    while (half := len(a) // 2) > 0:
        spare += [a[-1]] * (len(a) % 2)
        a = a[:half] * a[half : 2 * half]
    return functools.reduce(operator.mul, spare, a[0])


@implements("var")
def _var(a: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Array:
    total = np.sum(abs(a - a.mean(axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return total / (a.size // total.size - ddof)


@implements("std")
def _std(a: Array, *args: Any, **options: Any) -> Array:
    return np.sqrt(_var(a, *args, **options))


@implements("linalg.norm")
def _norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if ord is None or (ord, len(axes)) == ("fro", 2):
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1:
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) == 2 and ord in (1, math.inf):
        sums = abs(x).sum(axes[ord != 1], keepdims=True)
        return sums.max(axes, keepdims=keepdims)
    if len(axes) == 2 and ord in ("nuc", 2):
        values = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
        size = values.sum(-1) if ord == "nuc" else values[..., 0]
        return np.expand_dims(size, axes) if keepdims else size
    raise NotImplementedError(f"ord={ord!r}")


@implements("linalg.vector_norm")
def _vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = x if x.dtype.kind in "fc" else cast(x, np.dtype(float))
    if not ord > 0:
        raise NotImplementedError(f"ord={ord!r}")
    if ord == math.inf:
        return abs(x).max(axis, keepdims=keepdims)
    if ord == 2:
        return np.sqrt((x.conj() * x).real.sum(axis, keepdims=keepdims))
    if ord == 1:
        return abs(x).sum(axis, keepdims=keepdims)
    return abs((abs(x) ** ord).sum(axis, keepdims=keepdims)) ** (1 / ord)  # a length, for its slope


@implements("linalg.matrix_norm")
def _matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return np.linalg.norm(x, ord, (-2, -1), keepdims)


@implements("vdot")
def _vdot(first: Any, second: Any) -> Array:
    a, b = lifted((first, second))
    return np.sum(a.conj() * b.reshape(a.shape))


@implements("vecdot", "linalg.vecdot")
def _vecdot(first: Any, second: Any, *, axis: int = -1) -> Array:
    a, b = (np.moveaxis(x, axis, -1) for x in lifted((first, second)))
    return np.sum(a.conj() * b, -1)


@implements("dot")
def _dot(a: Any, b: Any) -> Array:
    if np.ndim(b) > 2 and np.ndim(a):
        return np.tensordot(a, b, (-1, -2))
    return a @ b if np.ndim(a) and np.ndim(b) else a * b


@implements("outer", "linalg.outer")
def _outer(first: Any, second: Any) -> Array:
    a, b = lifted((first, second))
    return a.reshape(-1, 1) * b.reshape(1, -1)


@implements("kron")
def _kron(first: Any, second: Any) -> Array:
    arrays = lifted((first, second))
    a, b = (with_rank(x, max(x.ndim for x in arrays)) for x in arrays)
    left = reshaped(a, tuple(n for side in a.shape for n in (side, 1)))
    right = reshaped(b, tuple(n for side in b.shape for n in (1, side)))
    return reshaped(left * right, tuple(map(operator.mul, a.shape, b.shape)))


@implements("cross", "linalg.cross")
def _cross(first: Any, second: Any, *, axis: int = -1) -> Array:
    a, b = (np.moveaxis(x, axis, -1) for x in lifted((first, second)))
    if not a.shape[-1] == b.shape[-1] == 3:
        raise NotImplementedError("vectors that are not of length 3")
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return np.stack(parts, axis)


@implements("linalg.multi_dot")
def _multi_dot(arrays: Sequence[Any]) -> Array:
    return functools.reduce(operator.matmul, arrays)


@implements("linalg.matrix_power")
def _matrix_power(a: Array, n: int) -> Array:
    if n < 0:
        return _matrix_power(np.linalg.inv(a), -n)
    if n < 2:
        return a if n else np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype)
    even = _matrix_power(a @ a, n // 2)
    return even @ a if n % 2 else even
