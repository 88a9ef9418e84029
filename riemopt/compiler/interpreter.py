"""Runs a graph without loops on a batch of arrays, or records it again in another trace."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..arrays import Array, device_of, namespace, to_device
from .fusion import fused
from .graph import INPUTS, Graph, Node, stored_array
from .operations import ELEMENTWISE, OPERATIONS
from .tracer import StandIn, Trace


@fused
def run_graph(graph: Graph, *arguments: Any) -> tuple[Array, ...]:
    """The graph's results for as many members as the first argument has."""
    results = evaluate(graph, arguments)
    return results if isinstance(arguments[0], StandIn) else _widened(results, len(arguments[0]))


def evaluate(graph: Graph, arguments: Sequence[Any]) -> tuple[Array, ...]:
    """Results that all members share keep a batch axis of length 1."""
    if isinstance(arguments[0], StandIn):
        return replay(graph, arguments, arguments[0].trace)
    device = device_of(arguments[0])
    values: list[Any] = []
    for node, spent in zip(graph.nodes, graph.last_uses):
        if node.op in INPUTS:
            values.append(arguments[node.attr])
        else:
            values.append(_run(node, [values[i] for i in node.args], device))
        for i in spent:
            values[i] = None
    return tuple(_as_array(values[i], device) for i in graph.outputs)


def _run(node: Node, operands: list[Any], device: int) -> Any:
    if node.op in ELEMENTWISE:
        value = OPERATIONS[node.op].run(node, *operands)
        return value if value.ndim else value[()]
    if node.op == "result":
        return operands[0][node.attr]
    if node.op == "literal":
        return stored_array(node)[()]
    if node.op == "constant":
        return to_device(stored_array(node)[None], device)
    if node.op == "eye":
        return namespace(device).eye(*node.shape, dtype=node.dtype)[None]
    arrays = [_as_array(a, device) for a in operands]
    if node.op not in ("call", "map"):
        return OPERATIONS[node.op].run(node, *arrays)
    members = next((len(a) for a in arrays if len(a) != 1), 1)
    stacks = _widened(arrays, members)
    if node.op == "call":
        return node.attr.run(stacks)
    count = stacks[0].shape[1]
    results = run_graph(node.attr, *(a.reshape(members * count, *a.shape[2:]) for a in stacks))
    return tuple(a.reshape(members, count, *a.shape[1:]) for a in results)


def _as_array(a: Any, device: int) -> Any:
    return namespace(device).full(1, a, a.dtype) if isinstance(a, np.generic) else a


def _widened(arrays: Sequence[Array], members: int) -> tuple[Array, ...]:
    return tuple(
        [a if len(a) == members else np.broadcast_to(a, (members, *a.shape[1:])) for a in arrays]
    )


def replay(graph: Graph, arguments: Sequence[Any], trace: Trace) -> tuple[StandIn, ...]:
    """A kernel's trace gets the steps inside of calls. A symbolic one gets the calls."""
    values: list[Any] = []
    for node in graph.nodes:
        operands = [values[i] for i in node.args]
        if node.op in INPUTS:
            value = arguments[node.attr]
        elif trace.symbolic or node.op not in ("call", "map", "result"):
            value = trace.add(*node._replace(args=tuple(a.position for a in operands)))
        elif node.op == "map":
            trace.refuse("it applies a matrix function or a manifold's method to a stack")
        else:
            value = node.attr.run(operands) if node.op == "call" else operands[0][node.attr]
        values.append(value)
    return tuple(values[i] for i in graph.outputs)
