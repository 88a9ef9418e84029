"""Writing to a tracer's entries, which gives it and its views new values."""

from typing import Any

import numpy as np

from .arrangements import rearranged
from .indexing import add_at, is_basic, spans_of
from .numpy_api import implements
from .tracer import FUNCTIONS, Tracer, cast, reshaped


@implements("setitem")
def _setitem(a: Tracer, key: Any, given: Any) -> None:
    keys, value = list(key) if isinstance(key, tuple) else [key], a.recorder.lift(given)
    if value.dtype.kind == "c" != a.dtype.kind:
        raise NotImplementedError("complex values for a real array")
    value = cast(value, a.dtype)
    if any(isinstance(part, Tracer) for part in keys):
        return a.become(_where_chosen(a, key, value))
    if all(map(is_basic, keys)):
        shape, spans = spans_of(a.shape, key)
        if 0 in shape:
            return None
        if all(span.step == 1 for span in spans):
            value = reshaped(value, value.shape[max(0, value.ndim - len(shape)) :])
            return a.become(_patched(a, spans, np.broadcast_to(value, shape)))

    def assigned(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        old[key] = new
        return old

    return a.become(rearranged(assigned, a, value))


def _patched(a: Any, spans: tuple[range, ...], block: Any, axis: int = 0) -> Tracer:
    """With this block in place of the entries that the spans name."""
    if axis == a.ndim:
        return block.reshape(a.shape)
    span, before = spans[axis], (slice(None),) * axis
    inside = _patched(a[(*before, slice(span.start, span.stop))], spans, block, axis + 1)
    ends = [(0, span.start), None, (span.stop, a.shape[axis])]
    parts = [a[(*before, slice(*e))] if e else inside for e in ends if not e or e[0] < e[1]]
    return np.concatenate(parts, axis) if len(parts) > 1 else inside  # type: ignore[return-value]


def _where_chosen(a: Tracer, key: Any, value: Tracer) -> Any:
    """For a computed mask, and a value that is the same for all that it chooses."""
    if not (isinstance(key, Tracer) and key.dtype.kind == "b") or key.shape != a.shape[: key.ndim]:
        raise NotImplementedError("computed indices other than one mask")
    if value.ndim > a.ndim - key.ndim:
        raise NotImplementedError("a value for each entry that a computed mask chooses")
    return np.where(reshaped(key, key.shape + (1,) * (a.ndim - key.ndim)), value, a)


@implements("fill_diagonal")
def _fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    def filled(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        np.fill_diagonal(old, new, wrap)
        return old

    if not isinstance(a, Tracer):
        raise NotImplementedError("a real array")
    if a.ndim == 2 and not (np.ndim(val) or wrap):
        return a.become(
            np.where(np.eye(a.shape[0], a.shape[1]) > 0, cast(a.recorder.lift(val), a.dtype), a)
        )
    return a.become(rearranged(filled, a, cast(a.recorder.lift(val), a.dtype)))


@implements("ufunc.at")
def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any) -> None:
    if ufunc not in (np.add, np.subtract) or not isinstance(a, Tracer) or a.dtype.kind not in "fc":
        raise NotImplementedError(f"{ufunc.__name__} on this array")
    places: Any = np.arange(a.size).reshape(a.shape)
    if isinstance(indices, Tracer):  # as floats, which are NaN for an index out of range
        places = a.recorder.lift(1.0 * places)[indices]
        b, places = b + 0 * cast(places, a.dtype), np.nan_to_num(places).astype(np.int64)
    else:
        places = a.recorder.lift(places[indices])
    terms = np.broadcast_to(cast(a.recorder.lift(b), a.dtype), places.shape)
    a.become(ufunc(a, add_at(terms.ravel(), places.ravel(), length=a.size).reshape(a.shape)))


FUNCTIONS["fill"] = lambda a, value: _setitem(a, ..., value)
