"""A GPU's kernel, whose one parameter holds all of the words.

The last is the address of main memory: a counter, and then room for what does not fit on the chip.
If the blocks are too few for the members, groups claim more from the counter, which begins at 0.
"""

import contextlib
import math
import re
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import numpy as np

from ....ir.graph import Graph, Node
from ..entry import Entry, Words
from ..fused_loops import Task
from ..instructions import BOOL, INDEX, Register, constant
from ..schedule import work_of
from ..values import Index, Storage, Value, in_registers, packed_strides
from . import contractions, tensor_cores
from .groups import ALL_LANES, INT, WARP, GroupMemory
from .sizing import Chip, Layout, reread_arguments, threads_for
from .work_space import staggered

COUNTER_BYTES = 128

_MOST_UNROLLED_LINES = 16_000
"""Warps that each run their own way through a longer kernel wait mostly for its instructions."""


class Source(NamedTuple):
    text: str
    constants: list[np.ndarray]
    threads: int
    """Of a block."""
    members: int
    """That a block works on at once."""
    shared_bytes: int
    scratch_bytes: int
    """Of main memory for each block."""


class _Computed(Storage):
    """An entry is its own place, or for a diagonal whether that is 0."""

    def __init__(self, is_diagonal: bool) -> None:
        super().__init__(1)
        self.is_diagonal = is_diagonal


