"""Between users' arrays and a manifold's formulas: checks, batch axes, devices and random draws."""

import functools
import math
from typing import Any

import numpy as np

from ..arrays import (
    CPU,
    Array,
    Shape,
    as_floats,
    common_device,
    device_of,
    namespace,
    parse_device,
    real_dtype,
    whole_number,
    working_on,
)
from ..chunks import in_chunks, members_in_cache
from ..compiler import StandIn, compiling, fused, shortcuts
from ..compiler.fusion import wanted
from ..compiler.numpy_api import lifted
from . import traced


def point_dtype(manifold: Any, dtype: np.dtype) -> np.dtype:
    """The dtype of this precision that the manifold's points have."""
    return np.promote_types(dtype, np.complex64) if manifold.field == "complex" else dtype


def checked_array(manifold: Any, name: str, value: object) -> Array:
    """`value` as an array of the manifold's field that ends in the shape of a point."""
    a = value if isinstance(value, StandIn) else as_floats(name, value)
    if a.shape[max(0, a.ndim - len(manifold.shape)) :] != manifold.shape:
        raise ValueError(
            f"{name} has shape {a.shape}; expected one that ends in {manifold.shape} for {manifold}"
        )
    if a.dtype.kind == "c" and manifold.field == "real":
        raise TypeError(f"{name} has dtype {a.dtype}; expected real numbers for {manifold}")
    if a.dtype.kind == "c" or manifold.field == "real":
        return a
    with working_on(device_of(a)):
        return a.astype(point_dtype(manifold, a.dtype))


def call(manifold: Any, formula: str, names: str, *given: Any) -> Array:
    """Run a formula on arrays with any batch axes. `names` are theirs, with spaces between."""
    key = shortcuts.layout((manifold, formula), given)
    if key is not None and (result := shortcuts.repeat(key, given)) is not None:
        return result
    named = [(name, checked_array(manifold, name, a)) for name, a in zip(names.split(), given)]
    arrays, rank = [a for _, a in named], len(manifold.shape)
    dtype = np.result_type(*(a.dtype for a in arrays))
    if any(isinstance(a, StandIn) for a in arrays):
        return traced.call(manifold, formula, [a.astype(dtype) for a in lifted(arrays)])
    common_device(named)
    device = device_of(arrays[0])
    try:
        batch = np.broadcast_shapes(*(a.shape[: a.ndim - rank] for a in arrays))
    except ValueError:
        shapes = ", ".join(f"{name} has shape {a.shape}" for name, a in named)
        raise ValueError(f"{shapes}; expected batch axes that broadcast") from None
    with working_on(device), shortcuts.compiling_if_frequent(key):
        flat = [_one_axis(a.astype(dtype, copy=False), batch, manifold.shape) for a in arrays]
        result = (
            _in_chunks(manifold, formula, flat)
            if device == CPU
            else _formula(manifold, formula, *flat)
        )
        shape = batch + result.shape[1:]
        if key is not None:
            shortcuts.remember(key, given, _formula.__wrapped__, (manifold, formula, *flat), shape)  # type: ignore[attr-defined]
        return result.reshape(shape)


@fused
def _formula(manifold: Any, name: str, *arrays: Array) -> Array:
    return getattr(manifold, name)(*arrays)


def _in_chunks(manifold: Any, name: str, arrays: list[Array]) -> Array:
    size = members_in_cache(math.prod(manifold.shape) * arrays[0].itemsize)
    with compiling(bool(wanted())):
        return in_chunks(functools.partial(_formula, manifold, name), arrays, size)


def _one_axis(a: Array, batch: Shape, shape: Shape) -> Array:
    wide = a if a.shape == batch + shape else np.broadcast_to(a, batch + shape)
    return wide.reshape(math.prod(batch), *shape)


def gaussian_points(manifold: Any, batch: Any, rng: Any, dtype: Any, device: str) -> Array:
    axes = tuple(whole_number("batch", n, 0) for n in (batch if np.iterable(batch) else [batch]))
    dtype = np.dtype(np.float64 if dtype is None else dtype)
    if dtype.char not in ("fd" if manifold.field == "real" else "fdFD"):
        raise TypeError(
            f"dtype is {dtype}; expected {manifold.field} single or double precision for {manifold}"
        )
    return _gaussian(axes + manifold.shape, point_dtype(manifold, dtype), parse_device(device), rng)


def gaussian_like(a: Array, rng: Any) -> Array:
    return _gaussian(a.shape, a.dtype, device_of(a), rng)


def _gaussian(shape: Shape, dtype: np.dtype, device: int, rng: Any) -> Array:
    generator = np.random.default_rng(rng)
    reals = (*shape[:-1], shape[-1] * (2 if dtype.kind == "c" else 1))
    if device == CPU:
        return generator.standard_normal(reals, real_dtype(dtype)).view(dtype)
    with working_on(device):
        cupy = namespace(device)
        # Philox needs no setting up, where the default generator takes milliseconds.
        method = cupy.cuda.curand.CURAND_RNG_PSEUDO_PHILOX4_32_10
        source = cupy.random.RandomState(int(generator.integers(2**63)), method)
        return source.standard_normal(reals, real_dtype(dtype)).view(dtype)
