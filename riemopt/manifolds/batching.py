"""Between users' arrays and a manifold's formulas: checks, batch axes, devices and random draws."""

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
    whole_number,
    working_on,
)
from ..compiler import StandIn, fused


def checked_array(manifold: Any, name: str, value: object) -> Array:
    """`value` as an array of floats that ends in the shape of a point."""
    a = value if isinstance(value, StandIn) else as_floats(name, value)
    if a.shape[max(0, a.ndim - len(manifold.shape)) :] != manifold.shape:
        raise ValueError(
            f"{name} has shape {a.shape}; expected one that ends in {manifold.shape} for {manifold}"
        )
    if a.dtype.kind == "c":
        raise TypeError(f"{name} has dtype {a.dtype}; expected real numbers for {manifold}")
    return a


def call(manifold: Any, formula: str, **given: object) -> Array:
    """Run a formula on arrays with any batch axes."""
    arrays = {name: checked_array(manifold, name, a) for name, a in given.items()}
    rank = len(manifold.shape)
    if traced := [a for a in arrays.values() if isinstance(a, StandIn)]:
        if any(a.ndim != rank for a in arrays.values()):
            traced[0].trace.refuse("it gives a manifold's method several points at once")
        return getattr(manifold, formula)(*map(traced[0].trace.lift, arrays.values()))
    device = common_device(arrays.items())
    try:
        batch = np.broadcast_shapes(*(a.shape[: a.ndim - rank] for a in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} has shape {a.shape}" for name, a in arrays.items())
        raise ValueError(f"{shapes}; expected batch axes that broadcast") from None
    dtype = np.result_type(*(a.dtype for a in arrays.values()))
    with working_on(CPU if device is None else device):
        flat = [
            _one_axis(a.astype(dtype, copy=False), batch, manifold.shape) for a in arrays.values()
        ]
        result = _formula(manifold, formula, *flat)
        return result.reshape(batch + result.shape[1:])


@fused
def _formula(manifold: Any, name: str, *arrays: Array) -> Array:
    return getattr(manifold, name)(*arrays)


def _one_axis(a: Array, batch: Shape, shape: Shape) -> Array:
    wide = a if a.shape == batch + shape else np.broadcast_to(a, batch + shape)
    return wide.reshape(math.prod(batch), *shape)


def gaussian_points(manifold: Any, batch: Any, rng: Any, dtype: Any, device: str) -> Array:
    axes = tuple(whole_number("batch", n, 0) for n in (batch if np.iterable(batch) else [batch]))
    dtype = np.dtype(np.float64 if dtype is None else dtype)
    if dtype.char not in "fd":
        raise TypeError(f"dtype is {dtype}; expected float32 or float64 for {manifold}")
    return _gaussian(axes + manifold.shape, dtype, parse_device(device), rng)


def gaussian_like(a: Array, rng: Any) -> Array:
    return _gaussian(a.shape, a.dtype, device_of(a), rng)


def _gaussian(shape: Shape, dtype: np.dtype, device: int, rng: Any) -> Array:
    generator = np.random.default_rng(rng)
    if device == CPU:
        return generator.standard_normal(shape, dtype)
    with working_on(device):
        seed = int(generator.integers(2**63))
        return namespace(device).random.RandomState(seed).standard_normal(shape, dtype)
