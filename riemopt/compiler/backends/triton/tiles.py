"""One member for each Triton program: an array is a tile, and products run on the tensor cores.

A tile has the array's axes that are longer than 1, each padded to a power of two. The padding may
hold anything: whatever sums over an axis masks it first.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...._core.arrays import Array, Shape, real_dtype
from ...ir.graph import Graph, Node
from ..base import Unsupported
from .dots import LEAST_INNER_SIDE, Dot
from .emitter import Emitter, Value, length_allowance, tl_type

LARGEST_TILE_BYTES = 2**17
"""A padded array larger than this does not stay on the chip."""

MOST_MULTIPLICATIONS = 2**23
"""In all the padded products of a kernel's text. Bounds the compile time."""


def padded(n: int) -> int:
    return 1 << (n - 1).bit_length()


def padded_entries(shape: Shape) -> int:
    return math.prod(map(padded, shape))


def _check_fits(shape: Shape, dtype: np.dtype) -> None:
    if 0 in shape or padded_entries(shape) * dtype.itemsize > LARGEST_TILE_BYTES:
        raise Unsupported(f"a {dtype} array of shape {shape} does not fit on the chip")


def typical_shape(graph: Graph) -> Shape:
    """That of the largest result, or where all are scalars, of the largest argument."""
    results = [graph.nodes[i].shape for i in graph.outputs]
    return max(
        results if any(results) else [node.shape for node in graph.nodes], key=padded_entries
    )


