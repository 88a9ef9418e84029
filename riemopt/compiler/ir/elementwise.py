"""The derivative of each operation in the table, as a rule for reverse mode.

A rule takes the cotangent g of the result y, then y and the operands, and gives one operand's
cotangent. That of a complex z is ∂/∂Re + i ∂/∂Im, so a holomorphic step gives g conj(f'(z)).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import Array
from ..passes.simplify import is_length
from ..tracing.indexing import add_at
from ..tracing.numpy_api import GUARD
from ..tracing.tracer import cast, reshaped

Rule = Callable[..., Any]


class Masked(NamedTuple):
    """A cotangent that counts as 0 where the mask is false, even if it is NaN there."""

    mask: Array
    value: Array
    is_guard: bool = False


def _nonzero(length: Array) -> Array:
    """A divisor that gives a length the slope 0 at 0, where it has none."""
    return np.where(length == 0, math.inf, length)


def _power_base(g: Array, y: Array, a: Array, b: Array) -> Array:
    return g * (b * (y / _nonzero(a) if is_length(a) else a ** np.where(b == 0, 0, b - 1)))


def _taken(g: Array, chosen: Array, tie: Array) -> Masked:
    """Ties share equally, which makes max(z, 0) + log1p(exp(-|z|)) right at 0."""
    return Masked(chosen, np.where(tie, 0.5 * g, g))


def _holomorphic(*rules: Rule) -> tuple[Rule, ...]:
    return tuple(
        lambda g, *values, rule=rule: rule(g, *(a.conj() for a in values)) for rule in rules
    )


_HOLOMORPHIC: dict[str, tuple[Rule, ...]] = {
    "multiply": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "divide": (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b * y)),
    "power": (_power_base, lambda g, y, a, b: g * y * np.log(np.where(a == 0, 1, a))),
    "sqrt": (lambda g, y, a: 0.5 * g / (_nonzero(y) if is_length(y) else y),),
    "exp": (lambda g, y, a: g * y,),
    "expm1": (lambda g, y, a: g * np.exp(a),),
    "log": (lambda g, y, a: g / a,),
    "log1p": (lambda g, y, a: g / (1 + a),),
    "sin": (lambda g, y, a: g * np.cos(a),),
    "cos": (lambda g, y, a: -g * np.sin(a),),
    "tan": (lambda g, y, a: g * (1 + y * y),),
    "sinh": (lambda g, y, a: g * np.cosh(a),),
    "cosh": (lambda g, y, a: g * np.sinh(a),),
    "tanh": (lambda g, y, a: g * (1 - y * y),),
    "arcsin": (lambda g, y, a: g / np.sqrt((1 - a) * (1 + a)),),
    "arccos": (lambda g, y, a: -g / np.sqrt((1 - a) * (1 + a)),),
    "arctan": (lambda g, y, a: g / (1 + a * a),),
    "arcsinh": (lambda g, y, a: g / np.cosh(y),),
    "arccosh": (lambda g, y, a: g / np.sinh(y),),
    "arctanh": (lambda g, y, a: g / ((1 - a) * (1 + a)),),
}


def _absolute(g: Array, y: Array, a: Array) -> Array:
    return g / _nonzero(y) * a if a.dtype.kind == "c" else g * np.sign(a)


def _sign(g: Array, y: Array, a: Array) -> Array | None:
    return (g - y * (y.conj() * g).real) / _nonzero(abs(a)) if a.dtype.kind == "c" else None


ELEMENTWISE_RULES: dict[str, tuple[Rule | None, ...]] = {
    **{name: _holomorphic(*rules) for name, rules in _HOLOMORPHIC.items()},
    "add": (lambda g, *_: g, lambda g, *_: g),
    "subtract": (lambda g, *_: g, lambda g, *_: -g),
    "negative": (lambda g, *_: -g,),
    "conjugate": (lambda g, *_: g.conj(),),
    "real": (lambda g, y, a: cast(g, a.dtype),),
    "imag": (lambda g, y, a: 1j * g,),
    "astype": (lambda g, y, a: cast(g if a.dtype.kind == "c" else g.real, a.dtype),),
    "absolute": (_absolute,),
    "sign": (_sign,),
    "floor": (None,),
    "ceil": (None,),
    "hypot": (lambda g, y, a, b: g / _nonzero(y) * a, lambda g, y, a, b: g / _nonzero(y) * b),
    "logaddexp": (lambda g, y, a, b: g * np.exp(a - y), lambda g, y, a, b: g * np.exp(b - y)),
    "arctan2": (
        lambda g, y, a, b: g * np.cos(y) / _nonzero(np.hypot(a, b)),
        lambda g, y, a, b: -g * np.sin(y) / _nonzero(np.hypot(a, b)),
    ),
    **dict.fromkeys(
        ("maximum", "minimum"),
        (
            lambda g, y, a, b: _taken(g, a == y, a == b),
            lambda g, y, a, b: _taken(g, b == y, a == b),
        ),
    ),
    "where": (
        None,
        lambda g, y, c, *_: Masked(c, g, y.node.attr == GUARD),
        lambda g, y, c, *_: Masked(~c, g, y.node.attr == GUARD),
    ),
}
"""One rule for each operand. The caller sums over the axes that the operand was broadcast along."""


def kept(g: Array, y: Array, a: Array) -> Array:
    """A reduction's result or cotangent, with the reduced axes back as axes of length 1."""
    sides = iter(g.shape)
    return reshaped(g, tuple(1 if i in y.node.attr else next(sides) for i in range(a.ndim)))


