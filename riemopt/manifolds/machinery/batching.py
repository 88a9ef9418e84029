"""Between users' arrays and a manifold's formulas: checks, batch axes, devices and random draws."""

import contextlib
import functools
import math
from typing import Any

import numpy as np

from ..._core import specs
from ..._core.arrays import (
    CPU,
    Array,
    Shape,
    common_device,
    device_of,
    namespace,
    parse_device,
    real_dtype,
    whole_number,
    working_on,
)
from ..._core.trees import Tree, leaves, map_arrays, map_leaves
from ...compiler import Tracer, Workload, compiles, compiling, jit, launch_cache, run_on_cpu
from . import traced


def _specs_of(manifold: Any, name: str, value: Any) -> Tree:
    """By the argument's name. An `a` that is projected may be a tangent vector already."""
    if name in ("x", "y"):
        return manifold._point_specs
    is_ambient = name == "a" and len(leaves(value)) <= len(leaves(manifold._ambient_specs))
    return manifold._ambient_specs if is_ambient else manifold._tangent_specs


def call(manifold: Any, formula: str, names: str, *given: Any) -> Tree:
    """Run a formula on arrays with any batch axes. `names` are theirs, with spaces between."""
    key = launch_cache.layout((manifold, formula), given)
    if key is not None and (result := launch_cache.repeat(key, given)) is not None:
        return result
    forms = tuple(map(functools.partial(_specs_of, manifold), names.split(), given))
    trees = tuple(map(functools.partial(specs.checked, manifold), forms, names.split(), given))
    trees = specs.in_precision(forms, trees, specs.finest(trees))
    arrays = leaves(trees)
    if any(isinstance(a, Tracer) for a in arrays):
        return traced.call(manifold, formula, forms, trees)
    named = [(name, a) for name, tree in zip(names.split(), trees) for a in leaves(tree)]
    common_device(named)
    device = device_of(arrays[0])
    try:
        batch = np.broadcast_shapes(*specs.batch_shapes(forms, trees))
    except ValueError:
        shapes = ", ".join(f"{name} has shape {a.shape}" for name, a in named)
        raise ValueError(f"{shapes}; expected batch axes that broadcast") from None
    with working_on(device), launch_cache.compiling_if_frequent(key, device):
        flat = map_arrays(
            lambda a: a.reshape(math.prod(batch), *a.shape[len(batch) :]),
            specs.broadcast(forms, trees, batch),
        )

        def remember() -> None:
            if key is not None and not any(isinstance(a, tuple) for a in given):
                launch_cache.remember(key, given, _formula, (manifold, formula, *flat), batch)

        if device == CPU:
            result = run_on_cpu(_formula, (manifold, formula), flat, remember)
        else:
            result = run_formula(manifold, formula, *flat)
            remember()
        return map_arrays(lambda a: a.reshape(batch + a.shape[1:]), result)


def _formula(manifold: Any, name: str, *trees: Tree) -> Tree:
    return getattr(manifold, name)(*trees)


run_formula = jit(_formula)


def random_point(manifold: Any, batch: Any, rng: Any, dtype: Any, device: str) -> Tree:
    axes = tuple(whole_number("batch", n, 0) for n in (batch if np.iterable(batch) else [batch]))
    dtype = np.dtype(np.float64 if dtype is None else dtype)
    if dtype.char not in ("fd" if manifold.field == "real" else "fdFD"):
        raise TypeError(
            f"dtype is {dtype}; expected {manifold.field} single or double precision for {manifold}"
        )
    noise = gaussian(manifold._point_specs, axes, dtype, parse_device(device), rng)
    with _reproducibly(noise):
        return call(manifold, "_uniform_point", "x", noise)


def random_tangent(manifold: Any, x: Any, rng: Any) -> Tree:
    x = specs.checked(manifold, manifold._point_specs, "x", x)
    batch = np.broadcast_shapes(*specs.batch_shapes(manifold._point_specs, x))
    noise = gaussian(manifold._tangent_specs, batch, specs.finest(x), device_of(x), rng)
    with _reproducibly(noise):
        return call(manifold, "_unit_tangent", "x v", x, noise)


def _reproducibly(noise: Tree) -> contextlib.AbstractContextManager:
    """A seed gives the same bits on every call, so on the CPU size alone decides on a kernel."""
    if device_of(noise) != CPU:
        return contextlib.nullcontext()
    return compiling(compiles(Workload(CPU, 1, sum(a.nbytes for a in leaves(noise)))))


def gaussian(form: Tree, batch: Shape, dtype: np.dtype, device: int, rng: Any) -> Tree:
    """Standard normal real and imaginary parts for these specs."""
    generator = np.random.default_rng(rng)
    return map_leaves(
        lambda spec: _gaussian(batch + spec.shape, spec.dtype_like(dtype), device, generator), form
    )


def _gaussian(shape: Shape, dtype: np.dtype, device: int, generator: Any) -> Array:
    reals = (*shape[:-1], shape[-1] * (2 if dtype.kind == "c" else 1))
    if device == CPU:
        return generator.standard_normal(reals, real_dtype(dtype)).view(dtype)
    with working_on(device):
        cupy = namespace(device)
        # Philox needs no setting up, where the default generator takes milliseconds.
        method = cupy.cuda.curand.CURAND_RNG_PSEUDO_PHILOX4_32_10
        source = cupy.random.RandomState(int(generator.integers(2**63)), method)
        return source.standard_normal(reals, real_dtype(dtype)).view(dtype)
