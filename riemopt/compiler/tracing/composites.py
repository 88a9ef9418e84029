"""NumPy's functions on tracers that are short formulas in other NumPy functions."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..._core.arrays import Array, to_host
from .numpy_api import floats, implements, lifted, masked, sum_of_products, summable, widened
from .tracer import FUNCTIONS, Tracer, cast, is_precise, reshaped, with_rank


def _as_ufunc(ufunc: np.ufunc, formula: Callable[[Array], Array], a: Tracer) -> Array:
    """The formula, with the dtypes in which the ufunc takes its operand and gives its result."""
    if is_precise(a):
        return formula(a)
    taken, given = ufunc.resolve_dtypes((a.dtype, None))
    return cast(formula(widened(cast(a, taken))), given)


_FORMULAS: dict[str, Callable[[Array], Array]] = {
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a if a.dtype.kind in "fc" else masked(abs(a) == 1, a),
    "fabs": abs,
    "exp2": lambda a: 2.0**a,
    "cbrt": lambda a: np.sign(a) * abs(a) ** (1 / 3),
    "deg2rad": lambda a: a * (math.pi / 180),
    "radians": lambda a: a * (math.pi / 180),
    "rad2deg": lambda a: a * (180 / math.pi),
    "degrees": lambda a: a * (180 / math.pi),
    "trunc": lambda a: np.where(a < 0, np.ceil(a), np.floor(a)),
    "rint": lambda a: _rounded(a),
}
for _name, _formula in _FORMULAS.items():
    FUNCTIONS[_name] = functools.partial(_as_ufunc, getattr(np, _name), _formula)


def _rounded(a: Array) -> Array:
    """To the nearest whole number, and from a half to the even one."""
    below = np.floor(a)
    is_odd = np.floor(below / 2) * 2 != below
    return below + ((a - below > 0.5) | ((a - below == 0.5) & is_odd))


@implements("round", "around")
def _round(a: Array, decimals: int = 0) -> Array:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a.copy()
    return np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a)


def _floored_quotient(a: Array, b: Array) -> Array:
    """1 / 0.1 rounds up to 10, though 1 // 0.1 is 9. With b in two parts the remainder is exact."""
    a, b = a.astype(float), b.astype(float)
    whole, high = np.floor(a / b), b.astype(np.float32).astype(float)
    return whole - (((a - whole * high) - whole * (b - high)) * np.sign(b) < 0)


@implements("floor_divide")
def _floor_divide(a: Any, b: Any) -> Array:
    if (dtype := (a + b).dtype).kind == "f":
        return _floored_quotient(*(c + np.zeros((), dtype) for c in (a, b))).astype(dtype)
    rough = np.floor(a / b).astype(dtype)  # off beyond 53 bits
    return np.where(b == 0, 0, rough + np.floor((a - rough * b) / b).astype(dtype))


@implements("sinc")
def _sinc(x: Array) -> Array:
    """Near 0 a series, whose derivatives do not cancel."""
    angle = math.pi * floats(x)
    series = np.polyval([(-1) ** j / math.factorial(2 * j + 1) for j in range(5, -1, -1)], angle**2)
    return np.where(abs(angle) < 0.25, series.astype(angle.dtype), np.sin(angle) / angle)


@implements("nan_to_num")
def _nan_to_num(x: Array, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    if x.dtype.kind == "c":
        raise NotImplementedError("complex numbers")
    if x.dtype.kind != "f":
        return x.copy()
    largest = float(np.finfo(x.dtype).max)
    y = np.where(x == math.inf, largest if posinf is None else posinf, x)
    y = np.where(x == -math.inf, -largest if neginf is None else neginf, y)
    return np.where(np.isnan(x), nan, y)


@implements("select")
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    pairs = reversed(list(zip(condlist, choicelist, strict=True)))
    return functools.reduce(lambda rest, pair: np.where(pair[0], pair[1], rest), pairs, default)


def _logarithm(ufunc: np.ufunc, base: int, a: Tracer) -> Array:
    def formula(b: Array) -> Array:
        y = np.log(b) / math.log(base)
        if a.dtype.kind in "fc":
            return y
        whole = np.floor(y + 0.5)  # exact at whole powers, where `floor` or `ceil` would show it
        return np.where(np.floor(base**whole + 0.5) == b, whole, y)

    return _as_ufunc(ufunc, formula, a)


FUNCTIONS.update(
    log2=functools.partial(_logarithm, np.log2, 2),
    log10=functools.partial(_logarithm, np.log10, 10),
    remainder=lambda a, b: a - _floor_divide(a, b) * b,
    float_power=lambda a, b: (np.float64(1) * a) ** b,
    fmax=lambda a, b: np.where(a != a, b, np.where(b != b, a, np.maximum(a, b))),
    fmin=lambda a, b: np.where(a != a, b, np.where(b != b, a, np.minimum(a, b))),
    heaviside=lambda a, b: np.where(a == 0, b, (np.sign(1.0 * a) + 1) / 2),
    copysign=lambda a, b: np.where((b < 0) | (np.divide(1, b) < 0), -np.fabs(a), np.fabs(a)),
    isinf=lambda a: ~np.isfinite(a) & ~np.isnan(a),
    logical_xor=lambda a, b: np.not_equal(a, 0) != np.not_equal(b, 0),
    angle=lambda z: np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real),
    inner=lambda a, b: np.tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else np.dot(a, b),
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
    a = a if isinstance(a, Tracer) else indices.recorder.lift(a)
    if np.ndim(indices) and not isinstance(indices, Tracer):
        indices = np.asarray(to_host(indices))
    if getattr(indices, "dtype", None) == np.dtype(bool):  # 0 and 1 here, and no mask
        indices = indices.astype(np.int64)
    return a.ravel()[indices] if axis is None else _along(a, axis, indices)


@implements("flip")
def _flip(m: Array, axis: Any = None) -> Array:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


@implements("roll")
def _roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape).copy()
    if np.ndim(shift) or np.ndim(axis):
        return functools.reduce(lambda b, pair: _roll(b, *pair), np.broadcast(shift, axis), a)
    cut = -operator.index(shift) % a.shape[axis]
    if not cut:
        return a.copy()
    return np.concatenate([_along(a, axis, slice(cut, None)), _along(a, axis, slice(cut))], axis)


