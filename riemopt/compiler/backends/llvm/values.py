"""Where a kernel's arrays live: in registers if they are small, and else in a work space."""

import collections
import contextlib
import itertools
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._core.arrays import Shape
from .instructions import Function, Register, lane_numbers

SMALL = 16
"""Up to so many entries, each has a register, and the work on them is spelled out."""


class Index(NamedTuple):
    """A constant plus multiples of registers. A vector among them gives each lane its own index."""

    start: int
    terms: tuple[tuple[Register, int], ...] = ()

    @classmethod
    def of(cls, *registers: Register) -> "Index":
        return cls(0, tuple((register, 1) for register in registers))

    def plus(self, count: int) -> "Index":
        return Index(self.start + count, self.terms)


class Storage:
    """Entries in registers, or at a pointer, or neither if only their own loop reads them."""

    _serials = itertools.count()

    def __init__(
        self, lanes: int, pointer: Any = None, registers: Any = None, holds: tuple = ()
    ) -> None:
        """An entry has a number for each of `lanes` members. It keeps alive what it `holds`."""
        self.lanes, self.pointer, self.registers, self.holds = lanes, pointer, registers, holds
        self.serial = next(self._serials)


class Value(NamedTuple):
    """An array as a strided view of some storage. An axis of length 1 has the stride 0."""

    shape: Shape
    dtype: np.dtype
    storage: Storage
    strides: Shape
    offset: Index = Index(0)

    def place(self, index: Sequence[int | Index]) -> Index:
        """The index may have more axes than the value, which is then broadcast."""
        start, terms = self.offset
        for i, stride in zip(index[len(index) - len(self.shape) :], self.strides):
            if type(i) is int:
                start += i * stride
            elif stride:
                start += i.start * stride  # type: ignore[union-attr]
                terms += tuple((a, factor * stride) for a, factor in i.terms)  # type: ignore[union-attr]
        return Index(start, terms)

    def viewed(self, shape: Shape, strides: Sequence[int], start: Sequence[Any] = ()) -> "Value":
        strides = tuple(stride * (n > 1) for stride, n in zip(strides, shape))
        return Value(
            shape, self.dtype, self.storage, strides, self.place(start) if start else self.offset
        )

    def row(self, i: int | Index) -> "Value":
        return self.viewed(self.shape[1:], self.strides[1:], (i, *[0] * (len(self.shape) - 1)))


def packed_strides(shape: Shape, innermost: int | None = None) -> Shape:
    """Those of C order, after moving one axis to the end."""
    order = sorted(range(len(shape)), key=lambda axis: axis == innermost)
    sides = [shape[axis] for axis in order]
    return tuple(
        math.prod(sides[order.index(axis) + 1 :]) * (n > 1) for axis, n in enumerate(shape)
    )


def extent(shape: Shape, strides: Shape) -> int:
    """The entries from an array's first to its last."""
    return 1 + sum((n - 1) * stride for n, stride in zip(shape, strides))


def is_dense(shape: Shape, strides: Shape) -> bool:
    """Whether the entries are one run with no gaps, in C order but for the innermost axis."""
    return strides == packed_strides(shape, strides.index(1) if 1 in strides else None)


def in_registers(registers: Sequence[Register], shape: Shape, dtype: np.dtype) -> Value:
    storage = Storage(max(a.width for a in registers), registers=registers)
    return Value(shape, dtype, storage, packed_strides(shape))


