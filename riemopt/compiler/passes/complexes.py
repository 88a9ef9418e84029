"""Rewrites a graph in real arithmetic, since kernels have no complex type.

Afterwards only arguments, results and large matrix products are complex: `real` and `imag` take
them apart, and `complex` puts them together.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import real_dtype
from ..backends.base import Unsupported
from ..ir.graph import INPUTS, Graph, Node, stored_array
from ..tracing.tracer import Trace, Tracer, cast, with_rank


class Parts(NamedTuple):
    real: Any
    imag: Any
    """None where it is known to be 0, which saves half of a product."""


def in_real_arithmetic(graph: Graph, whole_from: float) -> Graph:
    """A product of matrices whose sides all reach `whole_from` stays one operation."""
    if all(node.dtype.kind != "c" for node in graph.walk()):
        return graph
    trace = Trace()

    def argument(node: Node) -> Any:
        a = trace.add(*node)
        return Parts(a.real, a.imag) if node.dtype.kind == "c" else a

    outputs = [
        trace.record("complex", _spelled([a]), None, graph.nodes[i].dtype)
        if isinstance(a, Parts)
        else a
        for i, a in zip(graph.outputs, _rewritten(trace, graph, argument, whole_from))
    ]
    return trace.finish(outputs).pruned([a.position for a in outputs])


def _rewritten(
    trace: Trace, graph: Graph, argument: Callable[[Node], Any], whole_from: float
) -> list[Any]:
    values: list[Any] = []
    for node in graph.nodes:
        operands = [values[i] for i in node.args]
        if node.op in INPUTS:
            value = argument(node)
        elif node.op in ("loop", "branch"):
            value = _block(trace, node, operands, whole_from)
        elif node.op == "each":
            value = _each(trace, node, operands, whole_from)
        elif node.op == "result":
            value = operands[0][node.attr]
        elif _stays_whole(node, operands, whole_from):
            pairs = [trace.record("complex", a, None, node.dtype) for a in operands]
            product = trace.record("matmul", pairs, node.attr)
            value = Parts(product.real, product.imag)
        elif node.dtype.kind == "c" or any(isinstance(a, Parts) for a in operands):
            value = _fitted(_apply(trace, node, operands), node)
        else:
            value = trace.add(*node._replace(args=tuple(a.position for a in operands)))
        values.append(value)
    return [values[i] for i in graph.outputs]


def _stays_whole(node: Node, operands: list[Any], whole_from: float) -> bool:
    return (node.op, node.dtype.kind, len(node.shape)) == ("matmul", "c", 2) and all(
        a.imag is not None and min(a.real.shape) >= whole_from for a in operands
    )


def _spelled(values: Sequence[Any]) -> list[Tracer]:
    """Two real values in place of each complex one."""
    return [part for a in values for part in ((a.real, _imag(a)) if isinstance(a, Parts) else [a])]


def _paired(like: Sequence[Any], reals: Sequence[Tracer]) -> list[Any]:
    rest = iter(reals)
    return [Parts(next(rest), next(rest)) if isinstance(a, Parts) else next(rest) for a in like]


def _real_body(graph: Graph, like: list[Any], shapes: list[Any], whole_from: float) -> tuple:
    """The graph on the real parts of such operands, of these shapes, and its results."""
    inner = Trace()
    kinds = ["table" if a.node.op == "table" else "array" for a in _spelled(like)]
    own = [inner.argument(kind, s, a.dtype) for kind, s, a in zip(kinds, shapes, _spelled(like))]
    arguments = _paired(like, own)
    results = _rewritten(inner, graph, lambda node: arguments[node.attr], whole_from)
    body = inner.finish(_spelled(results))
    return body.pruned(body.outputs), results


def _block(trace: Trace, node: Node, operands: list[Any], whole_from: float) -> list[Any]:
    (graph, *count), given = node.attr, _spelled(operands)
    body = _real_body(graph, operands[1:], [a.shape for a in given[1:]], whole_from)[0]
    block = trace.add(
        node.op, tuple(a.position for a in given), (body, *count), (), node.dtype
    ).position
    carried = operands[1:][: len(graph.outputs) - (node.op == "loop")]
    parts = enumerate(_spelled(carried))
    return _paired(carried, [trace.add("result", (block,), i, a.shape, a.dtype) for i, a in parts])


def _each(trace: Trace, node: Node, operands: list[Any], whole_from: float) -> list[Any]:
    (graph, count, stacked), given = node.attr, _spelled(operands)
    stacked = tuple(flag for flag, a in zip(stacked, operands) for _ in _spelled([a]))
    shapes = [a.shape[flag:] for a, flag in zip(given, stacked)]
    body, like = _real_body(graph, operands, shapes, whole_from)
    block = trace.add(
        "each", tuple(a.position for a in given), (body, count, stacked), (), node.dtype
    ).position
    parts = enumerate(body.nodes[i] for i in body.outputs)
    return _paired(
        like, [trace.add("result", (block,), i, (count, *a.shape), a.dtype) for i, a in parts]
    )


def _fitted(value: Any, node: Node) -> Any:
    """Parts that skipped a term may not have been broadcast yet."""
    if isinstance(value, Parts):
        return Parts(*(a if a is None else _fitted(a, node) for a in value))
    if value.shape == node.shape:
        return value
    return value.recorder.record("broadcast", [with_rank(value, len(node.shape))], node.shape)


def _imag(a: Parts) -> Any:
    return np.zeros_like(a.real) if a.imag is None else a.imag


def _sum(a: Any, b: Any, subtract: bool = False) -> Any:
    if a is None or b is None:
        return a if b is None else -b if subtract else b
    return a - b if subtract else a + b


def _product(times: Callable[[Any, Any], Any], a: Parts, b: Parts) -> Parts:
    rr, ri, ir, ii = (None if x is None or y is None else times(x, y) for x in a for y in b)
    return Parts(_sum(rr, ii, subtract=True), _sum(ri, ir))


def _quotient(a: Parts, b: Parts) -> Parts:
    size = b.real
    if b.imag is not None:  # scale before squaring
        size = abs(b.real) + abs(b.imag)
        real, imag = b.real / size, b.imag / size
        a, size = _product(np.multiply, a, Parts(real, -imag)), size * (real * real + imag * imag)
    return Parts(a.real / size, None if a.imag is None else a.imag / size)


def _modulus(a: Parts) -> Any:
    return abs(a.real) if a.imag is None else np.hypot(*a)


def _rotated(modulus: Any, angle: Any) -> Parts:
    return Parts(modulus * np.cos(angle), modulus * np.sin(angle))


_RULES: dict[str, Callable[..., Any]] = {
    "real": lambda a: a.real,
    "imag": _imag,
    "conjugate": lambda a: Parts(a.real, _sum(None, a.imag, subtract=True)),
    "add": lambda a, b: Parts(*map(_sum, a, b)),
    "subtract": lambda a, b: Parts(*(_sum(x, y, subtract=True) for x, y in zip(a, b))),
    "divide": _quotient,
    "inner": lambda a, b: _product(np.multiply, _RULES["conjugate"](a), b).real.sum(),
    "absolute": _modulus,
    "exp": lambda a: _rotated(np.exp(a.real), _imag(a)),
    "log": lambda a: Parts(np.log(_modulus(a)), np.arctan2(_imag(a), a.real)),
    "sqrt": lambda a: _rotated(np.sqrt(_modulus(a)), 0.5 * np.arctan2(_imag(a), a.real)),
    "isnan": lambda a: np.isnan(a.real) | np.isnan(_imag(a)),
    "isfinite": lambda a: np.isfinite(a.real) & np.isfinite(_imag(a)),
    "equal": lambda a, b: (a.real == b.real) & (_imag(a) == _imag(b)),
    "not_equal": lambda a, b: (a.real != b.real) | (_imag(a) != _imag(b)),
}
_BILINEAR = ("multiply", "matmul")
_LINEAR = "negative sum transpose reshape broadcast slice concatenate where take add_at".split()


def _apply(trace: Trace, node: Node, operands: list[Any]) -> Any:
    dtype = real_dtype(node.dtype)

    def same(*parts: Tracer) -> Tracer:
        return trace.record(node.op, parts, node.attr, dtype)

    if node.op in _RULES:
        return _RULES[node.op](*operands)
    if node.op in _BILINEAR:
        return _product(same, *operands)
    if node.op in _LINEAR:
        real = same(*(a.real if isinstance(a, Parts) else a for a in operands))
        if all(a.imag is None for a in operands if isinstance(a, Parts)):
            return Parts(real, None)
        return Parts(real, same(*(_imag(a) if isinstance(a, Parts) else a for a in operands)))
    if node.op in ("literal", "constant"):
        value = stored_array(node)
        real, imag = (
            trace.add(node.op, (), part.tobytes(), node.shape, dtype)
            for part in (value.real, value.imag)
        )
        return Parts(real, imag if value.imag.any() else None)
    if node.op == "astype" and node.dtype.kind == "c":
        parts = operands[0] if isinstance(operands[0], Parts) else (operands[0], None)
        return Parts(*(a if a is None else cast(a, dtype) for a in parts))
    raise Unsupported(f"kernels have no {node.op} of complex numbers")
