"""Which of a graph's operations share a loop.

An operation on a large array has *loop axes*: its one long axis if the rows are short, or else all.
Two operations share a loop if one reads only those entries of the other that the same pass makes.
A value that nothing outside of its loop reads is never stored.
"""

import collections
import math
from typing import NamedTuple

from ...._core.arrays import Shape
from ...ir.elementwise import ELEMENTWISE
from ...ir.graph import Graph, Node
from .values import SMALL, Memory

_LARGEST_FACTOR, _MOST_SUMS = 36, 24
"""Entries of the small matrix in a product that is done row by row, and of one summed over rows."""


class Work(NamedTuple):
    """An operation as a function of an index into `space`."""

    space: Shape
    operand_axes: tuple[tuple[int | None, ...], ...]
    """For each axis of each operand, the axis of the space that indexes it."""
    result_axes: tuple[int | None, ...]
    loop_axes: tuple[int, ...] = ()

    @property
    def lengths(self) -> Shape:
        return tuple(self.space[axis] for axis in self.loop_axes)

    @property
    def is_row_by_row(self) -> bool:
        """Whether each pass of the loop completes its part of the result."""
        return all(axis in self.result_axes for axis in self.loop_axes)


def work_of(node: Node, shapes: list[Shape]) -> Work | None:
    """None for the operations that are not of this kind."""
    axes = tuple(range(len(node.shape)))
    if node.op in ELEMENTWISE and node.op not in ("real", "imag"):
        return Work(node.shape, tuple(axes[len(axes) - len(shape) :] for shape in shapes), axes)
    if node.op == "take":
        return Work(node.shape, ((None, *axes[1:]), (0,)), axes)
    if node.op == "add_at":
        return Work(shapes[0], (axes, (0,)), (None,) * len(axes))
    if node.op in ("sum", "max", "inner"):
        every = tuple(range(len(shapes[0])))
        kept = () if node.op == "inner" else tuple(i for i in every if i not in node.attr)
        return Work(shapes[0], (every,) * len(shapes), kept)
    if node.op == "matmul":
        *stack, row, column = axes
        pair = ((*stack, row, column + 1), (*stack, column + 1, column))
        return Work((*node.shape, shapes[0][-1]), pair, axes)
    return None


def _loop_axes(node: Node, work: Work, memory: Memory) -> tuple[int, ...] | None:
    """None if the operation needs loops of its own, and () if it needs none."""
    size, results = math.prod(work.space), math.prod(node.shape)
    if node.op == "matmul":
        if max(results, *work.space) <= memory.small and size <= 4 * memory.small:
            return ()
        axis = work.space.index(max(work.space))
        if axis == len(node.shape):
            fits = results <= _MOST_SUMS
        else:
            fits = (
                size <= _LARGEST_FACTOR * work.space[axis] and memory.row_axis(node.shape) == axis
            )
        return (axis,) if fits and work.space[axis] > SMALL else None
    if size <= memory.small:
        return ()
    if (long := memory.row_axis(work.space)) is not None:
        return (long,)
    if node.op in ("sum", "max") and results > 1:
        return None
    return tuple(axis for axis, n in enumerate(work.space) if n > 1)


def is_view(node: Node, nodes: tuple[Node, ...]) -> bool:
    """A reshape is one if it only adds or drops axes of length 1."""
    if node.op == "reshape":
        return [n for n in node.shape if n > 1] == [n for n in nodes[node.args[0]].shape if n > 1]
    return node.op in ("transpose", "broadcast", "slice")


def source_axes(node: Node, source: Shape) -> list[int | None]:
    """For each axis of a view, the axis of its source that it runs along."""
    if node.op == "reshape":
        long = (axis for axis, n in enumerate(source) if n > 1)
        return [next(long) if n > 1 else None for n in node.shape]
    return list(node.attr if node.op == "transpose" else range(len(node.shape)))