def _max(_: int, g: Array, y: Array, a: Array) -> Masked:
    hits = a == kept(y, y, a)
    share = kept(g / cast(hits, a.dtype).sum(y.node.attr), y, a)
    return Masked(hits, np.broadcast_to(share, a.shape))


def _matmul(i: int, g: Array, y: Array, a: Array, b: Array) -> Array:
    return a.mT.conj() @ g if i else g @ b.mT.conj()


def _sparse_matmul(_: int, g: Array, y: Array, matrix: Array, x: Array) -> Array:
    adjoint = g.trace.record("sparse_form", [matrix], "adjoint")
    return g.trace.record("sparse_matmul", [adjoint, g], None, g.dtype)


def _slice(_: int, g: Array, y: Array, a: Array) -> Array:
    for axis, (span, length) in enumerate(zip(y.node.attr, a.shape)):
        if span.step != 1:
            moved = np.moveaxis(g, axis, 0)
            g = np.moveaxis(add_at(moved, g.trace.lift(np.array(span)), length=length), 0, axis)
        elif len(span) < length:
            before, after = (
                [np.zeros_like(g, shape=(*g.shape[:axis], n, *g.shape[axis + 1 :]))] if n else []
                for n in (span.start, length - span.stop)
            )
            g = np.concatenate([*before, g, *after], axis)
    return g


def _concatenate(i: int, g: Array, y: Array, *parts: Array) -> Array:
    axis = y.node.attr
    start = sum(part.shape[axis] for part in parts[:i])
    return g[(*[slice(None)] * axis, slice(start, start + parts[i].shape[axis]))]


OTHER_RULES: dict[str, Rule] = {
    "sum": lambda i, g, y, a: np.broadcast_to(kept(g, y, a), a.shape),
    "max": _max,
    "inner": lambda i, g, y, *pair: g * pair[1 - i],
    "matmul": _matmul,
    "sparse_matmul": _sparse_matmul,
    "transpose": lambda i, g, y, a: g.transpose(tuple(np.argsort(y.node.attr).tolist())),
    "reshape": lambda i, g, y, a: reshaped(g, a.shape),
    "broadcast": lambda i, g, y, a: g,
    "slice": _slice,
    "concatenate": _concatenate,
}
"""These take the number of the operand first."""
