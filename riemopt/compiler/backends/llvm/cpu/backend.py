"""Chooses how a graph is vectorized, and launches its kernel on all cores."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ....._core.threads import on_threads, thread_count
from ....ir.graph import Graph
from ....passes.complexes import in_real_arithmetic
from ....passes.invariants import with_invariants_hoisted
from ....runtime import halting
from ....runtime.policy import announced
from ...base import Launch, Unsupported, check_size, product_sides
from ...numpy import NumPyBackend
from ..entry import Words
from .entry import ABORT, LATE, CpuEntry
from .machine import Machine, Poll

_BLAS_FROM_MULTIPLICATIONS, _LARGEST_BYTES = 2**25, 2**25
"""A member with a product or an array this large is left to NumPy."""

_SIDE_BY_SIDE_BYTES = 2**19
"""The most that the largest arrays of the members in a vector may take together."""

_THREAD_BYTES, _PASSES = 2**22, 20
"""A thread is worth starting for so many bytes of values, of a loop taken to run so often."""


class LLVMBackend(NumPyBackend):
    algorithms = ("products", "elimination")
    chunk_bytes, round_lengths = 2**27, (1024, 1024)
    hears_halts, most_eigenvalues = True, (12, 20)

    def __init__(self, device: int) -> None:
        self.device, self.machine = device, Machine()

    def compile(self, graph: Graph, signature: Sequence[tuple]) -> Launch:
        check_size(graph, _LARGEST_BYTES, _BLAS_FROM_MULTIPLICATIONS)
        sides = product_sides(graph)
        dense = any(min(s[-3:]) >= 8 and math.prod(s[-3:]) > 1000 for s in sides)  # fills tiles
        # Indexing is plain loads where members lie side by side, and else a gather.
        dense &= not any(a.op == "take" and min(a.shape) > 1 for a in graph.walk())
        return _Launcher(
            self, with_invariants_hoisted(in_real_arithmetic(graph, math.inf)), signature, dense
        ).launch

    def lanes_for(self, members: int, lanes: int, suit: bool) -> int:
        """How many members run side by side: a vector's `lanes`, if that would `suit` them."""
        return lanes if suit and 2 * members >= lanes else 1

    def build(self, text: str) -> Any:
        return self.machine.function(text)


class _Launcher:
    """The code depends on the number of members and on what they share, so launches build it."""

    def __init__(
        self, backend: LLVMBackend, graph: Graph, signature: Sequence[tuple], dense: bool
    ) -> None:
        self._backend, self._graph, self._words = backend, graph, Words(graph, signature)
        nodes, self._variants = graph.walk(), {}  # type: ignore[var-annotated]
        self._bytes = sum(a.nbytes for a in nodes) * (
            _PASSES if any(a.op == "loop" for a in nodes) else 1
        )
        self._lanes = backend.machine.vectors[0] // (
            8 if any(a.dtype.char == "d" for a in nodes) else 4
        )
        self._suit = not dense and self._lanes * max(a.nbytes for a in nodes) <= _SIDE_BY_SIDE_BYTES

    def _variant(self, lanes: int, shared: tuple[int, ...]) -> tuple | str:
        with announced():
            try:
                code = CpuEntry(lanes, *self._backend.machine.vectors)
                function = self._backend.build(code.source(self._graph, self._words, shared))
            except Unsupported as reason:
                return str(reason)
        pack = self._words.packer([a.ctypes.data for a in code.constants])
        return function, pack, code.constants, code.work_bytes + 64 * (lanes + 2) * 2

    def launch(self, words: list, results: list[int], members: int) -> None:
        lanes = self._backend.lanes_for(members, self._lanes, self._suit)
        key = (lanes, self._words.shared(words) if lanes > 1 else ())
        if key not in self._variants:
            self._variants[key] = self._variant(*key)
        if isinstance(variant := self._variants[key], str):
            raise Unsupported(variant)
        function, pack, constants, work_bytes = variant
        threads = min(members // lanes, members * self._bytes // _THREAD_BYTES)
        threads = min(threads, thread_count()) if threads > 1 else 1
        claim = lanes * max(
            1,
            min(_THREAD_BYTES // (16 * self._bytes * lanes + 1), members // (8 * threads * lanes)),
        )
        packed, claimed = pack(*words, *results, members, claim), ctypes.c_int64()
        address = ctypes.cast(packed, ctypes.c_void_p).value + 8 * len(constants)  # type: ignore[operator]
        listener = _Listener(halting.present.get())

        def run() -> None:
            work, answers = np.empty(work_bytes, np.uint8), listener.answers()
            next(answers)
            function(
                address,
                ctypes.addressof(claimed),
                (work.ctypes.data + 63) & -64,
                Poll(answers.__next__),
            )

        on_threads(run, threads, listener.hear)
        listener.finish()


class _Listener:
    """Answers a kernel's polls. Python can raise Ctrl-C only then, while the kernel runs."""

    def __init__(self, halt: halting.Halt | None) -> None:
        self._halt, self._error = halt, None

    def hear(self, error: Any) -> None:
        if self._halt and isinstance(error, KeyboardInterrupt):
            self._halt.interrupt = error
        else:
            self._error = error

    def answers(self) -> Iterator[int]:
        """A generator resumes inside of its `try`, where a function could raise before it."""
        while True:
            try:
                while True:
                    yield ABORT if self._error else LATE * bool(self._halt and self._halt.is_due)
            except GeneratorExit:
                return
            except BaseException as error:
                self.hear(error)

    def finish(self) -> None:
        if self._error:
            raise self._error
