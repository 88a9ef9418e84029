"""Takes the work that does not change during a solve out of the graphs that its loop runs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..ir.graph import INPUTS, Graph
from ..runtime.interpreter import evaluate
from ..tracing.tracer import Tracer
from .simplify import Simplifier

_FREE = ("transpose", "reshape", "broadcast", "slice", "real", "imag", "call", "map", *INPUTS)
"""Views, and steps whose value is not an array."""

_GROWTH = 4
"""How many times larger than what a member's data makes alone its hoisted values may always be."""


class Prelude(NamedTuple):
    """Computes further arguments of the graphs from those that they had."""

    graph: Graph
    needed: frozenset[int]
    """The numbers of the old arguments that the graphs still read."""

    def extend(self, arguments: Sequence[Any]) -> list[Any]:
        kept = [a if i in self.needed else None for i, a in enumerate(arguments)]
        return [*kept, *evaluate(self.graph, arguments)]


def hoisted(
    trace: Simplifier, programs: Sequence[Sequence[Tracer]], data: range, room: int
) -> tuple[Prelude | None, list[Graph]]:
    """A graph for each list of results, and the prelude that they need, if they need one.

    `data` has the numbers of the arguments that differ between members. Their work with shared
    arrays can be as large as those for each member, and gets only `room` bytes of each.
    """
    whole = Graph(trace.nodes, [])
    arrays = {node.attr for node in whole.nodes if node.op in INPUTS and node.shape}
    own, shared = whole.reached_from(data), whole.reached_from(arrays - {*range(data.stop)})
    alone = (
        node.nbytes
        for i, node in enumerate(whole.nodes)
        if own[i] and not shared[i] and not trace.varies[i]
    )
    always = _GROWTH * max(alone, default=0)
    pending = [a.position for program in programs for a in program]
    seen, fixed = set(), []
    while pending:
        if (i := pending.pop()) in seen:
            continue
        seen.add(i)
        node = whole.nodes[i]
        cost = node.nbytes if own[i] and node.nbytes > always else 0
        if trace.varies[i] or node.op in _FREE or trace.is_bare(i) or cost > room:
            pending += node.args
        else:
            fixed.append(i)
            room -= cost
    rest = whole.given(fixed, trace.argument_count)
    graphs = [rest.pruned([a.position for a in program]) for program in programs]
    needed = frozenset(node.attr for graph in graphs for node in graph.nodes if node.op in INPUTS)
    return Prelude(whole.pruned(fixed), needed) if fixed else None, graphs
