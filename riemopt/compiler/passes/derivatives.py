"""Derivatives of what a symbolic trace has recorded, as further steps in the same trace."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..._core.arrays import Array
from ..ir.elementwise import ELEMENTWISE
from ..ir.graph import INPUTS, Graph
from ..tracing.indexing import add_at, take
from ..tracing.primitives import record_map
from ..tracing.tracer import reshaped
from .cotangents import Cotangent, any_along, fitted, linear_image, through, total
from .simplify import Simplifier


class NoDerivative(Exception):
    """The message names the step, and the user's line."""


def pull_back(
    outputs: Sequence[Array], cotangents: Sequence[Any], inputs: Sequence[Array]
) -> list[Array]:
    """Reverse mode: the gradients of Σ Re⟨cotangent, output⟩ with respect to the inputs."""
    gradients = _pulled(outputs, cotangents, inputs)
    return [np.zeros_like(a) if g is None else g for a, g in zip(inputs, gradients)]


def _pulled(outputs: Sequence[Array], cotangents: Sequence[Any], inputs: Sequence[Array]) -> list:
    """With None for an input that no derivative reaches."""
    trace, leaves = inputs[0].recorder, {a.position for a in inputs}
    positions = range(min(leaves), max(a.position for a in outputs) + 1)
    active = set(leaves)
    for i in positions:
        node = trace.nodes[i]
        smooth = node.dtype.kind in "fc" or node.op in ("call", "map")
        if smooth and not active.isdisjoint(node.args):
            active.add(i)
    terms: dict[int, list[Cotangent]] = {}
    results: dict[int, dict[int, Array]] = {}  # those of each call that have a cotangent
    for a, g in zip(outputs, cotangents):
        terms.setdefault(a.position, []).append(Cotangent(g))
    for i in reversed(positions):
        if i not in active or i in leaves or not (i in terms or i in results):
            continue
        y = trace.at(i)
        if y.node.op == "result":
            results.setdefault(y.node.args[0], {})[y.node.attr] = y
            continue
        if i in results:
            given = {k: (a, total(terms[a.position])) for k, a in sorted(results[i].items())}
            answers = _through_step(y, given, active)
        else:
            answers = _through_operation(y, total(terms[i]), active)
        for a, g in answers:
            terms.setdefault(a.position, []).append(fitted(g, a))
    return [total(terms[a.position]).zeroed() if a.position in terms else None for a in inputs]


def push_forward(
    outputs: Sequence[Array], inputs: Sequence[Array], tangents: Sequence[Array]
) -> list[Array]:
    """Forward mode, as the reverse of the linear map that reverse mode is."""
    probes = [
        a.recorder.record("astype", [a], ("probe", len(a.recorder.nodes), i))
        for i, a in enumerate(outputs)
    ]
    return pull_back(pull_back(outputs, probes, inputs), tangents, probes)


def _through_operation(
    y: Array, g: Cotangent, active: set[int]
) -> Iterator[tuple[Array, Cotangent]]:
    op, operands = y.node.op, y.operands
    for i, a in enumerate(operands):
        if a.position not in active:
            continue
        if op not in ELEMENTWISE:
            yield a, through(y, i, g, operands, active)
        elif (rule := ELEMENTWISE[op].reverse) and (
            answer := rule(i, g.value, y, *operands)
        ) is not None:
            yield a, g.then(answer)


def _through_step(
    step: Array, given: dict[int, tuple[Array, Cotangent]], active: set[int]
) -> Iterator[tuple[Array, Cotangent]]:
    """Through a call or a map, given some of its results with their cotangents."""
    is_map, operands = step.node.op == "map", step.operands
    wanted = [i for i, a in enumerate(operands) if a.position in active]
    values = {k: g.zeroed() for k, (_, g) in given.items()}
    for i, value in zip(wanted, (_through_map if is_map else _through_call)(step, values, wanted)):
        if value is not None:
            parts = [g.moved(value, _mover(step, y, i), False) for y, g in given.values()]
            yield operands[i], Cotangent(value, guards=total(parts).guards)


def _mover(step: Array, y: Array, i: int) -> Callable[[Array], Array]:
    """From a mask of a result y to one of operand i: of the call, or of each entry of a stack."""
    rank, stack = step.operands[i].ndim, int(step.node.op == "map")

    def move(mask: Array) -> Array:
        if not stack and step.node.attr.primitive in (take, add_at) and mask.size > 1:
            return linear_image(mask, y, lambda ones: _reverse(step, i, [ones], (y,)))
        whole = any_along(mask, range(stack, mask.ndim))
        return reshaped(whole, whole.shape[:stack] + (1,) * (rank - stack))

    return move


def _reverse(step: Array, i: int, cotangents: list[Any], results: tuple) -> Array:
    primitive, settings, place = step.node.attr
    try:
        return primitive.reverse(i, cotangents, results, *step.operands, **dict(settings))
    except NotImplementedError as missing:
        raise NoDerivative(f"riemopt has no derivative of {missing}{place}") from None


def _through_call(step: Array, given: dict[int, Array], wanted: list[int]) -> list[Any]:
    primitive, settings, _ = step.node.attr
    results = primitive(*step.operands, **dict(settings))
    results = results if isinstance(results, tuple) else (results,)
    cotangents = [given.get(i) for i in range(len(results))]
    return [_reverse(step, i, cotangents, results) for i in wanted]


def _through_map(step: Array, given: dict[int, Array], wanted: list[int]) -> list[Any]:
    """The reverse of a map is a map of the reverse."""
    inner = Simplifier()
    arguments, outputs = inner.adopt(step.node.attr)
    cotangents = [inner.argument("array", g.shape[1:], g.dtype) for g in given.values()]
    read = [i for i in wanted if i in arguments]
    pulled = read and _pulled([outputs[i] for i in given], cotangents, [arguments[i] for i in read])
    if not (results := {i: g for i, g in zip(read, pulled) if g is not None}):
        return []
    graph = inner.finish([*results.values()])
    graph = graph.pruned(graph.outputs)
    stacks = [*step.operands, *given.values()]
    if early := _before_cotangents(graph, len(step.operands)):
        found = record_map(graph.pruned(early), step.operands)
        graph, stacks = graph.given(early, len(stacks)).pruned(graph.outputs), [*stacks, *found]
    used = sorted({0, *(node.attr for node in graph.nodes if node.op in INPUTS)})
    nodes = [
        node._replace(attr=used.index(node.attr)) if node.op in INPUTS else node
        for node in graph.nodes
    ]
    answers = dict(zip(results, record_map(Graph(nodes, graph.outputs), [stacks[i] for i in used])))
    return [answers.get(i) for i in wanted]


def _before_cotangents(graph: Graph, operands: int) -> list[int]:
    """What a reverse graph makes of calls on its operands alone. As a map of their own, these
    share work with the forward one in a kernel, and are done once for many Hessian products."""
    late = graph.reached_from(range(operands, sys.maxsize))
    called: set[int] = set()
    for i, node in enumerate(graph.nodes):
        if not late[i] and (node.op in ("call", "map") or not called.isdisjoint(node.args)):
            called.add(i)
    read = {i for node, is_late in zip(graph.nodes, late) if is_late for i in node.args}
    return sorted(called & read)
