"""Singular values and vectors, what follows from them, and the derivatives of the values.

On a GPU, a = u p by the polar factor and p = v s vᴴ by `eigh` (Nakatsukasa and Higham, SIAM J. Sci.
Comput. 35, 2013). No Gram matrix is diagonalized, so every value is right to eps times the largest.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.arrays import Array, real_dtype
from ...compiler import Tracer, choose, jit, like_first, primitive, when
from ..basics import adjoint, diagonal, hermitian_part, noise_like, skew_part
from .eigen import divided_differences, eigenvalues, eigh, inverse_gaps
from .libraries import guarded, guarded_svd, prefers_library
from .polar_factors import polar, polish, unitary_factor

_LARGEST_BATCHED = 32  # beyond which CuPy's `svd` loops over the members


def _is_for_library(a: Array) -> bool:
    return prefers_library(a, math.inf if max(a.shape[-2:]) <= _LARGEST_BATCHED else 4)


def _thin_results(a: Tracer) -> list:
    (m, n), k = a.shape, min(a.shape)
    return [((m, k), a.dtype), ((k,), real_dtype(a.dtype)), ((k, n), a.dtype)]


@primitive(_thin_results)
def thin_svd(a: Array) -> tuple[Array, Array, Array]:
    if not _is_for_library(a):
        return _by_polar(a)
    u, s, vh = guarded_svd(a, full_matrices=False)
    if choose(a, "lapack", "library") == "lapack":
        return u, s, vh
    # cuSOLVER's rotations gather rounding, in the vectors' lengths and so in the values.
    u, v = polish(u), polish(adjoint(vh))
    pivots = (u.conj() * (a @ v)).sum(-2)  # a tiny one can have any phase
    u = u * np.where(pivots == 0, 1, pivots / abs(pivots))[:, None]
    return u, -np.sort(-abs(pivots), axis=-1), adjoint(v)


@jit
def _by_polar(a: Array) -> tuple[Array, Array, Array]:
    u, p = _tall_polar(a)
    return _joined(a.shape[-2] < a.shape[-1], u, *eigh(p))


@jit
def _tall_polar(a: Array) -> tuple[Array, Array]:
    """With p negated, so that its eigenvalues come in the order of singular values."""
    u, p = polar(adjoint(a) if a.shape[-2] < a.shape[-1] else a)
    return u, -p


@jit
def _joined(wide: bool, u: Array, negated: Array, v: Array) -> tuple[Array, Array, Array]:
    left, right = (v, u @ v) if wide else (u @ v, v)
    return left, _sizes(negated), adjoint(right)


def _sizes(negated: Array) -> Array:
    return abs(np.minimum(negated, 0))


def singular_values(a: Array) -> Array:
    if choose(a, "symbolic", "products") == "symbolic":
        return thin_svd(a)[1]
    if _is_for_library(a):
        return guarded(functools.partial(np.linalg.svd, compute_uv=False), a, (True,))[0]
    return _values_by_polar(a)


@jit
def _values_by_polar(a: Array) -> Array:
    return _sizes(eigenvalues(_tall_polar(a)[1]))


def full_svd(a: Array) -> tuple[Array, Array, Array]:
    if choose(a, "lapack", "products") == "lapack":
        return guarded_svd(a, full_matrices=True)
    u, s, vh = thin_svd(a)
    return _completed(u), s, adjoint(_completed(adjoint(vh)))


@jit
def _completed(u: Array) -> Array:
    """A square matrix with orthonormal columns that starts with those of u."""
    m, k = u.shape[-2:]
    if m == k:
        return u
    noise = noise_like(u, (m, m - k)) / math.sqrt(m)
    return unitary_factor(np.concatenate([u, noise - u @ (adjoint(u) @ noise)], axis=-1))


@primitive(lambda a, cutoff: [(a.shape[::-1], a.dtype)])
def pseudoinverse(a: Array, cutoff: Array) -> Array:
    return _pseudoinverse(a, cutoff if np.ndim(cutoff) == 0 else cutoff[:, None])


@pseudoinverse.reversed_by
def _pseudoinverse_reverse(i: int, g: list, y: tuple, a: Array, _: Array) -> Array:
    """At a constant rank (Golub and Pereyra, SIAM J. Numer. Anal. 10, 1973)."""
    if i:
        return None
    p, back = y[0], adjoint(g[0])
    left, right = back @ p @ adjoint(p), adjoint(p) @ p @ back
    return left - a @ (p @ left) + right - right @ p @ a - adjoint(p) @ g[0] @ adjoint(p)


@jit
def _pseudoinverse(a: Array, cutoff: Array) -> Array:
    u, s, vh = thin_svd(a)
    return _inverted(u, s, vh, cutoff)


@jit
def _inverted(u: Array, s: Array, vh: Array, cutoff: Array) -> Array:
    kept = s > cutoff * s.max(axis=-1, keepdims=True)
    return (adjoint(vh) * np.where(kept, 1 / s, 0)[..., None, :]) @ adjoint(u)


@jit
def condition_number(a: Array) -> Array:
    s = singular_values(a)
    return np.where(s[..., 0] == 0, math.inf, s[..., 0] / s[..., -1])


@thin_svd.reversed_by
def _svd_reverse(i: int, g: list, factors: tuple, a: Array) -> Array:
    """Townsend, Differentiating the Singular Value Decomposition, 2016."""
    if g[0] is None and g[2] is None:
        return _assembled(a, *factors, g[1])
    u, s, vh = factors
    left, right = (np.zeros_like(f) if c is None else c for c, f in ((g[0], u), (g[2], vh)))
    p, q = adjoint(u) @ left, vh @ adjoint(right)
    sums = s + s[:, None]
    core = skew_part(p + q) * inverse_gaps(s, g[1], left, adjoint(right))
    slope = u @ (core + skew_part(p - q) / np.where(sums == 0, math.inf, sums)) @ vh
    if len(u) > len(s):
        slope = slope + (left - u @ p) / np.where((left != 0).any(0), s, 1) @ vh
    if vh.shape[1] > len(s):
        slope = slope + u / np.where((right != 0).any(1), s, 1) @ (right - adjoint(q) @ vh)
    return slope if g[1] is None else slope + _assembled(a, *factors, g[1])


@primitive(like_first)
def _assembled(a: Array, u: Array, s: Array, vh: Array, weights: Array) -> Array:
    """The matrix with the singular vectors of a and these weights for singular values."""
    return (u * weights[..., None, :]) @ vh


@_assembled.reversed_by
def _assembled_reverse(i: int, g: list, _: tuple, *operands: Array) -> Array:
    """That of the eigenvalues s, -s and 0 of [[0, a], [aᴴ, 0]]."""
    _a, u, s, vh, weights = operands
    left, right = adjoint(u) @ g[0], g[0] @ adjoint(vh)
    core = left @ adjoint(vh)
    if i:
        return diagonal(core).real if i == 4 else None
    apart, across = (divided_differences(s, weights, sign) for sign in (1, -1))
    inside = apart * hermitian_part(core) + across * skew_part(core)
    ratios = diagonal(across)
    return (u @ inside + (right - u @ core) * ratios) @ vh + (u * ratios) @ (left - core @ vh)


def angle_norm(
    cosines: Callable[..., Array], exact: Callable[..., Array], *arguments: Any
) -> Array:
    """The 2-norm of the angles whose cosines are the singular values of `cosines(*arguments)`.

    `exact(*arguments)` gives the same. On the CPU, LAPACK's singular values are faster, and they
    are as good once the norm is above 1: each squared angle is off by about eps.
    """
    if choose(arguments[-1], "lapack", "products") == "products":
        return exact(*arguments)
    rough = np.linalg.norm(np.arccos(np.minimum(singular_values(cosines(*arguments)), 1)), axis=1)
    return when(rough < 1, lambda _, *given: exact(*given), rough, *arguments)