class Memory(Function):
    """A function with arrays. With `lanes` members side by side, every entry is a vector.

    With one lane, vectors of `vector_bytes` run along the innermost loop instead.
    """

    small = SMALL

    def __init__(self, lanes: int, vector_bytes: int, registers: int) -> None:
        super().__init__({})
        self.lanes, self.vector_bytes, self.registers = lanes, vector_bytes, registers
        self.work_bytes = 0
        self.mask: Register | None = None
        """The lanes of the innermost loop that are within its range, if not all are."""
        self._free: dict[int, list[int]] = collections.defaultdict(list)

    def row_axis(self, shape: Shape) -> int | None:
        """The one long axis of an array whose rows are short enough to be spelled out."""
        longest = max(shape, default=1)
        row = math.prod(shape) // longest
        is_plainly_rows = longest >= SMALL * row or sum(n > 1 for n in shape) > 2
        most = SMALL if is_plainly_rows else 12 if self.lanes > 1 else 7
        return shape.index(longest) if longest > SMALL and row <= most else None

    def usual_strides(self, shape: Shape) -> Shape:
        """With vectors along an axis, that should be the one that is far longer than the rest."""
        axis, longest = self.row_axis(shape), max(shape, default=1)
        if axis is None and longest > SMALL and 4 * math.prod(shape) <= longest**2:
            axis = shape.index(longest)
        return packed_strides(shape, axis if self.lanes == 1 else None)

    def allocated(self, shape: Shape, dtype: np.dtype, lanes: int, strides: Any = None) -> Value:
        """Its part of the work space is free again once Python has dropped all views of it."""
        size = (math.prod(shape) * lanes * dtype.itemsize // 64 + 1) * 64
        if not (free := self._free[size]):
            free.append(self.work_bytes)
            self.work_bytes += size
        storage = Storage(lanes, self.moved("%work", start := free.pop(), 1))
        weakref.finalize(storage, free.append, start).atexit = False
        return Value(shape, dtype, storage, strides or self.usual_strides(shape))

    def is_like_a_buffer(self, a: Value) -> bool:
        """Whether a pointer to it can stand for one to an array from `allocated`."""
        is_usual = a.strides == self.usual_strides(a.shape) and a.offset == Index(0)
        return is_usual and bool(a.storage.pointer) and a.storage.lanes == self.lanes

    def once(self) -> contextlib.AbstractContextManager:
        """Surrounds writes outside of loops, which only one of a member's threads may make."""
        return contextlib.nullcontext()

    def joined(self, sums: list[tuple[str, Register]]) -> list[Register]:
        """The totals of a loop, from each one's operation and the share of this lane."""
        return [self.across(op, a) if self.lanes == 1 else a for op, a in sums]

    def address(self, a: Value, place: Index) -> tuple[str, Register | None, int]:
        """A pointer; each lane's offset from it, unless they are neighbours; and their number."""
        pointer, lanes = a.storage.pointer, a.storage.lanes
        size, vectors = a.dtype.itemsize * lanes, []
        for register, factor in place.terms:
            if register.width > 1:
                vectors.append((register, factor))
            else:
                pointer = self.moved(pointer, self._times(register, factor), size)
        pointer = self.moved(pointer, place.start, size)
        width = vectors[0][0].width if vectors else lanes
        if not vectors or vectors == [(lane_numbers(width), 1)]:
            return pointer, None, width
        offsets, *rest = [self._times(register, factor * lanes) for register, factor in vectors]
        for more in rest + [lane_numbers(lanes)] * (lanes > 1):
            offsets = self.apply("add", offsets, more)
        return pointer, offsets, width

    def _times(self, a: Register, factor: int) -> Register:
        return a if factor == 1 else self.apply("multiply", a, factor)

    def read(self, a: Value, index: Sequence[int | Index]) -> Register:
        place = a.place(index)
        if a.storage.registers:
            return a.storage.registers[place.start]
        if (key := (a.storage.serial, place)) not in self.known:
            self.known[key] = self.read_again(a, place)
        return self.known[key]

    def read_again(self, a: Value, place: Index) -> Register:
        pointer, offsets, width = self.address(a, place)
        if offsets:
            return self.gather(pointer, offsets, a.dtype, self.mask)
        return self.load(pointer, a.dtype, width, self.mask)

    def put(self, a: Value, place: Index, entry: Register) -> None:
        pointer, offsets, width = self.address(a, place)
        if offsets:
            return self.scatter(pointer, offsets, entry, self.mask)
        self.store(pointer, self.splat(entry, width), self.mask)

    def vector_width(self, length: int, dtype: np.dtype) -> int:
        """Along a loop of this length."""
        widest = self.vector_bytes // max(dtype.itemsize, 4)
        return 1 if self.lanes > 1 else min(widest, 1 << (length - 1).bit_length())

    @contextlib.contextmanager
    def along(self, length: int, width: int = 1) -> Iterator[Index]:
        """A loop that takes `width` indices at a time."""
        with self.repeat(length, width) as i:
            if length % width:
                left = self.cast(self.apply("subtract", length, i), np.dtype(np.int32))
                self.mask = self.apply("less", self.cast(lane_numbers(width), left.dtype), left)
            yield Index.of(i, lane_numbers(width)) if width > 1 else Index.of(i)
            self.mask = None

    @contextlib.contextmanager
    def nested(self, lengths: Sequence[int], width: int = 1) -> Iterator[list[Index]]:
        """Loops, of which the last takes `width` indices at a time."""
        with contextlib.ExitStack() as loops:
            widths = [1] * (len(lengths) - 1) + [width]
            yield [loops.enter_context(self.along(n, w)) for n, w in zip(lengths, widths)]

    def copy(self, a: Value, target: Value) -> Value:
        if math.prod(a.shape) <= self.small:
            entries = [(target.place(index), self.read(a, index)) for index in np.ndindex(a.shape)]
            with self.once():
                for place, register in entries:
                    self.put(target, place, register)
            return target
        a, into = self.addressable(a), target
        if a.strides == into.strides and is_dense(a.shape, a.strides):
            a, into = (b.viewed((math.prod(a.shape),), (1,)) for b in (a, into))
        axes = sorted((i for i, n in enumerate(a.shape) if n > 1), key=lambda i: -into.strides[i])
        with self.nested(
            [a.shape[i] for i in axes], self.vector_width(a.shape[axes[-1]], a.dtype)
        ) as counters:
            entry = [dict(zip(axes, counters)).get(axis, 0) for axis in range(len(a.shape))]
            self.put(into, into.place(entry), self.read(a, entry))
        return target

    def addressable(self, a: Value) -> Value:
        """The same value in memory, where a loop can index it."""
        if not (registers := a.storage.registers):
            return a
        spilled = self.allocated((len(registers),), a.dtype, a.storage.lanes)
        with self.once():
            for i, register in enumerate(registers):
                self.put(spilled, Index(i), register)
        return a._replace(storage=spilled.storage)

    def laid_out(self, a: Value, strides: Shape) -> Value:
        if a.strides == strides:
            return a
        return self.copy(a, self.allocated(a.shape, a.dtype, a.storage.lanes, strides))

    def row_number(self, register: Register, rows: int) -> Index:
        """An index from data, kept within the array whatever it holds."""
        size = max(register.dtype.itemsize, self.index.itemsize)
        unsigned = self.cast(self.cast(register, np.dtype(f"i{size}")), np.dtype(f"u{size}"))
        return Index.of(self.cast(self.apply("minimum", unsigned, rows - 1), self.index))
