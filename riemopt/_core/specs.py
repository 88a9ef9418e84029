"""The shapes and fields of the arrays that make up a point or a vector, and checks against them."""

import dataclasses
from typing import Any

import numpy as np

from ..compiler import StandIn
from .arrays import Array, Shape, as_floats, device_of, real_dtype, working_on
from .trees import Parts, Tree, leaves, map_leaves


@dataclasses.dataclass(frozen=True)
class Slot:
    """One array of one member. A point or a vector is a slot, or `Parts` of them."""

    shape: Shape
    field: str

    def dtype_like(self, other: np.dtype) -> np.dtype:
        """The dtype of this field that has the other's precision."""
        return (
            np.promote_types(other, np.complex64) if self.field == "complex" else real_dtype(other)
        )


def shapes_of(slots: Tree) -> Any:
    return slots.shape if isinstance(slots, Slot) else tuple(map(shapes_of, slots))


def structured(slots: Tree, name: str, value: Any) -> Tree:
    """`value` as `Parts` wherever the slots are, with a name for each leaf."""
    if isinstance(slots, Slot):
        return Named(name, value)
    if not isinstance(value, tuple | list) or len(value) != len(slots):
        count = f" of {len(value)}" if isinstance(value, tuple | list) else ""
        raise TypeError(
            f"{name} is a {type(value).__name__}{count}; expected a tuple of {len(slots)}, with "
            f"shapes {shapes_of(slots)}"
        )
    return Parts(structured(s, f"{name}[{i}]", a) for i, (s, a) in enumerate(zip(slots, value)))


@dataclasses.dataclass(frozen=True)
class Named:
    name: str
    value: Any


def checked(manifold: Any, slots: Tree, name: str, value: Any, lazy: bool = False) -> Tree:
    """`value` as arrays of the slots' fields, whose shapes end in those of the slots."""

    def check(slot: Slot, given: Named) -> Array:
        name, a = given.name, given.value
        a = a if isinstance(a, StandIn) else as_floats(name, a, lazy)
        if a.shape[max(0, a.ndim - len(slot.shape)) :] != slot.shape:
            raise ValueError(
                f"{name} has shape {a.shape}; expected one that ends in {slot.shape} for {manifold}"
            )
        if a.dtype.kind == "c" and slot.field == "real":
            raise TypeError(f"{name} has dtype {a.dtype}; expected real numbers for {manifold}")
        return _cast(slot, a, a.dtype)

    return map_leaves(check, slots, structured(slots, name, value))


def in_precision(slots: Tree, tree: Tree, dtype: np.dtype) -> Tree:
    return map_leaves(lambda slot, a: _cast(slot, a, dtype), slots, tree)


def _cast(slot: Slot, a: Array, like: np.dtype) -> Array:
    if a.dtype == (dtype := slot.dtype_like(like)):
        return a
    with working_on(device_of(a)):
        return a.astype(dtype)


def finest(tree: Tree) -> np.dtype:
    return real_dtype(np.result_type(*(a.dtype for a in leaves(tree))))


def batch_shapes(slots: Tree, tree: Tree) -> list[Shape]:
    return [a.shape[: a.ndim - len(s.shape)] for s, a in zip(leaves(slots), leaves(tree))]


def broadcast(slots: Tree, tree: Tree, batch: Shape) -> Tree:
    def widen(slot: Slot, a: Array) -> Array:
        return a if a.shape == batch + slot.shape else np.broadcast_to(a, batch + slot.shape)

    return map_leaves(widen, slots, tree)
