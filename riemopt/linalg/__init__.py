"""Factorizations, matrix functions and statistics of stacks of matrices, on NumPy and CuPy.

Each takes an array of shape (..., m, n). A member that has no answer gets NaN, for itself alone.
"""

from . import traced  # noqa: F401  (adds to the table of NumPy functions on tracers)
from .functions import special  # noqa: F401  (and SciPy's)
from .public import cond, corrcoef, cov, eigh, expm, logm, pinv, polar, qr, sqrtm, svd

__all__ = [
    "cond",
    "corrcoef",
    "cov",
    "eigh",
    "expm",
    "logm",
    "pinv",
    "polar",
    "qr",
    "sqrtm",
    "svd",
]
