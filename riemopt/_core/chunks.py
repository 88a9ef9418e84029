"""Runs a function of a batch on a part of the batch at a time."""

import operator
import threading
from collections.abc import Callable, Sequence

from .arrays import CPU, Array, device_of, namespace
from .threads import for_each
from .trees import Tree, count_of, map_arrays, put

_CACHE_BYTES = 2**20
"""Of one argument, so that a formula's temporaries stay in the CPU's cache."""


def members_in_cache(member_bytes: int) -> int:
    """Large members get more, since loops on their small matrices cost Python's time each chunk."""
    member_bytes = max(member_bytes, 1)
    return max(1, _CACHE_BYTES // member_bytes, min(32, 4 * _CACHE_BYTES // member_bytes))


class Assembly:
    """The results of a whole batch, which threads fill in a part at a time."""

    def __init__(self, members: int) -> None:
        self.tree: Tree = None
        self._members, self._lock = members, threading.Lock()

    def put(self, members: slice, part: Tree) -> None:
        with self._lock:
            self.tree = map_arrays(self._blank, part) if self.tree is None else self.tree
        put(self.tree, members, part)

    def _blank(self, a: Array) -> Array:
        return namespace(device_of(a)).empty((self._members, *a.shape[1:]), a.dtype)


def in_chunks(
    function: Callable[..., Tree], arguments: Sequence[Tree], size: int, threaded: bool = True
) -> Tree:
    """`function(*arguments)`, for at most `size` members in each call."""
    members = count_of(arguments[0])
    if members <= size:
        return function(*arguments)
    whole = Assembly(members)

    def fill(span: slice) -> None:
        whole.put(span, function(*map_arrays(operator.itemgetter(span), tuple(arguments))))

    spans = [slice(start, start + size) for start in range(0, members, size)]
    for_each(fill, spans, threaded and device_of(arguments[0]) == CPU)
    return whole.tree
