"""Builders' arguments, each of which is one instance or a stack of them.

A problem never holds a view of a caller's array: if that changed, the start would not fit the data.
"""

from typing import Any, NamedTuple

import numpy as np

from riemopt._core.arrays import (
    Array,
    Shape,
    as_floats,
    common_device,
    device_of,
    epsilon,
    is_sparse,
    namespace,
    to_device,
    to_host,
    working_on,
)
from riemopt.linalg.basics import adjoint, hermitian_part, largest

ADD_THE_TRANSPOSE = (
    "If each pair is stored once, as in one triangle, add the transpose of the off-diagonal part"
)

_LEAST_REFUSED_ASYMMETRY = 1e-5
"""Doubles were often computed in single precision, or printed with six decimals."""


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


def snapshot(a: Array) -> Array:
    """A copy of a stack. One entry that stands for all members is copied once."""
    with working_on(device_of(a)):
        return a.copy() if a.strides[0] else np.broadcast_to(a[:1].copy(), a.shape)


def in_double(a: Array) -> Array:
    """For long sums: in single precision, a sum of a million terms can keep just two digits."""
    return a.astype(np.promote_types(a.dtype, np.float64), copy=False)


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


def shares(weights: Any, shape: Shape, device: int) -> Array:
    """Doubles that add up to 1 along the last axis and broadcast to `shape`; equal by default.

    `device` must be current. A NaN weight makes NaN of its own member's shares.
    """
    if weights is None:
        return namespace(device).full(shape[-1], 1 / shape[-1])
    given = as_floats("weights", weights)
    if given.shape not in (shape, shape[-1:]) or given.dtype.kind == "c":
        raise ValueError(
            f"weights is {given.dtype} {given.shape}; expected real ones, of shape {shape}"
        )
    with working_on(device_of(given)):
        given = in_double(given)
        top = given.max(axis=-1, keepdims=True)
        if ((given < 0) | (given == np.inf) | (top == 0)).any():
            raise ValueError(
                "weights are negative, infinite or all 0; expected finite ones, with none below 0 "
                "and some above"
            )
        given = given / top  # so that their sum cannot overflow
        given = given / given.sum(axis=-1, keepdims=True)
    return to_device(given, device)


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
        return Symmetric(symmetrized(name, a), members)


def symmetrized(name: str, a: Any) -> Any:
    """The Hermitian part of `a`, as a new array, if only rounding keeps the two apart.

    `a` is sparse, or has a batch axis. Its device must be current.
    """
    if a.shape[-2] != a.shape[-1]:
        raise ValueError(f"{name} is {a.shape[-2]} x {a.shape[-1]}; expected a square matrix")
    if is_sparse(a):
        mirror = a.T.conj().tocsr()
        asymmetry, size, part = abs(a - mirror).max(), abs(a).max(), 0.5 * (a + mirror)
    else:
        asymmetry, size, part = largest(a - adjoint(a)), largest(a), hermitian_part(a)
    tolerance = max(epsilon(size) ** 0.5, _LEAST_REFUSED_ASYMMETRY)
    members = np.flatnonzero(to_host(asymmetry > tolerance * size))
    if len(members):
        which = f" (member {members[0]})" if asymmetry.size > 1 else ""
        raise ValueError(
            f"{name} is not symmetric{which}; expected {name} equal to its conjugate transpose. "
            + ADD_THE_TRANSPOSE
        )
    return part
