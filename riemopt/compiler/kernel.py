"""A compiled graph: allocates its results and launches it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..arrays import to_device
from .cuda import Target
from .emitter import Emitter, Unsupported
from .graph import Graph
from .packing import Packed, Results, form_of
from .threads import Threads
from .tiles import Tiles


def emitter_for(graph: Graph) -> Emitter:
    try:
        return Threads(graph)
    except Unsupported:
        return Tiles(graph)


class Kernel:
    def __init__(
        self,
        graph: Graph,
        signature: Sequence[tuple],
        results: Any,
        target: Target,
        announce: Callable[[], Any],
    ) -> None:
        """`results` is the skeleton of the graph's outputs."""
        source = emitter_for(graph).source(graph, signature)
        with announce():
            self._launch = target.build(source)
        self._target, self._members_per_program = target, source.members_per_program
        self._constants = [to_device(a, target.device) for a in source.constants]
        self._constant_addresses = [target.address(a) for a in self._constants]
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
        self._sizes += [scalar_bytes] * bool(scalar_bytes)

    def __call__(self, arguments: Packed) -> Results:
        members, allocate = arguments.members, self._target.allocate
        room = -(-members // 16) * 16  # keeps every row of the scalars' block aligned
        blocks = [allocate(size * room) for size in self._sizes]
        addresses = [blocks[block].ptr + offset * room for block, offset in self._places]
        programs = -(-members // self._members_per_program)
        self._launch(programs, *arguments.words, *self._constant_addresses, *addresses, members)
        words = [members > 1] * (2 * len(addresses))
        words[::2] = addresses
        memory = [blocks[block] for block, _ in self._places]
        return Results(self._form, members, self._target.device, memory, words)
