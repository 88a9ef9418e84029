"""Tiles for members with one long side, such as 1000 x 20, which pass through the chip in strips.

A long array is a recipe for one strip of itself. A sum over the long side, or a store, runs the
recipes in a loop over the strips; everything short stays on the chip. Only the long arrays that a
loop or branch changes are kept, in scratch memory, and only by members that enter it.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ...._core.arrays import Shape
from ...ir.graph import INPUTS, Graph, Node
from ..base import Unsupported
from .emitter import Value, tl_type
from .tiles import Tiles, padded, padded_entries, typical_shape

LARGEST_MEMBER = 2**18
"""Entries in one array. One block works on a member, so beyond this cuBLAS does better."""

MOST_SCRATCH_ARRAYS = 12
"""Bounds a kernel's memory, and with it the compile time."""

_STRIP_ENTRIES, _WIDEST = 1024, 128
_SUMS, _BLOCKS = ("sum", "max", "matmul", "inner"), ("loop", "branch", "result")


class _Height(int):
    """The side of a strip, where a shape had the long side."""


def _passes(graph: Graph, length: int) -> list[tuple[list[int], list[int]]]:
    """For each pass over the strips, the nodes that come before it and the sums that it takes.

    A sum, difference or part of such sums is one too.
    """
    passes: list[tuple[list[int], list[int]]] = []
    ready: list[int] = []  # how many passes each node's value takes
    additive: set[int] = set()
    for i, node in enumerate(graph.nodes):
        stage = max((ready[j] for j in node.args), default=0)
        operands = [graph.nodes[j] for j in node.args]
        sums = node.op in _SUMS and length not in node.shape and length in operands[0].shape
        if node.op in ("add", "subtract", "real", "imag") and all(
            j in additive and ready[j] == stage and a.shape == node.shape
            for j, a in zip(node.args, operands)
        ):
            sums, stage = True, stage - 1
        if sums and node.op != "max":
            additive.add(i)
        if stage == len(passes):
            passes.append(([], []))
        passes[stage][sums].append(i)
        ready.append(stage + sums)
    return passes


