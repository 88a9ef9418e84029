"""A compiled graph: allocates its results and launches it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._core.arrays import Array, Shape, namespace
from ..backends.base import Backend
from ..ir.graph import Graph
from .packing import Packed, Results, form_of


class Kernel:
    def __init__(self, graph: Graph, signature: Sequence, results: Any, backend: Backend) -> None:
        """`results` is the skeleton of the graph's outputs."""
        self._backend, self._run = backend, backend.compile(graph, signature)
        self.gives_one_array = results == (tuple, ...)
        self.constant_bytes = sum(a.nbytes for a in graph.walk() if a.op == "constant")
        outputs = [graph.nodes[i] for i in graph.outputs]
        self._form = form_of(results, tuple(("array", a.shape, a.dtype) for a in outputs))
        # Each array gets memory of its own, to be freed on its own. Scalars share one block.
        sizes = [math.prod(a.shape) * a.dtype.itemsize for a in outputs]
        self._sizes = [size for size, a in zip(sizes, outputs) if a.shape]
        self._places: list[tuple[int, int]] = []
        arrays = scalar_bytes = 0
        for size, a in zip(sizes, outputs):
            self._places.append((arrays, 0) if a.shape else (-1, scalar_bytes))
            arrays, scalar_bytes = arrays + bool(a.shape), scalar_bytes + size * (not a.shape)
        self._scalar_bytes = scalar_bytes

    def __call__(self, arguments: Packed) -> Results:
        members, allocate = arguments.members, self._backend.allocate
        room = -(-members // 16) * 16  # keeps every row of the scalars' block aligned
        blocks = [allocate(size * members) for size in self._sizes]
        if self._scalar_bytes:
            blocks.append(allocate(self._scalar_bytes * room))
        addresses = [blocks[block].ptr + offset * room for block, offset in self._places]
        self._run(arguments.words, addresses, members)
        words = [members > 1] * (2 * len(addresses))
        words[::2] = addresses
        memory = [blocks[block] for block, _ in self._places]
        return Results(self._form, members, self._backend.device, memory, words)

    def bound(self, steps: Sequence[int], members: int, batch: Shape) -> Callable[..., Array]:
        """This kernel of arrays with one result, as a function of arrays of one known layout.

        It returns None, and does nothing, if they are misaligned or their GPU is not current.
        """
        (_, shape, dtype), backend, run = self._form.signature[0], self._backend, self._run
        shape, empty = batch + shape, namespace(backend.device).ndarray
        address_of, can_take = backend.address, backend.can_take

        def call(arrays: Sequence[Array]) -> Array:
            words: list[int] = []
            bits = 0
            for a, step in zip(arrays, steps):
                address = address_of(a)
                words += (address, step)
                bits |= address
            if not can_take(bits):
                return None
            result = empty(shape, dtype)
            run(words, [address_of(result)], members)
            return result

        return call
