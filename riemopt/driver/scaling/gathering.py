"""Joins the results of shards into that of their batch."""

import time

import numpy as np

from ..._core.arrays import device_of, namespace
from ..._core.chunks import Assembly
from ..._core.trees import Tree, put
from ...result import History, Result, Status

_FIELDS = ("x", "cost", "grad_norm", "iterations", "status", "evaluations")
_SLOWEST_FIRST = ("loop", "arrays", "compiled")


class Gathering:
    """Takes shards in any order, and from several threads."""

    def __init__(self, members: range) -> None:
        self._members, self._arrays = members, Assembly(len(members))
        self._parts: list[tuple[slice, Result]] = []
        """What is known of each shard beyond the assembled arrays, or all if it is the only one."""

    @property
    def is_empty(self) -> bool:
        return not self._parts

    def _place(self, members: range) -> slice:
        return slice(members.start - self._members.start, members.stop - self._members.start)

    def put(self, members: range, result: Result) -> None:
        if members != self._members:
            self._arrays.put(self._place(members), tuple(getattr(result, f) for f in _FIELDS))
            result = result.with_fields(**dict.fromkeys(_FIELDS))
        self._parts.append((self._place(members), result))

    def gaps(self) -> list[range]:
        """The positions that no shard has filled."""
        ends = sorted(end for place, _ in self._parts for end in (place.start, place.stop))
        ends = [0, *ends, len(self._members)]
        return [range(*pair) for pair in zip(ends[::2], ends[1::2]) if pair[0] < pair[1]]

    def put_unsolved(self, members: range, starts: Tree) -> None:
        values = (starts, np.nan, np.nan, 0, Status.STOPPED.value, (0, 0, 0))
        put(self._arrays.tree, self._place(members), values)

    def result(self, began: float, compile_time: float) -> Result:
        result = min((part for _, part in self._parts), key=_slowness)
        if self._arrays.tree is not None:
            history = result.history and self._history()
            result = result.with_fields(**dict(zip(_FIELDS, self._arrays.tree)), history=history)
        return result.with_fields(time=time.perf_counter() - began, compile_time=compile_time)

    def _history(self) -> History:
        parts = [(place, part.history) for place, part in self._parts if part.history]
        like, length = parts[0][1].cost, max(own.cost.shape[1] for _, own in parts)
        shape = (len(History._fields), len(self._members), length)
        history = History(*namespace(device_of(like)).full(shape, np.nan, like.dtype))
        for place, own in parts:
            for whole, a in zip(history, own):
                whole[place, : a.shape[1]] = a
        return history


def _slowness(result: Result) -> int:
    return _SLOWEST_FIRST.index(result.execution)
