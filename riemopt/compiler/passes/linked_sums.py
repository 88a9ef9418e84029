"""Turns `add_at` into sums that threads can form apart, with no atomic additions.

`links` chains the places of an index that name the same row: its first entries give each row's last
place, and the others each place's previous one, or -1. `linked_sum` follows those chains.
"""

import numpy as np

from ..ir.graph import Graph
from ..tracing.tracer import Trace


def with_linked_sums(graph: Graph) -> Graph:
    if all(node.op != "add_at" for node in graph.walk()):
        return graph
    trace, moved = Trace(), []  # type: ignore[var-annotated]
    for op, args, attr, shape, dtype in graph.nodes:
        args = tuple(moved[i] for i in args)
        if op in ("loop", "branch", "each"):
            attr = (with_linked_sums(attr[0]), *attr[1:])
        if op == "add_at":
            length = attr + trace.nodes[args[1]].shape[0]
            links = trace.add("links", args[1:], attr, (length,), np.dtype(np.int32))
            op, args, attr = "linked_sum", (args[0], links.position), None
        moved.append(trace.add(op, args, attr, shape, dtype).position)
    return Graph(trace.nodes, [moved[i] for i in graph.outputs])
