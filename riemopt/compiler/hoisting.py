"""Takes the work that does not change during a solve out of the graphs that its loop runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .graph import INPUTS, Graph, Node
from .interpreter import evaluate
from .simplify import Simplifier
from .tracer import StandIn

_FREE = ("transpose", "reshape", "broadcast", "slice", "real", "imag", "call", "map", *INPUTS)
"""Views, and steps whose value is not an array."""


class Prelude(NamedTuple):
    """Computes further arguments of the graphs from those that they had."""

    graph: Graph
    needed: frozenset[int]
    """The numbers of the old arguments that the graphs still read."""

    def extend(self, arguments: Sequence[Any]) -> list[Any]:
        kept = [a if i in self.needed else None for i, a in enumerate(arguments)]
        return [*kept, *evaluate(self.graph, arguments)]


def hoisted(
    trace: Simplifier, programs: Sequence[Sequence[StandIn]]
) -> tuple[Prelude | None, list[Graph]]:
    """A graph for each list of results, and the prelude that they need, if they need one."""
    whole = Graph(trace.nodes, [])
    pending = [a.position for program in programs for a in program]
    seen, fixed = set(), []
    while pending:
        if (i := pending.pop()) in seen:
            continue
        seen.add(i)
        if trace.varies[i] or trace.nodes[i].op in _FREE or trace.at(i).is_bare:
            pending += trace.nodes[i].args
        else:
            fixed.append(i)
    nodes = list(trace.nodes)
    for number, i in enumerate(fixed, trace.argument_count):
        kind = "sparse" if nodes[i].op == "sparse_form" else "array"
        nodes[i] = Node(kind, (), number, nodes[i].shape, nodes[i].dtype)
    graphs = [Graph(nodes, []).pruned([a.position for a in program]) for program in programs]
    needed = frozenset(node.attr for graph in graphs for node in graph.nodes if node.op in INPUTS)
    return Prelude(whole.pruned(fixed), needed) if fixed else None, graphs
