"""Launches a function's kernel again in a few microseconds, for calls that look like a past one."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ..._core.arrays import CPU, Array, Shape, is_cupy
from ..backends.base import Unsupported
from ..backends.choice import array_backend
from . import kernel_cache
from .jit import kernel_for
from .packing import Arguments
from .policy import Workload, compiles, compiling, note_uncompiled, wanted

_REMEMBERED = 4096


def layout(name: Hashable, arrays: Sequence[Any]) -> Hashable | None:
    """All that a call's checks and its kernel depend on, if its arrays are plain ones."""
    key = [name]
    for a in arrays:
        if type(a) is np.ndarray:
            key += (a.shape, a.strides, a.dtype)
        elif is_cupy(a):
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
    """A context for a call on a GPU that found no launch, which compiles after enough."""
    if key is None or device == CPU or wanted() is not None:
        return contextlib.nullcontext()
    note_uncompiled(job := Workload(device, 0, kind=key))
    return compiling(True) if compiles(job) else contextlib.nullcontext()


def remember(
    key: Hashable, given: Sequence[Array], function: Callable, arguments: tuple, batch: Shape
) -> None:
    """Keep the launch of `function(*arguments)`, if it read the given arrays where they lie."""
    packed = Arguments(arguments)
    if not compiles(Workload(packed.device, packed.members)):
        return
    try:
        kernel = kernel_for(function, packed)
    except Unsupported:
        return
    if kernel.gives_one_array and packed.words[::2] == [
        *map(array_backend(packed.device).address, given)
    ]:
        if len(kernel_cache.launches) >= _REMEMBERED:
            kernel_cache.launches.clear()
        kernel_cache.launches[key] = kernel.bound(packed.words[1::2], packed.members, batch)
