"""The kernel around a graph: it claims members, fetches their arguments and stores their results.

`kernel(words, claimed, work, poll)`. The words are those of `Arguments`, then the results'
addresses, the number of members, and how many to claim at a time. `claimed` is a counter that the
threads share. `poll()` gives 0 to go on, `LATE` to leave timed loops, or `ABORT`.
"""

import itertools
import math
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from ...._core.arrays import real_dtype
from ...ir.graph import Graph, Node
from .instructions import BOOL, BYTE, INDEX, Function, Register, lane_numbers, type_name
from .lowering import Lowering
from .values import SMALL, Storage, Value, in_registers, packed_strides

LATE, ABORT = 1, 2


def word_counts(signature: Sequence[tuple]) -> list[int]:
    """An array has its step from member to member too, and a complex number its imaginary part."""
    return [1 + (kind == "array" or dtype.kind == "c") for kind, _, dtype in signature]


class Entry(Lowering):
    def source(self, graph: Graph, signature: Sequence[tuple], shared: Container[int]) -> str:
        """`shared` has the numbers of the arguments that all members have in common."""
        *starts, first_result = itertools.accumulate(word_counts(signature), initial=0)
        members, claim = (self._integer(first_result + len(graph.outputs) + i) for i in (0, 1))
        top = self.label()
        start = Register(self.fresh(f"atomicrmw add ptr %claimed, {claim} monotonic"), INDEX)
        going = self.apply("less", self.get(self.halted), ABORT)
        with self.if_any(self.apply("logical_and", going, self.apply("less", start, members)), top):
            stop = self.apply("minimum", self.apply("add", start, claim), members)
            with self.repeat(stop, self.lanes, start) as self._members:
                if self.lanes > 1:  # spare lanes repeat the last member
                    all_of_them = self.apply("add", self._members, lane_numbers(self.lanes))
                    self._members = self.apply(
                        "minimum", all_of_them, self.apply("subtract", members, 1)
                    )
                results = self.run(
                    graph, lambda node: self._argument(node, starts[node.attr], node.attr in shared)
                )
                for i, a in enumerate(results):
                    self._store(self.word(first_result + i, "ptr"), a)
                self.poll(sum(node.nbytes for node in graph.walk()))
        header = "void @kernel(ptr %words, ptr %claimed, ptr noalias %work, ptr %poll)"
        return "\n".join([*self.module.values(), self.text(header)])

    def _integer(self, number: int) -> Register:
        return Register(self.word(number, "i64"), INDEX)

    def _argument(self, node: Node, word: int, is_shared: bool) -> Any:
        dtype, is_complex = real_dtype(node.dtype), node.dtype.kind == "c"
        if node.op == "table":
            return self.word(word, "ptr")
        if node.op == "number":
            numbers = (
                self.load(self.moved("%words", word + i, 8), dtype) for i in range(1 + is_complex)
            )
            parts = [in_registers([a], (), dtype) for a in numbers]
            return parts if is_complex else parts[0]
        shape, pointer = (*node.shape, 1 + is_complex), self.word(word, "ptr")
        size, storage = math.prod(shape), Storage(1, pointer)
        if not is_shared:
            offsets = self.apply(
                "multiply", self._members, self.apply("multiply", self._integer(word + 1), size)
            )
            storage = self._fetched(pointer, offsets, size, dtype)
        whole = Value(shape, dtype, storage, packed_strides(shape))
        parts = [
            whole.viewed(node.shape, whole.strides, (*[0] * len(node.shape), i))
            for i in range(shape[-1])
        ]
        if self.lanes == 1 and math.prod(node.shape) > SMALL and not is_shared:
            parts = [self.laid_out(a, self.usual_strides(a.shape)) for a in parts]
        return parts if is_complex else parts[0]

    def _fetched(self, pointer: str, offsets: Register, size: int, dtype: np.dtype) -> Storage:
        if self.lanes == 1:
            return Storage(1, self.moved(pointer, offsets, dtype.itemsize))
        if size == 1:
            return Storage(self.lanes, registers=[self.gather(pointer, offsets, dtype)])
        stage = self.allocated((size + self.lanes,), dtype, self.lanes).storage
        self._transpose(pointer, offsets, stage.pointer, size, dtype, True)
        return stage

    def _store(self, pointer: str, result: Any) -> None:
        parts = [result] if isinstance(result, Value) else result
        shape, dtype = (*parts[0].shape, len(parts)), parts[0].dtype
        size, strides = math.prod(shape), packed_strides(shape)
        offsets = self.apply("multiply", self._members, size)
        if self.lanes == 1:
            whole = Value(
                shape, dtype, Storage(1, self.moved(pointer, offsets, dtype.itemsize)), strides
            )
        elif size == 1:
            return self.scatter(pointer, offsets, self.single(result))
        else:
            whole = self.allocated(shape, dtype, self.lanes, strides)
        for i, a in enumerate(parts):
            self.copy(a, whole.viewed(a.shape, strides, (*[0] * len(a.shape), i)))
        if self.lanes > 1:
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
