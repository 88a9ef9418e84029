"""A group of GPU threads that works on one member.

Every thread holds all of the small values, with the same bits, so a group never parts ways at the
graph's branches. The passes of a loop over a large array are dealt out to its threads. Groups
that share a warp stay in step, since exchanges within a part of a warp are slow to compile and run.
"""

import collections
import contextlib
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....._core.arrays import Shape
from ..instructions import INDEX, Register, constant
from ..values import Index, Memory, Storage, Value, extent, packed_strides
from .work_space import Room, WorkSpace, staggered

WARP, INT = 32, np.dtype(np.int32)
ALL_LANES = constant(-1, INT)

_LEAST_FOLDED = 4
_LOOP_PASSES, _BRANCH_SHARE = 6, 0.3
"""How often a loop of unknown length, and a branch, are taken to run."""


class Group(NamedTuple):
    size: int
    lane: Register
    """This thread's number in the group."""
    copies: int = 1
    """How many such groups share the member, each with other entries of a stack."""
    number: Register = constant(0, INT)
    """Which of those it is."""


class _InRoom(Storage):
    room: Room


class GroupMemory(Memory):
    index = INT
    intrinsics = Memory.intrinsics | {  # without branches, and right to two roundings
        ("divide", "f"): "nvvm.div.full",
        ("sqrt", "f"): "nvvm.sqrt.approx.f",
        ("maximum", "f"): "maximum",
        ("minimum", "f"): "minimum",
    }

    def __init__(self, threads: int) -> None:
        super().__init__(1, 0, 0)  # no vectors
        self.space, self._frequency, self._is_unsettled = WorkSpace(), 1.0, False
        self.thread = self.special("tid.x")
        self.group = self.group_of(threads)

    def special(self, name: str) -> Register:
        return Register(self.let(f"call i32 @llvm.nvvm.read.ptx.sreg.{name}()"), INT)

    def group_of(self, size: int) -> Group:
        return Group(size, self.digits(self.thread, [0, size])[1])

    def digits(self, number: Register, lengths: Sequence[int]) -> list[Register]:
        """The index, into an array with these sides, of the entry with this number in C order."""
        digits = []
        for n in lengths[:0:-1]:
            last = self.let(f"urem {number}, {n}") if n > 1 else "0"
            number = number._replace(name=self.let(f"udiv {number}, {n}")) if n > 1 else number
            digits.append(Register(last, INT))
        return [number, *digits[::-1]]

    # Arrays

    def vector_width(self, length: int, dtype: np.dtype) -> int:
        return 1

    def usual_strides(self, shape: Shape) -> Shape:
        """A gap after rows of 8 n entries keeps a column out of a single bank."""
        axes = [axis for axis, n in enumerate(shape) if n > 1]
        if len(axes) < 2:
            return packed_strides(shape)
        last = axes[-1] if (long := self.row_axis(shape)) is None else long
        sides = [n + (axis == last and n % 8 == 0) for axis, n in enumerate(shape)]
        return packed_strides(tuple(sides), last)

    def allocated(self, shape: Shape, dtype: np.dtype, lanes: int, strides: Any = None) -> Value:
        strides, group = strides or self.usual_strides(shape), self.group
        size = extent(shape, strides) * dtype.itemsize
        size = staggered(size, group.size) if group.copies > 1 else size
        room = self.space.reserve(size, group.copies)
        start = self.fresh(f"getelementptr i8, <room {room.number}>")
        storage = _InRoom(1, self.moved(start, group.number, size) if group.copies > 1 else start)
        storage.room = room
        weakref.finalize(storage, self.space.release, room, size, group.copies).atexit = False
        return Value(shape, dtype, storage, strides)

    def is_like_a_buffer(self, a: Value) -> bool:
        """A pointer that may be to an argument is slower than one to shared memory."""
        return super().is_like_a_buffer(a) and bool(rooms_of(a.storage))

    def address(self, a: Value, place: Index) -> tuple[str, Register | None, int]:
        for room in rooms_of(a.storage):
            room.accesses += self._frequency * self.group.copies
            self._is_unsettled = True
        return super().address(a, place)

    # Barriers

    def settle(self) -> None:
        """Wait for the group, if any thread has used the work space since it last did."""
        if self._is_unsettled and self.group.size > WARP:
            self.write("call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)")
        elif self._is_unsettled and self.group.size > 1:
            self.write(f"call void @llvm.nvvm.bar.warp.sync({ALL_LANES})")
        self._is_unsettled &= self.group.size == 1

    @contextlib.contextmanager
    def apart(self, group: Group | None = None) -> Iterator[None]:
        """A stretch in which single threads, or smaller groups, go their own ways."""
        self.settle()
        whole = self.group
        self.group = group or whole._replace(size=1, lane=constant(0, INT))
        yield
        self.group, self._is_unsettled = whole, self._is_unsettled or group is not None
        self.settle()

    @contextlib.contextmanager
    def _block(self, block: contextlib.AbstractContextManager, frequency: float) -> Iterator[Any]:
        """Wherever paths meet, the group has settled."""
        self.settle()
        outside = self._frequency
        with block as value:
            self._frequency *= frequency
            yield value
            self.settle()
        self._frequency = outside

    def if_any(self, flags: Register, then_back_to: str | None = None) -> Any:
        frequency = _LOOP_PASSES if then_back_to else _BRANCH_SHARE
        return self._block(super().if_any(flags, then_back_to), frequency)

    def repeat(self, stop: Any, step: int = 1, start: Any = 0) -> Any:
        passes = math.ceil(stop / step) if isinstance(stop, int) else 1
        return self._block(super().repeat(stop, step, start), passes)

    def if_below(self, number: Register, bound: int, most: int) -> Any:
        """For a number that is below `most` in any case."""
        if most <= bound:
            return contextlib.nullcontext()
        return self._block(super().if_any(self.apply("less", number, bound)), 1)

    # Sharing out work

    @contextlib.contextmanager
    def dealt(self, count: int, hands: int, own: Register) -> Iterator[Register]:
        """The numbers below `count` that leave the remainder `own` when divided by `hands`."""
        if count <= hands:
            with self.if_below(own, count, hands):
                yield own
            return
        # The same number of passes for all lets the assembler unroll them.
        with self.repeat(count, hands) as first:
            i = self.apply("add", first, own)
            with self.if_below(i, count, -(-count // hands) * hands):
                yield i

    @contextlib.contextmanager
    def nested(self, lengths: Sequence[int], width: int = 1) -> Iterator[list[Index]]:
        size, lane = self.group[:2]
        with self.apart(), self.dealt(math.prod(lengths), size, lane) as i:
            yield [*map(Index.of, self.digits(i, lengths))]

    @contextlib.contextmanager
    def once(self) -> Iterator[None]:
        with self.nested([1]):
            yield

    def joined(self, sums: list[tuple[str, Register]]) -> list[Register]:
        kinds = collections.defaultdict(list)
        for op, a in sums:
            if op == "maximum" and a.dtype.kind == "f":  # or of 0 and -0, each would keep its own
                a = self._combined("add", a, constant(0, a.dtype))
            kinds[op, a.dtype].append(a)
        totals = {kind: iter(self._totals(kind[0], shares)) for kind, shares in kinds.items()}
        return [next(totals[op, a.dtype]) for op, a in sums]

    def _totals(self, op: str, shares: list[Register]) -> list[Register]:
        """Many sums are folded: each exchange leaves a thread half of the sums that it had."""
        (size, lane), count, dtype = self.group[:2], len(shares), shares[0].dtype
        width, warps = min(size, WARP), max(1, size // WARP)
        if warps == 1 and (count < _LEAST_FOLDED or width < _LEAST_FOLDED):
            return [self.across_lanes(op, a, width) for a in shares]
        spread = 1
        while spread < width:
            if len(shares) == 1:
                shares = [self.across_lanes(op, shares[0], width, spread)]
                break
            is_odd = self.apply("not_equal", self.apply("bitwise_and", lane, spread), 0)
            pairs, shares = zip(shares[::2], [*shares[1::2], shares[-1]]), []
            for a, b in pairs:
                kept, given = (self.apply("where", is_odd, *pair) for pair in ((b, a), (a, b)))
                shares.append(self._combined(op, kept, self._of_lane(given, spread)))
            spread *= 2
        warp, place = self.digits(lane, [0, width])
        table = self.allocated((warps, len(shares) * spread), dtype, 1)
        with self.apart(), self.if_below(place, spread, width):
            for i, a in enumerate(shares):
                self.put(table, table.place((Index.of(warp), Index.of(place).plus(i * spread))), a)

        def total(i: int | Index) -> Register:
            terms = [self.read(table, (w, i)) for w in range(warps)]
            while len(terms) > 1:
                terms.append(self._combined(op, terms.pop(0), terms.pop(0)))
            return terms[0]

        if warps == 1 or count < _LEAST_FOLDED:
            return [*map(total, range(count))]
        totals = self.allocated((count,), dtype, 1)
        with self.nested([count]) as (j,):
            self.put(totals, j, total(j))
        return [self.read(totals, (i,)) for i in range(count)]

    def across_lanes(self, op: str, a: Register, count: int, distance: int = 1) -> Register:
        """The "add" or "maximum" over each run of `count` threads, with the same bits in all.

        With a `distance`, it is over those of the run that are a multiple of it apart.
        """
        while distance < count:
            a, distance = self._combined(op, a, self._of_lane(a, distance)), 2 * distance
        return a

    def _combined(self, op: str, a: Register, b: Register) -> Register:
        """A product must not be fused into the sum, since each thread would fuse another one."""
        if op == "add" and a.dtype.kind == "f":
            return a._replace(name=self.let(f"fadd {a}, {b.name}"))
        return self.apply(op, a, b)

    def _of_lane(self, a: Register, flipped: int) -> Register:
        """The value in the thread whose number has these bits flipped."""
        if a.dtype.itemsize == 8:
            bits = self.bits_as(a, INDEX)
            halves = Register(self.let(f"bitcast {bits} to <2 x i32>"), INT, 2)
            for i in (0, 1):
                half = self._of_lane(self.lane(halves, i), flipped)
                halves = halves._replace(name=self.let(f"insertelement {halves}, {half}, i64 {i}"))
            return a._replace(name=self.let(f"bitcast {halves} to {a.type}"))
        bits = self.cast(a, INT) if a.dtype.itemsize < 4 else self.bits_as(a, INT)
        name = self.fresh(
            f"call i32 @llvm.nvvm.shfl.sync.bfly.i32({ALL_LANES}, {bits}, i32 {flipped}, i32 31)"
        )
        return (self.cast if a.dtype.itemsize < 4 else self.bits_as)(Register(name, INT), a.dtype)


def rooms_of(storage: Storage) -> list[Room]:
    """Those that it may lie in. An argument lies in none."""
    if isinstance(storage, _InRoom):
        return [storage.room]
    return [room for a in storage.holds for room in rooms_of(a.storage)]