class StripMining(Tiles):
    def __init__(self, graph: Graph) -> None:
        shapes = {node.shape for node in graph.walk()}
        self._length = max(max(shape, default=0) for shape in shapes)
        long = [shape for shape in shapes if self._length in shape]
        width = max(padded_entries(shape) for shape in long) // padded(self._length)
        if any(shape.count(self._length) > 1 for shape in long) or width > _WIDEST:
            raise Unsupported("its arrays have more than one long side")
        if max(map(math.prod, long)) > LARGEST_MEMBER:
            raise Unsupported(f"an array has more than {LARGEST_MEMBER} entries")
        entries = _STRIP_ENTRIES
        if any((node.op, node.dtype.char) == ("matmul", "F") for node in graph.walk()):
            entries *= 2  # it has twice the warps, and registers to spare
        self._height = _Height(max(32, entries // (2 if width == 1 else max(width, 16))))
        self._start, self._limit = "", ""
        self._strip: dict[Callable, Value] = {}
        self._homes: dict[Callable, str] = {}
        """Where the long arrays that blocks change are kept."""
        super().__init__(graph)

    def held_shape(self, shape: Shape) -> Shape:
        return tuple(self._height if n == self._length else n for n in shape)

    def product_shape(self, graph: Graph) -> Shape:
        """A strip that is wider than high keeps the layout of a tall matrix.

        Iterations in double precision are the exception: that layout makes them spill.
        """
        shape = typical_shape(graph)
        iterates = self.product_bytes == 8 and any(node.op == "loop" for node in graph.nodes)
        if len(shape) == 2 and shape[0] == self._length and not iterates:
            return (max(self._height, shape[1]), shape[1])
        return self.held_shape(shape)

    def _is_long(self, a: Any) -> bool:
        return isinstance(a, Value) and callable(a.code)

    def _recipe(self, node: Any, make: Callable[[Any], Value]) -> Value:
        """`make(node)` emits one strip, given the node with a strip's shape."""
        held = node._replace(shape=self.held_shape(node.shape))
        return Value(functools.partial(make, held), node.shape, node.dtype)

    def _now(self, a: Value) -> Value:
        """The present strip of a value."""
        if not self._is_long(a):
            return a
        if a.code not in self._strip:
            self._strip[a.code] = a.code()
        return self._strip[a.code]

    @contextlib.contextmanager
    def _each_strip(self) -> Iterator[None]:
        self._start, self._limit, self._strip = next(self.names), str(self._length), {}
        starts = f"tl.range(0, {self._length}, {self._height})"
        with self.indented(f"for {self._start} in {starts}:"):
            yield

    def inside(self, shape: Shape, axes: Iterable[int]) -> str:
        axes = list(axes)
        masks = [
            f"({self._start} + {self.index(shape, axis)} < {self._limit})"
            for axis in axes
            if shape[axis] is self._height
        ]
        return " & ".join(filter(None, [super().inside(shape, axes), *masks]))

    def offsets(self, shape: Shape) -> list[str]:
        whole = [self._length if n is self._height else n for n in shape]
        starts = [f"{self._start} + " * (n is self._height) for n in shape]
        return [
            f"({starts[axis]}{self.index(shape, axis)}) * {math.prod(whole[axis + 1 :])}"
            for axis in self.long_axes(shape)
        ]

    def load(self, pointer: str, node: Any) -> Value:
        if self._length not in node.shape:
            return super().load(pointer, node)
        return self._recipe(node, functools.partial(super().load, pointer))

    def store_all(self, stores: Sequence[tuple[str, Value]]) -> None:
        super().store_all([store for store in stores if not self._is_long(store[1])])
        if long := [store for store in stores if self._is_long(store[1])]:
            with self._each_strip():
                super().store_all([(pointer, self._now(a)) for pointer, a in long])

    def _keep(self, stores: Sequence[tuple[str, Value]]) -> None:
        """Store to scratch memory, which other threads read both before and after."""
        if stores:
            with self._each_strip():
                strips = [(pointer, self._now(a)) for pointer, a in stores]
                self.write("tl.debug_barrier()")
                super().store_all(strips)
            self.write("tl.debug_barrier()")

    def run(self, graph: Graph, argument: Callable[[Node], Value]) -> list[Any]:
        """Sums over the long side share one pass, unless one needs the other."""
        values: list[Any] = [None] * len(graph.nodes)
        for before, summed in _passes(graph, self._length):
            for i in before:
                node = graph.nodes[i]
                operands = [values[j] for j in node.args]
                values[i] = argument(node) if node.op in INPUTS else self.emit(node, operands)
            if summed:
                self._sum_up(graph, summed, values)
        return values

    def _sum_up(self, graph: Graph, summed: list[int], values: list[Any]) -> None:
        """Only the sums that are read later get a running total. The rest are their terms."""
        readers = (node for i, node in enumerate(graph.nodes) if i not in summed)
        read = {*graph.outputs, *(j for node in readers for j in node.args)}
        totals = {i: self._total(graph.nodes[i]) for i in summed if i in read}
        with self._each_strip():
            for i in summed:
                node = graph.nodes[i]
                values[i] = Tiles.emit(self, node, [self._now(values[j]) for j in node.args])
                if total := totals.get(i):
                    op = "maximum" if node.op == "max" else "add"
                    grown = self.apply(op, node.shape, node.dtype, total, values[i])
                    self.write(f"{total.code} = {grown.code}")
        for i, total in totals.items():
            values[i] = total

    def _total(self, node: Node) -> Value:
        if node.dtype.kind != "f":
            raise Unsupported(f"kernels have no sum in {node.dtype} over a long side")
        first = -math.inf if node.op == "max" else 0
        full = f"tl.full({self.sides(node.shape)}, float('{first}'), {tl_type(node.dtype)})"
        return Value(self.let(full), node.shape, node.dtype)

    def emit(self, node: Node, operands: list[Value]) -> Any:
        plain, long = super().emit, self._length in node.shape
        if node.op in (*_BLOCKS, "constant") or not (long or any(map(self._is_long, operands))):
            return plain(node, operands)
        shapes = [node.shape, *(a.shape for a in operands[:1])]
        sides = [[n for n in shape if n != 1] for shape in shapes]
        if node.op in ("slice", "concatenate", "eye") or (
            node.op == "reshape" and sides[0] != sides[1]
        ):
            raise Unsupported(f"kernels have no {node.op} of an array with a long side")
        return self._recipe(node, lambda held: plain(held, [self._now(a) for a in operands]))

    def block(self, node: Node, condition: Value, given: Sequence[Value]) -> Any:
        given, scratch = list(given), {}
        for i, a in enumerate(given[: len(node.attr[0].outputs) - (node.op == "loop")]):
            if self._is_long(a):
                self.scratch.append((a.shape, a.dtype))
                name = f"scratch{len(self.scratch) - 1}"
                scratch[i] = self.let(f"{name} + member * {math.prod(a.shape)}"), a
                given[i] = self.load(scratch[i][0], a)
                self._homes[given[i].code] = scratch[i][0]
        if len(self.scratch) > MOST_SCRATCH_ARRAYS:
            raise Unsupported("its loops change too many long arrays")
        if not scratch:
            return super().block(node, condition, given)
        with self.indented(f"if {condition.code}:"):
            self._keep(list(scratch.values()))
        limit = self.let(f"tl.where({condition.code}, {self._length}, 0)")
        results = super().block(node, condition, given)
        for i, (pointer, before) in scratch.items():
            results[i] = self._recipe(
                before, functools.partial(self._after, pointer, before, limit)
            )
        return results

    def _after(self, pointer: str, before: Value, limit: str, held: Value) -> Value:
        """A long array after a block: from scratch memory if the member entered, else as it was."""
        old, self._limit = self._now(before), limit
        new = Tiles.load(self, pointer, held)
        self._limit = str(self._length)
        return self.map(f"tl.where({limit} > 0, {{}}, {{}})", held.shape, held.dtype, new, old)

    def copy(self, a: Value) -> Value:
        return a if self._is_long(a) else super().copy(a)

    def update(self, pairs: Sequence[tuple[Value, Value]]) -> None:
        # Long ones first: their recipes read the short ones' old values.
        self._keep([(self._homes[old.code], new) for old, new in pairs if self._is_long(old)])
        super().update([(old, new) for old, new in pairs if not self._is_long(old)])

    def constant(self, array: np.ndarray, node: Node) -> Value:
        return (
            self.stored(array, node)
            if self._length in node.shape
            else super().constant(array, node)
        )
