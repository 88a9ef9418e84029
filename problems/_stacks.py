"""Builders' arguments, each of which is one instance or a stack of them."""

from typing import Any, NamedTuple

import numpy as np

from riemopt.arrays import (
    Array,
    Shape,
    as_floats,
    common_device,
    device_of,
    epsilon,
    is_sparse,
    real_dtype,
    to_device,
    to_host,
    working_on,
)
from riemopt.linalg.basics import adjoint, largest


def matrix_stacks(**given: object) -> tuple[list[Array], int | None]:
    """The arguments with one batch axis and one dtype, and the batch size if any has one.

    A single matrix gets a batch axis of length 1.
    """
    arrays = {name: as_floats(name, value) for name, value in given.items()}
    members, first = None, ""
    for name, a in arrays.items():
        if a.ndim not in (2, 3) or 0 in a.shape[-2:]:
            raise ValueError(f"{name} has shape {a.shape}; expected a matrix or a stack of them")
        if a.ndim == 3 and members is None:
            members, first = len(a), name
        elif a.ndim == 3 and len(a) != members:
            raise ValueError(f"{name} has {len(a)} members; expected {members}, as {first} has")
    common_device(arrays.items())
    dtype = np.result_type(*(a.dtype for a in arrays.values()))
    stacks = [a if a.ndim == 3 else a[None] for a in arrays.values()]
    return [a.astype(dtype, copy=False) for a in stacks], members


def field_of(a: Any) -> str:
    return "complex" if a.dtype.kind == "c" else "real"


def as_arguments(arrays: list[Array], members: int | None) -> dict[str, Any]:
    """`Problem`'s `data` or `shared`, from arrays whose batch axis may have length 1."""
    if members is None:
        return {"shared": [a[0, ...] for a in arrays]}
    return {"data": [np.broadcast_to(a, (members, *a.shape[1:])) for a in arrays]}


def matrix_sets(name: str, value: object) -> tuple[Array, bool]:
    """m matrices, or a stack of such sets, with a batch axis, and whether it had one."""
    a = as_floats(name, value)
    if a.ndim not in (3, 4) or 0 in a.shape[-3:]:
        raise ValueError(f"{name} has shape {a.shape}; expected m matrices or a stack of such sets")
    return (a, True) if a.ndim == 4 else (a[None], False)


def shares(weights: Any, shape: Shape, like: Array) -> Array:
    """Weights of this shape that add up to 1 along the last axis; equal ones by default."""
    given = np.ones(shape[-1]) if weights is None else as_floats("weights", weights)
    if given.shape not in (shape, shape[-1:]) or given.dtype.kind == "c":
        raise ValueError(
            f"weights is {given.dtype} {given.shape}; expected real ones, of shape {shape}"
        )
    given = to_device(given, device_of(like))
    totals = given.sum(axis=-1, keepdims=True)
    if (given < 0).any() or (totals == 0).any():
        raise ValueError("weights are negative or all 0; expected none below 0 and some above")
    return np.broadcast_to((given / totals).astype(real_dtype(like.dtype)), shape)


class Symmetric(NamedTuple):
    """A Hermitian matrix: sparse, or dense with a batch axis."""

    matrix: Any
    members: int | None

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.matrix)

    def as_arguments(self, *more: Array) -> dict[str, Any]:
        if self.is_sparse:
            return {"shared": [self.matrix, *more]}
        return as_arguments([self.matrix, *more], self.members)


def symmetric(name: str, value: Any) -> Symmetric:
    with working_on(device_of(value)):
        if is_sparse(value):
            a, members = value.tocsr(), None
            a = a if a.dtype.kind in "fc" else a.astype(np.float64)
        else:
            (a,), members = matrix_stacks(**{name: value})
        check_symmetric(name, a)
    return Symmetric(a, members)


def check_symmetric(name: str, a: Any) -> None:
    """`a` is sparse, or has a batch axis."""
    if a.shape[-2] != a.shape[-1]:
        raise ValueError(f"{name} is {a.shape[-2]} x {a.shape[-1]}; expected a square matrix")
    if is_sparse(a):
        asymmetry, size = abs(a - a.T.conj()).max(), abs(a).max()
    else:
        asymmetry, size = largest(a - adjoint(a)), largest(a)
    members = np.flatnonzero(to_host(asymmetry > epsilon(size) ** 0.5 * size))
    if len(members):
        which = f" (member {members[0]})" if asymmetry.size > 1 else ""
        raise ValueError(
            f"{name} is not symmetric{which}; expected {name} equal to its conjugate transpose"
        )
