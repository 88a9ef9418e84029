"""One member for each GPU thread: every entry of a tiny array is a variable of its own."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ...._core.arrays import Shape, real_dtype
from ...ir.graph import Graph, Node
from ...ir.operations import as_slice
from ..base import Unsupported
from .emitter import Emitter, Value, length_allowance
from .tiles import padded

LARGEST_ARRAY, LARGEST_PRODUCT_BYTES = 49, 256
"""Real entries in one value, and its bytes where there are products: a thread's registers."""

LARGEST_PROGRAM = 8000
"""Entries over all values, counting those of products by their terms. Bounds the compile time."""

_LEAST_JOINED = 5


def _shift(names: list[str]) -> list[str]:
    return [f"{name} = {following}" for name, following in zip(names, names[1:])]


def fits_a_thread(nodes: Sequence[Node]) -> bool:
    sizes = [math.prod(node.shape) for node in nodes]
    terms = sum(size * max(node.shape) for size, node in zip(sizes, nodes) if node.op == "matmul")
    reals = max(size * (1 + (node.dtype.kind == "c")) for size, node in zip(sizes, nodes))
    heaviest = max(size * node.dtype.itemsize for size, node in zip(sizes, nodes))
    short = sum(sizes) + terms <= LARGEST_PROGRAM * length_allowance(nodes)
    small = min(sizes) > 0 and reals <= LARGEST_ARRAY and short
    return small and (not terms or heaviest <= LARGEST_PRODUCT_BYTES)


class Threads(Emitter):
    members_per_program = 32
    lanes = "[32]"
    place = "lane"

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        if not fits_a_thread(graph.walk()):
            raise Unsupported("a member is too large for one thread")
        self.share_out_if_brief(graph)

    def name_members(self) -> None:
        self.write("lane = first + tl.arange(0, 32)")
        self.write("inside = lane < members")
        self.write("member = tl.minimum(lane, members - 1)")
        self.active = "inside"

    def any_member(self, flags: str) -> str:
        return f"tl.max({flags}.to(tl.int32)) > 0"

    def _entries(self, shape: Shape, dtype: np.dtype, entry: Callable[[Shape], str]) -> Value:
        names = [self.let(entry(index)) for index in np.ndindex(shape)]
        return Value(np.array(names, object).reshape(shape), shape, dtype)

    def _walk(self, pointer: str, count: int, statements: Callable[[str], list[str]]) -> None:
        """Run the statements on `count` successive addresses, in a loop that LLVM unrolls.

        Triton's coalescing pass searches the whole program for each access whose address is not a
        loop variable, which takes it ten seconds for a solver.
        """
        address, left = self.let(pointer), self.let(str(count))
        self.write(f"while {left} > 0:")
        for statement in (*statements(address), f"{address} += 1", f"{left} -= 1"):
            self.write(f"    {statement}")

    def load(self, pointer: str, node: Node) -> Value:
        if node.dtype.kind == "c":
            pairs = self.load(
                pointer, node._replace(shape=(*node.shape, 2), dtype=real_dtype(node.dtype))
            )
            parts = tuple(Value(pairs.code[..., i], node.shape, pairs.dtype) for i in (0, 1))
            return Value(parts, node.shape, node.dtype)
        a = self.constant(np.zeros(node.shape, node.dtype), node)
        names = list(a.code.flat)
        self._walk(pointer, len(names), lambda at: [*_shift(names), f"{names[-1]} = tl.load({at})"])
        return a

    def store(self, pointer: str, a: Value) -> None:
        parts = a.code if a.dtype.kind == "c" else [a]
        names = list(np.stack([part.code for part in parts], axis=-1).flat)
        if len(names) < _LEAST_JOINED:
            names = list(self.copy(Value(np.array(names, object), (len(names),), a.dtype)).code)
            store = f"tl.store({{}}, {names[0]}, inside)"
            return self._walk(pointer, len(names), lambda at: [store.format(at), *_shift(names)])
        # As rows of one tile, so that neighbouring threads write neighbouring addresses.
        side = padded(len(names))
        level = names + names[-1:] * (side - len(names))
        while (half := len(level) // 2) > 0:  # each join adds the next lower bit of the column
            level = [self.let(f"tl.join({x}, {y})") for x, y in zip(level[:half], level[half:])]
        rows, columns = f"{level[0]}.reshape(32, {side})", f"tl.arange(0, {side})[None, :]"
        mask = f"inside[:, None] & ({columns} < {len(names)})"
        self.write(f"tl.store({pointer}[:, None] + {columns}, {rows}, {mask})")

    def number(self, name: str, node: Node) -> Value:
        return self._entries((), node.dtype, lambda _: f"tl.broadcast_to({name}, [32])")

    def constant(self, array: np.ndarray, node: Node) -> Value:
        return self._entries(node.shape, node.dtype, lambda i: self.scalar(array[i], node.dtype))

    def map(self, template: str, shape: Shape, dtype: np.dtype, *operands: Value) -> Value:
        names = [np.broadcast_to(a.code, shape) for a in operands]
        return self._entries(shape, dtype, lambda i: template.format(*(n[i] for n in names)))

    def _fold(self, op: str, node: Node, terms: np.ndarray) -> Value:
        """Combine along the first axis."""
        parts = [Value(terms[i, ...], node.shape, node.dtype) for i in range(len(terms))]
        return functools.reduce(lambda a, b: self.apply(op, node.shape, node.dtype, a, b), parts)

    def _reduce(self, op: str, node: Node, a: Value) -> Value:
        leading = np.moveaxis(a.code, node.attr, range(len(node.attr)))
        return self._fold(op, node, leading.reshape(-1, *node.shape))

    def emit_sum(self, node: Node, a: Value) -> Value:
        return self._reduce("add", node, a)

    def emit_max(self, node: Node, a: Value) -> Value:
        return self._reduce("maximum", node, a)

    def emit_matmul(self, node: Node, a: Value, b: Value) -> Value:
        if node.dtype.kind == "b":
            raise Unsupported("kernels have no product of boolean matrices")
        left, right = np.broadcast_arrays(a.code[..., :, None, :], b.code.mT[..., None, :, :])

        def entry(i: Shape) -> str:
            return " + ".join(f"{x} * {y}" for x, y in zip(left[i], right[i]))

        return self._entries(node.shape, node.dtype, entry)

    def emit_transpose(self, node: Node, a: Value) -> Value:
        return Value(a.code.transpose(node.attr), node.shape, node.dtype)

    def emit_reshape(self, node: Node, a: Value) -> Value:
        return Value(a.code.reshape(node.shape), node.shape, node.dtype)

    def emit_broadcast(self, node: Node, a: Value) -> Value:
        return Value(np.broadcast_to(a.code, node.shape), node.shape, node.dtype)

    def emit_slice(self, node: Node, a: Value) -> Value:
        return Value(a.code[tuple(map(as_slice, node.attr))], node.shape, node.dtype)

    def emit_concatenate(self, node: Node, *parts: Value) -> Value:
        return Value(np.concatenate([a.code for a in parts], node.attr), node.shape, node.dtype)
