"""One member for each Triton program: an array is a tile, and products run on the tensor cores.

A tile has the array's axes that are longer than 1, each padded to a power of two. The padding may
hold anything: whatever sums over an axis masks it first.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ..arrays import Shape
from .emitter import Emitter, Unsupported, Value, tl_type
from .graph import Graph, Node

LARGEST_TILE_BYTES = 2**17
"""A padded array larger than this does not stay on the chip."""

_LEAST_INNER_SIDE = 16  # of tl.dot in Triton 3.6


def _padded(n: int) -> int:
    return 1 << (n - 1).bit_length()


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, n in enumerate(shape) if n != 1]


def _sides(shape: Shape) -> list[int]:
    return [_padded(n) for n in shape if n != 1]


def _tile_bytes(shape: Shape, dtype: np.dtype) -> int:
    return math.prod(_sides(shape)) * dtype.itemsize


def _placed(code: str, axes: Sequence[int], shape: Shape) -> str:
    """A tile with these axes of `shape`, made ready to broadcast against one with all of them."""
    if not axes or list(axes) == _long_axes(shape):
        return code
    return f"{code}[{', '.join(':' if axis in axes else 'None' for axis in _long_axes(shape))}]"


def _index(shape: Shape, axis: int) -> str:
    return _placed(f"tl.arange(0, {_padded(shape[axis])})", [axis], shape)


def _inside(shape: Shape, axes: Iterable[int]) -> str:
    """The mask of the entries that are not padding along these axes; empty if all are."""
    ragged = [axis for axis in axes if shape[axis] != _padded(shape[axis])]
    return " & ".join(f"({_index(shape, axis)} < {shape[axis]})" for axis in ragged)


def _access(pointer: str, shape: Shape) -> tuple[str, str]:
    """The addresses of a C-ordered array, and their mask."""
    offsets = [f"{_index(shape, i)} * {math.prod(shape[i + 1 :])}" for i in _long_axes(shape)]
    return " + ".join([pointer, *offsets]), _inside(shape, range(len(shape)))


def choose_warps(nodes: Sequence[Node]) -> int:
    """As few as hold the member in registers, since more must talk through shared memory."""
    held = max(_tile_bytes(node.shape, node.dtype) for node in nodes)
    computed = [_tile_bytes(node.shape, node.dtype) for node in nodes if node.op == "result"]
    return min(16, _padded(max(1, held // 8192, max(computed, default=0) // 4096)))


class Tiles(Emitter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        nodes = graph.walk()
        for node in nodes:
            self._check_fits(node.shape, node.dtype)
        self.warps = choose_warps(nodes)

    @staticmethod
    def _check_fits(shape: Shape, dtype: np.dtype) -> None:
        if 0 in shape or _tile_bytes(shape, dtype) > LARGEST_TILE_BYTES:
            raise Unsupported(f"a {dtype} array of shape {shape} does not fit on the chip")

    def prologue(self) -> None:
        self.write("member = tl.program_id(0).to(tl.int64)")

    def any_member(self, flags: str) -> str:
        return flags

    def load(self, pointer: str, node: Node) -> Value:
        addresses, mask = _access(pointer, node.shape)
        code = f"tl.load({addresses}, {mask}, 0)" if mask else f"tl.load({addresses})"
        return Value(self.let(code), node.shape, node.dtype)

    def store(self, pointer: str, a: Value) -> None:
        addresses, mask = _access(pointer, a.shape)
        self.write(f"tl.store({addresses}, {a.code}, {mask or None})")

    def number(self, name: str, node: Node) -> Value:
        return Value(name, (), node.dtype)

    def constant(self, array: np.ndarray, node: Node) -> Value:
        if array.size == 1:
            code = self.scalar(array.item(), node.dtype)
        elif array.ndim == 2 and min(array.shape) > 1 and (array == np.eye(*array.shape)).all():
            code = f"({_index(node.shape, 0)} == {_index(node.shape, 1)}).to({tl_type(node.dtype)})"
        else:
            self.constants.append(array)
            return self.load(f"constant{len(self.constants) - 1}", node)
        return Value(self.let(code), node.shape, node.dtype)

    def map(self, template: str, shape: Shape, dtype: np.dtype, *operands: Value) -> Value:
        codes = [_placed(a.code, _long_axes(a.shape), shape) for a in operands]
        return Value(self.let(template.format(*codes)), shape, dtype)

    def _masked(self, a: Value, axes: Iterable[int], fill: float = 0) -> Value:
        mask = _inside(a.shape, axes)
        code = f"tl.where({mask}, {a.code}, {self.scalar(fill, a.dtype)})"
        return a._replace(code=self.let(code)) if mask else a

    def _reduced(self, function: str, code: str, shape: Shape, axes: Sequence[int]) -> str:
        places = [i for i, axis in enumerate(_long_axes(shape)) if axis in axes]
        if places and len(places) == len(_long_axes(shape)):
            return self.let(f"{function}({code})")
        for place in reversed(places):
            code = self.let(f"{function}({code}, {place})")
        return code

    def emit_sum(self, node: Node, a: Value) -> Value:
        if node.dtype.itemsize < 4:
            raise Unsupported(f"kernels have no sum in {node.dtype}")
        code = self._reduced("tl.sum", self._masked(a, node.attr).code, a.shape, node.attr)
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
        if rank == 2 and node.dtype.kind == "f" and min(*a.shape, *b.shape) > 1:
            left, right = self._masked(a, [1]).code, self._masked(b, [0]).code
            return Value(self._dot(left, right, _padded(b.shape[0]), node), node.shape, node.dtype)
        shape = (*node.shape[:-1], a.shape[-1], b.shape[-1])
        self._check_fits(shape, node.dtype)
        a, b = a._replace(shape=(*a.shape, 1)), b._replace(shape=(*b.shape[:-2], 1, *b.shape[-2:]))
        terms = self.apply("multiply", shape, node.dtype, a, b)
        return self.emit_sum(node._replace(attr=(rank - 1,)), terms)

    def _dot(self, left: str, right: str, inner: int, node: Node) -> str:
        rows, columns = _sides(node.shape)
        while inner < _LEAST_INNER_SIDE:
            inner *= 2
            left = self.let(f"tl.join({left}, tl.zeros_like({left})).reshape({rows}, {inner})")
            right = f"tl.join({right}, tl.zeros_like({right})).permute(0, 2, 1)"
            right = self.let(f"{right}.reshape({inner}, {columns})")
        precision = "tf32x3" if node.dtype.char == "f" else "ieee"
        options = f"input_precision='{precision}', out_dtype={tl_type(node.dtype)}"
        return self.let(f"tl.dot({left}, {right}, {options})")

    def emit_transpose(self, node: Node, a: Value) -> Value:
        axes = _long_axes(a.shape)
        order = [axes.index(axis) for axis in node.attr if axis in axes]
        code = a.code if order == sorted(order) else self.let(f"tl.permute({a.code}, {order})")
        return Value(code, node.shape, node.dtype)

    def emit_reshape(self, node: Node, a: Value) -> Value:
        before, after = ([n for n in shape if n != 1] for shape in (a.shape, node.shape))
        if before == after:
            return a._replace(shape=node.shape)
        # Where each entry of the result lies in the flattened tile, padding and all.
        places = np.ravel_multi_index(np.indices(before), _sides(a.shape)).reshape(after)
        places = np.pad(places, [(0, _padded(n) - n) for n in after]).astype(np.int32).ravel()
        flat = f"tl.reshape({a.code}, [{math.prod(_sides(a.shape))}])"
        if not np.array_equal(places, np.arange(math.prod(_sides(a.shape)))):
            index = self.constant(places, node._replace(shape=places.shape, dtype=places.dtype))
            flat = f"tl.gather({flat}, {index.code}, 0)"
        return Value(self.let(f"tl.reshape({flat}, {_sides(node.shape)})"), node.shape, node.dtype)

    def emit_broadcast(self, node: Node, a: Value) -> Value:
        if not _sides(node.shape):
            return a._replace(shape=node.shape)
        return self.map(f"tl.broadcast_to({{}}, {_sides(node.shape)})", node.shape, a.dtype, a)

    def _gathered(self, a: Value, axis: int, span: range) -> Value:
        """Entries `span` along an axis. Those outside of the array come out as anything."""
        shape = (*a.shape[:axis], len(span), *a.shape[axis + 1 :])
        if span == range(a.shape[axis]) or a.shape[axis] == 1:
            return a
        if len(span) == 1:
            code = f"tl.where({_index(a.shape, axis)} == {span.start}, {a.code}, 0)"
            code = self._reduced("tl.sum", code, a.shape, [axis])
            return Value(self.let(f"{code}.to({tl_type(a.dtype)})"), shape, a.dtype)
        index = f"{span.start} + {span.step} * {_index(shape, axis)}"
        index = f"tl.minimum(tl.maximum({index}, 0), {a.shape[axis] - 1})"
        index = f"tl.broadcast_to({index}, {_sides(shape)})"
        code = f"tl.gather({a.code}, {index}, {_long_axes(shape).index(axis)})"
        return Value(self.let(code), shape, a.dtype)

    def emit_slice(self, node: Node, a: Value) -> Value:
        for axis, span in enumerate(node.attr):
            a = self._gathered(a, axis, span)
        return a

    def emit_concatenate(self, node: Node, *parts: Value) -> Value:
        axis, start, whole = node.attr, 0, parts[0]
        for part in parts:
            moved = self._gathered(part, axis, range(-start, node.shape[axis] - start))
            choice = f"tl.where({_index(node.shape, axis)} < {start}, {{}}, {{}})"
            whole = self.map(choice, node.shape, node.dtype, whole, moved) if start else moved
            start += part.shape[axis]
        return whole
