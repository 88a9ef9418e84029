"""A compiled graph: lays out its arguments, allocates its results and launches it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arrays import Array, namespace, to_device
from .cuda import Target
from .emitter import Emitter, Unsupported
from .graph import Graph
from .threads import Threads
from .tiles import Tiles


def emitter_for(graph: Graph) -> Emitter:
    try:
        return Threads(graph)
    except Unsupported:
        return Tiles(graph)


class Kernel:
    def __init__(
        self, graph: Graph, signature: Sequence[tuple], target: Target, announce: Callable[[], Any]
    ) -> None:
        nodes = graph.nodes
        # A result that is an argument is handed back as it came. The rest are stored once each,
        # with the scalars of one dtype in one block, since an allocation costs microseconds.
        computed = [i for i in dict.fromkeys(graph.outputs) if nodes[i].op != "array"]
        arrays = [i for i in computed if nodes[i].shape]
        blocks: dict[np.dtype, list[int]] = {}
        for i in computed:
            if not nodes[i].shape:
                blocks.setdefault(nodes[i].dtype, []).append(i)
        stored = [*arrays, *(i for block in blocks.values() for i in block)]
        source = emitter_for(graph).source(graph, signature, stored)
        with announce():
            self._launch = target.build(source)
        self._target, self._xp = target, namespace(target.device)
        self._members_per_program = source.members_per_program
        self._constants = [to_device(a, target.device) for a in source.constants]
        self._arrays = [(nodes[i].shape, nodes[i].dtype) for i in arrays]
        self._blocks = [(len(block), dtype) for dtype, block in blocks.items()]
        self._tables = [i for i, entry in enumerate(signature) if entry[0] == "table"]
        self._inputs = [
            (i, f"in{i}" in source.aligned)
            for i, entry in enumerate(signature)
            if entry[0] == "array"
        ]
        self._results = [
            nodes[i].attr if i not in stored else len(signature) + stored.index(i)
            for i in graph.outputs
        ]

    def __call__(self, values: list[Any], members: int) -> list[Array]:
        xp, arguments, shared = self._xp, list(values), 0
        for i, aligned in self._inputs:
            a = arguments[i]
            if len(a) != members or not a.strides[0]:
                a, shared = a[:1] if len(a) > 1 else a, shared | 1 << i
            if not a.flags.c_contiguous or (aligned and self._target.address(a) % 16):
                a = a.copy(order="C")
            arguments[i] = a
        for i in self._tables:
            arguments[i] = arguments[i].entries
        outputs = [xp.empty((members, *shape), dtype) for shape, dtype in self._arrays]
        for count, dtype in self._blocks:
            outputs.extend(xp.empty((count, members), dtype))
        sizes = np.int64(shared), np.int64(members)
        programs = -(-members // self._members_per_program)
        self._launch(programs, (*arguments, *self._constants, *outputs, *sizes))
        everything = values + outputs
        return [everything[i] for i in self._results]
