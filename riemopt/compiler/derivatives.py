"""Derivatives of what a symbolic trace has recorded, as further steps in the same trace."""

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from .calls import record_map
from .graph import INPUTS, Graph
from .reverse_rules import ELEMENTWISE_RULES, OTHER_RULES, Masked
from .simplify import Simplifier
from .tracer import cast, reshaped


class NoDerivative(Exception):
    """The message names the step, and the user's line."""


def pull_back(
    outputs: Sequence[Array], cotangents: Sequence[Any], inputs: Sequence[Array]
) -> list[Array]:
    """Reverse mode: the gradients of Σ Re⟨cotangent, output⟩ with respect to the inputs."""
    trace, leaves = inputs[0].trace, {a.position for a in inputs}
    positions = range(min(leaves), max(a.position for a in outputs) + 1)
    active = set(leaves)
    for i in positions:
        node = trace.nodes[i]
        smooth = node.dtype.kind in "fc" or node.op in ("call", "map")
        if smooth and not active.isdisjoint(node.args):
            active.add(i)
    terms: dict[Any, list[Masked]] = {}  # by position, or by a call's position and result
    for a, g in zip(outputs, cotangents):
        terms.setdefault(a.position, []).append(Masked(None, g))
    for i in reversed(positions):
        if i in active and i not in leaves:
            for key, term in _passed_back(trace.at(i), terms, active):
                terms.setdefault(key, []).append(term)
    return [_total(terms[a.position]) if a.position in terms else np.zeros_like(a) for a in inputs]


def push_forward(
    outputs: Sequence[Array], inputs: Sequence[Array], tangents: Sequence[Array]
) -> list[Array]:
    """Forward mode, as the reverse of the linear map that reverse mode is."""
    probes = [
        a.trace.record("astype", [a], ("probe", len(a.trace.nodes), i))
        for i, a in enumerate(outputs)
    ]
    return pull_back(pull_back(outputs, probes, inputs), tangents, probes)


def _applied(term: Masked) -> Array:
    return term.value if term.mask is None else np.where(term.mask, term.value, 0)


def _total(terms: Sequence[Masked]) -> Array:
    return _applied(_gathered(terms))


def _gathered(terms: Sequence[Masked]) -> Masked:
    """A mask that all terms share stays apart, so that the slopes of a branch not taken get it."""
    if len({None if term.mask is None else term.mask.position for term in terms}) > 1:
        terms = [Masked(None, _applied(term)) for term in terms]
    return Masked(terms[0].mask, functools.reduce(operator.add, [term.value for term in terms]))


def _passed_back(y: Array, terms: dict, active: set[int]) -> Iterator[tuple[Any, Masked]]:
    op, operands = y.node.op, y.operands
    wanted = [i for i, a in enumerate(operands) if a.position in active]
    if op in ("call", "map"):
        found = {key[1]: key for key in terms if type(key) is tuple and key[0] == y.position}
        given = {i: _total(terms[key]) for i, key in found.items()}
        answers = (
            (_through_call if op == "call" else _through_map)(y, given, wanted) if given else []
        )
    elif y.position not in terms:
        return
    elif op == "result":
        yield from (((operands[0].position, y.node.attr), term) for term in terms[y.position])
        return
    elif op in OTHER_RULES:
        g = _total(terms[y.position])
        answers = [OTHER_RULES[op](i, g, y, *operands) for i in wanted]
    else:
        mask, g = _gathered(terms[y.position])
        rules = [ELEMENTWISE_RULES[op][i] for i in wanted]
        answers = [_within(mask, rule and rule(g, y, *operands)) for rule in rules]
    for i, answer in zip(wanted, answers):
        if answer is not None:
            yield operands[i].position, _fitted(_within(None, answer), operands[i])


def _within(mask: Array | None, answer: Any) -> Any:
    if not isinstance(answer, Masked):
        return None if answer is None else Masked(mask, answer)
    return answer if mask is None else Masked(mask & answer.mask, answer.value)


def _fitted(term: Masked, a: Array) -> Masked:
    """Sum over the axes that `a` was broadcast along."""
    if term.value.shape != a.shape:
        g = _applied(term)
        shape = (1,) * (g.ndim - a.ndim) + a.shape
        axes = tuple(i for i, n in enumerate(shape) if n == 1) if a.size > 1 else None
        term = Masked(None, reshaped(g.sum(axes), a.shape))
    g = term.value if a.dtype.kind == "c" else term.value.real
    return term._replace(value=cast(g, a.dtype))


def _through_call(step: Array, given: dict[int, Array], wanted: list[int]) -> list[Any]:
    primitive, settings, place = step.node.attr
    results = primitive(*step.operands, **dict(settings))
    results = results if isinstance(results, tuple) else (results,)
    cotangents = [given.get(i) for i in range(len(results))]
    try:
        return [
            primitive.reverse(i, cotangents, results, *step.operands, **dict(settings))
            for i in wanted
        ]
    except NotImplementedError as missing:
        raise NoDerivative(f"riemopt has no derivative of {missing}{place}") from None


def _through_map(step: Array, given: dict[int, Array], wanted: list[int]) -> list[Any]:
    """The reverse of a map is a map of the reverse."""
    inner = Simplifier()
    arguments, outputs = inner.adopt(step.node.attr)
    cotangents = [inner.argument("array", g.shape[1:], g.dtype) for g in given.values()]
    results = pull_back([outputs[i] for i in given], cotangents, [arguments[i] for i in wanted])
    graph = inner.finish(results)
    graph = graph.pruned(graph.outputs)
    stacks = [*step.operands, *given.values()]
    used = sorted({0, *(node.attr for node in graph.nodes if node.op in INPUTS)})
    nodes = [
        node._replace(attr=used.index(node.attr)) if node.op in INPUTS else node
        for node in graph.nodes
    ]
    return list(record_map(Graph(nodes, graph.outputs), [stacks[i] for i in used]))
