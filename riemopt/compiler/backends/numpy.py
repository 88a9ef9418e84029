"""Array code as it stands, one call of NumPy or CuPy after another."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._core.arrays import Array, Shape, namespace
from ..ir.graph import Graph
from .base import Backend, Launch, Unsupported


class NumPyBackend(Backend):
    algorithms: tuple[str, ...] = ("lapack", "library", "products", "elimination")
    chunk_bytes, round_lengths = 2**22, (64, 256)  # a chunk's work stays in the cache
    value_bytes = (2**22, 2**27)
    """For the members that a graph runs on together: of its largest value, and of all at once."""

    def compile(self, graph: Graph, signature: Sequence[tuple]) -> Launch:
        raise Unsupported("arrays run as they are")

    def idle_passes(self, members: int, size: int) -> int:
        """For how many passes of a loop on this many bytes finished members ride along."""
        return 1

    def address(self, a: Array) -> int:
        return a.ctypes.data

    def allocate(self, size: int) -> Any:
        data = np.empty(size, np.uint8)
        return SimpleNamespace(data=data, ptr=data.ctypes.data)

    def view(self, memory: Any, address: int, shape: Shape, dtype: np.dtype) -> Array:
        return np.ndarray(shape, dtype, memory.data, address - memory.ptr)


class CuPyBackend(NumPyBackend):
    algorithms: tuple[str, ...] = ("library", "products", "elimination")
    chunk_bytes, round_lengths, value_bytes = 2**29, (256, 256), (2**28, 2**30)

    def __init__(self, device: int) -> None:
        self.device, self._cupy = device, namespace(device)

    def idle_passes(self, members: int, size: int) -> int:
        """Dropping them takes many launches. cuBLAS spends on the tiniest member as on 2 kB."""
        return min(64, 1 + 2**29 // (size + 2048 * members))

    def can_take(self, addresses: int) -> bool:
        return addresses % 16 == 0 and self._cupy.cuda.runtime.getDevice() == self.device

    def address(self, a: Array) -> int:
        return a.data.ptr

    def allocate(self, size: int) -> Any:
        return self._cupy.cuda.alloc(size)

    def view(self, memory: Any, address: int, shape: Shape, dtype: np.dtype) -> Array:
        return self._cupy.ndarray(shape, dtype, memory + (address - memory.ptr))
