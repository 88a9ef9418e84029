"""What a kernel does around its graph: it fetches a member's arguments and stores its results.

A kernel's parameters are words of 8 bytes: the addresses of its constants, the last one first; then
those of `Arguments`, from `%words` on; the results' addresses; the number of members; and one more.
"""

import abc
import functools
import itertools
import math
import struct
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from ...._core.arrays import real_dtype
from ...ir.graph import INPUTS, Graph, Node
from .instructions import INDEX, Register
from .lowering import Lowering
from .values import SMALL, Storage, Value, in_registers, packed_strides


class Words:
    """Which parameter of a graph's kernel is where."""

    def __init__(self, graph: Graph, signature: Sequence[tuple]) -> None:
        # An array has its step from member to member too, and a complex number its imaginary part.
        counts = [1 + (kind == "array" or dtype.kind == "c") for kind, _, dtype in signature]
        *self.starts, self.first_result = itertools.accumulate(counts, initial=0)
        self.members = self.first_result + len(graph.outputs)
        codes = [_code(kind, dtype) * n for (kind, _, dtype), n in zip(signature, counts)]
        self._format = "".join(codes) + "q" * (len(graph.outputs) + 2)
        state = {
            graph.nodes[i].attr
            for a in graph.nodes
            if a.op == "loop"
            for i in a.args[1 : len(a.attr[0].outputs)]
            if graph.nodes[i].op in INPUTS
        }
        self._steps = [
            (i, self.starts[i] + 1)
            for i, (kind, shape, dtype) in enumerate(signature)
            if kind == "array"
            and i not in state
            and (math.prod(shape) > SMALL or (shape and dtype.kind in "iu"))
        ]

    def shared(self, words: list) -> tuple[int, ...]:
        """The arguments that all members have in common, of those for which that matters."""
        return tuple([i for i, step in self._steps if not words[step]])

    def packer(self, constants: list[int]) -> Callable[..., bytes]:
        """All of the parameters from the words after the constants' addresses."""
        layout = struct.Struct("=" + "q" * len(constants) + self._format)
        return functools.partial(layout.pack, *constants[::-1])


def _code(kind: str, dtype: np.dtype) -> str:
    """How `struct` fills a word. An integer is its low bytes."""
    codes = {"f": "f4x", "d": "d", "?": "?7x", "L": "Q", "Q": "Q"}
    return codes.get(real_dtype(dtype).char, "q") if kind == "number" else "q"


class Entry(Lowering):
    members: Register
    """The indices in the batch of the members in hand."""

    def integer(self, number: int) -> Register:
        return Register(self.word(number, "i64"), INDEX)

    def run_members(self, graph: Graph, words: Words, shared: Container[int]) -> None:
        """`shared` has the numbers of the arguments that all members have in common."""
        results = self.run(
            graph, lambda node: self._argument(node, words.starts[node.attr], node.attr in shared)
        )
        for i, a in enumerate(results):
            self.store_result(
                self.word(words.first_result + i, "ptr"), [a] if isinstance(a, Value) else a
            )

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
                "multiply", self.members, self.apply("multiply", self.integer(word + 1), size)
            )
            storage = self.fetched(pointer, offsets, size, dtype)
        parts = parts_of(Value(shape, dtype, storage, packed_strides(shape)))
        parts = parts if is_shared else [self.staged(node, a) for a in parts]
        return parts if is_complex else parts[0]

    def fetched(self, pointer: str, offsets: Register, size: int, dtype: np.dtype) -> Storage:
        """The members' own entries of an array, which begin at these offsets."""
        return Storage(1, self.moved(pointer, offsets, dtype.itemsize))

    @abc.abstractmethod
    def staged(self, argument: Node, a: Value) -> Value:
        """A real part of an argument, where and how it is best read."""

    def store_result(self, pointer: str, parts: Sequence[Value]) -> None:
        """The real part, and the imaginary one if there is one."""
        shape, dtype = (*parts[0].shape, len(parts)), parts[0].dtype
        offset = self.apply("multiply", self.members, math.prod(shape))
        own = Storage(1, self.moved(pointer, offset, dtype.itemsize))
        for a, target in zip(parts, parts_of(Value(shape, dtype, own, packed_strides(shape)))):
            self.copy(a, target)


def parts_of(whole: Value) -> list[Value]:
    """The real and imaginary parts, which lie along the last axis."""
    *shape, count = whole.shape
    return [whole.viewed(tuple(shape), whole.strides, (*[0] * len(shape), i)) for i in range(count)]
