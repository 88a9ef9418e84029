"""NumPy's running sums, orderings and averages on tracers."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..._core.arrays import Array
from .indexing import take
from .numpy_api import floats, implements, lifted, masked, summable, widened
from .primitives import primitive
from .tracer import FUNCTIONS, Tracer, cast, trace_of

_LONGEST_RANKED = 128
"""A kernel sorts by comparing all pairs."""


def _last(a: Array, axis: Any) -> Array:
    """With these axes, or all, as one last axis."""
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    return np.moveaxis(a, axes, range(-len(axes), 0)).reshape(
        *(n for i, n in enumerate(a.shape) if i not in axes), -1
    )


def _kept(result: Array, a: Array, axis: Any, keepdims: bool) -> Array:
    """A reduction's result, with axes of length 1 for those of `a` that it lacks, if asked."""
    if not keepdims:
        return result
    shape = np.broadcast_to(False, a.shape).any(axis, keepdims=True).shape
    return result.reshape(result.shape[: result.ndim - np.any(a, axis).ndim] + shape)


# Running and folded ufuncs


@implements("ufunc.accumulate")
def _accumulate(ufunc: Any, a: Array, axis: int = 0, dtype: Any = None) -> Array:
    """In as many steps as the length has bits (Hillis and Steele, Commun. ACM 29, 1986)."""
    if ufunc not in (np.add, np.multiply, np.maximum, np.minimum, np.logaddexp):
        raise NotImplementedError(ufunc.__name__)
    a = a if dtype is None else cast(a, np.dtype(dtype))
    a = summable(a) if dtype is None and ufunc in (np.add, np.multiply) else a
    rows, step = np.moveaxis(a, axis, 0), 1
    while step < len(rows):
        rows, step = np.concatenate([rows[:step], ufunc(rows[:-step], rows[step:])]), 2 * step
    return np.moveaxis(rows, 0, axis).copy()


def _running(ufunc: Any, a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    return _accumulate(ufunc, a.ravel() if axis is None else a, axis or 0, dtype)


def log_sum_exp(a: Array, axis: Any = None, b: Any = None, keepdims: bool = False) -> Array:
    a = floats(a) if b is None else np.where(b == 0, -np.inf, a)
    top = held(a.max(axis, keepdims=True))
    top = np.where(np.isfinite(top), top, 0)
    terms = np.exp(a - top) if b is None else b * np.exp(a - top)
    total = np.log(terms.sum(axis, keepdims=True)) + top
    return total if keepdims else total.squeeze(axis)


@primitive(lambda a: [(a.shape, a.dtype)])
def held(a: Array) -> Array:
    """`a` with no derivative, for a value that cancels."""
    return a


held.reversed_by(lambda *_: None)

_FOLDS: dict[Any, Callable[..., Array]] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_and: np.all,
    np.logical_or: np.any,
    np.logaddexp: log_sum_exp,
}


@implements("ufunc.reduce")
def _reduce(ufunc: Any, a: Array, axis: Any = 0, **options: Any) -> Array:
    if ufunc not in _FOLDS:
        raise NotImplementedError(ufunc.__name__)
    return _FOLDS[ufunc](a, axis, **options)


@implements("ufunc.outer")
def _outer(ufunc: Any, first: Any, second: Any) -> Array:
    a, b = map(trace_of((first, second)).lift, (first, second))
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


# Orderings


def _argmax(extreme: Callable, a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    rows = _last(a, axis)
    hits, n = (rows == extreme(rows, -1, keepdims=True)) | (rows != rows), rows.shape[-1]
    return _kept(np.where(hits, np.arange(n), n).min(-1), a, axis, keepdims)


@primitive(lambda a: [(a.shape, np.dtype(np.int64))])
def _order(a: Array) -> Array:
    """A stable `argsort` along the last axis, with NaN at the end."""
    if not isinstance(a, Tracer):
        return np.argsort(a, -1, kind="stable")
    if (n := a.shape[-1]) > _LONGEST_RANKED:
        a.recorder.refuse(f"it sorts over {_LONGEST_RANKED} numbers")
    places, own, other = (
        a.recorder.lift(np.arange(n, dtype=np.int32)),
        a[..., None],
        a[..., None, :],
    )
    is_less = (other < own) | ((own != own) & (other == other))
    is_tied = (other == own) | ((own != own) & (other != other))
    is_before = is_less | (is_tied & (places < places[:, None]))
    ranks = is_before.sum(-1, np.int32)[..., None, :]
    return masked(ranks == places[:, None], np.broadcast_to(places, is_before.shape)).sum(-1)


@implements("argsort")
def _argsort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    if a.dtype.kind == "c":
        raise NotImplementedError("complex numbers")
    return np.moveaxis(_order(_last(a, axis)), -1, axis or 0)


@implements("take_along_axis")
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Array:
    arr = trace_of((arr, indices)).lift(arr)
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, axis % arr.ndim)
    grid = np.indices(arr.shape, sparse=True)
    return arr[(*grid[:axis], indices, *grid[axis + 1 :])]


