"""A compiled graph: allocates its results and launches it."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..._core.arrays import Array, Shape, namespace, to_device
from ..backends.triton.backend import Target
from ..backends.triton.dots import WHOLE_PRODUCTS_FROM
from ..backends.triton.emitter import Source, Unsupported
from ..backends.triton.split_tiles import SplitTiles, first_piece, is_cut
from ..backends.triton.strip_mining import StripMining
from ..backends.triton.threads import Threads
from ..backends.triton.tiles import Tiles, padded, padded_entries, typical_shape
from ..ir.graph import Graph
from ..passes.complexes import in_real_arithmetic
from .packing import Packed, Results, form_of

_STRIPS_FROM_ENTRIES, _STRIPS_FROM_BYTES = 4096, 2**15


def _layouts(graph: Graph) -> tuple[list[Any], Graph]:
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


def _built(graph: Graph, signature: Sequence[tuple], target: Target) -> tuple[Source, Callable]:
    """The source and the launch, in the first layout that can be built."""
    (*layouts, last), real = _layouts(graph)

    def attempt(layout: Any) -> tuple[Source, Callable]:
        source = layout(real).source(real, signature)
        return source, target.build(source)

    for layout in layouts:
        with contextlib.suppress(Unsupported):
            return attempt(layout)
    return attempt(last)


class Kernel:
    def __init__(
        self,
        graph: Graph,
        signature: Sequence[tuple],
        results: Any,
        target: Target,
    ) -> None:
        """`results` is the skeleton of the graph's outputs."""
        source, self._launch = _built(graph, signature, target)
        self._target, self._members_per_program = target, source.members_per_program
        self._most_programs = source.most_programs or 2**31 - 1
        self._constants = [to_device(a, target.device) for a in source.constants]
        self._constant_addresses = [target.address(a) for a in self._constants]
        self._scratch_sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in source.scratch]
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
        self._run(arguments.words, addresses, members)
        words = [members > 1] * (2 * len(addresses))
        words[::2] = addresses
        memory = [blocks[block] for block, _ in self._places]
        return Results(self._form, members, self._target.device, memory, words)

    def _run(self, words: list, results: list[int], members: int) -> None:
        # Scratch memory goes back to the pool at once: only later work on this stream can get it.
        scratch = [self._target.allocate(size * members) for size in self._scratch_sizes]
        outputs = [*results, *[block.ptr for block in scratch]] if scratch else results
        programs = min(-(-members // self._members_per_program), self._most_programs)
        self._launch(programs, *words, *self._constant_addresses, *outputs, members)

    def bound(self, steps: Sequence[int], members: int, shape: Shape) -> Callable[..., Array]:
        """This kernel of arrays with one result, as a function of arrays of one known layout.

        It returns None, and does nothing, if they are misaligned or their GPU is not current.
        """
        cupy, device, dtype = (
            namespace(self._target.device),
            self._target.device,
            self._form.signature[0][2],
        )
        empty, current_device, run = cupy.ndarray, cupy.cuda.runtime.getDevice, self._run

        def call(arrays: Sequence[Array]) -> Array:
            words: list[int] = []
            bits = 0
            for a, step in zip(arrays, steps):
                address = a.data.ptr
                words += (address, step)
                bits |= address
            if bits % 16 or current_device() != device:
                return None
            result = empty(shape, dtype)
            run(words, [result.data.ptr], members)
            return result

        return call
