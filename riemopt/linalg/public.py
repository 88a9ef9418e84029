"""The functions that users call: checks, batch axes, narrow floats and empty matrices."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.arrays import (
    CPU,
    Array,
    as_floats,
    device_of,
    is_narrow,
    namespace,
    real_dtype,
    whole_number,
    working_on,
)
from .._core.trees import map_arrays
from ..compiler import Tracer, launch_cache, over_stacks, run_on_cpu
from .decompositions import eigen, householder, polar_factors, singular
from .functions import general, statistics


def svd(a: Array, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    """`u, s, vh` with a = u diag(s) vh and s descending, or `s` alone.

    For a of shape (..., m, n) and k = min(m, n): u is m x k, s has k entries and vh is k x n. With
    `full_matrices`, u and vh are square. Every value is right to about eps times the largest.

    >>> ro.linalg.svd(np.diag([3, -4]), compute_uv=False)
    array([4., 3.])
    """
    if not compute_uv:
        return _apply(singular.singular_values, a, "k")
    if full_matrices:
        return _apply(singular.full_svd, a, "mm k nn", fill=None)
    return _apply(singular.thin_svd, a, "mk k kn")


def qr(a: Array) -> tuple[Array, Array]:
    """`q, r` with a = q r, for a of shape (..., m, n) and any rank.

    With k = min(m, n), q is m x k with orthonormal columns. r is k x n and upper triangular, and
    its diagonal is real and not negative.

    >>> ro.linalg.qr([[3], [4]])[1]
    array([[5.]])
    """
    return _apply(householder.qr, a, "mk kn")


def eigh(a: Array) -> tuple[Array, Array]:
    """`w, v` with a = v diag(w) vᴴ and w ascending, for Hermitian a of shape (..., n, n).

    As in NumPy, the upper triangle is taken to mirror the lower.

    >>> ro.linalg.eigh([[2, 1], [1, 2]])[0]
    array([1., 3.])
    """
    return _apply(eigen.eigh_of_lower, a, "n nn", square=True)


def polar(a: Array) -> tuple[Array, Array]:
    """`u, p` with a = u p, for a of shape (..., m, n) and any rank.

    u is a nearest m x n matrix with orthonormal columns or rows, and p = sqrt(aᴴa) is n x n.

    >>> ro.linalg.polar([[3], [4]])[0].ravel()
    array([0.6, 0.8])
    """
    return _apply(polar_factors.polar, a, "mn nn")


def expm(a: Array) -> Array:
    """The exponential of each matrix of shape (..., n, n).

    >>> ro.linalg.expm([[0, 2], [0, 0]]).tolist()
    [[1.0, 2.0], [0.0, 1.0]]
    """
    return _apply(general.expm, a, "nn", square=True)


def logm(a: Array) -> Array:
    """The principal logarithm of each matrix of shape (..., n, n).

    It is NaN for a singular member, and for a real one with a negative eigenvalue.

    >>> ro.linalg.logm(np.diag([1, np.e])).diagonal()
    array([0., 1.])
    """
    return _apply(general.logm, a, "nn", square=True)


def sqrtm(a: Array) -> Array:
    """The principal square root of each matrix of shape (..., n, n).

    It is NaN for a real member with a negative eigenvalue, and for a singular one that is not
    positive semidefinite.

    >>> ro.linalg.sqrtm(np.diag([4, 9])).diagonal()
    array([2., 3.])
    """
    return _apply(general.sqrtm, a, "nn", square=True)


def pinv(a: Array, rcond: float | None = None) -> Array:
    """The pseudoinverse, of shape (..., n, m), of a of shape (..., m, n).

    Singular values up to `rcond` times a member's largest count as 0. By default it is max(m, n)
    times the eps of a's dtype.

    >>> ro.linalg.pinv([[3], [4]])
    array([[0.12, 0.16]])
    """
    a = _matrices(a, square=False)
    if rcond is None:
        rcond = max(a.shape[-2:]) * float(np.spacing(np.ones((), real_dtype(a.dtype))))
    elif not isinstance(rcond, numbers.Real):
        raise TypeError(f"rcond is {rcond!r}; expected a number")
    elif not rcond >= 0:
        raise ValueError(f"rcond is {rcond}; expected at least 0")
    return _apply(singular.pseudoinverse, a, "nm", rcond)


def cond(a: Array) -> Array:
    """The largest singular value over the least, for a of shape (..., m, n); inf if empty or 0.

    Anything from about 1 / eps up means that the member is singular to rounding.

    >>> ro.linalg.cond(np.diag([1, 8]))
    array(8.)
    """
    return _apply(singular.condition_number, a, "", fill=math.inf)


def cov(a: Array, ddof: int = 1) -> Array:
    """The n x n covariance of the m samples in the rows of a, of shape (..., m, n).

    It is Σ (aᵢ - mean) (aᵢ - mean)ᴴ / (m - ddof) with the samples as columns, or NaN if m <= ddof.

    >>> ro.linalg.cov([[1], [2], [3]])
    array([[1.]])
    """
    a = _matrices(a, square=False)
    divisor = a.shape[-2] - whole_number("ddof", ddof, 0)
    return _apply(statistics.covariance, a, "nn", divisor if divisor > 0 else math.nan, fill=np.nan)


def corrcoef(a: Array) -> Array:
    """The n x n correlations of the columns of a, of shape (..., m, n).

    The row and column of a constant column are 0.

    >>> ro.linalg.corrcoef([[1, 6], [2, 4], [3, 2]])[0]
    array([ 1., -1.])
    """
    return _apply(statistics.corrcoef, a, "nn", fill=np.nan)


def _matrices(value: Any, square: bool) -> Array:
    if isinstance(value, Tracer):
        a = value if value.dtype.kind in "fc" else value.astype(float)
    else:
        a = value if is_narrow(value) else as_floats("a", value)
    if a.ndim < 2 or (square and a.shape[-2] != a.shape[-1]):
        raise ValueError(f"a has shape {a.shape}; expected (..., {'n' if square else 'm'}, n)")
    return a


def _apply(
    function: Callable[..., Any],
    value: Any,
    results: str,
    *numbers: float,
    square: bool = False,
    fill: float | None = 0,
) -> Any:
    """`results` names the sides of each result, and `fill` their entries if a is empty.

    A result with under two sides is real. A fill of None is the identity.
    """
    a = _matrices(value, square)
    dtype = np.dtype(np.float32) if is_narrow(a) else a.dtype
    settings = [real_dtype(dtype).type(number) for number in numbers]
    fixed = (function, dtype.char, tuple(settings))
    call = functools.partial(_call, *fixed)

    def restored(b: Array) -> Array:
        return b.astype(a.dtype) if is_narrow(a) else b

    if isinstance(a, Tracer):
        return map_arrays(restored, over_stacks(call, (2,), a))
    batch, device = a.shape[:-2], device_of(a)
    with working_on(device):
        if not a.size:
            blanks = tuple(_blank(a, sides, fill) for sides in results.split(" "))
            return blanks if len(blanks) > 1 else blanks[0]
        flat = a.reshape(-1, *a.shape[-2:])
        if device == CPU:
            answer = run_on_cpu(_call, fixed, (flat,))
        else:
            with launch_cache.compiling_if_frequent(launch_cache.layout(function, [a]), device):
                answer = call(flat)
        return map_arrays(lambda b: restored(b).reshape(batch + b.shape[1:]), answer)


def _call(function: Callable[..., Any], dtype: str, settings: tuple, a: Array) -> Any:
    return function(a.astype(dtype, copy=False), *settings)


def _blank(a: Array, sides: str, fill: float | None) -> Array:
    xp, (*batch, m, n) = namespace(device_of(a)), a.shape
    shape = [{"m": m, "n": n, "k": min(m, n)}[side] for side in sides]
    blank = xp.full((*batch, *shape), fill or 0, a.dtype if len(shape) > 1 else real_dtype(a.dtype))
    return blank + xp.eye(*shape, dtype=a.dtype) if fill is None and len(shape) > 1 else blank
