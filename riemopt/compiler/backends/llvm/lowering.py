"""Writes a graph, with its loops and branches, for the members in hand."""

import abc
import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ...ir.graph import INPUTS, Graph, Node, stored_array
from ..base import Unsupported
from .fused_loops import Task, run_loop, spelled_out
from .instructions import BOOL, Register, constant
from .schedule import Schedule, source_axes
from .values import Index, Memory, Storage, Value, extent, in_registers, packed_strides


class Lowering(Memory, abc.ABC):
    """An operation with no `Work` is the method `emit_<its name>(node, *operands)`."""

    def __init__(self, *machine: int) -> None:
        super().__init__(*machine)
        self.constants: list[np.ndarray] = []
        self.active: Register | None = None
        """The members that the present block runs for, where they can differ."""

    @abc.abstractmethod
    def contract(self, tasks: list[Task]) -> None:
        """Products or partial sums of one shape, which need loops of their own."""

    @property
    def is_in_step(self) -> bool:
        """Whether several members take each branch together, if any of them does."""
        return self.lanes > 1

    def if_any_member(self, flags: Register, then_back_to: str | None) -> AbstractContextManager:
        return self.if_any(flags, then_back_to)

    def run(self, graph: Graph, argument: Callable[[Node], Any], targets: Any = None) -> list[Any]:
        """The graph's results. `targets` has places that some of them must end up in."""
        schedule, nodes, values = Schedule(graph, self), graph.nodes, {}  # type: ignore[var-annotated]
        homes = {graph.outputs[i]: target for i, target in (targets or {}).items()}

        def value(p: int) -> Any:
            return values[p] if schedule.base[p] == p else _view(nodes[p], value(nodes[p].args[0]))

        def task(p: int) -> Task:
            node, work, operands = nodes[p], schedule.work[p], [*map(value, nodes[p].args)]
            lanes, is_looped = max(a.storage.lanes for a in operands), p in schedule.looped
            if node.op != "add_at" and (
                work.loop_axes == () or (is_looped and not work.is_row_by_row)
            ):
                return Task(node, work, operands, None)
            if p in schedule.unstored and node.op != "add_at":
                values[p] = Value(
                    node.shape, node.dtype, Storage(lanes), self.usual_strides(node.shape)
                )
            else:
                values[p] = homes.get(p) or self.allocated(node.shape, node.dtype, lanes)
            return Task(node, work, operands, values[p])

        for number, step in enumerate(schedule.steps):
            p, node = step[0], nodes[step[0]]
            if p in schedule.looped:
                values.update(zip(step, run_loop(self, [*map(task, step)])))
            elif p in schedule.work and schedule.work[p].loop_axes is None:
                self.contract([*map(task, step)])
            elif p in schedule.work:
                values[p] = spelled_out(self, task(p))
            elif node.op in INPUTS:
                values[p] = argument(node)
            elif emit := getattr(self, f"emit_{node.op}", None):
                values[p] = emit(node, *map(value, node.args))
            else:
                raise Unsupported(f"kernels have no {node.op}")
            for spent in schedule.spent[number]:
                del values[spent]
        results = [*map(value, graph.outputs)]
        values.clear()
        for i, target in (targets or {}).items():
            results[i] = target if results[i] is target else self.copy(results[i], target)
        return results

    def single(self, a: Value) -> Register:
        return self.read(a, (0,) * len(a.shape))

    def word(self, number: int, kind: str) -> str:
        """One of the kernel's parameters. The addresses of the constants come before the first."""
        return self.fresh(f"load {kind}, ptr {self.moved('%words', number, 8)}")

    def constant_array(self, array: np.ndarray) -> Value:
        if array.size <= self.small:
            return in_registers(
                [constant(a, array.dtype) for a in array.flat], array.shape, array.dtype
            )
        self.constants.append(np.ascontiguousarray(array))
        storage = Storage(1, self.word(-len(self.constants), "ptr"))
        return Value(array.shape, array.dtype, storage, packed_strides(array.shape))

    def emit_constant(self, node: Node) -> Value:
        return self.constant_array(stored_array(node))

    emit_literal = emit_constant

    def emit_eye(self, node: Node) -> Value:
        return self.constant_array(np.eye(*node.shape, dtype=node.dtype))

    def emit_reshape(self, node: Node, a: Value) -> Value:
        if math.prod(a.shape) <= self.small:
            return in_registers([self.read(a, i) for i in np.ndindex(a.shape)], node.shape, a.dtype)
        return self.laid_out(a, packed_strides(a.shape)).viewed(
            node.shape, packed_strides(node.shape)
        )

    def emit_concatenate(self, node: Node, *parts: Value) -> Value:
        if max(math.prod(a.shape) for a in parts) == 1 or math.prod(node.shape) <= self.small:
            entries = [self.read(a, i) for a in parts for i in np.ndindex(a.shape)]
            numbers = iter(range(len(entries)))
            places = [np.fromiter(numbers, int, math.prod(a.shape)).reshape(a.shape) for a in parts]
            entries = [entries[i] for i in np.concatenate(places, node.attr).flat]
            whole = in_registers(entries, node.shape, node.dtype)
            return whole if len(entries) <= self.small else self.addressable(whole)
        whole = self.allocated(node.shape, node.dtype, max(a.storage.lanes for a in parts))
        start = [0] * len(node.shape)
        for a in parts:
            self.copy(a, whole.viewed(a.shape, whole.strides, start))
            start[node.attr] += a.shape[node.attr]
        return whole

    def emit_complex(self, _: Node, real: Value, imag: Value) -> tuple:
        return real, imag

    def emit_result(self, node: Node, results: Sequence[Value]) -> Value:
        return results[node.attr]

    def emit_real(self, node: Node, parts: Sequence[Value]) -> Value:
        return parts[node.op == "imag"]

    emit_imag = emit_real

    def emit_scatter(self, _: Node, table: str, index: Value, a: Value, condition: Value) -> None:
        place, entry, mask = self.single(index), self.single(a), self.restricted(condition)
        with self.once(), self.if_any(mask):
            if self.lanes == 1:
                return self.store(self.moved(table, place, a.dtype.itemsize), entry)
            self.scatter(table, self.splat(place, self.lanes), entry, self.splat(mask, self.lanes))

    def restricted(self, condition: Value) -> Register:
        flags = self.single(condition)
        return self.apply("logical_and", flags, self.active) if self.active else flags

    def emit_each(self, node: Node, *operands: Value) -> list[Value]:
        graph, count, stacked = node.attr
        given = [self.addressable(a) if is_stack else a for a, is_stack in zip(operands, stacked)]
        results, rows = [], self.stack_rows(graph, count)
        for end in (graph.nodes[i] for i in graph.outputs):
            strides = self.usual_strides(end.shape)
            strides = (extent(end.shape, strides) * (rows > 1), *strides)
            stack = self.allocated((rows, *end.shape), end.dtype, self.lanes, strides)
            results.append(stack)
        with self.entries_of_stack(graph, count) as (i, j):
            own = [a.row(i) if is_stack else a for a, is_stack in zip(given, stacked)]
            self.run(graph, lambda node: own[node.attr], dict(enumerate(a.row(j) for a in results)))
        return [a.viewed((count, *a.shape[1:]), a.strides) for a in results]

    def stack_rows(self, body: Graph, count: int) -> int:
        """Of a stack's results, which may have spare ones."""
        return count

    @contextlib.contextmanager
    def entries_of_stack(self, body: Graph, count: int) -> Iterator[tuple[Index, Index]]:
        """The row of the operands, and that of the results."""
        with self.along(count) as i:
            yield i, i

    def emit_loop(self, node: Node, condition: Value, *given: Any) -> list[Value]:
        """The graph's results replace its first arguments. A loop's last is its next condition."""
        (graph, *count), loops = node.attr, node.op == "loop"
        ends = [graph.nodes[i] for i in graph.outputs[: len(graph.outputs) - loops]]
        changed = [i for i, end in enumerate(ends) if end.op not in INPUTS or end.attr != i]
        carried = {i: _Carried(self, given[i], loops) for i in changed[: len(changed) - len(count)]}

        def one_pass(graph: Graph, arguments: list[Any]) -> Value:
            targets = {i: target for i, a in carried.items() if (target := a.spare(arguments[i]))}
            results = self.run(graph, lambda node: arguments[node.attr], targets)
            entries = {i: a.entries(results[i]) for i, a in carried.items()}
            going = in_registers([self.single(results[-1])], (), BOOL) if loops else condition
            for i, a in carried.items():
                a.set(entries[i], None if count or self.lanes > 1 else self.active)
            return going

        def present() -> list[Any]:
            return [carried[i].get() if i in carried else a for i, a in enumerate(given)]

        if count:  # the last of the state counts the passes, and is the same for all members
            with self.repeat(count[0]) as j:
                arguments, end = present(), ends[-1]
                arguments[changed[-1]] = in_registers([self.cast(j, end.dtype)], (), end.dtype)
                one_pass(graph, arguments)
            return present()
        live, outer = self.variable(self.restricted(condition), self.lanes), self.active
        top = self.label() if loops else None
        with self.if_any_member(flags := self.get(live), top):
            if self.is_in_step:
                # With a pointer of its own, an idle member need only leave that as it is.
                kept = [i for i in changed if self.lanes > 1 or carried[i].is_small]
                self.active, graph = flags, _keeping_idle(graph, kept, given)
            self.set(
                live,
                self.restricted(one_pass(graph, [*present(), in_registers([flags], (), BOOL)])),
            )
        self.active = outer
        return present()[: len(ends)]

    emit_branch = emit_loop


