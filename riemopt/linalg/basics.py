"""Small pieces of linear algebra, for arrays with one batch axis and for tracers."""

import functools

import numpy as np

from .._core.arrays import Array, Shape, epsilon, member_shape, real_dtype, tiny
from .._core.trees import Parts, spread
from ..compiler import Tracer, choose, constant_like, inner_product, over_member, when


def adjoint(a: Array) -> Array:
    return a.mT.conj() if a.dtype.kind == "c" else a.mT


def hermitian_part(a: Array) -> Array:
    return 0.5 * (a + adjoint(a))


def skew_part(a: Array) -> Array:
    return 0.5 * (a - adjoint(a))


def gram(a: Array) -> Array:
    """aᴴa. Given one array twice, NumPy takes a route that is slower for small matrices."""
    twin = a.dtype.kind == "f" and a.shape[-2] * a.shape[-1] <= 512
    twin = twin and choose(a, "lapack", "products") == "lapack"
    return adjoint(a) @ (a.copy() if twin else a)


def with_eigenvalues(vectors: Array, values: Array) -> Array:
    """v diag(values) vᴴ."""
    return (vectors * values[..., None, :]) @ adjoint(vectors)


def rough_product(a: Array, b: Array) -> Array:
    """a @ b where three digits are enough, which a kernel computes faster in single precision."""
    if isinstance(a, Tracer) and a.ndim == b.ndim == 2:
        return a.recorder.record("matmul", [a, b], "rough")
    return a @ b


def inner(u: Array, v: Array) -> Array:
    """Re sum(conj(u) v) for each member."""
    if isinstance(u, tuple):
        return functools.reduce(np.add, map(inner, u, v))
    return (u.conj() * v).sum().real if isinstance(u, Tracer) else inner_product(u, v)


def _sizes(a: Array) -> Array:
    return np.maximum(abs(a.real), abs(a.imag)) if a.dtype.kind == "c" else abs(a)


def largest(a: Array) -> Array:
    """The largest magnitude among each member's real and imaginary parts."""
    if isinstance(a, tuple):
        return functools.reduce(np.maximum, map(largest, a))
    return _sizes(a).max() if isinstance(a, Tracer) else over_member("max", _sizes(a))


def normalized(a: Array) -> Array:
    """`a` scaled so that its largest entry is about 1, unless it is 0."""
    return scaled(1 / safe_size(a), a)


def safe_size(a: Array) -> Array:
    """`largest(a)`, kept where it can be divided by."""
    return _divisor(largest(a))


def column_dots(u: Array, v: Array) -> Array:
    """Re uᴴv of each column, as a row."""
    if choose(u, "lapack", "products") == "lapack" and u.dtype.kind == "f":  # without a temporary
        return np.einsum("...ij,...ij->...j", u, v)[..., None, :]
    return (u.conj() * v).real.sum(-2, keepdims=True)


def column_sizes(a: Array) -> Array:
    """`safe_size` of each column, as a row."""
    return _divisor(_sizes(a).max(axis=-2, keepdims=True))


def _divisor(size: Array) -> Array:
    return np.minimum(np.maximum(size, tiny(size)), 1 / tiny(size))


def norm(a: Array) -> Array:
    """The Frobenius norm, at any scale."""
    square = inner(a, a)
    if choose(square, "symbolic", "products") == "symbolic":
        return np.sqrt(square)
    lost = (square < tiny(a) / epsilon(a)) | (square == np.inf)
    return when(lost, _scaled_norm, np.sqrt(square), a)


def _scaled_norm(_: Array, a: Array) -> Array:
    size = safe_size(a)
    a = scaled(1 / size, a)
    return size * np.sqrt(inner(a, a))


def root_bound(square: Array) -> Array:
    """An upper bound on the spectral radius of a, given a @ a, or on its norm, given aᴴa."""
    return np.sqrt(np.sqrt(inner(square, square)))


def scaled(factor: Array, a: Array) -> Array:
    """Each member's array times its own factor."""
    return Parts(scaled(factor, b) for b in a) if isinstance(a, tuple) else spread(factor, a) * a


def nan_unless(condition: Array, a: Array) -> Array:
    """`a`, with NaN in every entry of the members where the condition fails."""
    real = real_dtype(a.dtype).type
    return scaled(np.where(condition, real(1), real(np.nan)), a)


def trace(a: Array) -> Array:
    return np.trace(a, axis1=a.ndim - 2, axis2=a.ndim - 1)


def diagonal(a: Array) -> Array:
    return np.diagonal(a, axis1=a.ndim - 2, axis2=a.ndim - 1)


def eye_like(a: Array, shape: Shape | None = None) -> Array:
    """The identity of this shape, or else with as many columns as `a`."""
    return constant_like(a, _eye, shape or a.shape[-1:], a.dtype)


def noise_like(a: Array, shape: Shape | None = None) -> Array:
    """One fixed array with entries in (-1, 1), by default of a member's shape."""
    if isinstance(a, tuple):
        return Parts(map(noise_like, a))
    return constant_like(a, _noise, shape or member_shape(a), a.dtype)


def _eye(shape: Shape, dtype: np.dtype) -> np.ndarray:
    return np.eye(shape[0], shape[-1], dtype=dtype)


def _noise(shape: Shape, dtype: np.dtype) -> np.ndarray:
    real, imaginary = np.random.default_rng(20270102).uniform(-1, 1, (2, *shape))
    return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)
