"""Rewrites of a callback's graph that save work on every call."""

from .graph import Graph
from .tracer import StandIn, Trace, elementwise, reshaped


def simplify(graph: Graph) -> Graph:
    """Record the graph again through the rules below, which also merges what they make equal."""
    trace = Trace()
    values: list[StandIn] = []
    for node in graph.nodes:
        operands = [values[i] for i in node.args]
        if node.op in ("matmul", "transpose"):
            value = _linear(node.op, operands, node.attr)
        elif node.op == "sum" and not node.shape and (pair := _factors(operands[0])):
            value = trace.record("total_product", pair)
        else:
            value = trace.add(*node._replace(args=tuple(a.position for a in operands)))
        values.append(value)
    return Graph(trace.nodes, [values[i].position for i in graph.outputs])


def _operands(a: StandIn) -> list[StandIn]:
    return [a.trace.add(*a.trace.nodes[i]) for i in a.node.args]


def _factors(a: StandIn) -> list[StandIn] | None:
    parts = _operands(a)
    return parts if a.node.op == "multiply" and parts[0].shape == parts[1].shape else None


def _linear(op: str, operands: list[StandIn], attr: object) -> StandIn:
    """Move scalar factors out: `2 * a @ x` then shares `a @ x`, and makes no scaled copy of a."""
    for i, a in enumerate(operands):
        parts = _operands(a)
        if a.node.op in ("negative", "multiply", "divide") and a.size > 1:
            for j, part in enumerate(parts[: 2 if a.node.op == "multiply" else 1]):
                if part.shape == a.shape and sum(other.size > 1 for other in parts) == 1:
                    parts = [other if other is part else reshaped(other, ()) for other in parts]
                    parts[j] = _linear(op, [*operands[:i], part, *operands[i + 1 :]], attr)
                    return elementwise(a.node.op, *parts)
    first = operands[0]
    if op == "transpose" and first.node.op == "transpose" and first.node.attr == attr == (1, 0):
        return _operands(first)[0]
    return first.trace.record(op, operands, attr)
