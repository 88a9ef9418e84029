"""The functions of `numpy.linalg` that a cost can call."""

from typing import Any

import numpy as np

from ..compiler import Tracer, floats, implements, lifted, over_stacks, trace_of
from .decompositions.cholesky import cholesky_pair
from .decompositions.eigen import eigh_of_lower
from .decompositions.eigen_refinement import mirrored
from .decompositions.elimination import small_determinant
from .decompositions.singular import condition_number, full_svd, singular_values, thin_svd
from .decompositions.solving import inv, slogdet, solve

# NumPy does not export the types of its results.
_Slogdet, _Eigh = type(np.linalg.slogdet(np.eye(1))), type(np.linalg.eigh(np.eye(1)))
_Svd = type(np.linalg.svd(np.eye(1)))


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
def _cholesky(a: Tracer) -> Tracer:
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
def _cond(x: Tracer) -> Tracer:
    return over_stacks(condition_number, (2,), _floats(x))
