"""The functions of `numpy.linalg` that a cost can call."""

import functools
from typing import Any

import numpy as np

from .._core.arrays import epsilon, real_dtype
from ..compiler import Tracer, floats, implements, lifted, over_stacks, trace_of
from .decompositions.cholesky import cholesky_pair
from .decompositions.eigen import eigh_of_lower
from .decompositions.eigen_refinement import mirrored
from .decompositions.elimination import small_determinant
from .decompositions.singular import (
    condition_number,
    full_svd,
    pseudoinverse,
    singular_values,
    thin_svd,
)
from .decompositions.solving import inv, slogdet, solve

# NumPy does not export the types of its results.
_Slogdet, _Eigh = type(np.linalg.slogdet(np.eye(1))), type(np.linalg.eigh(np.eye(1)))
_Svd, _Qr = type(np.linalg.svd(np.eye(1))), type(np.linalg.qr(np.eye(1)))


def _floats(a: Tracer) -> Tracer:
    if a.dtype.char == "e":
        raise TypeError("numpy.linalg takes no float16")
    return floats(a)


def _square(a: Tracer) -> Tracer:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"the matrix has shape {a.shape}; expected a square one")
    return _floats(a)


@implements("linalg.solve")
def _solve(matrix: Any, right: Any) -> Tracer:
    a, b = lifted([_floats(trace_of((matrix, right)).lift(x)) for x in (matrix, right)])
    a = _square(a)
    columns = b[:, None] if b.ndim == 1 else b
    if columns.shape[-2] != a.shape[-1]:
        raise ValueError(f"solve: shapes {a.shape} and {b.shape} do not match")
    # One inverse serves a wide right side, its derivatives, and those of the determinant.
    x = (
        _inv(a) @ columns
        if columns.shape[-1] > a.shape[-1]
        else over_stacks(solve, (2, 2), a, columns)
    )
    return x[..., 0] if b.ndim == 1 else x


@implements("linalg.inv")
def _inv(a: Tracer) -> Tracer:
    return over_stacks(inv, (2,), _square(a))


@implements("linalg.slogdet")
def _slogdet(a: Tracer) -> Any:
    return _Slogdet(*over_stacks(slogdet, (2,), _square(a)))


@implements("linalg.det")
def _det(a: Tracer) -> Tracer:
    if _square(a).shape[-1] <= 3:
        return small_determinant(_square(a))
    phase, size = _slogdet(a)
    return phase * np.exp(size)


@implements("linalg.cholesky")
def _cholesky(a: Tracer, *, upper: bool = False) -> Tracer:
    if upper:
        return _cholesky(a.mT.conj()).mT.conj()
    return over_stacks(lambda lower: cholesky_pair(mirrored(lower))[0], (2,), _square(a)).mT.conj()


@implements("linalg.eigh")
def _eigh(a: Tracer, UPLO: str = "L") -> Any:
    lower = _square(a) if UPLO.upper() == "L" else _square(a).mT.conj()
    return _Eigh(*over_stacks(eigh_of_lower, (2,), lower))


@implements("linalg.eigvalsh")
def _eigvalsh(a: Tracer, UPLO: str = "L") -> Tracer:
    return _eigh(a, UPLO)[0]


@implements("linalg.svd")
def _svd(a: Tracer, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return _svdvals(a)
    return _Svd(*over_stacks(full_svd if full_matrices else thin_svd, (2,), _floats(a)))


@implements("linalg.svdvals")
def _svdvals(x: Tracer) -> Tracer:
    return over_stacks(singular_values, (2,), _floats(x))


@implements("linalg.cond")
def _cond(x: Tracer, p: Any = None) -> Any:
    if p not in (None, 2):
        return np.linalg.matrix_norm(x, ord=p) * np.linalg.matrix_norm(_inv(x), ord=p)
    return over_stacks(condition_number, (2,), _floats(x))


@implements("linalg.pinv")
def _pinv(a: Tracer, rcond: float = 1e-15, hermitian: bool = False) -> Tracer:
    a = _floats(a)
    return over_stacks(pseudoinverse, (2, 0), a, np.asarray(rcond, real_dtype(a.dtype)))


@implements("linalg.lstsq")
def _lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple:
    """The residuals are those of a tall matrix of full rank."""
    a, b = map(_floats, lifted((a, b)))
    cutoff = epsilon(a) * max(a.shape) if rcond is None else rcond if rcond >= 0 else epsilon(a)
    x, values = _pinv(a, cutoff) @ b, _svdvals(a)
    squares = np.sum(abs(a @ x - b) ** 2, 0).reshape(-1) if len(a) > len(x) else np.zeros(0)
    return x, squares, np.sum(values > cutoff * values[0]), values


@implements("linalg.qr")
def _qr(a: Tracer, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r") or a.dtype.kind == "c":
        raise NotImplementedError(f"mode={mode!r} for {a.dtype}")
    width = a.shape[-2] if mode == "complete" else min(a.shape[-2:])
    q, r = over_stacks(functools.partial(_reflected, width=width), (2,), _floats(a))
    return r if mode == "r" else _Qr(q, r)


def _reflected(a: Any, width: int) -> tuple:
    """Householder's QR with LAPACK's signs, spelled out so that it has derivatives."""
    rows, mirrors = np.arange(len(a))[:, None], []
    for j in range(min(len(a) - 1, a.shape[1])):
        pivot, below = a[j, j], np.where(rows > j, a[:, j : j + 1], 0)
        square = np.sum(below * below)
        length = np.sqrt(pivot * pivot + square)
        normal = np.where(rows == j, pivot + np.where(pivot < 0, -length, length), below)
        mirrors.append((normal, np.where(square == 0, 0, 2 / np.sum(normal * normal))))
        a = a - mirrors[-1][1] * normal * (normal.T @ a)
    q = a.recorder.lift(np.eye(len(a), width, dtype=a.dtype))
    for normal, factor in reversed(mirrors):
        q = q - factor * normal * (normal.T @ q)
    return q, np.triu(a[:width])