class Schedule:
    def __init__(self, graph: Graph, memory: Memory) -> None:
        self.work: dict[int, Work] = {}
        self.looped: set[int] = set()
        self.base: list[int] = []
        """For each node, the one that it is a view of, or itself."""
        self._nodes = graph.nodes
        self._axes: list[list[int | None]] = []  # those of the base that its axes span whole
        self._readers: dict[int, list[tuple[int, bool]]] = collections.defaultdict(list)
        levels: dict[int, int] = {}
        for p, node in enumerate(graph.nodes):
            if self._note(p, node, memory):
                levels[p] = max([0, *(levels[b] + gap for b, gap in self._needs(p, node))])
        for p in sorted(self.looped, reverse=True):  # wait for a reader whose loop it can share
            if readers := self._readers[p]:
                level, apart = min((levels[q] - (not shares), not shares) for q, shares in readers)
                levels[p] = levels[p] if apart else level
        steps = collections.defaultdict(list)
        for p, level in levels.items():
            steps[(level, 1, self.work[p].lengths) if p in self.looped else (level, 0, p)].append(p)
        self.steps: list[list[int]] = []
        """In order: single nodes, the nodes of one loop, and products that can share loads."""
        for step in (steps[key] for key in sorted(steps)):
            if self.steps and self._is_like_product(step[0], self.steps[-1]):
                self.steps[-1] += step
            else:
                self.steps.append(step)
        kept = {self.base[p] for p in graph.outputs}
        self.unstored = {
            p
            for p in self.looped - kept
            if all(shares and levels[q] == levels[p] for q, shares in self._readers[p])
        }
        last = {
            self.base[i]: n
            for n, step in enumerate(self.steps)
            for p in step
            for i in graph.nodes[p].args
        }
        self.spent: dict[int, list[int]] = collections.defaultdict(list)
        """For each step, the values that nothing reads after it."""
        for p in sorted(last.keys() - kept):
            self.spent[last[p]].append(p)

    def _is_like_product(self, p: int, others: list[int]) -> bool:
        """As the four real products within a complex one are."""
        node, first = self._nodes[p], self._nodes[others[0]]
        return (
            node.op == first.op == "matmul"
            and self.work[p].loop_axes is None
            and (self.work[p], node.dtype) == (self.work[others[0]], first.dtype)
            and len(others) < 4
            and not any(self.base[i] in others for i in node.args)
        )

    def _note(self, p: int, node: Node, memory: Memory) -> bool:
        """Whether the node needs a step, as all but views do."""
        if is_view(node, self._nodes):
            source, outer = self._nodes[node.args[0]].shape, self._axes[node.args[0]]
            spans = node.attr if node.op == "slice" else map(range, node.shape)
            pairs = zip(source_axes(node, source), spans)
            self._axes.append(
                [
                    outer[i] if i is not None and span == range(source[i]) else None
                    for i, span in pairs
                ]
            )
            self.base.append(self.base[node.args[0]])
            return False
        self._axes.append(list(range(len(node.shape))))
        self.base.append(p)
        if work := work_of(node, [self._nodes[i].shape for i in node.args]):
            axes = _loop_axes(node, work, memory)
            self.work[p] = work._replace(loop_axes=axes)  # type: ignore[arg-type]
            self.looped.update([p] if axes else [])
        return True

    def _needs(self, p: int, node: Node) -> list[tuple[int, bool]]:
        """Each operand's base, and whether its loop must have ended first."""
        needs = []
        for number, i in enumerate(node.args):
            b = self.base[i]
            shares = (
                p in self.looped and b in self.looped and self._is_aligned(self.work[p], number, i)
            )
            self._readers[b].append((p, shares))
            needs.append((b, b in self.looped and not shares))
        return needs

    def _is_aligned(self, reader: Work, number: int, operand: int) -> bool:
        maker = self.work[self.base[operand]]
        if not maker.is_row_by_row or maker.lengths != reader.lengths:
            return False
        spanned = dict(zip(reader.operand_axes[number], self._axes[operand]))
        wanted = [maker.result_axes.index(axis) for axis in maker.loop_axes]
        return None not in spanned and [spanned.get(axis) for axis in reader.loop_axes] == wanted
