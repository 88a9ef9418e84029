"""Builders' arguments, each of which is one matrix or a stack of them."""

from typing import Any

import numpy as np

from riemopt.arrays import Array, as_floats, common_device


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
