"""Runs a graph without loops on a batch of arrays, or inlines it into a larger trace."""

from typing import Any

from ..arrays import Array, device_of, namespace
from .fusion import fused
from .graph import INPUTS, Graph
from .operations import OPERATIONS
from .tracer import StandIn


@fused
def run_graph(graph: Graph, *arguments: Any) -> tuple[Array, ...]:
    """The graph's results for as many members as the first argument has."""
    first = arguments[0]
    if isinstance(first, StandIn):
        return _inline(graph, arguments)
    xp = namespace(device_of(first))
    values: list[Array] = []
    for node, spent in zip(graph.nodes, graph.last_uses):
        if node.op in INPUTS:
            values.append(arguments[node.attr])
        elif node.op == "eye":
            values.append(xp.eye(*node.shape, dtype=node.dtype)[None])
        else:
            values.append(OPERATIONS[node.op].run(node, *[values[i] for i in node.args]))
        for i in spent:
            values[i] = None
    return tuple(
        a if len(a) == len(first) else xp.broadcast_to(a, (len(first), *a.shape[1:]))
        for a in (values[i] for i in graph.outputs)
    )


def _inline(graph: Graph, arguments: tuple) -> tuple[StandIn, ...]:
    trace = arguments[0].trace
    values: list[StandIn] = []
    for node in graph.nodes:
        args = tuple(values[i].position for i in node.args)
        values.append(
            arguments[node.attr] if node.op in INPUTS else trace.add(*node._replace(args=args))
        )
    return tuple(values[i] for i in graph.outputs)
