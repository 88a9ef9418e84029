"""Matrix products and partial sums of large arrays, a tile of registers at a time."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any

from ..fused_loops import Task, add_term, joining, picked, term
from ..instructions import lane_numbers
from ..values import Index, Memory, Value, packed_strides

# Rough cycles: to move an entry between layouts, and to add up the lanes of a vector.
_MOVE, _ACROSS = 1.5, 4


def contract(code: Memory, task: Task) -> None:
    node, (space, _, kept, _), _, result = task
    task = task._replace(operands=[code.addressable(a) for a in task.operands])
    vector, width = None, 1
    if code.lanes == 1:
        vector = min(
            (i for i, n in enumerate(space) if n > 1), key=lambda i: _cycles(code, task, i)
        )
        width = code.vector_width(space[vector], node.dtype)
        pairs = zip(task.operands, task.work.operand_axes)
        task = task._replace(operands=[_running_along(code, a, axes, vector) for a, axes in pairs])
    widths = [width if axis == vector else 1 for axis in range(len(space))]
    summed = sorted(
        (i for i, n in enumerate(space) if n > 1 and i not in kept), key=widths.__getitem__
    )
    (op, start), sides = joining(node), _tile(code, task, widths)
    with contextlib.ExitStack() as loops:
        spans = {
            i: loops.enter_context(_tiled(code, space[i], sides.get(i, 1), widths[i]))
            for i in kept
            if i is not None
        }
        tile = list(itertools.product(*(spans.get(axis, [0]) for axis in range(len(space)))))
        totals = [code.variable(start, max(width, result.storage.lanes)) for _ in tile]
        partial, inner_width = code.mask, widths[summed[-1]] if summed else 1
        with code.nested([space[i] for i in summed], inner_width) as counters:
            inner = dict(zip(summed, counters))
            for index, total in zip(tile, totals):
                add_term(
                    code,
                    op,
                    total,
                    term(code, task, [inner.get(axis, i) for axis, i in enumerate(index)]),
                )
        code.mask = partial
        for index, total in zip(tile, totals):
            entry = code.across(op, code.get(total)) if inner_width > 1 else code.get(total)
            code.put(result, result.place(picked(index, kept)), entry)


def _stride(a: Value, axes: Any, axis: int) -> int:
    return a.strides[axes.index(axis)] if axis in axes else 0


def _cycles(code: Memory, task: Task, axis: int) -> float:
    """With vectors along this axis."""
    work, results = task.work, math.prod(task.node.shape)
    length = work.space[axis]
    vectors = (
        math.prod(work.space)
        / length
        * math.ceil(length / code.vector_width(length, task.node.dtype))
    )
    pairs = zip([*task.operands, task.result], [*work.operand_axes, work.result_axes])
    moved = sum(math.prod(a.shape) for a, axes in pairs if _stride(a, axes, axis) not in (0, 1))
    return vectors / 2 + _MOVE * moved + _ACROSS * results * (axis not in work.result_axes)


def _running_along(code: Memory, a: Value, axes: Any, axis: int) -> Value:
    if _stride(a, axes, axis) in (0, 1):
        return a
    return code.laid_out(a, packed_strides(a.shape, axes.index(axis)))


def _tile(code: Memory, task: Task, widths: list[int]) -> dict[int, int]:
    """How many registers a tile has along each of the result's last two long axes."""
    space = task.work.space
    axes = [i for i in task.work.result_axes if i is not None and space[i] > 1][-2:]
    counts = [math.ceil(space[i] / widths[i]) for i in axes]

    def cycles(sides: tuple[int, ...]) -> float:
        """Two multiplications or two loads start in a cycle, and a sum waits four for the last."""
        loads = sum(sides) if task.node.op == "matmul" else math.prod(sides)
        tiles = math.prod(math.ceil(count / side) for count, side in zip(counts, sides))
        return tiles * (max(math.prod(sides), loads, 8) + loads / 4)

    most = [min(8, max(1, space[i] // widths[i])) for i in axes]
    options = itertools.product(*(range(1, n + 1) for n in most))
    fitting = (
        s for s in options if math.prod(s) + min(s, default=0) + 2 <= min(code.registers, 26)
    )
    return dict(zip(axes, min(fitting, key=cycles)))


@contextlib.contextmanager
def _tiled(code: Memory, length: int, count: int, width: int) -> Iterator[list[Any]]:
    """The indices of `count` registers. The last tile overlaps its neighbour, and so is whole."""
    size, lanes = count * width, [lane_numbers(width)] if width > 1 else []
    if length < width:
        with code.along(length, width) as index:
            yield [index]
    elif length == size:
        yield [Index.of(*lanes).plus(j * width) for j in range(count)]
    else:
        with code.repeat(length, size) as i:
            first = code.apply("minimum", i, length - size) if length % size else i
            yield [Index.of(first, *lanes).plus(j * width) for j in range(count)]
