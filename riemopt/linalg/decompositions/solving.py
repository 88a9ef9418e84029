"""Linear systems and determinants of any square matrices, and their derivatives."""

import numpy as np

from ..._core.arrays import Array, real_dtype
from ..._core.trees import select
from ...compiler import choose, like_first, primitive
from ..basics import adjoint, eye_like, largest, nan_unless
from .elimination import gauss_jordan


@primitive(lambda a, b: [(b.shape, b.dtype)])
def solve(a: Array, b: Array) -> Array:
    """a⁻¹ b for a matrix b. NaN where a is singular."""
    if choose(a, "library", "elimination") == "elimination":
        x = gauss_jordan(a, b)[2]
    else:
        try:
            x = np.linalg.solve(a, b)
        except np.linalg.LinAlgError:  # which one singular member raises for all
            regular = np.isfinite(np.linalg.slogdet(a).logabsdet)
            x = nan_unless(regular, np.linalg.solve(select(regular, a, eye_like(a)), b))
    return nan_unless(np.isfinite(largest(x)), x)


@solve.reversed_by
def _solve_reverse(i: int, g: list, x: tuple, a: Array, b: Array) -> Array:
    back = solve(adjoint(a), g[0])
    return back if i else -(back @ adjoint(x[0]))


@primitive(like_first)
def inv(a: Array) -> Array:
    return solve(a, np.broadcast_to(eye_like(a), a.shape))


inv.reversed_by(lambda i, g, y, a: -(adjoint(y[0]) @ g[0] @ adjoint(y[0])))


@primitive(lambda a: [((), a.dtype), ((), real_dtype(a.dtype))])
def slogdet(a: Array) -> tuple[Array, Array]:
    """The determinant's phase and the logarithm of its modulus: 0 and -inf where a is singular."""
    if choose(a, "library", "elimination") == "library":
        return tuple(np.linalg.slogdet(a))
    # The same steps as for the inverse, which the derivative needs.
    return gauss_jordan(a, np.broadcast_to(eye_like(a), a.shape))[:2]


@slogdet.reversed_by
def _slogdet_reverse(i: int, g: list, y: tuple, a: Array) -> Array:
    rate = 0 if g[1] is None else g[1]
    if g[0] is not None and a.dtype.kind == "c":
        rate = rate + 1j * (y[0].conj() * g[0]).imag
    return rate * adjoint(inv(a))
