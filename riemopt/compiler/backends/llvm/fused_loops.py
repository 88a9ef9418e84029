"""Writes the operations that share a loop, or one that is small enough to need none."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir.elementwise import ELEMENTWISE
from ...ir.graph import Node
from . import elementary
from .instructions import Register, constant
from .schedule import Work
from .values import Index, Memory, Value, in_registers, is_dense

_CHAINS = 4
"""A sum of all entries is kept as up to so many, so that no addition waits for the last."""


class Task(NamedTuple):
    node: Node
    work: Work
    operands: list[Value]
    result: Any
    """Where its entries go, or None if they are to be registers."""


def joining(node: Node) -> tuple[str, Register]:
    """The operation that combines a node's terms, and the value that leaves them as they are."""
    if node.op != "max":
        return "add", constant(0, node.dtype)
    least = {"f": -math.inf, "b": 0}.get(node.dtype.kind)
    return "maximum", constant(np.iinfo(node.dtype).min if least is None else least, node.dtype)


def picked(index: Sequence[Any], axes: Sequence[int | None]) -> tuple:
    return tuple([0 if axis is None else index[axis] for axis in axes])


def term(code: Memory, task: Task, index: Sequence[Any], inline: bool = False) -> Register:
    """An entry of the result, or one of the terms that are joined into it."""
    node, work, operands, _ = task
    if node.op == "take":
        row = code.row_number(code.read(operands[1], index[:1]), operands[0].shape[0])
        return code.read(operands[0], (row, *index[1:]))
    given = [code.read(a, picked(index, axes)) for a, axes in zip(operands, work.operand_axes)]
    if node.op == "astype":
        return code.cast(given[0], node.dtype)
    if node.op in elementary.FUNCTIONS and node.dtype.kind == "f":
        return elementary.evaluate(code, node.op, given, inline)
    if node.op in ELEMENTWISE:
        return code.apply(node.op, *given)
    return code.apply("multiply", *given) if node.op in ("inner", "matmul") else given[0]


def _indices(work: Work, counters: Sequence[Index]) -> Iterator[tuple]:
    """Those of one pass of the loop."""
    own = dict(zip(work.loop_axes, counters))
    return itertools.product(
        *([own[i]] if i in own else range(n) for i, n in enumerate(work.space))
    )


def _row(code: Memory, task: Task, counters: Sequence[Index]) -> dict[tuple, Register]:
    """The entries of the result that one pass makes."""
    entries: dict[tuple, Register] = {}
    inline = bool(counters) and math.prod(task.work.space) <= 8 * math.prod(task.work.lengths)
    for index in _indices(task.work, counters):
        key, new = picked(index, task.work.result_axes), term(code, task, index, inline)
        entries[key] = (
            code.apply(joining(task.node)[0], entries[key], new) if key in entries else new
        )
    return entries


def spelled_out(code: Memory, task: Task) -> Value:
    if task.node.op == "add_at":
        return run_loop(code, [task])[0]
    task = _addressable(code, task)
    return in_registers(list(_row(code, task, ()).values()), task.node.shape, task.node.dtype)


def _addressable(code: Memory, task: Task) -> Task:
    def needs_memory(a: Value, axes: Sequence[int | None]) -> bool:
        return any(s and (i is None or i in task.work.loop_axes) for s, i in zip(a.strides, axes))

    pairs = zip(task.operands, task.work.operand_axes)
    return task._replace(
        operands=[code.addressable(a) if needs_memory(a, i) else a for a, i in pairs]
    )


