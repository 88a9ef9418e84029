"""Nested tuples of arrays.

Inside the library every array has one leading batch axis. Length 1 there stands for a value that
all members share. A leaf with a `dtype` is a value; any other leaf is a setting.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from .arrays import Array, is_dense, to_host

Tree: TypeAlias = Any


class Parts(tuple):
    """A point or vector that is several arrays. It adds and scales as one array does."""

    __slots__ = ()
    __array_ufunc__ = None  # so that a NumPy scalar leaves the product to it

    @property
    def dtype(self) -> np.dtype:
        """That of the first part, whose precision all share."""
        return self[0].dtype

    def __add__(self, other: Any) -> "Parts":
        return Parts(a + b for a, b in zip(self, other, strict=True))

    def __sub__(self, other: Any) -> "Parts":
        return Parts(a - b for a, b in zip(self, other, strict=True))

    def __mul__(self, factor: Any) -> "Parts":
        return Parts(a * factor for a in self)

    def __truediv__(self, divisor: Any) -> "Parts":
        return Parts(a / divisor for a in self)

    def __neg__(self) -> "Parts":
        return Parts(-a for a in self)

    __radd__, __rmul__ = __add__, __mul__


def flatten(tree: tuple, values: list[Array]) -> Hashable:
    """Append the tree's values to `values`. Returns the rest of it, with `...` in their places."""
    skeleton: list[Any] = [type(tree)]
    for part in tree:
        if isinstance(part, tuple):
            skeleton.append(flatten(part, values))
        elif hasattr(part, "dtype"):
            values.append(part)
            skeleton.append(...)
        else:
            skeleton.append(part)
    return tuple(skeleton)


def leaves(tree: Tree) -> list[Any]:
    """All that is not a tuple, settings too."""
    if not isinstance(tree, tuple):
        return [tree]
    found = []
    for part in tree:
        found += leaves(part) if isinstance(part, tuple) else [part]
    return found


def map_leaves(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    if isinstance(tree, tuple):
        return tuple.__new__(type(tree), [map_leaves(function, *one) for one in zip(tree, *others)])
    return function(tree, *others)


def rebuilt(like: Tree, values: Iterable[Any]) -> Tree:
    """A tree of this structure, whose leaves are the first of the values."""
    rest = iter(values)
    return map_leaves(lambda _: next(rest), like)


def count_of(tree: Tree) -> int:
    """The number of members."""
    return count_of(tree[0]) if isinstance(tree, tuple) else len(tree)


def unflatten(skeleton: Any, values: Iterator[Array]) -> Tree:
    parts = [
        next(values) if part is ... else unflatten(part, values) if type(part) is tuple else part
        for part in skeleton[1:]
    ]
    return tuple.__new__(skeleton[0], parts)


def map_arrays(function: Callable[..., Array], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` to matching arrays of like trees, and keep the first tree's other leaves."""
    if isinstance(tree, tuple):
        parts = [map_arrays(function, *leaves) for leaves in zip(tree, *others)]
        return tuple.__new__(type(tree), parts)
    is_array = hasattr(tree, "ndim") and not isinstance(tree, np.generic)
    return function(tree, *others) if is_array else tree


def take(tree: Tree, members: Array | slice) -> Tree:
    """These members of each array. An array that the tree holds twice is gathered once."""
    parts: dict[int, Array] = {}

    def gather(a: Array) -> Array:
        if id(a) not in parts:
            parts[id(a)] = a if len(a) == 1 else a[members]
        return parts[id(a)]

    return map_arrays(gather, tree)


def copied(tree: Tree) -> Tree:
    return map_arrays(lambda a: a.copy(order="C"), tree)


def put(tree: Tree, members: Array | slice | int, part: Tree) -> None:
    """Overwrite these members of `tree` in place."""
    map_arrays(lambda a, new: a.__setitem__(members, new), tree, part)


def spread(scalar: Array, like: Array) -> Array:
    """One number for each member, shaped to broadcast against `like`."""
    extra = like.ndim - scalar.ndim
    return scalar[(..., *[None] * extra)] if extra else scalar


def select(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    """For each member, `chosen` where the condition holds and `otherwise` where it does not."""
    if is_dense(condition) and np.count_nonzero(to_host(condition)) == len(condition):
        return chosen
    return map_arrays(
        lambda a, b: a if a is b else np.where(spread(condition, a), a, b), chosen, otherwise
    )