def _warps(point: Shape, largest: Shape) -> int:
    """Warps talk through shared memory, so few are best: one for each 16 columns of the point,
    or as many as keep a long point or larger data in registers."""
    columns = padded(min(point)) if len(point) == 2 else 1
    entries = padded_entries(point) // (2 if columns >= 64 else 1)
    if 1 < columns < LEAST_INNER_SIDE:  # products pad them
        entries *= LEAST_INNER_SIDE // columns
    if padded_entries(largest) > padded_entries(point):
        entries = padded_entries(largest)
    return min(8, max(1, columns // 16, entries // 1024))


class Tiles(Emitter):
    most_lines: float = 5500

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        held = [(node.shape, node.dtype) for node in graph.walk()]
        for shape, dtype in held:
            _check_fits(shape, dtype)
        allowance = length_allowance(graph.walk())
        self.most_lines *= allowance
        self._multiplications_left = MOST_MULTIPLICATIONS * allowance
        products = [node for node in graph.walk() if node.op == "matmul"]
        self.product_bytes = max((real_dtype(a.dtype).itemsize for a in products), default=0)
        point = typical_shape(graph)
        self.warps = _warps(point, max((shape for shape, _ in held), key=padded_entries))
        if any(a.dtype.kind == "c" for a in products):  # each is a real one of twice the rows
            self.warps = min(8, 2 * self.warps)
        self.share_out_if_brief(graph)
        # Tensor cores contract along rows for free. With tall matrices held transposed, xᵀy and
        # a x both do, but that wastes half of each product if there are under 16 columns.
        self._reversed = len(point) == 2 and point[0] >= point[1] > 8

    def long_axes(self, shape: Shape) -> list[int]:
        """The array's axes that its tile has, in the tile's order."""
        axes = [axis for axis, n in enumerate(shape) if n != 1]
        return axes[::-1] if self._reversed else axes

    def sides(self, shape: Shape) -> list[int]:
        return [padded(shape[axis]) for axis in self.long_axes(shape)]

    def _placed(self, code: str, axes: Sequence[int], shape: Shape) -> str:
        """A tile with these axes of `shape`, ready to broadcast against one with all of them."""
        whole = self.long_axes(shape)
        if not axes or list(axes) == whole:
            return code
        return f"{code}[{', '.join(':' if axis in axes else 'None' for axis in whole)}]"

    def index(self, shape: Shape, axis: int) -> str:
        return self._placed(f"tl.arange(0, {padded(shape[axis])})", [axis], shape)

    def inside(self, shape: Shape, axes: Iterable[int]) -> str:
        """The mask of the entries that are not padding along these axes; empty if all are."""
        ragged = [axis for axis in axes if shape[axis] != padded(shape[axis])]
        return " & ".join(f"({self.index(shape, axis)} < {shape[axis]})" for axis in ragged)

    def offsets(self, shape: Shape) -> list[str]:
        """Terms that add up to each entry's place in a C-ordered array."""
        axes = self.long_axes(shape)
        return [f"{self.index(shape, i)} * {math.prod(shape[i + 1 :])}" for i in axes]

    def _access(self, pointer: str, a: Node | Value) -> tuple[str, str]:
        """Addresses and their mask. A complex array has a last axis for its two parts."""
        offsets = " + ".join(self.offsets(a.shape)) or "0"
        mask = self.inside(a.shape, range(len(a.shape)))
        if a.dtype.kind != "c":
            return f"{pointer} + ({offsets})", mask
        if self.sides(a.shape):
            offsets, mask = f"tl.expand_dims({offsets}, -1)", mask and f"tl.expand_dims({mask}, -1)"
        return f"{pointer} + (2 * ({offsets}) + tl.arange(0, 2))", mask

    def load(self, pointer: str, node: Any) -> Value:
        addresses, mask = self._access(pointer, node)
        code = self.let(f"tl.load({addresses}, {mask}, 0)" if mask else f"tl.load({addresses})")
        if self.sides(node.shape) and real_dtype(node.dtype).itemsize < self.product_bytes:
            # Triton lays out a product for the narrowest load that feeds it, which fails in
            # float64. A sum of one term hides the load.
            code = self.let(f"tl.sum(tl.expand_dims({code}, -1), -1).to({code}.dtype)")
        if node.dtype.kind != "c":
            return Value(code, node.shape, node.dtype)
        parts = [self.let(f"tl.split({code})[{i}]") for i in (0, 1)]
        halves = tuple(Value(part, node.shape, real_dtype(node.dtype)) for part in parts)
        return Value(halves, node.shape, node.dtype)

    def store(self, pointer: str, a: Value) -> None:
        addresses, mask = self._access(pointer, a)
        code = f"tl.join({a.code[0].code}, {a.code[1].code})" if a.dtype.kind == "c" else a.code
        self.write(f"tl.store({addresses}, {code}, {mask or None})")

    def number(self, name: str, node: Node) -> Value:
        return Value(name, (), node.dtype)

    def constant(self, array: np.ndarray, node: Node) -> Value:
        if array.size == 1:
            code = self.scalar(array.item(), node.dtype)
        elif not array.any():
            code = f"tl.zeros({self.sides(node.shape)}, {tl_type(node.dtype)})"
        elif array.ndim == 1 and (array == np.arange(len(array))).all():
            code = f"{self.index(node.shape, 0)}.to({tl_type(node.dtype)})"
        elif array.ndim == 2 and min(array.shape) > 1 and (array == np.eye(*array.shape)).all():
            row, column = (self.index(node.shape, axis) for axis in (0, 1))
            code = f"({row} == {column}).to({tl_type(node.dtype)})"
        else:
            self.constants.append(array)
            return self.load(f"constant{len(self.constants) - 1}", node)
        return Value(self.let(code), node.shape, node.dtype)

    def map(self, template: str, shape: Shape, dtype: np.dtype, *operands: Value) -> Value:
        codes = [self._placed(a.code, self.long_axes(a.shape), shape) for a in operands]
        return Value(self.let(template.format(*codes)), shape, dtype)

    def _masked(self, a: Value, axes: Iterable[int], fill: float = 0) -> Value:
        mask = self.inside(a.shape, axes)
        code = f"tl.where({mask}, {a.code}, {self.scalar(fill, a.dtype)})"
        return a._replace(code=self.let(code)) if mask else a

    def _reduced(self, function: str, code: str, shape: Shape, axes: Sequence[int]) -> str:
        places = [i for i, axis in enumerate(self.long_axes(shape)) if axis in axes]
        if places and len(places) == len(self.long_axes(shape)):
            return self.let(f"{function}({code})")
        for place in reversed(places):
            code = self.let(f"{function}({code}, {place})")
        return code

    def emit_sum(self, node: Node, a: Value) -> Value:
        if node.dtype.itemsize < 4:
            raise Unsupported(f"kernels have no sum in {node.dtype}")
        terms = self._masked(a, node.attr).code
        if node.dtype.kind == "f":
            # Or a thread adds its own product unrounded to the others' rounded ones. Threads then
            # hold different sums, and may part ways at a branch. A plain 0 would be dropped.
            terms = self.let(f"{terms} + (members < 0).to({tl_type(node.dtype)})")
        code = self._reduced("tl.sum", terms, a.shape, node.attr)
        return Value(code, node.shape, node.dtype)

    def emit_max(self, node: Node, a: Value) -> Value:
        if node.dtype.kind != "f":
            raise Unsupported(f"kernels have no max of {node.dtype}")
        code = self._masked(a, node.attr, -math.inf).code
        largest = self._reduced("tl.max", code, a.shape, node.attr)  # which skips NaN
        spoiled = self._reduced("tl.max", f"({code} != {code}).to(tl.int32)", a.shape, node.attr)
        code = f"tl.where({spoiled} > 0, {self.scalar(math.nan, a.dtype)}, {largest})"
        return Value(self.let(code), node.shape, node.dtype)

    def emit_matmul(self, node: Node, a: Value, b: Value) -> Value:
        rank = len(node.shape)
        self._multiplications_left -= padded_entries(node.shape) * padded(a.shape[-1])
        if self._multiplications_left < 0:
            raise Unsupported("its matrix products are too large for one kernel")
        if rank == 2 and node.dtype.kind in "fc" and min(*a.shape, *b.shape) > 1:
            return self._dot(node, a, b)
        shape = (*node.shape[:-1], a.shape[-1], b.shape[-1])
        _check_fits(shape, node.dtype)
        a, b = a._replace(shape=(*a.shape, 1)), b._replace(shape=(*b.shape[:-2], 1, *b.shape[-2:]))
        terms = self.apply("multiply", shape, node.dtype, a, b)
        return self.emit_sum(node._replace(attr=(rank - 1,)), terms)

    def _dot(self, node: Node, a: Value, b: Value) -> Value:
        dtype, pairs = real_dtype(node.dtype), node.dtype.kind == "c"
        operands = [
            [self._masked(part, [axis]).code for part in (x.code if pairs else [x])]
            for x, axis in ((a, 1), (b, 0))
        ]
        left, right = operands[::-1] if self._reversed else operands
        rows, columns = self.sides(node.shape)
        rough = node.attr == "rough"
        dot = Dot(self.let, rows, padded(b.shape[0]), columns, dtype, rough, self.warps)
        if not pairs:
            return Value(dot.real(*left, *right), node.shape, dtype)
        parts = tuple(Value(code, node.shape, dtype) for code in dot.complex(left, right))
        return Value(parts, node.shape, node.dtype)

    def emit_transpose(self, node: Node, a: Value) -> Value:
        axes = self.long_axes(a.shape)
        order = [axes.index(node.attr[axis]) for axis in self.long_axes(node.shape)]
        code = a.code if order == sorted(order) else self.let(f"tl.permute({a.code}, {order})")
        return Value(code, node.shape, node.dtype)

    def emit_reshape(self, node: Node, a: Value) -> Value:
        before, after = ([n for n in shape if n != 1] for shape in (a.shape, node.shape))
        if before == after:
            return a._replace(shape=node.shape)
        # Where each entry of the result lies in the flattened tile, padding and all.
        order = slice(None, None, -1 if self._reversed else 1)
        places: Array = np.ravel_multi_index(np.indices(before)[order], self.sides(a.shape))
        places = np.pad(places.reshape(after), [(0, padded(n) - n) for n in after])
        places = (places.T if self._reversed else places).astype(np.int32).ravel()
        flat = f"tl.reshape({a.code}, [{math.prod(self.sides(a.shape))}])"
        if not np.array_equal(places, np.arange(math.prod(self.sides(a.shape)))):
            index = self.constant(places, node._replace(shape=places.shape, dtype=places.dtype))
            flat = f"tl.gather({flat}, {index.code}, 0)"
        return Value(
            self.let(f"tl.reshape({flat}, {self.sides(node.shape)})"), node.shape, node.dtype
        )

    def emit_broadcast(self, node: Node, a: Value) -> Value:
        if not self.sides(node.shape):
            return a._replace(shape=node.shape)
        return self.map(f"tl.broadcast_to({{}}, {self.sides(node.shape)})", node.shape, a.dtype, a)

    def _gathered(self, a: Value, axis: int, span: range) -> Value:
        """Entries `span` along an axis. Those outside of the array come out as anything."""
        shape = (*a.shape[:axis], len(span), *a.shape[axis + 1 :])
        if span == range(a.shape[axis]) or a.shape[axis] == 1:
            return a
        if len(span) == 1:
            return self._picked(a, axis, span.start)
        index = f"{span.start} + {span.step} * {self.index(shape, axis)}"
        index = f"tl.minimum(tl.maximum({index}, 0), {a.shape[axis] - 1})"
        index = f"tl.broadcast_to({index}, {self.sides(shape)})"
        code = f"tl.gather({a.code}, {index}, {self.long_axes(shape).index(axis)})"
        return Value(self.let(code), shape, a.dtype)

    def _picked(self, a: Value, axis: int, place: int | str) -> Value:
        code = f"tl.where({self.index(a.shape, axis)} == {place}, {a.code}, 0)"
        code = f"{self._reduced('tl.sum', code, a.shape, [axis])}.to({tl_type(a.dtype)})"
        return Value(self.let(code), (*a.shape[:axis], 1, *a.shape[axis + 1 :]), a.dtype)

    def emit_take(self, node: Node, a: Value, index: Value) -> Value:
        if index.shape != (1,):
            raise Unsupported("tiles take one row at a time")
        return self._picked(a, 0, index.code) if a.shape[0] > 1 else a

    def emit_slice(self, node: Node, a: Value) -> Value:
        for axis, span in enumerate(node.attr):
            a = self._gathered(a, axis, span)
        return a

    def emit_concatenate(self, node: Node, *parts: Value) -> Value:
        axis, start, whole = node.attr, 0, parts[0]
        for part in parts:
            moved = self._gathered(part, axis, range(-start, node.shape[axis] - start))
            choice = f"tl.where({self.index(node.shape, axis)} < {start}, {{}}, {{}})"
            whole = self.map(choice, node.shape, node.dtype, whole, moved) if start else moved
            start += part.shape[axis]
        return whole
