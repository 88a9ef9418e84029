"""Runs a graph without loops on a batch of arrays, or records it again in another trace."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import Array, device_of, is_dense, namespace, to_device
from ..backends.choice import array_backend
from ..ir.elementwise import ELEMENTWISE
from ..ir.graph import INPUTS, Graph, Node, stored_array
from ..ir.operations import OPERATIONS
from ..runtime.jit import jit
from ..tracing.control import for_each_entry
from ..tracing.tracer import Trace, Tracer


@jit
def run_graph(graph: Graph, *arguments: Any) -> tuple[Array, ...]:
    """The graph's results for as many members as the first argument has."""
    results = evaluate(graph, arguments)
    return results if isinstance(arguments[0], Tracer) else _widened(results, len(arguments[0]))


def evaluate(graph: Graph, arguments: Sequence[Any]) -> tuple[Array, ...]:
    """Results that all members share keep a batch axis of length 1."""
    if isinstance(arguments[0], Tracer):
        return replay(graph, arguments, arguments[0].recorder)
    device, members = device_of(arguments[0]), len(arguments[0])
    budget = array_backend(device).value_bytes
    if members > 1 and members * graph.nbytes > budget[0]:
        own = frozenset(i for i, a in enumerate(arguments) if is_dense(a) and len(a) > 1)
        if (plan := graph.plans.get(key := (own, len(arguments)))) is None:
            plan = graph.plans[key] = _plan(graph, *key)
        size = max(1, min(budget[0] // plan.largest, budget[1] // plan.peak))
        if size < members:
            return _in_parts(plan, arguments, own, size)
    return tuple([_as_array(a, device) for a in _values(graph, arguments, device)])


class _Plan(NamedTuple):
    """A graph in two halves, and the bytes that the second needs for each member."""

    common: Graph
    """What no member has for itself. Its results are further arguments of `each`."""
    each: Graph
    differs: list[bool]
    """For each result, whether members have their own."""
    largest: int
    peak: int


def _plan(graph: Graph, own: frozenset[int], count: int) -> _Plan:
    nodes, differs = graph.nodes, graph.reached_from(own)
    read = {i for node, mine in zip(nodes, differs) if mine for i in node.args}
    common = [i for i in sorted({*read, *graph.outputs}) if not differs[i]]
    sizes, held, peak = [], 0, 1
    for node, mine, spent in zip(nodes, differs, graph.last_uses):
        size = 0 if not mine or node.op in (*INPUTS, "transpose", "slice") else node.nbytes
        if mine and node.op in ("call", "map"):  # they may copy a shared operand for each member
            size = max(nodes[i].nbytes for i in node.args)
        sizes.append(size)
        peak = max(peak, held := held + size)
        held -= sum(sizes[i] for i in spent)
    each = graph.given(common, count).pruned(graph.outputs)
    outputs = [differs[i] for i in graph.outputs]
    return _Plan(graph.pruned(common), each, outputs, max(1, *sizes), peak)


def _in_parts(plan: _Plan, arguments: Sequence[Any], own: frozenset[int], size: int) -> tuple:
    device, members = device_of(arguments[0]), len(arguments[0])
    common = _values(plan.common, arguments, device)
    results: list[Array] = []
    for start in range(0, members, size):
        span = slice(start, start + size)
        part = [a[span] if i in own else a for i, a in enumerate(arguments)]
        values = _values(plan.each, [*part, *common], device)
        results = results or [
            namespace(device).empty((members, *a.shape[1:]), a.dtype)
            if differs
            else _as_array(a, device)
            for a, differs in zip(values, plan.differs)
        ]
        for whole, a in itertools.compress(zip(results, values), plan.differs):
            whole[span] = a
    return tuple(results)


def _values(graph: Graph, arguments: Sequence[Any], device: int) -> list[Any]:
    values: list[Any] = []
    for node, spent in zip(graph.nodes, graph.last_uses):
        if node.op in INPUTS:
            values.append(arguments[node.attr])
        else:
            values.append(_run(node, [values[i] for i in node.args], device))
        for i in spent:
            values[i] = None
    return [values[i] for i in graph.outputs]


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


def replay(graph: Graph, arguments: Sequence[Any], trace: Trace) -> tuple[Tracer, ...]:
    """A kernel's trace gets the steps inside of calls. A symbolic one gets the calls."""
    values: list[Any] = []
    mapped: dict[Node, tuple] = {}
    for node in graph.nodes:
        operands = [values[i] for i in node.args]
        if node.op in INPUTS:
            value = arguments[node.attr]
        elif trace.symbolic or node.op not in ("call", "map", "result"):
            value = trace.add(*node._replace(args=tuple(a.position for a in operands)))
        elif node.op == "map":
            if node not in mapped:  # all maps of these stacks at once, so that they share work
                maps = [a for a in graph.nodes if a.op == "map" and a.args == node.args]
                together = functools.partial(_replay_entry, [a.attr for a in maps])
                mapped.update(zip(maps, for_each_entry(together, *operands)))
            value = mapped[node]
        else:
            value = node.attr.run(operands) if node.op == "call" else operands[0][node.attr]
        values.append(value)
    return tuple(values[i] for i in graph.outputs)


def _replay_entry(graphs: Sequence[Graph], *entries: Tracer) -> tuple:
    return tuple(replay(graph, entries, entries[0].recorder) for graph in graphs)
