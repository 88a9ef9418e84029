"""NumPy's functions that only move entries about.

NumPy itself is run on the entries' numbers, so its keywords work, and the result is one `take`.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .indexing import take
from .numpy_api import implements, lifted
from .tracer import FUNCTIONS, Tracer, cast, with_rank


def rearranged(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`, for one that gives an array of its operands' entries."""
    arrays = lifted(operands)
    ends = list(itertools.accumulate((a.size for a in arrays), initial=0))
    places = function(*(np.arange(*ends[i : i + 2]).reshape(a.shape) for i, a in enumerate(arrays)))
    if not places.size:
        raise NotImplementedError("an empty result")
    flat = [a.ravel() for a in arrays if a.size]
    entries: Any = np.concatenate(flat) if len(flat) > 1 else flat[0]
    return take(entries, entries.recorder.lift(places.ravel())).reshape(places.shape).copy()


def _of_first(function: Callable[..., Any], a: Tracer, *args: Any, **options: Any) -> Tracer:
    if any(isinstance(other, Tracer) for other in (*args, *options.values())):
        raise NotImplementedError("computed counts or places")
    return rearranged(lambda places: function(places, *args, **options), a)


for _name in ("delete", "repeat", "resize", "tile", "fft.fftshift", "fft.ifftshift"):
    _function = functools.reduce(getattr, _name.split("."), np)
    FUNCTIONS[_name] = functools.partial(_of_first, _function)  # type: ignore[arg-type]


def _of_own_dtype(a: Any, value: Any) -> Tracer:
    return cast(lifted((a, value))[1], a.dtype)


@implements("insert")
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tracer:
    return rearranged(lambda a, b: np.insert(a, obj, b, axis), arr, _of_own_dtype(arr, values))


@implements("pad")
def _pad(array: Tracer, pad_width: Any, mode: Any = "constant", **options: Any) -> Tracer:
    if mode == "constant":
        values = _of_own_dtype(array, options.pop("constant_values", 0))
        return rearranged(
            lambda a, b: np.pad(a, pad_width, constant_values=b, **options), array, values
        )
    if mode not in ("edge", "reflect", "symmetric", "wrap") or "odd" in options.values():
        raise NotImplementedError(f"mode={mode!r}")
    return _of_first(np.pad, array, pad_width, mode, **options)


@implements("append")
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return np.concatenate(lifted((arr, values)), axis)


@implements("block")
def _block(arrays: Any) -> Any:
    def depth(part: Any) -> int:
        return 1 + depth(part[0]) if isinstance(part, list) else 0

    def blocks(part: Any) -> list:
        return [a for inner in part for a in blocks(inner)] if isinstance(part, list) else [part]

    def joined(part: Any) -> Any:
        if not isinstance(part, list):
            return with_rank(next(rest), rank)
        return np.concatenate([joined(inner) for inner in part], -depth(part))

    given = lifted(blocks(arrays))
    rest, rank = iter(given), max(depth(arrays), *(a.ndim for a in given))
    return joined(arrays).copy()


def _at_least(function: Callable[..., Any], *arrays: Any) -> Any:
    results = [a.reshape(function(np.broadcast_to(0, a.shape)).shape) for a in arrays]
    return results[0] if len(results) == 1 else tuple(results)


def _split(function: Callable[..., Any], ary: Any, sections: Any, axis: int = 0) -> list:
    before, runs = (
        (slice(None),) * (axis % ary.ndim),
        function(np.arange(ary.shape[axis]), sections),
    )
    return [ary[(*before, slice(run[0], run[-1] + 1))] for run in runs]


@implements("meshgrid")
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple:
    trace = lifted(xi)[0].recorder
    shapes = np.meshgrid(*(np.empty(np.size(a)) for a in xi), sparse=True, indexing=indexing)  # type: ignore[call-overload]
    lines = [trace.lift(a).reshape(like.shape) for a, like in zip(xi, shapes)]
    return tuple(a.copy() for a in (lines if sparse else _broadcast_arrays(*lines)))


@implements("broadcast_arrays")
def _broadcast_arrays(*args: Any) -> tuple:
    trace, shape = lifted(args)[0].recorder, np.broadcast_shapes(*map(np.shape, args))
    return tuple(np.broadcast_to(trace.lift(a), shape) for a in args)


@implements("rot90")
def _rot90(m: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Any:
    for _ in range(k % 4):
        m = np.swapaxes(np.flip(m, axes[1]), *axes)
    return m


FUNCTIONS.update(
    {
        f"atleast_{n}d": functools.partial(_at_least, getattr(np, f"atleast_{n}d"))
        for n in (1, 2, 3)
    },
    split=lambda ary, indices_or_sections, axis=0: _split(np.split, ary, indices_or_sections, axis),
    array_split=lambda ary, indices_or_sections, axis=0: _split(
        np.array_split, ary, indices_or_sections, axis
    ),
    vsplit=lambda ary, sections: np.split(ary, sections, 0),
    hsplit=lambda ary, sections: np.split(ary, sections, min(1, ary.ndim - 1)),
    dsplit=lambda ary, sections: np.split(ary, sections, 2),
    unstack=lambda x, *, axis=0: tuple(np.moveaxis(x, axis, 0)),
    dstack=lambda tup: np.concatenate([np.atleast_3d(a) for a in lifted(list(tup))], 2),
    flipud=lambda m: np.flip(m, 0),
    fliplr=lambda m: np.flip(m, 1),
    diagflat=lambda v, k=0: np.diag(v.ravel(), k),
    size=lambda a, axis=None: a.size if axis is None else a.shape[axis],
)
