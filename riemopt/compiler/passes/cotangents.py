"""Cotangents with masks, which keep the NaN in a branch not taken out of the derivatives.

Zeroing a cotangent is not enough, since an earlier step multiplies it by its slope, which may be
NaN. So the masks travel back beside it. The guards, from a user's `where`, go through every step.
The others, from `maximum` and its like, go through elementwise steps only, which costs nothing.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import Array, Shape
from ..ir.elementwise import GUARD, Masked
from ..ir.operations import OPERATIONS, kept
from ..tracing.tracer import cast, elementwise, reshaped, with_rank

Masks = frozenset[int]
"""Positions of boolean nodes, which have the value's rank and broadcast to its shape."""

_KEPT_APART = 4
"""More masks than this are joined into one, or each step of a long cost would move them all."""


class Cotangent(NamedTuple):
    """It counts as 0 wherever a mask or a guard is false."""

    value: Array
    masks: Masks = frozenset()
    guards: Masks = frozenset()
    is_zeroed: bool = False
    """Whether the value is 0 there already."""

    def zeroed(self) -> Array:
        value = self.value
        for positions, attr in ((self.masks, None), (self.guards, GUARD)):
            if positions and not self.is_zeroed:
                value = elementwise("where", self.joined(positions), value, 0, attr=attr)
        return value

    def joined(self, positions: Masks) -> Array:
        return functools.reduce(operator.and_, map(self.value.recorder.at, sorted(positions)))

    def then(self, answer: Any) -> "Cotangent":
        """With the value that a rule has made of this one, and its mask if it gives one."""
        if not isinstance(answer, Masked):
            return Cotangent(
                answer, self.masks, self.guards, self.is_zeroed and answer is self.value
            )
        old = self.guards if answer.is_guard else self.masks
        if len(old) >= _KEPT_APART:
            old = frozenset([self.joined(old).position])
        new = old | {with_rank(answer.mask, answer.value.ndim).position}
        return Cotangent(
            answer.value, *((self.masks, new) if answer.is_guard else (new, self.guards))
        )

    def moved(self, value: Array, move: Callable[[Array], Array], is_zeroed: bool) -> "Cotangent":
        """Another value, with the guards that `move` makes of these."""
        guards = (move(value.recorder.at(i)).position for i in sorted(self.guards))
        return Cotangent(value, guards=frozenset(guards), is_zeroed=is_zeroed)


def total(terms: Sequence[Cotangent]) -> Cotangent:
    """What all terms have in common stays apart, so that the slopes of earlier steps get it."""
    masks = frozenset.intersection(*(term.masks for term in terms))
    guards = frozenset.intersection(*(term.guards for term in terms))
    own = [term._replace(masks=term.masks - masks, guards=term.guards - guards) for term in terms]
    value = functools.reduce(operator.add, [term.zeroed() for term in own])
    if all(term.guards for term in own):
        guards |= _either([term.joined(term.guards) for term in own])
    is_zeroed = all(term.is_zeroed for term in terms)
    return Cotangent(value, masks, guards, is_zeroed)


def _either(masks: Sequence[Array]) -> set[int]:
    """Their union, or nothing for the two branches of one `where`."""
    distinct = {a.position: a for a in masks}
    if any(a.node.op == "logical_not" and a.node.args[0] in distinct for a in masks):
        return set()
    return {functools.reduce(operator.or_, distinct.values()).position}


def any_along(mask: Array, axes: Iterable[int]) -> Array:
    long = tuple(i for i in axes if mask.shape[i] > 1)
    return mask.any(long, keepdims=True) if long else mask


def fitted(g: Cotangent, a: Array) -> Cotangent:
    """Summed over the axes that `a` was broadcast along, and in its dtype."""
    if g.value.shape != a.shape:
        extra = g.value.ndim - a.ndim
        axes = tuple(i for i, n in enumerate((1,) * extra + a.shape) if n == 1)

        def move(mask: Array) -> Array:
            return reshaped(any_along(mask, axes), _sides(mask.shape[extra:], a.shape))

        g = g.moved(reshaped(g.zeroed().sum(axes), a.shape), move, True)
    return g._replace(value=cast(g.value if a.dtype.kind == "c" else g.value.real, a.dtype))


def _sides(first: Shape, second: Shape) -> Shape:
    return tuple(map(min, first, second))


def through(
    y: Array, i: int, g: Cotangent, operands: Sequence[Array], active: set[int]
) -> Cotangent:
    """The cotangent of operand i, for a step that is not elementwise."""
    op = y.node.op
    if op == "matmul" and g.guards:
        return _through_matmul(y, i, g, operands, active)
    if op in ("matmul", "sparse_matmul"):
        is_zeroed, value = True, g.zeroed()
    else:  # the guards can wait, which keeps a broadcast value small
        is_zeroed = g.is_zeroed and op not in ("inner", "max")
        value = g._replace(guards=frozenset()).zeroed()
    answer = _reverse(i, value, y, *operands)
    value = answer.value if isinstance(answer, Masked) else answer
    return g.moved(value, lambda mask: _moved(mask, y, i, operands), is_zeroed).then(answer)


def _reverse(i: int, g: Array, y: Array, *operands: Array) -> Any:
    return OPERATIONS[y.node.op].reverse(i, g, y, *operands)  # type: ignore[misc]


def _moved(mask: Array, y: Array, i: int, operands: Sequence[Array]) -> Array:
    """Which entries of operand i reach those of y that the mask keeps. Axes of length 1 stay so."""
    op, a = y.node.op, operands[i]
    if mask.size == 1:
        return reshaped(mask, (1,) * a.ndim)
    if op in ("sum", "max"):
        return kept(mask, y, a)
    if op == "sparse_matmul":
        return any_along(mask, [0])
    if op == "reshape":
        return _reshaped(mask, y.shape, a.shape)
    if op in ("slice", "concatenate"):
        spans = enumerate(zip(y.shape, a.shape))
        flipped = (
            [j for j, span in enumerate(y.node.attr) if span.step < 0] if op == "slice" else []
        )
        if all(mask.shape[j] == 1 for j, (n, m) in spans if n != m or j in flipped):
            return mask
        return linear_image(mask, y, lambda ones: _reverse(i, ones, y, *operands))
    return _reverse(i, mask, y, *operands)


def _reshaped(mask: Array, old: Shape, new: Shape) -> Array:
    if [n for n in old if n != 1] != [n for n in new if n != 1]:
        return np.broadcast_to(mask, old).reshape(new)
    sides = (side for side, n in zip(mask.shape, old) if n != 1)
    return reshaped(mask, tuple(1 if n == 1 else next(sides) for n in new))


def linear_image(mask: Array, y: Array, rule: Callable[[Array], Array]) -> Array:
    """Where a rule that only moves and adds the entries of y's cotangent puts those of the mask."""
    return rule(np.broadcast_to(mask, y.shape).astype(np.float32)) > 0


def _through_matmul(
    y: Array, i: int, g: Cotangent, operands: Sequence[Array], active: set[int]
) -> Cotangent:
    """The rows or columns of the other factor that reach nothing must not be NaN."""
    pair, other = list(operands), operands[1 - i]
    last, before = y.ndim - 1, y.ndim - 2
    if other.position in active:
        needed = any_along(g.joined(g.guards), [last if i else before])
    else:  # this needs no mask, so that it is done once, and shared data stays shared
        needed = np.isfinite(other)
    pair[1 - i] = elementwise("where", needed, other, 0, attr=GUARD)
    value = _reverse(i, g.zeroed(), y, *pair)
    return g.moved(value, lambda mask: any_along(mask, [before if i else last]), True)
