"""Which emitter a graph gets."""

import math
from typing import Any

from ...._core.arrays import Shape
from ...ir.graph import Graph
from ...passes.complexes import in_real_arithmetic
from ..base import Unsupported
from .dots import WHOLE_PRODUCTS_FROM
from .split_tiles import SplitTiles, first_piece, is_cut
from .strip_mining import StripMining
from .threads import Threads
from .tiles import Tiles, padded, padded_entries, typical_shape

_STRIPS_FROM_ENTRIES, _STRIPS_FROM_BYTES = 4096, 2**15


def layouts_for(graph: Graph) -> tuple[list[Any], Graph]:
    """The emitters to try, the likely fastest first, and the graph that they take."""
    if not (nodes := graph.walk()):
        raise Unsupported("it computes nothing")
    largest = max(nodes, key=lambda node: (padded_entries(node.shape), node.dtype.itemsize))
    long = padded_entries(largest.shape) > _STRIPS_FROM_ENTRIES and max(largest.shape) > 128
    iterates = any(node.op == "loop" for node in nodes)

    def is_heavy(shape: Shape) -> bool:
        """A tall array that would crowd the registers does better in strips too, unless it is data
        that a loop reads again and again."""
        heavy = len(shape) == 2 and padded(shape[0]) > padded(shape[1])
        heavy &= padded_entries(shape) * largest.dtype.itemsize >= _STRIPS_FROM_BYTES
        return heavy and (largest.shape == typical_shape(graph) or not iterates)

    layouts: list[Any] = [StripMining if long or is_heavy(largest.shape) else Threads]
    if is_cut(largest.shape):
        light = not (long or is_heavy(first_piece(largest.shape)))
        layouts.insert(0 if light and layouts == [StripMining] else 1, SplitTiles)
    # More warps pay for work on the chip, but not for a mere pass over memory.
    real = in_real_arithmetic(graph, math.inf if long and not iterates else WHOLE_PRODUCTS_FROM)
    return [*layouts, Tiles], real