@implements("diff")
def _diff(a: Array, n: int = 1, axis: int = -1) -> Array:
    for _ in range(n):
        after, before = _along(a, axis, slice(1, None)), _along(a, axis, slice(-1))
        a = after != before if a.dtype.kind == "b" else after - before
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
    return masked(np.tri(m.shape[-2], m.shape[-1], k, bool), m)


@implements("triu")
def _triu(m: Array, k: int = 0) -> Array:
    return masked(~np.tri(m.shape[-2], m.shape[-1], k - 1, bool), m)


@implements("prod")
def _prod(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    """By halves, so that the derivative has no division and is right where an entry is 0."""
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    shape = [1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i not in axes]
    a = summable(np.moveaxis(a, axes, range(len(axes))).reshape(-1, *shape))
    a, dtype, spare = widened(a), a.dtype, []
    while (half := len(a) // 2) > 0:
        spare += [a[-1]] * (len(a) % 2)
        a = a[:half] * a[half : 2 * half]
    return cast(functools.reduce(operator.mul, spare, a[0]), dtype).copy()


@implements("var")
def _var(
    a: Array, axis: Any = None, *, ddof: int = 0, keepdims: bool = False, correction: int = 0
) -> Array:
    a, ddof = floats(a), ddof or correction
    total = np.sum(abs(a - a.mean(axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return cast(widened(total) / max(a.size // total.size - ddof, 0), total.dtype)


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
        sums = abs(floats(x)).sum(axes[ord != 1], keepdims=True)
        return sums.max(axes, keepdims=keepdims)
    if len(axes) == 2 and ord in ("nuc", 2):
        values = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
        size = values.sum(-1) if ord == "nuc" else values[..., 0]
        return np.expand_dims(size, axes) if keepdims else size
    raise NotImplementedError(f"ord={ord!r}")


@implements("linalg.vector_norm")
def _vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = floats(x)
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
    return sum_of_products(a.conj(), b.reshape(a.shape), None)


@implements("vecdot", "linalg.vecdot")
def _vecdot(first: Any, second: Any, *, axis: int = -1) -> Array:
    a, b = (np.moveaxis(x, axis, -1) for x in lifted((first, second)))
    return sum_of_products(a.conj(), b, -1)


@implements("dot")
def _dot(a: Any, b: Any) -> Array:
    if np.ndim(b) > 2 and np.ndim(a):
        return np.tensordot(a, b, (-1, -2))
    return a @ b if np.ndim(a) and np.ndim(b) else operator.mul(*lifted((a, b)))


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
    narrow = [not is_precise(a) for a in arrays]
    mixed = len(arrays) > 2 and len({a.dtype for a in arrays}) > 1
    if mixed and any(map(operator.and_, narrow, narrow[1:])):
        raise NotImplementedError("narrow factors of mixed dtypes, which wrap in some orders")
    return functools.reduce(operator.matmul, arrays)


@implements("linalg.matrix_power")
def _matrix_power(a: Array, n: int) -> Array:
    if n < 0:
        return _matrix_power(np.linalg.inv(a), -n)
    if n < 2:
        return a if n else np.zeros_like(a) + np.eye(a.shape[-1], dtype=a.dtype)
    even = _matrix_power(a @ a, n // 2)
    return even @ a if n % 2 else even