def _flattened(code: Memory, tasks: list[Task]) -> list[Task] | None:
    """The tasks over one run of entries, if their arrays all have the same layout."""
    space = tasks[0].work.space
    strides, size = code.usual_strides(space), math.prod(space)
    if not is_dense(space, strides):
        return None
    shape = (size // 2, 2) if code.lanes > 1 and size % 2 == 0 else (size, 1)

    def flat(a: Any) -> Any:
        return a and a.viewed(shape, (shape[1], 1) if any(a.strides) else (0, 0))

    for node, work, operands, result in tasks:
        if work.space != space or not (
            node.op in ELEMENTWISE
            or (result is None and node.op != "matmul" and math.prod(node.shape) == 1)
        ):
            return None
        if any(a and any(a.strides) and a.strides != strides for a in (*operands, result)):
            return None
    return [
        Task(
            node,
            Work(shape, ((0, 1),) * len(operands), (0, 1) if result else (), (0,)),
            [*map(flat, operands)],
            flat(result),
        )
        for node, _, operands, result in tasks
    ]


def run_loop(code: Memory, given: list[Task]) -> list[Value]:
    """The results of tasks whose loops have the same lengths."""
    flat = _flattened(code, given)
    tasks = [_addressable(code, task) for task in flat or given]
    lengths = tasks[0].work.lengths
    dtypes = [task.node.dtype for task in tasks] + [a.dtype for t in tasks for a in t.operands]
    widest = max(dtypes, key=lambda dtype: dtype.itemsize)
    width = code.vector_width(lengths[-1], widest) if lengths else 1
    width *= 2 if flat and width > 1 and lengths[0] % (2 * width) == 0 else 1
    sums = [_started(code, task, width) for task in tasks]
    with code.nested(lengths, width) as counters:
        for task, totals in zip(tasks, sums):
            if task.node.op == "add_at":
                _add_rows(code, task, counters, width)
            elif totals:
                _accumulate(code, task, counters, totals)
            else:
                for index, entry in _row(code, task, counters).items():
                    code.known[task.result.storage.serial, place := task.result.place(index)] = (
                        entry
                    )
                    if task.result.storage.pointer:
                        code.put(task.result, place, entry)
    shares = [_shares(code, task.node, totals) for task, totals in zip(tasks, sums)]
    entries = iter(code.joined([share for own in shares for share in own]))
    return [
        task.result or in_registers([next(entries) for _ in own], task.node.shape, task.node.dtype)
        for task, own in zip(given, shares)
    ]


def _started(code: Memory, task: Task, width: int) -> list[Register]:
    """The variables that hold a task's sums, if it has any."""
    node, work, operands, result = task
    if node.op == "add_at":
        zero = in_registers([constant(0, node.dtype)], (), node.dtype)
        code.copy(zero.viewed(node.shape, [0] * len(node.shape)), result)
    if result:
        return []
    width, count = max(width, *(a.storage.lanes for a in operands)), math.prod(node.shape)
    count = count if count > 1 else min(_CHAINS, math.prod(work.space) // math.prod(work.lengths))
    return [code.variable(joining(node)[1], width) for _ in range(count)]


def _accumulate(
    code: Memory, task: Task, counters: Sequence[Index], totals: list[Register]
) -> None:
    op, shape = joining(task.node)[0], task.node.shape
    for n, index in enumerate(_indices(task.work, counters)):
        if math.prod(shape) > 1:
            n = int(np.ravel_multi_index(picked(index, task.work.result_axes), shape))
        add_term(code, op, totals[n % len(totals)], term(code, task, index))


def add_term(code: Memory, op: str, total: Register, new: Register) -> None:
    new = code.apply(op, old := code.get(total), new)
    code.set(total, code.apply("where", code.mask, new, old) if code.mask else new)


def _shares(code: Memory, node: Node, totals: list[Register]) -> list[tuple[str, Register]]:
    """What `joined` takes for each entry of the result."""
    entries = [code.get(total) for total in totals]
    while len(entries) > math.prod(node.shape):
        entries.append(code.apply(joining(node)[0], entries.pop(0), entries.pop(0)))
    return [(joining(node)[0], a) for a in entries]


def _add_rows(code: Memory, task: Task, counters: Sequence[Index], width: int) -> None:
    """The lanes of one member may name the same row, so those are added one at a time."""
    (values, rows), result = task.operands, task.result
    for index in _indices(task.work, counters):
        entry = code.read(values, index)
        row = code.row_number(code.read(rows, index[:1]), result.shape[0])
        if width == 1 or row.terms[0][0].width == 1:
            place = result.place((row, *index[1:]))
            code.put(result, place, code.apply("add", code.read_again(result, place), entry))
            continue
        entry = code.apply("where", code.mask, entry, 0) if code.mask else entry
        for lane in range(width):
            place = result.place((Index.of(code.lane(row.terms[0][0], lane)), *index[1:]))
            code.put(
                result,
                place,
                code.apply("add", code.read_again(result, place), code.lane(entry, lane)),
            )
