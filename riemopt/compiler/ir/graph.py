"""What a trace records: operations on the arrays of one member."""

import functools
import math
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import Shape


class Node(NamedTuple):
    op: str
    args: tuple[int, ...]
    """Positions of earlier nodes."""
    attr: Any
    """What else defines the operation: axes, a constant's bytes, a loop's graphs."""
    shape: Shape
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


INPUTS = ("array", "number", "table", "sparse")
"""Operations that stand for argument number `attr` of the graph."""

BARE = ("number", "literal")
"""Operations whose value is a scalar with no batch axis, which broadcasts as it is."""

_CALL_PASSES = 20


class Graph:
    """Nodes in the order they run, and the positions of the results. Compared by value."""

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[int]) -> None:
        self.nodes, self.outputs = tuple(nodes), tuple(outputs)
        self._hash = hash((self.nodes, self.outputs))
        self.plans: dict[Any, Any] = {}
        """What the interpreter has worked out, which so lives no longer than the graph."""

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and (
            (self.nodes, self.outputs) == (other.nodes, other.outputs)
        )

    def graphs(self) -> list["Graph"]:
        """Itself, and the graphs inside its loops and branches."""
        return [
            self,
            *(g for node in self.nodes for own in _inner_graphs(node) for g in own.graphs()),
        ]

    def walk(self) -> list[Node]:
        """Every node, those inside loops and branches too."""
        return [node for graph in self.graphs() for node in graph.nodes]

    def pruned(self, outputs: Sequence[int]) -> "Graph":
        """The graph that computes only these nodes, and still writes to its tables."""
        needed = set(outputs)
        for position in reversed(range(len(self.nodes))):
            node = self.nodes[position]
            if position in needed or writes(node):
                needed.update((position, *node.args))
        moved = {old: new for new, old in enumerate(sorted(needed))}
        nodes = [self.nodes[old] for old in moved]
        nodes = [node._replace(args=tuple(moved[i] for i in node.args)) for node in nodes]
        return Graph(nodes, [moved[i] for i in outputs])

    def given(self, positions: Sequence[int], first: int) -> "Graph":
        """With these nodes as further arguments, numbered from `first`. Nothing is pruned."""
        nodes = list(self.nodes)
        for number, i in enumerate(positions, first):
            kind = "sparse" if nodes[i].op == "sparse_form" else "array"
            nodes[i] = Node(kind, (), number, nodes[i].shape, nodes[i].dtype)
        return Graph(nodes, self.outputs)

    def reached_from(self, arguments: Container[int]) -> list[bool]:
        """For each node, whether it depends on an argument with one of these numbers."""
        found: list[bool] = []
        for op, args, attr, *_ in self.nodes:
            found.append(attr in arguments if op in INPUTS else any(found[i] for i in args))
        return found

    @functools.cached_property
    def nbytes(self) -> int:
        """Of all its values, for one member."""
        return sum(node.nbytes for node in self.nodes)

    @functools.cached_property
    def work(self) -> int:
        """The same, with a guess at the values within calls, such as those of a factorization."""
        calls = (node for node in self.nodes if node.op in ("call", "map"))
        return self.nbytes + _CALL_PASSES * sum(self.nodes[a.args[0]].nbytes for a in calls)

    @functools.cached_property
    def last_uses(self) -> list[list[int]]:
        """For each node, the values that nothing reads after it."""
        last = {i: position for position, node in enumerate(self.nodes) for i in node.args}
        uses: list[list[int]] = [[] for _ in self.nodes]
        for i in last.keys() - self.outputs:
            uses[last[i]].append(i)
        return uses


def _inner_graphs(node: Node) -> tuple[Graph, ...]:
    if node.op == "map":
        return (node.attr,)
    return node.attr[:1] if node.op in ("loop", "branch", "each") else ()


def writes(node: Node) -> bool:
    inner = (other for graph in _inner_graphs(node) for other in graph.walk())
    return any(other.op == "scatter" for other in (node, *inner))


def stored_array(node: Node) -> np.ndarray:
    """The value of a `literal` or `constant` node."""
    return np.frombuffer(node.attr, node.dtype).reshape(node.shape)
