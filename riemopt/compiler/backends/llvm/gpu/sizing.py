"""How many threads a member gets, and how much of the chip."""

import math
from collections.abc import Container
from typing import NamedTuple

from ....ir.graph import INPUTS, Graph, Node
from ...base import Unsupported
from ..schedule import Schedule, is_view
from ..values import SMALL, Memory
from .groups import WARP

_REGISTERS, _MOST_REGISTERS = 2**16, 255
"""Of a multiprocessor, and of a thread."""

_MOST_THREADS, _MANY_SMALL_VALUES = 512, 400

_BUSY_SHARE = 0.75
"""Of a member's work space, what should lie on the chip. The rest is seldom used."""

_RESERVED_BYTES = 1024  # of shared memory, for each block
MOST_WORDS = 512  # the 4 kB of parameters that every CUDA version allows


class Chip(NamedTuple):
    capability: int
    shared_bytes: int
    """The most that a block can have."""
    multiprocessors: int

    @property
    def has_tensor_cores(self) -> bool:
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


def threads_for(graph: Graph, entries: int = 8) -> int:
    """So that each has about this many entries of the largest array."""
    largest = max(math.prod(node.shape) for node in graph.walk())
    return 1 if largest <= SMALL else min(_MOST_THREADS, _power_of_two(largest / entries))


def _power_of_two(least: float) -> int:
    return 1 << (max(1, math.ceil(least)) - 1).bit_length()


def layout_for(graph: Graph, chip: Chip) -> Layout:
    """Shared memory sets how many members a multiprocessor holds, and they share out its threads.

    Every thread repeats the work on small values, so where that is much, a group is kept smaller.
    """
    nodes = graph.walk()
    resident = 256 if any(node.dtype.char == "d" for node in nodes) else 512
    wanted = _peak_bytes(graph, reread_arguments(graph), chip) * resident / chip.shared_bytes
    repeats_much = sum(math.prod(node.shape) <= SMALL for node in nodes) > _MANY_SMALL_VALUES
    threads = max(
        _power_of_two(_BUSY_SHARE * wanted), threads_for(graph, 72 if repeats_much else 8)
    )
    threads = min(threads, threads_for(graph, 2))
    if any(node.op == "each" for node in nodes):  # each part of the group has a work space
        threads = min(threads, _MOST_THREADS // 2)
    return layout_with(graph, chip, threads, max(threads, resident) if threads >= WARP else 256)


def _peak_bytes(graph: Graph, staged: Container[int], chip: Chip) -> int:
    """About the most that the large values take at once."""
    schedule, nodes = Schedule(graph, Memory(1, 0, 0)), graph.nodes
    held: dict[int, int] = {}
    peak = 0
    for number, step in enumerate(schedule.steps):
        inside = 0
        for p in set(step) - schedule.unstored:
            node = nodes[p]
            if node.op in ("loop", "branch", "each"):
                body = node.attr[0]
                inside = _peak_bytes(body, (), chip)
                inside *= min(node.attr[1], 8) if node.op == "each" else 1
                ends = (body.nodes[i] for i in body.outputs)
                inside += sum(_large_bytes(end) for end in ends if end.op not in INPUTS)
            elif node.op not in INPUTS or (
                node.attr in staged and 2 * node.nbytes < chip.shared_bytes
            ):
                held[p] = _large_bytes(node) * (node.op not in ("real", "imag", "constant"))
        peak = max(peak, inside + sum(held.values()))
        for p in schedule.spent[number]:
            held.pop(p, None)
    return peak


def reread_arguments(graph: Graph) -> set[int]:
    """Those that a product or a block reads, other than as the start of a loop's state."""
    sources: list[int | None] = []
    found = set()
    for node in graph.nodes:
        is_part = node.op in ("real", "imag") or is_view(node, graph.nodes)
        sources.append(
            node.attr if node.op in INPUTS else sources[node.args[0]] if is_part else None
        )
        if node.op in ("matmul", "loop", "branch", "each", "take"):
            skipped = len(node.attr[0].outputs) if node.op == "loop" else 0
            found |= {sources[i] for i in node.args[skipped:]}
    return {number for number in found if number is not None}


def _large_bytes(node: Node) -> int:
    return node.nbytes * (math.prod(node.shape) > SMALL)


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
        SMALL if threads < 8 else 9,
    )


def resident_blocks(layout: Layout) -> int:
    """How many run at once on a multiprocessor."""
    return max(1, _REGISTERS // (layout.registers * layout.block))