class GpuEntry(GroupMemory, Entry):
    def __init__(self, layout: Layout, chip: Chip) -> None:
        super().__init__(layout.threads)
        self._layout, self._chip = layout, chip
        self.small = layout.small

    def source(self, graph: Graph, words: Words, shared: Container[int]) -> Source:
        threads, block, budget, registers, _ = self._layout
        self._reread, groups = reread_arguments(graph), block // threads
        self.write("<words>")
        number, *grid = (
            self.cast(a, INDEX)
            for a in (
                self.digits(self.thread, [0, threads])[0],
                self.special("ctaid.x"),
                self.special("nctaid.x"),
            )
        )
        first, taken = (self.apply("multiply", a, groups) for a in grid)
        first, members = self.apply("add", first, number), self.integer(words.members)
        scratch, member = self.word(words.members + 1, "ptr"), self.variable(first)
        self.write("<spaces>")
        top = self.label()
        is_inside = self.apply("less", own := self.get(member), members)
        with self.if_any_member(is_inside, top):
            # To stay in step, spare groups repeat the last member.
            self.members = self.apply("minimum", own, self.apply("subtract", members, 1))
            self.run_members(graph, words, shared)
            self.set(member, members)
            with self.if_any(self.apply("less", taken, members)):
                self.set(member, self.apply("add", taken, self._claimed(scratch)))
        on_chip, off_chip = self.space.place(budget)
        on_chip, off_chip = staggered(on_chip, threads), -(-off_chip // 128) * 128

        def filled(blank: re.Match) -> str:
            if blank[1] == "words":
                return f"%words = getelementptr i64, ptr %parameters, i64 {len(self.constants)}"
            if blank[1] == "spaces":
                return (
                    "%shared = addrspacecast ptr addrspace(3) @shared to ptr\n"
                    f"%on_chip = getelementptr [{on_chip} x i8], ptr %shared, {number}\n"
                    f"%off_chip = getelementptr [{off_chip} x i8], ptr {scratch}, {first}, "
                    f"i32 {COUNTER_BYTES}"
                )
            room = self.space.rooms[int(blank[2])]
            return f"ptr %{'on' if room.is_on_chip else 'off'}_chip, i32 {room.offset}"

        count = len(self.constants) + words.members + 2
        self._chip.check_parameters(count)
        header = (
            f"ptx_kernel void @kernel(ptr byval([{count} x i64]) align 8 %parameters) "
            f'"nvvm.maxntid"="{block}" "nvvm.maxnreg"="{registers}"'
        )
        text = re.sub(r"<(words|spaces|room (\d+))>", filled, self.text(header))
        declaration = "@shared = external addrspace(3) global [0 x i8], align 16"
        if threads < WARP and text.count("\n") > _MOST_UNROLLED_LINES:
            declaration += '\nmodule asm ".pragma \\22nounroll\\22;"'
        text = "\n".join([declaration, *self.module.values(), text])
        return Source(text, self.constants, block, groups, on_chip * groups, off_chip * groups)

    def _claimed(self, counter: str) -> Register:
        """How many members were claimed before this group's next one."""
        count = self.variable(constant(0, INDEX))
        with self.once():
            self.set(
                count, Register(self.fresh(f"atomicrmw add ptr {counter}, i64 1 monotonic"), INDEX)
            )
        return self.joined([("add", self.get(count))])[0]

    def staged(self, argument: Node, a: Value) -> Value:
        """What is read again and again is copied, if it may stay on the chip or gains by a turn."""
        size = math.prod(a.shape)
        gains = 2 * argument.nbytes <= self._layout.budget or self.row_axis(a.shape) == 0
        if size <= self.small or argument.attr not in self._reread or not gains:
            return a
        return self.copy(a, self.allocated(a.shape, a.dtype, 1))

    def constant_array(self, array: np.ndarray) -> Value:
        """The commonest are computed, which is faster than a load from main memory."""
        shape, dtype = array.shape, array.dtype
        if array.size > self.small and not any(array.tobytes()):
            return in_registers([constant(0, dtype)], (), dtype).viewed(shape, [0] * len(shape))
        if array.size > self.small and array.ndim == 2 and (array == np.eye(*shape)).all():
            return Value((), dtype, _Computed(is_diagonal=True), ()).viewed(shape, (1, -1))
        if array.size > 1 and dtype.kind == "i" and (array.ravel() == np.arange(array.size)).all():
            return Value(shape, dtype, _Computed(is_diagonal=False), packed_strides(shape))
        return super().constant_array(array)

    def read_again(self, a: Value, place: Index) -> Register:
        if not isinstance(a.storage, _Computed):
            return super().read_again(a, place)
        if not place.terms:
            return constant(place.start == 0 if a.storage.is_diagonal else place.start, a.dtype)
        number = constant(place.start, INT)
        for register, factor in place.terms:
            number = self.apply("add", self.apply("multiply", register, factor), number)
        if a.storage.is_diagonal:
            return self.apply("where", self.apply("equal", number, 0), 1, constant(0, a.dtype))
        return self.cast(number, a.dtype)

    def contract(self, tasks: list[Task]) -> None:
        tasks = [task._replace(operands=[*map(self.addressable, task.operands)]) for task in tasks]
        if not (self._chip.has_tensor_cores and tensor_cores.suits_tensor_cores(self, tasks[0])):
            return contractions.contract(self, tasks)
        for task in tasks:
            if parts := tensor_cores.multiply(self, task):
                total = task.node._replace(op="sum", attr=(0,))
                work = work_of(total, [parts.shape])
                contractions.contract(self, [Task(total, work, [parts], task.result)])  # type: ignore[arg-type]

    @property
    def is_in_step(self) -> bool:
        return 1 < self.group.size < WARP

    def if_any_member(self, flags: Register, then_back_to: str | None) -> Any:
        if self.is_in_step:
            vote = f"call i1 @llvm.nvvm.vote.any.sync({ALL_LANES}, {flags})"
            flags = Register(self.fresh(vote), BOOL)
        return self.if_any(flags, then_back_to)

    def _hands(self, body: Graph, count: int) -> int:
        """How many smaller groups each take some of a stack's entries."""
        size = max(threads_for(body), self.group.size >> (count - 1).bit_length())
        return max(1, self.group.size // size) if size <= WARP else 1

    def stack_rows(self, body: Graph, count: int) -> int:
        return -(-count // (hands := self._hands(body, count))) * hands

    @contextlib.contextmanager
    def entries_of_stack(self, body: Graph, count: int) -> Iterator[tuple[Index, Index]]:
        """To stay in step, spare groups repeat the last entry."""
        whole, hands, rows = self.group, self._hands(body, count), self.stack_rows(body, count)
        if hands == 1:
            with super().entries_of_stack(body, count) as pair:
                yield pair
            return
        hand = self.digits(whole.lane, [0, size := whole.size // hands])[0]
        number = self.apply("add", self.apply("multiply", whole.number, hands), hand)
        part = self.group_of(size)._replace(copies=whole.copies * hands, number=number)
        with self.space.split(), self.apart(part), self.dealt(rows, hands, hand) as j:
            yield contractions.clamped(self, Index.of(j), rows, count), Index.of(j)

    def emit_links(self, node: Node, index: Value) -> Value:
        """One thread makes them, so their order, and so each sum's rounding, is always the same."""
        index, count, rows = self.addressable(index), index.shape[0], node.attr
        links, end = self.allocated(node.shape, INT, 1), in_registers([constant(-1, INT)], (), INT)
        self.copy(end.viewed((rows,), (0,)), links.viewed((rows,), (1,)))
        with self.once(), self.repeat(count) as i:
            row = self.row_number(self.read(index, (Index.of(i),)), rows)
            self.put(links, Index.of(i).plus(rows), self.read_again(links, row))
            self.put(links, row, i)
        return links

    def emit_linked_sum(self, node: Node, values: Value, links: Value) -> Value:
        values, result = self.addressable(values), self.allocated(node.shape, node.dtype, 1)
        with self.nested(node.shape) as index:
            total = self.variable(constant(0, node.dtype))
            link, top = self.variable(self.read(links, index[:1])), self.label()
            with self.if_any(self.apply("greater_equal", i := self.get(link), 0), top):
                entry = self.read(values, (Index.of(i), *index[1:]))
                self.set(total, self.apply("add", self.get(total), entry))
                self.set(link, self.read(links, (Index.of(i).plus(node.shape[0]),)))
            self.put(result, result.place(index), self.get(total))
        return result
