"""Launches a function's kernel again in a few microseconds, for calls that look like a past one."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ..._core.arrays import Array, Shape, is_cupy
from ..backends.base import Unsupported
from . import kernel_cache
from .jit import kernel_for
from .packing import Arguments
from .policy import Workload, compiles, compiling, note_uncompiled, wanted

_REMEMBERED = 4096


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
    """The result, if there is a launch that these arrays can take."""
    launch = kernel_cache.launches.get(key)
    return launch(arrays) if launch and wanted() is not False else None


def compiling_if_frequent(key: Hashable | None, device: int) -> Any:
    """A context for a call that found no launch, which compiles once there have been enough."""
    if key is None or wanted() is not None:
        return contextlib.nullcontext()
    note_uncompiled(job := Workload(device, 0, kind=key))
    return compiling(True) if compiles(job) else contextlib.nullcontext()


def remember(
    key: Hashable, given: Sequence[Array], function: Callable, arguments: tuple, shape: Shape
) -> None:
    """Keep the launch of `function(*arguments)`, if it read the given arrays where they lie."""
    packed = Arguments(arguments)
    if not compiles(Workload(packed.device, packed.members)):
        return
    try:
        kernel = kernel_for(function, packed)
    except Unsupported:
        return
    if packed.words[::2] == [a.data.ptr for a in given]:
        if len(kernel_cache.launches) >= _REMEMBERED:
            kernel_cache.launches.clear()
        kernel_cache.launches[key] = kernel.bound(packed.words[1::2], packed.members, shape)
