"""Small pieces of linear algebra, for arrays with one batch axis and for stand-ins."""

import numpy as np

from ..arrays import Array, Shape, tiny
from ..compiler import StandIn, constant_like
from ..compiler.operations import total_product
from ..trees import spread


def adjoint(a: Array) -> Array:
    return a.mT.conj() if a.dtype.kind == "c" else a.mT


def hermitian_part(a: Array) -> Array:
    return 0.5 * (a + adjoint(a))


def gram(a: Array) -> Array:
    """aᴴa. Given one array twice, NumPy takes a route that is slower for small matrices."""
    return adjoint(a) @ (a.copy() if isinstance(a, np.ndarray) and a.shape[-1] <= 64 else a)


def rough_product(a: Array, b: Array) -> Array:
    """a @ b where three digits are enough, which a kernel computes faster in single precision."""
    if isinstance(a, StandIn) and a.ndim == b.ndim == 2:
        return a.trace.record("matmul", [a, b], "rough")
    return a @ b


def inner(u: Array, v: Array) -> Array:
    """Re sum(conj(u) v) for each member."""
    u = u.conj() if u.dtype.kind == "c" else u
    return ((u * v).sum() if isinstance(u, StandIn) else total_product(u, v)).real


def largest(a: Array) -> Array:
    """The largest magnitude among each member's entries."""
    return abs(a).max(axis=None if isinstance(a, StandIn) else tuple(range(1, a.ndim)))


def norm(a: Array) -> Array:
    """The Frobenius norm, scaled first so that no square overflows or underflows."""
    size = np.minimum(np.maximum(largest(a), tiny(a)), 1 / tiny(a))
    a = scaled(1 / size, a)
    return size * np.sqrt(inner(a, a))


def scaled(factor: Array, a: Array) -> Array:
    """Each member's array times its own factor."""
    return spread(factor, a) * a


def eye_like(a: Array) -> Array:
    """The identity of the size of a's rows."""
    return constant_like(a, _eye, a.shape[-1], a.dtype)


def noise_like(a: Array) -> Array:
    """One fixed array of a member's shape with entries in (-1, 1), the same on every call."""
    return constant_like(a, _noise, a.shape if isinstance(a, StandIn) else a.shape[1:], a.dtype)


def _eye(n: int, dtype: np.dtype) -> np.ndarray:
    return np.eye(n, dtype=dtype)


def _noise(shape: Shape, dtype: np.dtype) -> np.ndarray:
    real, imaginary = np.random.default_rng(20270102).uniform(-1, 1, (2, *shape))
    return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)
