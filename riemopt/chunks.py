"""Runs a function of a batch on a part of the batch at a time."""

from collections.abc import Callable, Sequence

from .arrays import Array, device_of, namespace
from .trees import Tree, count_of, map_arrays, put

_CACHE_BYTES = 2**20
"""Of one argument, so that a formula's temporaries stay in the CPU's cache."""


def members_in_cache(member_bytes: int) -> int:
    """Large members get more, since loops on their small matrices cost Python's time each chunk."""
    member_bytes = max(member_bytes, 1)
    return max(1, _CACHE_BYTES // member_bytes, min(32, 4 * _CACHE_BYTES // member_bytes))


def in_chunks(function: Callable[..., Tree], arguments: Sequence[Tree], size: int) -> Tree:
    """`function(*arguments)`, for at most `size` members in each call."""
    members = count_of(arguments[0])
    if members <= size:
        return function(*arguments)

    def blank(a: Array) -> Array:
        return namespace(device_of(a)).empty((members, *a.shape[1:]), a.dtype)

    whole = None
    for start in range(0, members, size):
        chunk = slice(start, start + size)
        part = function(*map_arrays(lambda a, chunk=chunk: a[chunk], tuple(arguments)))
        whole = map_arrays(blank, part) if whole is None else whole
        put(whole, chunk, part)
    return whole
