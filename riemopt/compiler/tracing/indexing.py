"""Indexing a tracer: with integers and slices, which make views, and with arrays."""

import functools
import math
from typing import Any

import numpy as np

from ..._core.arrays import Array, Shape, real_dtype, to_host
from ..ir.operations import add_rows, take_rows
from .primitives import primitive
from .tracer import FUNCTIONS, Tracer, cast, elementwise, reshaped


@primitive(lambda a, index: [(index.shape + a.shape[1:], a.dtype)])
def take(a: Array, index: Array) -> Array:
    """`a[index]` for each member, with a row of indices that are in range."""
    return a.recorder.record("take", [a, index]) if isinstance(a, Tracer) else take_rows(a, index)


@primitive(lambda values, index, length: [((length, *values.shape[1:]), values.dtype)])
def add_at(values: Array, index: Array, length: int) -> Array:
    """Zeros with `length` rows, to which row i of the values is added at row `index[i]`."""
    if isinstance(values, Tracer):
        return values.recorder.record("add_at", [values, index], length)
    return add_rows(values, index, length)


take.reversed_by(lambda i, g, y, a, index: add_at(g[0], index, length=len(a)))
add_at.reversed_by(lambda i, g, y, values, index, length: take(g[0], index))


def is_basic(key: Any) -> bool:
    whole = isinstance(key, int | np.integer) and not isinstance(key, bool)
    return whole or key is None or key is ... or isinstance(key, slice)


def _spelled(keys: list[Any], rank: int) -> list[Any]:
    """With slices in place of `...`, and for the axes that the keys leave out."""
    gap = next((i for i, key in enumerate(keys) if key is ...), len(keys))
    count = sum(key is not None and key is not ... for key in keys)
    if count > rank:
        raise IndexError(f"{count} indices for an array with {rank} axes")
    return [*keys[:gap], *[slice(None)] * (rank - count), *keys[gap + 1 :]]


@functools.lru_cache(maxsize=256)
def _like(shape: Shape) -> np.ndarray:
    return np.broadcast_to(False, shape)


def spans_of(shape: Shape, key: Any) -> tuple[Shape, tuple[range, ...]]:
    """For integers and slices: the result's shape, and its entries along each axis."""
    result, keys = _like(shape)[key].shape, list(key) if isinstance(key, tuple) else [key]
    return result, tuple(
        range(n)[k] if isinstance(k, slice) else range(k % n, k % n + 1)
        for k, n in zip([k for k in _spelled(keys, len(shape)) if k is not None], shape)
    )


def _getitem(a: Tracer, key: Any) -> Tracer:
    keys = list(key) if isinstance(key, tuple) else [key]
    if not all(map(is_basic, keys)):
        return _gathered(a, keys)
    shape, spans = spans_of(a.shape, key)
    if 0 in shape:
        a.recorder.refuse("it takes an empty slice")
    whole = spans == tuple(map(range, a.shape))
    return reshaped(a if whole else a.recorder.record("slice", [a], spans), shape).view_of(a, key)


def _gathered(a: Array, given: list[Any]) -> Array:
    """NumPy's advanced indexing, as one `take` from the indexed axes, flattened."""
    keys: list[Any] = []
    for key in given:
        if isinstance(key, Tracer) and key.dtype.kind not in "iu":
            a.recorder.refuse(
                "it indexes with a mask that it computes or is passed; `where` is traced"
            )
        known = key if is_basic(key) or isinstance(key, Tracer) else np.asarray(to_host(key))
        is_mask = isinstance(known, np.ndarray) and known.dtype.kind == "b"
        keys += known.nonzero() if is_mask else [known]
    indexed = [
        i for i, key in enumerate(keys) if not (key is None or key is ... or type(key) is slice)
    ]
    together = indexed[-1] - indexed[0] < len(indexed)
    keys = _spelled(keys, a.ndim)
    axes = [i for i, key in enumerate(keys) if not (key is None or type(key) is slice)]
    a = np.moveaxis(
        a[tuple(slice(None) if i in axes else key for i, key in enumerate(keys))],
        axes,
        range(len(axes)),
    )
    sides, rest = a.shape[: len(axes)], a.shape[len(axes) :]
    flat, inside = _flat_index([keys[i] for i in axes], sides)
    index = a.recorder.lift(flat)
    if not index.size or (inside is not True and a.dtype.kind not in "fc"):
        a.recorder.refuse("it takes no entries, or takes integers at indices that it is passed")
    rows = take(reshaped(a, (math.prod(sides), *rest)), reshaped(index, (index.size,)))
    if inside is not True:
        one = real_dtype(a.dtype).type(1)
        rows = rows * elementwise("where", inside, one, one * math.nan)
    place = axes[0] if together else 0
    return np.moveaxis(
        rows.reshape(index.shape + rest), range(index.ndim), range(place, place + index.ndim)
    ).copy()


def _flat_index(indices: list[Any], sides: tuple[int, ...]) -> tuple[Any, Any]:
    """Indices into the flattened axes, and whether they were all in range.

    Known ones are checked at once. One out of range in `data` makes NaN for its member alone.
    """
    flat: Any = 0
    inside: Any = True
    for index, n in zip(indices, sides):
        if isinstance(index, Tracer):
            index = cast(index, np.dtype(np.int64))
            index = np.where(index < 0, index + n, index)
            valid = (index >= 0) & (index < n)
            index, inside = np.where(valid, index, 0), valid.all() & inside
        else:
            index = np.arange(n)[index]
        flat = flat * n + index
    return flat, inside


FUNCTIONS.update(getitem=_getitem, add_at=add_at)
