"""Launches a function's kernel again in a few microseconds, for calls that look like a past one."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ..._core.arrays import Array, Shape, is_cupy
from ..backends.triton.emitter import Unsupported
from .jit import compiles, compiling, kernel_for, wanted
from .packing import Arguments

COMPILE_FROM_CALLS = 16
"""A small call is compiled when it has been made this often with arrays of the same shapes."""

_REMEMBERED = 4096
_known: dict[Hashable, Any] = {}  # a shortcut, or a count of calls


def layout(name: Hashable, arrays: Sequence[Any]) -> Hashable | None:
    """All that a call's checks and its kernel depend on, if it is a call on the GPU."""
    key = [name]
    for a in arrays:
        if is_cupy(a):
            key += (a.shape, a.strides, a.dtype, a.data.device_id)
        elif isinstance(a, tuple) and (inner := layout(None, a)):
            key.append(inner)
        else:
            return None
    return tuple(key)


def repeat(key: Hashable, arrays: Sequence[Array]) -> Array | None:
    """The result, if there is a shortcut that these arrays can take."""
    shortcut = _known.get(key)
    return shortcut(arrays) if callable(shortcut) and wanted() is not False else None


def compiling_if_frequent(key: Hashable | None) -> Any:
    """A context for a call that took no shortcut, which compiles once there have been enough."""
    frequent = key is not None and wanted() is None and _is_frequent(key)
    return compiling(True) if frequent else contextlib.nullcontext()


def _is_frequent(key: Hashable) -> bool:
    if len(_known) >= _REMEMBERED:
        _known.clear()
    calls = _known.get(key, 0)
    if callable(calls):
        return True
    _known[key] = calls + 1
    return calls + 1 >= COMPILE_FROM_CALLS


def remember(
    key: Hashable, given: Sequence[Array], function: Callable, arguments: tuple, shape: Shape
) -> None:
    """Keep the launch of `function(*arguments)`, if it read the given arrays where they lie."""
    packed = Arguments(arguments)
    if not compiles(packed.members):
        return
    try:
        kernel = kernel_for(function, packed)
    except Unsupported:
        return
    if packed.words[::2] == [a.data.ptr for a in given]:
        _known[key] = kernel.bound(packed.words[1::2], packed.members, shape)
