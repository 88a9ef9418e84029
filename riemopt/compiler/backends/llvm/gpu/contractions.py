"""Matrix products and partial sums of large arrays, a tile of registers for each thread.

Where there are fewer tiles than threads, neighbouring threads split the terms of one tile.
"""

import contextlib
import functools
import itertools
import math
from typing import NamedTuple

from ....._core.arrays import Shape
from ..fused_loops import Task, add_term, joining, picked, term
from ..values import Index
from .groups import WARP, GroupMemory, rooms_of

_SIDES, _MOST_SUMS = (1, 2, 3, 4, 5, 6, 8), 24


class _Job(NamedTuple):
    """All that the choice of a tile depends on."""

    sides: Shape
    """Of the result."""
    terms: int
    operands: tuple[tuple[tuple[bool, ...], bool], ...]
    """For each: the result's axes that it has, and whether its terms are a row in main memory."""
    words: int
    """Of 4 bytes in an entry."""
    threads: int
    products: int


def contract(code: GroupMemory, tasks: list[Task]) -> None:
    node, (space, operand_axes, result_axes, _), operands, result = tasks[0]
    kept = [i for i in result_axes if i is not None and space[i] > 1]
    kept.sort(key=lambda i: -result.strides[result_axes.index(i)])
    summed = [i for i, n in enumerate(space) if n > 1 and i not in kept]
    reads = tuple(
        (
            tuple(i in axes for i in kept),
            not rooms_of(a.storage)
            and any(s == 1 and i in summed for s, i in zip(a.strides, axes)),
        )
        for a, axes in zip(operands, operand_axes)
    )
    (threads, lane), lengths = code.group[:2], [space[i] for i in summed]
    words = max(1, node.dtype.itemsize // 4)
    job = _Job(tuple(space[i] for i in kept), math.prod(lengths), reads, words, threads, len(tasks))
    sides, split = _plan(job)
    counts = [-(-n // side) for n, side in zip(job.sides, sides)]
    (op, start), tiles, hands = joining(node), math.prod(counts), threads // split
    hand, share = code.digits(lane, [0, split])
    # Threads that add up each other's sums must all stay in the loop.
    passes = -(-tiles // hands) * hands if split > 1 else tiles
    with code.apart(), code.dealt(passes, hands, hand) as number:
        corner = code.digits(
            code.apply("minimum", number, tiles - 1) if passes > tiles else number, counts
        )
        places = list(itertools.product(*map(range, sides)))
        indices = [
            {
                axis: clamped(code, Index.of(first).plus(j * count), (j + 1) * count, space[axis])
                for axis, first, j, count in zip(kept, corner, place, counts)
            }
            for place in places
        ]
        totals = [[code.variable(start) for _ in tasks] for _ in places]
        with code.dealt(job.terms, split, share) as k:
            inner = dict(zip(summed, map(Index.of, code.digits(k, lengths))))
            for index, own in zip(indices, totals):
                entry = [(index | inner).get(axis, 0) for axis in range(len(space))]
                for task, total in zip(tasks, own):
                    add_term(code, op, total, term(code, task, entry))
        entries = [[code.across_lanes(op, code.get(a), split) for a in own] for own in totals]
        with code.if_below(number, tiles, passes), code.if_below(share, 1, split):
            for place, index, values in zip(places, indices, entries):
                with contextlib.ExitStack() as inside:
                    for n, first, j, count in zip(job.sides, corner, place, counts):
                        inside.enter_context(code.if_below(first, n - j * count, count))
                    entry = [index.get(axis, 0) for axis in range(len(space))]
                    for task, value in zip(tasks, values):
                        code.put(task.result, task.result.place(picked(entry, result_axes)), value)


def clamped(code: GroupMemory, index: Index, bound: int, length: int) -> Index:
    """An index of one register that is below `bound`, kept below `length`."""
    if bound <= length:
        return index
    whole = code.apply("add", index.terms[0][0], index.start)
    return Index.of(code.apply("minimum", whole, length - 1))


@functools.lru_cache(maxsize=1024)
def _plan(job: _Job) -> tuple[Shape, int]:
    """The tile's sides, and how many threads split its terms."""
    is_tiled = [
        len(job.operands) > 1 and not all(axes[i] for axes, _ in job.operands)
        for i in range(len(job.sides))
    ]
    options = [[s for s in _SIDES if s <= n] if t else [1] for n, t in zip(job.sides, is_tiled)]
    tiles = [
        sides
        for sides in itertools.product(*options)
        if math.prod(sides) * job.products <= _MOST_SUMS
    ]
    splits = [1 << i for i in range(min(job.threads, WARP, job.terms).bit_length())]
    return min(itertools.product(tiles, splits), key=lambda plan: _cycles(job, *plan))


def _cycles(job: _Job, sides: Shape, split: int) -> float:
    """A load from main memory takes a cycle for each row that the warp touches."""
    counts, sums = (
        [-(-n // side) for n, side in zip(job.sides, sides)],
        math.prod(sides) * job.products,
    )
    step = 2 + sums * job.words / 4
    for axes, is_row in job.operands:
        rows = min(WARP // split, math.prod(itertools.compress(counts, axes))) if is_row else 1
        step += (
            math.prod(itertools.compress(sides, axes)) * max(job.words, rows) * job.products**0.5
        )
    ending = 10 + sums * job.words * (1 + 2 * math.log2(split))
    return -(-math.prod(counts) * split // job.threads) * (-(-job.terms // split) * step + ending)
