"""How many threads a member gets, and how much of the chip."""

import math
from typing import NamedTuple

from ....ir.graph import Graph
from ...base import Unsupported
from ..values import SMALL
from .groups import WARP

_REGISTERS, _MOST_REGISTERS = 2**16, 255
"""Of a multiprocessor, and of a thread."""

_RESERVED_BYTES = 1024  # of shared memory, for each block
MOST_WORDS = 512  # the 4 kB of parameters that every CUDA version allows


class Chip(NamedTuple):
    capability: int
    shared_bytes: int
    """The most that a block can have."""
    multiprocessors: int

    @property
    def has_tensor_cores(self) -> bool:
        """For float64."""
        return self.capability >= 80

    def check_parameters(self, count: int) -> None:
        if count > MOST_WORDS:
            raise Unsupported("it has more arrays and numbers than a kernel can take")


class Layout(NamedTuple):
    threads: int
    """For a member."""
    block: int
    budget: int
    """A member's bytes of shared memory."""
    registers: int
    small: int
    """The most entries of a value that each thread holds whole."""
    unrolls: bool = True


def threads_for(graph: Graph) -> int:
    largest = max(math.prod(node.shape) for node in graph.walk())
    if largest <= SMALL:
        return 1
    return min(256, 1 << (largest // 8 - 1).bit_length())


def layout_for(graph: Graph, chip: Chip) -> Layout:
    return layout_with(graph, chip, threads_for(graph), 256)


def layout_with(graph: Graph, chip: Chip, threads: int, resident: int) -> Layout:
    iterates = any(node.op == "loop" for node in graph.walk())
    block = threads if threads > WARP else WARP if iterates else 4 * WARP
    blocks = max(1, resident // block)
    share = (chip.shared_bytes + _RESERVED_BYTES) // blocks - _RESERVED_BYTES
    budget = share // (block // threads) - 16 * min(threads, 16)
    return Layout(
        threads,
        block,
        budget,
        min(_MOST_REGISTERS, _REGISTERS // (blocks * block)),
        SMALL if threads < 16 else 9,
    )


def resident_blocks(layout: Layout) -> int:
    """How many run at once on a multiprocessor."""
    return max(1, _REGISTERS // (layout.registers * layout.block))
