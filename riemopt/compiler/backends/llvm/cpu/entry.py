"""The CPU's kernel, `kernel(words, claimed, work, poll)`, which claims members until none is left.

The last word is how many to claim at a time, and `claimed` is a counter that the threads share.
`poll()` gives 0 to go on, `LATE` to leave timed loops, or `ABORT`.
"""

import math
from collections.abc import Container, Sequence

import numpy as np

from ....ir.graph import Graph, Node
from ..entry import Entry, Words, parts_of
from ..fused_loops import Task
from ..instructions import BOOL, BYTE, INDEX, Function, Register, constant, lane_numbers, type_name
from ..values import SMALL, Storage, Value, in_registers, packed_strides
from .contractions import contract

LATE, ABORT = 1, 2

_BYTES_BETWEEN_POLLS = 2**27
"""Of the values computed: some tens of milliseconds."""


class CpuEntry(Entry):
    def source(self, graph: Graph, words: Words, shared: Container[int]) -> str:
        self._unpolled, self._halted = (self.variable(constant(0, INDEX)) for _ in range(2))
        members, claim = (self.integer(words.members + i) for i in (0, 1))
        top = self.label()
        start = Register(self.fresh(f"atomicrmw add ptr %claimed, {claim} monotonic"), INDEX)
        going = self.apply("less", self.get(self._halted), ABORT)
        with self.if_any(self.apply("logical_and", going, self.apply("less", start, members)), top):
            stop = self.apply("minimum", self.apply("add", start, claim), members)
            with self.repeat(stop, self.lanes, start) as self.members:
                if self.lanes > 1:  # spare lanes repeat the last member
                    all_of_them = self.apply("add", self.members, lane_numbers(self.lanes))
                    self.members = self.apply(
                        "minimum", all_of_them, self.apply("subtract", members, 1)
                    )
                self.run_members(graph, words, shared)
                self._poll(sum(node.nbytes for node in graph.walk()))
        header = "void @kernel(ptr %words, ptr %claimed, ptr noalias %work, ptr %poll)"
        return "\n".join([*self.module.values(), self.text(header)])

    def contract(self, tasks: list[Task]) -> None:
        for task in tasks:
            contract(self, task)

    def _poll(self, work: int) -> Register:
        """After about so many bytes of work, whether the caller wants the kernel to end early."""
        self.set(
            self._unpolled, total := self.apply("add", self.get(self._unpolled), work * self.lanes)
        )
        with self.if_any(self.apply("greater", total, _BYTES_BETWEEN_POLLS)):
            self.set(self._unpolled, constant(0, INDEX))
            self.set(self._halted, Register(self.fresh("call i64 %poll()"), INDEX))
        return self.get(self._halted)

    def emit_unless_late(self, node: Node, going: Value) -> Value:
        in_time = self.apply("equal", self._poll(node.attr), 0)
        return in_registers([self.apply("logical_and", self.single(going), in_time)], (), BOOL)

    def staged(self, argument: Node, a: Value) -> Value:
        is_vectorized = self.lanes == 1 and math.prod(a.shape) > SMALL
        return self.laid_out(a, self.usual_strides(a.shape)) if is_vectorized else a

    def fetched(self, pointer: str, offsets: Register, size: int, dtype: np.dtype) -> Storage:
        if self.lanes == 1:
            return super().fetched(pointer, offsets, size, dtype)
        if size == 1:
            return Storage(self.lanes, registers=[self.gather(pointer, offsets, dtype)])
        stage = self.allocated((size + self.lanes,), dtype, self.lanes).storage
        self._transpose(pointer, offsets, stage.pointer, size, dtype, True)
        return stage

    def store_result(self, pointer: str, parts: Sequence[Value]) -> None:
        if self.lanes == 1:
            return super().store_result(pointer, parts)
        shape, dtype = (*parts[0].shape, len(parts)), parts[0].dtype
        offsets = self.apply("multiply", self.members, size := math.prod(shape))
        if size == 1:
            return self.scatter(pointer, offsets, self.single(parts[0]))
        whole = self.allocated(shape, dtype, self.lanes, packed_strides(shape))
        for a, target in zip(parts, parts_of(whole)):
            self.copy(a, target)
        self._transpose(pointer, offsets, whole.storage.pointer, size, dtype, False)

    def _transpose(
        self, array: str, offsets: Register, stage: str, size: int, dtype: np.dtype, inwards: bool
    ) -> None:
        """Copy between the members' own arrays and a stage that has their entries side by side."""
        dtype = BYTE if dtype == BOOL else dtype
        function = f"fastcc void @{'fetch' if inwards else 'store'}.{type_name(dtype)}"
        if function not in self.module:
            parameters = f"ptr %array, {offsets.type} %offsets, ptr %stage, i64 %size"
            self.module[function] = _transposer(dtype, self.lanes, inwards).text(
                f"internal {function}({parameters})"
            )
        self.write(f"call {function}(ptr {array}, {offsets}, ptr {stage}, i64 {size})")


def _transposer(dtype: np.dtype, lanes: int, inwards: bool) -> Function:
    """Square blocks are transposed by perfect shuffles. A stage has room for a whole last one."""
    code, size, offsets = Function({}), Register("%size", INDEX), Register("%offsets", INDEX, lanes)
    rows = [code.moved("%array", code.lane(offsets, i), dtype.itemsize) for i in range(lanes)]
    half = lanes // 2
    orders = [[start + i // 2 + lanes * (i % 2) for i in range(lanes)] for start in (0, half)]
    with code.repeat(size, lanes) as first:
        mask = code.apply("less", lane_numbers(lanes), code.apply("subtract", size, first))
        own = [(code.moved(row, first, dtype.itemsize), mask) for row in rows]
        block = code.moved("%stage", first, lanes * dtype.itemsize)
        staged = [(code.moved(block, i, lanes * dtype.itemsize), None) for i in range(lanes)]
        vectors = [
            code.load(pointer, dtype, lanes, mask) for pointer, mask in (own if inwards else staged)
        ]
        for _ in range(half.bit_length()):
            vectors = [
                code.shuffled(*pair, order)
                for pair in zip(vectors, vectors[half:])
                for order in orders
            ]
        for (pointer, wanted), vector in zip(staged if inwards else own, vectors):
            code.store(pointer, vector, wanted)
    return code
