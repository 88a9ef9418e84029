"""What the builders on graphs share. Sparse factors and eigenvalues are found on the host."""

from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

_DENSE_UP_TO = 200


def factorized(a: Any) -> Any:
    """A sparse LU of a positive definite matrix, ordered and pivoted as a Cholesky factor is."""
    return scipy.sparse.linalg.splu(
        scipy.sparse.csc_array(a),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )


def least_eigenvalue(a: Any) -> float:
    """Of a sparse symmetric matrix, to about 1e-9 of its norm and from below.

    Lanczos's value is lowered by its residual.
    """
    if a.shape[0] <= _DENSE_UP_TO:
        return float(np.linalg.eigvalsh(a.toarray())[0])
    size = max(float(abs(a).sum(axis=1).max()), np.finfo(float).tiny)
    lowered = a / size - scipy.sparse.eye_array(a.shape[0])  # so that the tolerance is absolute
    start = np.random.default_rng(0).standard_normal(a.shape[0])
    (value,), vector = scipy.sparse.linalg.eigsh(
        lowered, 1, which="SA", v0=start, ncv=100, tol=1e-9
    )
    return size * float(value + 1 - np.linalg.norm(lowered @ vector - value * vector))