@implements("sort")
def _sort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    rows = _last(a, axis)
    starts = np.arange(0, a.size, rows.shape[-1]).reshape(*rows.shape[:-1], 1)
    ordered = take(rows.ravel(), (_argsort(rows) + starts).ravel()).reshape(rows.shape)
    return np.moveaxis(ordered, -1, axis or 0).copy()


@implements("quantile")
def _quantile(a: Array, q: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    """By NumPy's default, which is linear between the sorted values."""
    rows = np.moveaxis(_sort(floats(_last(a, axis))), -1, 0)
    places = np.quantile(np.arange(len(rows)), q)
    shares = (places % 1).reshape(np.shape(q) + (1,) * (rows.ndim - 1)).astype(rows.dtype)
    below, above = rows[np.floor(places).astype(int)], rows[np.ceil(places).astype(int)]
    between = np.where(shares == 0, below, (1 - shares) * below + shares * above)
    return _kept(np.where(np.isnan(rows[-1]), np.nan, between), a, axis, keepdims)


@implements("searchsorted")
def _searchsorted(a: Any, v: Any, side: str = "left") -> Array:
    """By bisection, which finds the answer's bits from the highest down."""
    edges, given = lifted((a, v))
    values, n = given.ravel(), len(edges)
    count = np.zeros_like(values, np.int64)
    for bit in reversed(range(n.bit_length())):
        edge = take(edges, np.minimum(trial := count + 2**bit, n) - 1)
        is_after = (edge <= values if side == "right" else edge < values) | (values != values)
        count = np.where(is_after & (trial <= n), trial, count)
    return count.reshape(given.shape)


# Averages


@implements("average")
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Array:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    a, weights = map(floats, lifted((a, weights)))
    if weights.shape != a.shape:
        weights = np.moveaxis(weights.reshape(-1, *[1] * (a.ndim - 1)), 0, axis)
    return (a * weights).sum(axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)


@implements("nanmean")
def _nanmean(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    total = np.nansum(widened(floats(a)), axis, keepdims=keepdims)
    return cast(total / np.sum(a == a, axis, keepdims=keepdims), floats(a).dtype)


def _without_nan(function: Callable, fill: float, a: Array, *args: Any, **options: Any) -> Array:
    return function(np.where(np.isnan(a), fill, a) if a.dtype.kind in "fc" else a, *args, **options)


def _extreme_without_nan(function: Callable, fill: float, a: Array, axis: Any = None) -> Array:
    found = _without_nan(function, fill, a, axis)
    return np.where(np.all(a != a, axis), np.nan, found) if a.dtype.kind == "f" else found


@implements("cov")
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Array:
    tables = [np.atleast_2d(a) for a in lifted([m] if y is None else [m, y])]
    a = np.concatenate([a if rowvar or len(a) == 1 else a.T for a in tables])
    a = a.astype(np.result_type(a.dtype, np.float64))
    a = a - a.mean(1, keepdims=True)
    return (a @ a.T.conj() / (a.shape[1] - (1 - bias if ddof is None else ddof))).squeeze()


@implements("corrcoef")
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Array:
    c = np.atleast_2d(_cov(x, y, rowvar))
    sizes = np.sqrt(np.diagonal(c).real)
    return (c / sizes[:, None] / sizes).squeeze()


FUNCTIONS.update(
    cumsum=functools.partial(_running, np.add),
    cumprod=functools.partial(_running, np.multiply),
    argmax=functools.partial(_argmax, np.max),
    argmin=functools.partial(_argmax, np.min),
    median=lambda a, axis=None, *, keepdims=False: _quantile(a, 0.5, axis, keepdims=keepdims),
    percentile=lambda a, q, *args, **options: _quantile(a, np.divide(q, 100), *args, **options),
    ptp=lambda a, *args, **options: np.max(a, *args, **options) - np.min(a, *args, **options),
    count_nonzero=lambda a, axis=None, *, keepdims=False: np.sum(a != 0, axis, keepdims=keepdims),
    nansum=functools.partial(_without_nan, np.sum, 0),
    nanprod=functools.partial(_without_nan, np.prod, 1),
    nanmax=functools.partial(_extreme_without_nan, np.max, -np.inf),
    nanmin=functools.partial(_extreme_without_nan, np.min, np.inf),
)
