"""The shapes and fields of the arrays that make up a point or a vector, and checks against them."""

import dataclasses
from typing import Any

import numpy as np

from .arrays import Array, Shape, Traced, as_floats, device_of, real_dtype, working_on
from .trees import Parts, Tree, leaves, map_leaves


@dataclasses.dataclass(frozen=True)
class ArraySpec:
    """One array of one member. A point or a vector is a spec, or `Parts` of them."""

    shape: Shape
    field: str

    def dtype_like(self, other: np.dtype) -> np.dtype:
        """The dtype of this field that has the other's precision."""
        return (
            np.promote_types(other, np.complex64) if self.field == "complex" else real_dtype(other)
        )


def shapes_of(specs: Tree) -> Any:
    return specs.shape if isinstance(specs, ArraySpec) else tuple(map(shapes_of, specs))


def structured(specs: Tree, name: str, value: Any) -> Tree:
    """`value` as `Parts` wherever the specs are, with a name for each leaf."""
    if isinstance(specs, ArraySpec):
        return Named(name, value)
    if not isinstance(value, tuple | list) or len(value) != len(specs):
        count = f" of {len(value)}" if isinstance(value, tuple | list) else ""
        raise TypeError(
            f"{name} is a {type(value).__name__}{count}; expected a tuple of {len(specs)}, with "
            f"shapes {shapes_of(specs)}"
        )
    return Parts(structured(s, f"{name}[{i}]", a) for i, (s, a) in enumerate(zip(specs, value)))


@dataclasses.dataclass(frozen=True)
class Named:
    name: str
    value: Any


def checked(manifold: Any, specs: Tree, name: str, value: Any, lazy: bool = False) -> Tree:
    """`value` as arrays of the specs' fields, whose shapes end in those of the specs."""

    def check(spec: ArraySpec, given: Named) -> Array:
        name, a = given.name, given.value
        if not isinstance(given.value, Traced):
            a = as_floats(name, a, lazy)
        if a.shape[max(0, a.ndim - len(spec.shape)) :] != spec.shape:
            raise ValueError(
                f"{name} has shape {a.shape}; expected one that ends in {spec.shape} for {manifold}"
            )
        if a.dtype.kind == "c" and spec.field == "real":
            raise TypeError(f"{name} has dtype {a.dtype}; expected real numbers for {manifold}")
        return _cast(spec, a, a.dtype)

    return map_leaves(check, specs, structured(specs, name, value))


def in_precision(specs: Tree, tree: Tree, dtype: np.dtype) -> Tree:
    return map_leaves(lambda spec, a: _cast(spec, a, dtype), specs, tree)


def _cast(spec: ArraySpec, a: Array, like: np.dtype) -> Array:
    if a.dtype == (dtype := spec.dtype_like(like)):
        return a
    with working_on(device_of(a)):
        return a.astype(dtype)


def finest(tree: Tree) -> np.dtype:
    return real_dtype(np.result_type(*(a.dtype for a in leaves(tree))))


def batch_shapes(specs: Tree, tree: Tree) -> list[Shape]:
    return [a.shape[: a.ndim - len(s.shape)] for s, a in zip(leaves(specs), leaves(tree))]


def broadcast(specs: Tree, tree: Tree, batch: Shape) -> Tree:
    def widen(spec: ArraySpec, a: Array) -> Array:
        return a if a.shape == batch + spec.shape else np.broadcast_to(a, batch + spec.shape)

    return map_leaves(widen, specs, tree)
