"""The record of an operation, and those of the operations that work entry by entry.

A reverse rule takes the cotangent g of the result y, then y and the operands, and gives one
operand's cotangent. That of a complex z is ∂/∂Re + i ∂/∂Im, so a holomorphic step gives
g conj(f'(z)). The caller sums over the axes that the operand was broadcast along.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import Array, Shape

Rule = Callable[..., Any]

GUARD = "guard"
"""The `attr` of a `where` whose other branch must do no harm to derivatives, whatever made it."""

NORM = "norm"
"""The `attr` of a square root whose argument is a sum of squares."""


class Operation(NamedTuple):
    """All that the compiler knows of an operation, apart from each back end's code for it."""

    shape: Callable[..., Shape]
    """(attr, *shapes of one member's operands) -> shape of its result."""
    run: Callable[..., Array]
    """(node, *operands) -> result, all with a leading batch axis."""
    reverse: Rule | None = None
    """(i, g, y, *operands) -> the cotangent of operand i, or None if it has none."""


class Masked(NamedTuple):
    """A cotangent that counts as 0 where the mask is false, even if it is NaN there."""

    mask: Array
    value: Array
    is_guard: bool = False


def is_length(a: Array) -> bool:
    return a.node.op in ("absolute", "hypot") or (a.node.op, a.node.attr) == ("sqrt", NORM)


def _nonzero(length: Array) -> Array:
    """A divisor that gives a length the slope 0 at 0, where it has none."""
    return np.where(length == 0, math.inf, length)


def _power_base(g: Array, y: Array, a: Array, b: Array) -> Array:
    return g * (b * (y / _nonzero(a) if is_length(a) else a ** np.where(b == 0, 0, b - 1)))


def _taken(g: Array, chosen: Array, tie: Array) -> Masked:
    """Ties share equally, which makes max(z, 0) + log1p(exp(-|z|)) right at 0."""
    return Masked(chosen, np.where(tie, 0.5 * g, g))


def _smooth(*rules: Rule | None) -> Rule:
    """From one rule for each operand."""
    return lambda i, *values: rule(*values) if (rule := rules[i]) else None


def _holomorphic(*rules: Rule) -> Rule:
    return lambda i, g, *values: rules[i](g, *(a.conj() for a in values))


def _absolute(g: Array, y: Array, a: Array) -> Array:
    return g / _nonzero(y) * a if a.dtype.kind == "c" else g * np.sign(a)


def _sign(g: Array, y: Array, a: Array) -> Array | None:
    return (g - y * (y.conj() * g).real) / _nonzero(abs(a)) if a.dtype.kind == "c" else None


_extreme = _smooth(
    lambda g, y, a, b: _taken(g, a == y, a == b), lambda g, y, a, b: _taken(g, b == y, a == b)
)

UFUNCS: dict[str, Rule | None] = {
    "add": lambda i, g, *_: g,
    "subtract": lambda i, g, *_: -g if i else g,
    "negative": lambda i, g, *_: -g,
    "conjugate": lambda i, g, *_: g.conj(),
    "multiply": _holomorphic(lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "divide": _holomorphic(lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b * y)),
    "power": _holomorphic(_power_base, lambda g, y, a, b: g * y * np.log(np.where(a == 0, 1, a))),
    "sqrt": _holomorphic(lambda g, y, a: 0.5 * g / (_nonzero(y) if is_length(y) else y)),
    "exp": _holomorphic(lambda g, y, a: g * y),
    "expm1": _holomorphic(lambda g, y, a: g * np.exp(a)),
    "log": _holomorphic(lambda g, y, a: g / a),
    "log1p": _holomorphic(lambda g, y, a: g / (1 + a)),
    "sin": _holomorphic(lambda g, y, a: g * np.cos(a)),
    "cos": _holomorphic(lambda g, y, a: -g * np.sin(a)),
    "tan": _holomorphic(lambda g, y, a: g * (1 + y * y)),
    "sinh": _holomorphic(lambda g, y, a: g * np.cosh(a)),
    "cosh": _holomorphic(lambda g, y, a: g * np.sinh(a)),
    "tanh": _holomorphic(lambda g, y, a: g * (1 - y * y)),
    "arcsin": _holomorphic(lambda g, y, a: g / np.sqrt((1 - a) * (1 + a))),
    "arccos": _holomorphic(lambda g, y, a: -g / np.sqrt((1 - a) * (1 + a))),
    "arctan": _holomorphic(lambda g, y, a: g / (1 + a * a)),
    "arcsinh": _holomorphic(lambda g, y, a: g / np.cosh(y)),
    "arccosh": _holomorphic(lambda g, y, a: g / np.sinh(y)),
    "arctanh": _holomorphic(lambda g, y, a: g / ((1 - a) * (1 + a))),
    "absolute": _smooth(_absolute),
    "sign": _smooth(_sign),
    "hypot": lambda i, g, y, *sides: g / _nonzero(y) * sides[i],
    "logaddexp": lambda i, g, y, *terms: g * np.exp(terms[i] - y),
    "arctan2": lambda i, g, y, a, b: (
        (-g * np.sin(y) if i else g * np.cos(y)) / _nonzero(np.hypot(a, b))
    ),
    "maximum": _extreme,
    "minimum": _extreme,
    **dict.fromkeys("floor ceil isnan isfinite logical_and logical_or logical_not".split()),
    **dict.fromkeys("less less_equal greater greater_equal equal not_equal".split()),
}
"""NumPy's ufuncs that are traced, each with its reverse rule. NumPy has their shapes and values."""


def entry_by_entry(function: Callable[..., Array], reverse: Rule | None = None) -> Operation:
    return Operation(
        lambda _, *shapes: np.broadcast_shapes(*shapes), lambda _, *given: function(*given), reverse
    )


ELEMENTWISE = {
    **{name: entry_by_entry(getattr(np, name), rule) for name, rule in UFUNCS.items()},
    "real": entry_by_entry(np.real, lambda i, g, y, a: g.astype(a.dtype)),
    "imag": entry_by_entry(np.imag, lambda i, g, y, a: 1j * g),
    "where": entry_by_entry(
        np.where, lambda i, g, y, c, *_: Masked(c if i == 1 else ~c, g, y.node.attr == GUARD)
    ),
    "astype": Operation(
        lambda _, a: a,
        lambda node, a: a.astype(node.dtype),
        lambda i, g, y, a: (g if a.dtype.kind == "c" else g.real).astype(a.dtype),
    ),
}
