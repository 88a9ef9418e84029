"""Coordinates of tangent vectors in an orthonormal basis.

Unless a manifold has its own, the basis is one fixed set of random arrays, made tangent and then
orthonormal in their order. So it depends on x alone, and smoothly.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._core import specs
from ..._core.arrays import (
    CPU,
    Array,
    as_floats,
    device_of,
    namespace,
    real_dtype,
    to_device,
    working_on,
)
from ..._core.trees import Tree, leaves, map_leaves
from ...linalg.decompositions.cholesky import cholesky_pair
from .batching import call, gaussian

_MOST_DIMENSIONS = 2048
"""The basis takes their square in memory, and their cube in time."""

_VECTORS_AT_ONCE = 256


def checked_pair(m: Any, x: Any, v: Any) -> tuple[Tree, Tree]:
    """With the same batch axes and precision."""
    forms = (m._point_specs, m._tangent_specs)
    pair = tuple(specs.checked(m, form, name, a) for form, name, a in zip(forms, "xv", (x, v)))
    batch = np.broadcast_shapes(*specs.batch_shapes(forms, pair))
    return specs.broadcast(forms, specs.in_precision(forms, pair, specs.finest(pair)), batch)


def checked_coordinates(m: Any, x: Any, given: Any) -> tuple[Tree, Array]:
    """The coordinates have the batch axes and the precision of both."""
    x, c = specs.checked(m, m._point_specs, "x", x), as_floats("c", given)
    if c.shape[-1:] != (m.dim,) or c.dtype.kind == "c":
        raise ValueError(
            f"c is {c.dtype}{c.shape}; expected {m.dim} real numbers along its last axis"
        )
    batch = np.broadcast_shapes(c.shape[:-1], *specs.batch_shapes(m._point_specs, x))
    return x, np.broadcast_to(c.astype(specs.finest((x, c))), (*batch, m.dim))


def _with_axis(form: Tree, tree: Tree) -> Tree:
    """A new last batch axis."""
    return map_leaves(lambda spec, a: np.expand_dims(a, a.ndim - len(spec.shape)), form, tree)


def _combined(m: Any, weights: Array, vectors: Tree) -> Tree:
    """Rows of weights, applied along the vectors' last batch axis."""

    def combine(spec: specs.ArraySpec, a: Array) -> Array:
        sums = weights @ a.reshape(*a.shape[: a.ndim - len(spec.shape)], -1)
        return sums.reshape(*sums.shape[:-1], *spec.shape)

    return map_leaves(combine, m._tangent_specs, vectors)


def _basis(m: Any, x: Tree) -> tuple[Tree, Tree]:
    """x with an axis for the basis, and the basis, in double precision."""
    if m.dim > _MOST_DIMENSIONS:
        raise ValueError(f"{m} has {m.dim} dimensions; coordinates need at most {_MOST_DIMENSIONS}")
    double, form = np.dtype(float), m._tangent_specs
    x = _with_axis(m._point_specs, specs.in_precision(m._point_specs, x, double))
    noise = to_device(gaussian(form, (m.dim,), double, CPU, 20270104), device_of(x))
    vectors = m.project(x, call(m, "_unwhiten", "x v", x, noise))
    for _ in range(2):  # the second pass mends the rounding of the first
        rows = [m.inner(x, vectors, _one_of(form, vectors, i)) for i in range(m.dim)]
        factor = _cholesky_inverse(np.stack(rows, -1))
        vectors = m.project(x, _combined(m, factor, vectors))
    return x, vectors


def _one_of(form: Tree, vectors: Tree, i: int) -> Tree:
    return map_leaves(
        lambda s, a: a[(..., slice(i, i + 1), *[slice(None)] * len(s.shape))], form, vectors
    )


def _cholesky_inverse(gram: Array) -> Array:
    """The inverse of its lower Cholesky factor, which is NaN for a bad member alone."""
    return cholesky_pair(gram.reshape(-1, *gram.shape[-2:]))[1].mT.reshape(gram.shape)


def to_random_basis(m: Any, x: Tree, v: Tree) -> Array:
    dtype, batch = real_dtype(v.dtype), specs.batch_shapes(m._tangent_specs, v)[0]
    with working_on(device := device_of(v)):
        if not m.dim:
            return namespace(device).zeros((*batch, 0), dtype)
        x, vectors = _basis(m, x)
        return m.inner(x, vectors, _with_axis(m._tangent_specs, v)).astype(dtype)


def from_random_basis(m: Any, x: Tree, c: Array) -> Tree:
    form, batch = m._tangent_specs, c.shape[:-1]
    with working_on(device := device_of(c)):
        if not m.dim:
            zeros = namespace(device).zeros
            return map_leaves(lambda s: zeros(batch + s.shape, s.dtype_like(c.dtype)), form)
        v = _combined(m, c[..., None, :], _basis(m, x)[1])
        return map_leaves(
            lambda s, a: a.reshape(batch + s.shape).astype(s.dtype_like(c.dtype)), form, v
        )


def basis_vectors(m: Any, x: Tree) -> Iterator[Tree]:
    """Those at one point on the host."""
    for start in range(0, m.dim, _VECTORS_AT_ONCE):
        count = min(_VECTORS_AT_ONCE, m.dim - start)
        vectors = m.from_coordinates(x, np.eye(count, m.dim, start, real_dtype(leaves(x)[0].dtype)))
        yield from (map_leaves(lambda a, i=i: a[i], vectors) for i in range(count))
