"""Matrices that are part of a manifold's definition."""

import hashlib
from typing import Any

import numpy as np

from ..._core.arrays import Array, as_floats, device_of, is_sparse, to_device, to_host
from ...compiler import Tracer


def host_matrix(name: str, value: Any, field: str | None) -> tuple[np.ndarray, str]:
    """A finite, dense matrix on the host, and the field that it implies unless one is given."""
    a = to_host(as_floats(name, value.toarray() if is_sparse(value) else value))
    if a.ndim != 2 or not a.size:
        raise ValueError(f"{name} has shape {a.shape}; expected one matrix")
    if not np.isfinite(a).all():
        raise ValueError(f"{name} holds NaN or inf; expected finite numbers")
    if a.dtype.kind == "c" and field == "real":
        raise TypeError(f"{name} has dtype {a.dtype}; expected real numbers for field='real'")
    return a, field or ("complex" if a.dtype.kind == "c" else "real")


class FixedMatrix:
    """A copy that compares by its entries, as the key to a kernel must."""

    def __init__(self, a: np.ndarray) -> None:
        self._entries, self.shape = a.copy(), a.shape
        self._key = (a.shape, a.dtype, hashlib.sha256(a.tobytes()).digest())
        self._copies: dict[tuple, Array] = {}  # here, so that they are freed with the manifold

    def __reduce__(self) -> tuple:
        return FixedMatrix, (self._entries,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FixedMatrix) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return "<{} x {} matrix>".format(*self.shape)

    def like(self, a: Array) -> Array:
        """On the device and in the dtype of `a`."""
        if isinstance(a, Tracer):
            return a.recorder.lift(self._entries.astype(a.dtype, copy=False))
        if (key := (device_of(a), a.dtype)) not in self._copies:
            self._copies[key] = to_device(self._entries.astype(a.dtype, copy=False)[None], key[0])
        return self._copies[key]