def _view(node: Node, a: Value) -> Value:
    strides = [0 if axis is None else a.strides[axis] for axis in source_axes(node, a.shape)]
    if node.op != "slice":
        return a.viewed(node.shape, strides)
    steps = [span.step * stride for span, stride in zip(node.attr, strides)]
    return a.viewed(node.shape, steps, [span.start for span in node.attr])


def _keeping_idle(graph: Graph, changed: list[int], given: Sequence[Value]) -> Graph:
    """With one more argument, the members that are active. The others keep their state."""
    nodes, outputs = [*graph.nodes, Node("array", (), len(given), (), BOOL)], list(graph.outputs)
    for i in changed:
        shape, dtype = given[i][:2]
        nodes.append(Node("array", (), i, shape, dtype))
        nodes.append(
            Node("where", (len(graph.nodes), outputs[i], len(nodes) - 1), None, shape, dtype)
        )
        outputs[i] = len(nodes) - 1
    return Graph(nodes, outputs)


class _Carried:
    """A value that a loop or a branch changes. A large one is a pointer that flips between two
    buffers, so that no pass has to copy it."""

    def __init__(self, code: Lowering, start: Value, loops: bool) -> None:
        self._code, self.is_small = code, math.prod(start.shape) <= code.small
        self._shape, self._dtype = shape, dtype = start[:2]
        if self.is_small:
            self._variables = [code.variable(a, code.lanes) for a in self.entries(start)]
            return
        self._buffers = [code.allocated(shape, dtype, code.lanes) for _ in range(1 + loops)]
        if not code.is_like_a_buffer(start):
            start = code.copy(
                start, self._buffers[-1] if loops else code.allocated(shape, dtype, code.lanes)
            )
        self._start, self._pointer = start, code.slot("ptr")
        self.set([start.storage.pointer])

    def _at(self, pointer: str) -> Value:
        storage = Storage(self._code.lanes, pointer, holds=(self._start, *self._buffers))
        return self._buffers[0]._replace(storage=storage)

    def get(self) -> Value:
        if self.is_small:
            return in_registers([*map(self._code.get, self._variables)], self._shape, self._dtype)
        return self._at(self._code.fresh(f"load ptr, ptr {self._pointer}"))

    def spare(self, old: Value) -> Value | None:
        """Where the next value is to be computed."""
        if self.is_small:
            return None
        first, last = (self._buffers[i].storage.pointer for i in (0, -1))
        is_taken = self._code.let(f"icmp eq ptr {old.storage.pointer}, {first}")
        return self._at(self._code.let(f"select i1 {is_taken}, ptr {last}, ptr {first}"))

    def entries(self, a: Value) -> list[Any]:
        if self.is_small:
            return [self._code.read(a, index) for index in np.ndindex(a.shape)]
        return [a.storage.pointer]

    def set(self, entries: list[Any], is_active: Register | None = None) -> None:
        if not self.is_small:
            (pointer,) = entries
            if is_active:
                old = self.get().storage.pointer
                pointer = self._code.let(f"select {is_active}, ptr {pointer}, ptr {old}")
            return self._code.write(f"store ptr {pointer}, ptr {self._pointer}")
        for variable, entry in zip(self._variables, entries):
            self._code.set(variable, entry)
