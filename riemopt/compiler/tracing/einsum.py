"""`einsum` on tracers: from left to right, each pair as one matrix product."""

import math
import string
from typing import Any

import numpy as np

from ..._core.arrays import Array
from .numpy_api import implements, lifted, widened
from .tracer import cast


@implements("einsum")
def _einsum(subscripts: Any, *operands: Any, optimize: Any = None) -> Array:
    if not isinstance(subscripts, str):
        given, letters = (subscripts, *operands), string.ascii_uppercase + string.ascii_lowercase
        lists = [*given[1::2], *given[len(given) // 2 * 2 :]]
        words = ["".join("..." if i is ... else letters[i] for i in axes) for axes in lists]
        operands = given[: len(given) // 2 * 2 : 2]
        subscripts = "->".join([",".join(words[: len(operands)]), *words[len(operands) :]])
    arrays = lifted(operands)
    terms, result = _parsed(subscripts.replace(" ", ""), [a.ndim for a in arrays])
    sizes = {
        c: n for a, term in zip(arrays, terms) for c, n in zip(term, a.shape, strict=True) if n != 1
    }
    pairs = [
        _without_repeats(np.broadcast_to(widened(a), [sizes.get(c, 1) for c in term]), term)
        for a, term in zip(arrays, terms, strict=True)
    ]
    a, left = pairs[0]
    for i in range(1, len(terms)):
        a, left = _contract(a, left, *pairs[i], result + "".join(terms[i + 1 :]))
    return cast(_arranged(a, left, result), arrays[0].dtype)  # sums do not widen here


def _parsed(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with spare letters for `...`."""
    given, arrow, result = subscripts.partition("->")
    terms = given.split(",")
    counts = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks)]
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)[: max(counts)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    terms = [term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, counts)]
    return terms, result.replace("...", spare)


def _without_repeats(a: Array, axes: str) -> tuple[Array, str]:
    for c in dict.fromkeys(axes):
        while axes.count(c) > 1:
            first = axes.index(c)
            a = np.diagonal(a, 0, first, axes.index(c, first + 1))
            axes = axes.replace(c, "", 2) + c
    return a, axes


def _arranged(a: Array, axes: str, wanted: str) -> Array:
    """Sum out the axes that are not wanted, and put the rest in that order."""
    kept = [c for c in axes if c in wanted]
    summed = tuple(i for i, c in enumerate(axes) if c not in wanted)
    return np.transpose(a.sum(summed) if summed else a, [kept.index(c) for c in wanted])


def _contract(a: Array, left: str, b: Array, right: str, needed: str) -> tuple[Array, str]:
    sizes = {**dict(zip(left, a.shape)), **dict(zip(right, b.shape))}
    stack = "".join(c for c in left if c in right and c in needed)
    inner = "".join(c for c in left if c in right and c not in needed)
    rows = "".join(c for c in left if c not in right and c in needed)
    columns = "".join(c for c in right if c not in left and c in needed)
    if not rows + columns:
        a, b = _arranged(a, left, stack + inner), _arranged(b, right, stack + inner)
        return (a * b).sum(tuple(range(len(stack), a.ndim))), stack

    def matrices(x: Array, axes: str, *groups: str) -> Array:
        shape = [sizes[c] for c in stack] + [math.prod(sizes[c] for c in g) for g in groups]
        return _arranged(x, axes, stack + "".join(groups)).reshape(shape)

    product = matrices(a, left, rows, inner) @ matrices(b, right, inner, columns)
    axes = stack + rows + columns
    return product.reshape([sizes[c] for c in axes]), axes


@implements("tensordot", "linalg.tensordot")
def _tensordot(first: Any, second: Any, axes: Any = 2) -> Array:
    a, b = lifted((first, second))
    if not np.iterable(axes):
        axes = (range(-axes, 0), range(axes))
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    for i, j in zip(*map(np.atleast_1d, axes), strict=True):
        right[j] = left[i]
    result = [c for c in left if c not in right] + [c for c in right if c not in left]
    return _einsum(f"{left},{''.join(right)}->{''.join(result)}", a, b)
