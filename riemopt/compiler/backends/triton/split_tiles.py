"""Tiles for sides just above a power of two, which padding would nearly double.

Such a side is cut in two, 33 into 32 and 1, so an array is a grid of tiles. Its `code` is the grid
of their variables.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...._core.arrays import Shape, real_dtype
from ...ir.graph import Graph, Node
from ..base import Unsupported
from .dots import WHOLE_PRODUCTS_FROM
from .emitter import Value
from .tiles import Tiles, padded, typical_shape

_LEAST_PIECE, _MOST_REST = 16, 0.25


class _Side(int):
    """A side of a piece, with the entries of the whole side that it holds."""

    span: slice
    whole: int

    def __new__(cls, start: int, stop: int, whole: int) -> "_Side":
        side = super().__new__(cls, stop - start)
        side.span, side.whole = slice(start, stop), whole
        return side


def _cut(n: int) -> list[_Side]:
    first = padded(n) // 2
    if first >= _LEAST_PIECE and n - first <= _MOST_REST * first:
        return [_Side(0, first, n), _Side(first, n, n)]
    return [_Side(0, n, n)]


def is_cut(shape: Shape) -> bool:
    return any(type(n) is not _Side and len(_cut(n)) > 1 for n in shape)


def first_piece(shape: Shape) -> Shape:
    return tuple(int(_cut(n)[0]) for n in shape)


def _grid(shape: Shape) -> Shape:
    return tuple(len(_cut(n)) for n in shape)


def _piece(a: Any, index: Shape) -> Any:
    """That piece of a node or a value, which broadcasts as the whole does."""
    sides = [_cut(n) for n in a.shape]
    index = tuple(min(i, len(own) - 1) for i, own in zip(index[len(index) - len(sides) :], sides))
    piece = a._replace(shape=tuple(own[i] for i, own in zip(index, sides)))
    if isinstance(a, Node) or not is_cut(a.shape):
        return piece
    if a.dtype.kind == "c":
        return piece._replace(code=tuple(_piece(part, index) for part in a.code))
    return piece._replace(code=a.code[index])


def _joined(shape: Shape, make: Callable[[Shape], Value]) -> Value:
    """The value whose piece at each index is `make(index)`."""
    pieces = [make(index) for index in np.ndindex(_grid(shape))]

    def join(parts: list[Value]) -> Value:
        codes = np.array([a.code for a in parts], object).reshape(_grid(shape))
        return Value(codes if is_cut(shape) else parts[0].code, shape, parts[0].dtype)

    if pieces[0].dtype.kind != "c":
        return join(pieces)
    return Value(tuple(join([a.code[i] for a in pieces]) for i in (0, 1)), shape, pieces[0].dtype)


class SplitTiles(Tiles):
    most_lines = 2500

    def held_shape(self, shape: Shape) -> Shape:
        return first_piece(shape)

    def stacks_parts(self, product: Node) -> bool:
        return product.dtype.kind == "c" and min(first_piece(product.shape)) >= WHOLE_PRODUCTS_FROM

    def product_shape(self, graph: Graph) -> Shape:
        return first_piece(typical_shape(graph))

    def offsets(self, shape: Shape) -> list[str]:
        wholes = [getattr(n, "whole", n) for n in shape]
        strides = [math.prod(wholes[axis + 1 :]) for axis in range(len(shape))]
        start = sum(n.span.start * step for n, step in zip(shape, strides) if type(n) is _Side)
        steps = [f"{self.index(shape, axis)} * {strides[axis]}" for axis in self.long_axes(shape)]
        return [str(start), *steps]

    def load(self, pointer: str, node: Any) -> Value:
        if not is_cut(node.shape):
            return super().load(pointer, node)
        return _joined(node.shape, lambda index: self.load(pointer, _piece(node, index)))

    def store(self, pointer: str, a: Value) -> None:
        for index in np.ndindex(_grid(a.shape)):
            super().store(pointer, _piece(a, index))

    def constant(self, array: np.ndarray, node: Node) -> Value:
        def make(index: Shape) -> Value:
            own = array[(*(n.span for n in _piece(node, index).shape), ...)].copy()
            shape = tuple(_Side(0, n, n) for n in own.shape)
            return Tiles.constant(self, own, node._replace(shape=shape))

        return _joined(node.shape, make)

    def map(self, template: str, shape: Shape, dtype: np.dtype, *operands: Value) -> Value:
        if not is_cut(shape):
            return super().map(template, shape, dtype, *operands)
        result = Node("", (), None, shape, dtype)

        def make(index: Shape) -> Value:
            pieces = (_piece(a, index) for a in operands)
            return self.map(template, _piece(result, index).shape, dtype, *pieces)

        return _joined(shape, make)

    def emit(self, node: Node, operands: list[Value]) -> Any:
        rule = getattr(self, f"_cut_{node.op}", None)
        if rule is None or not any(map(is_cut, (node.shape, *(a.shape for a in operands)))):
            return super().emit(node, operands)
        return _joined(node.shape, lambda index: rule(_piece(node, index), index, *operands))

    # Each rule emits the piece of the result that `node` and `index` describe.

    def _folded(self, op: str, terms: Iterable[Value]) -> Value:
        def combine(a: Value, b: Value) -> Value:
            if a.dtype.kind == "c":
                return a._replace(code=tuple(map(combine, a.code, b.code)))
            return self.apply(op, a.shape, a.dtype, a, b)

        return functools.reduce(combine, terms)

    def _cut_sum(self, node: Node, index: Shape, a: Value) -> Value:
        kept = [axis for axis in range(len(a.shape)) if axis not in node.attr]
        places = [i for i in np.ndindex(_grid(a.shape)) if tuple(i[axis] for axis in kept) == index]
        terms = (self.emit(node, [_piece(a, i)]) for i in places)
        return self._folded("maximum" if node.op == "max" else "add", terms)

    _cut_max = _cut_sum

    def _cut_inner(self, node: Node, _: Shape, u: Value, v: Value) -> Value:
        places = np.ndindex(_grid(u.shape))
        return self._folded("add", (self.emit(node, [_piece(u, i), _piece(v, i)]) for i in places))

    def _cut_matmul(self, node: Node, index: Shape, a: Value, b: Value) -> Value:
        *stack, row, column = index
        return self._folded(
            "add",
            (
                self._product(node, _piece(a, (*stack, row, i)), _piece(b, (*stack, i, column)))
                for i in range(_grid(a.shape)[-1])
            ),
        )

    def _product(self, node: Node, a: Value, b: Value) -> Value:
        if node.dtype.kind != "c" or min(*a.shape, *b.shape) >= WHOLE_PRODUCTS_FROM:
            return self.emit_matmul(node, a, b)
        real = node._replace(dtype=real_dtype(node.dtype))
        rr, ri, ir, ii = (self.emit_matmul(real, x, y) for x in a.code for y in b.code)
        parts = self._folded("subtract", (rr, ii)), self._folded("add", (ri, ir))
        return Value(parts, node.shape, node.dtype)

    def _cut_transpose(self, node: Node, index: Shape, a: Value) -> Value:
        return self.emit(node, [_piece(a, tuple(index[i] for i in np.argsort(node.attr)))])

    def _cut_broadcast(self, node: Node, index: Shape, a: Value) -> Value:
        return self.emit(node, [_piece(a, index)])

    def _cut_reshape(self, node: Node, index: Shape, a: Value) -> Value:
        long = [(n.whole, i) for n, i in zip(node.shape, index) if n.whole != 1]  # type: ignore[attr-defined]
        if [n for n, _ in long] != [n for n in a.shape if n != 1]:
            raise Unsupported("it reshapes an array that is cut")
        rest = (i for _, i in long)
        return self.emit(node, [_piece(a, tuple(0 if n == 1 else next(rest) for n in a.shape))])

    def _cut_slice(self, node: Node, index: Shape, a: Value) -> Value:
        places, spans = [], []
        for n, span, side, i in zip(a.shape, node.attr, node.shape, index):
            span, first = span[side.span], _cut(n)[0]  # type: ignore[attr-defined]
            if (min(span) < first) != (max(span) < first):
                raise Unsupported("it slices across a cut")
            places.append(i := int(span[0] >= first))
            spans.append(range(span.start - i * first, span.stop - i * first, span.step))
        return self.emit(node._replace(attr=spans), [_piece(a, tuple(places))])

    def _cut_concatenate(self, *_: object) -> Value:
        raise Unsupported("it joins arrays that are cut")
