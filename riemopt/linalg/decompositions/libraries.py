"""Calls of LAPACK and cuSOLVER in which a bad member gets NaN and harms no other."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._core.arrays import Array, device_of
from ..._core.chunks import in_chunks
from ...compiler import Workload, choose, compiles, jit
from ..basics import nan_unless, safe_size, scaled

# cuSOLVER's batched workspace is about a thousand numbers a member, counted in 32 bits.
_MOST_MEMBERS, _MOST_ENTRIES = 2**15, 2**24


def prefers_library(a: Array, most_on_gpu: float) -> bool:
    """On the CPU, and for so few members on a GPU that cuSOLVER beats uncompiled products."""
    if (family := choose(a, "lapack", "library", "products")) == "lapack":
        return True
    return (
        family == "library"
        and len(a) <= most_on_gpu
        and not compiles(Workload(device_of(a), len(a)))
    )


def guarded(function: Callable[[Array], Any], a: Array, scales: Sequence[bool]) -> tuple:
    """The results of a function from `numpy.linalg`. `scales` says which of them scale with a."""

    def call(part: Array) -> tuple:
        results = function(part)
        return tuple(results) if len(scales) > 1 else (results,)

    if choose(a, "lapack", "library") == "lapack":  # it scales, and raises for all or none
        if np.isfinite(a).all():
            return call(a)
        finite: Array = np.isfinite(a).all(axis=(1, 2))
        return tuple(nan_unless(finite, b) for b in call(np.where(finite[:, None, None], a, 0)))
    unit, size = _admitted(a)
    most = max(1, min(_MOST_MEMBERS, _MOST_ENTRIES // math.prod(a.shape[1:])))
    results = in_chunks(call, (unit,), most)
    # Transposing what CuPy has transposed spares a copy.
    flips = tuple(b.ndim == 3 and not b.flags.c_contiguous for b in results)
    return _restored(
        size, tuple(scales), flips, *(b.mT if f else b for b, f in zip(results, flips))
    )


def guarded_svd(a: Array, full_matrices: bool) -> tuple[Array, Array, Array]:
    return guarded(lambda part: np.linalg.svd(part, full_matrices), a, (False, True, False))


@jit
def _admitted(a: Array) -> tuple[Array, Array]:
    """`a` at unit size, and that size. A bad member is 0, of size NaN."""
    size = safe_size(a)
    size = nan_unless(np.isfinite(a).all(axis=(-2, -1)), size)
    return np.where(np.isnan(size)[..., None, None], 0, scaled(1 / size, a)), size


@jit
def _restored(size: Array, scales: tuple, flips: tuple, *results: Array) -> tuple:
    return tuple(
        scaled(size if grows else 1 + 0 * size, b.mT if flip else b)
        for b, grows, flip in zip(results, scales, flips)
    )
