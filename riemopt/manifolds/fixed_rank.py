"""Matrices of fixed rank, which are never formed."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.arrays import Array, epsilon, is_sparse, tiny
from .._core.specs import ArraySpec, shapes_of
from .._core.trees import Parts, Tree
from ..compiler import jit
from ..linalg.basics import adjoint, eye_like, largest, norm
from ..linalg.decompositions.householder import qr
from ..linalg.decompositions.orthonormal import measured
from ..linalg.decompositions.polar_factors import polar_factor, polish
from ..linalg.decompositions.singular import thin_svd
from .machinery.base import Manifold
from .machinery.derivatives import AmbientDerivatives

_SVD_ULPS = 4
"""Each step factors the point anew, which moves it further than one rounding does."""


class _FactoredDerivatives(AmbientDerivatives):
    """Matrices of m x n are too large to keep, so they are projected where they arise."""

    are_derivable, may_be_sparse, ehess_needs_egrad = False, True, True

    def gradient(self, run: Callable, m: Any, x: Tree, egrad: Tree) -> Tree:
        return run(lambda x, egrad: m._lower(x, m._gradient(x, egrad)[0]), x, egrad)

    def gradient_from_parts(self, m: Any, x: Tree, parts: Tree) -> Tree:
        return m._egrad_from_parts(x, parts)

    def hessian(self, run: Callable, m: Any, x: Tree, v: Tree, ehess: Tree, egrad: Any) -> Tree:
        return run(
            lambda x, e, *rest: m._hessian(x, m._gradient(x, e)[1], *rest), x, egrad(), ehess, v
        )


@dataclasses.dataclass(frozen=True)
class FixedRank(Manifold):
    """The m x n matrices u diag(s) vh of rank k. A point is `(u, s, vh)`, as `svd` gives it.

    A tangent vector `(core, u_perp, v_perp)`, of shapes k x k, m x k and n x k, is the matrix
    u core vh + u_perp vh + u v_perpᴴ. `egrad` and `ehess` return m x n matrices, dense or sparse.
    The retraction is the truncated SVD of the sum (Vandereycken, SIAM J. Optim. 23, 2013).

    >>> ro.FixedRank(2, 2, 1).nearest_point(np.diag([3, 1]))[1]
    array([3.])
    """

    m: int
    n: int
    k: int
    field: str = "real"

    _is_embedded, _derivatives = False, _FactoredDerivatives()

    def __post_init__(self) -> None:
        self._check_options("m", "n", "k")
        if self.k > min(self.m, self.n):
            raise ValueError(f"k is {self.k}; expected at most {min(self.m, self.n)}")

    @property
    def shape(self) -> Any:
        return shapes_of(self._point_specs)

    @property
    def dim(self) -> int:
        return self._reals * self.k * (self.m + self.n - self.k)

    @property
    def _point_specs(self) -> Tree:
        u, vh = (ArraySpec(shape, self.field) for shape in ((self.m, self.k), (self.k, self.n)))
        return Parts((u, ArraySpec((self.k,), "real"), vh))

    @property
    def _tangent_specs(self) -> Tree:
        return Parts(ArraySpec((rows, self.k), self.field) for rows in (self.k, self.m, self.n))

    @property
    def _ambient_specs(self) -> Tree:
        return ArraySpec((self.m, self.n), self.field)

    @property
    def _reach(self) -> float:
        return math.inf

    def _length(self, x: Tree) -> Array:
        return norm(x[1])

    def _size(self, x: Tree) -> Array:
        return _SVD_ULPS * norm(x[1])

    def _rounding(self, x: Tree) -> Tree:
        u, s, vh = x
        return Parts(a * (_SVD_ULPS * s[..., None, :]) for a in (eye_like(u), u, adjoint(vh)))

    def _cost_rounding(self, x: Tree, egrad: Tree) -> Array:
        return 0 * largest(x[1])

    def _boundary_distance(self, x: Tree) -> Array:
        return 1 / largest(1 / x[1])

    def _as_ambient(self, x: Tree, v: Tree = None) -> Array:
        u, s, vh = x
        return (
            (u * s[..., None, :]) @ vh if v is None else (u @ v[0] + v[1]) @ vh + u @ adjoint(v[2])
        )

    def _defect(self, x: Tree) -> Array:
        u, s, vh = x
        errors = np.sqrt((measured(u).error + measured(adjoint(vh)).error) / self.k)
        return np.where((s > 0).all(-1), errors + 0 * largest(s), math.inf)

    def _repair(self, x: Tree) -> Tree:
        return Parts((polish(x[0]), x[1].copy(), adjoint(polish(adjoint(x[2])))))

    def _truncated(self, u: Array, s: Array, vh: Array) -> Tree:
        """A singular value of 0 becomes the size of a rounding."""
        floor = np.maximum(epsilon(s) * s[..., :1], tiny(s) ** 0.5)
        return Parts((u[..., : self.k], np.maximum(s[..., : self.k], floor), vh[..., : self.k, :]))

    def _nearest_point(self, a: Array) -> Tree:
        return Parts(part.copy() for part in self._truncated(*thin_svd(a)))

    def _uniform_point(self, gaussian: Tree) -> Tree:
        u, s, vh = gaussian
        return Parts((polar_factor(u), np.exp(0.25 * s), adjoint(polar_factor(adjoint(vh)))))

    def _project(self, x: Tree, a: Any) -> Tree:
        if isinstance(a, tuple):  # it is in the tangent form, but for rounding
            return Parts((1 * a[0], _outside(x[0], a[1]), _outside(adjoint(x[2]), a[2])))
        return _tangent(x, *_sides(a, adjoint(x[2]), x[0]))

    def _gradient(self, x: Tree, egrad: Any) -> tuple[Tree, Any]:
        return self._project(x, egrad), x[1] if isinstance(egrad, tuple) else egrad

    def _hessian(self, x: Tree, weingarten: Any, ehess: Any, v: Tree) -> Tree:
        right, left = (side / x[1][..., None, :] for side in _sides(weingarten, v[2], v[1]))
        return self._project(x, ehess) + self._project(x, (0 * v[0], right, left))

    def _egrad_from_parts(self, x: Tree, parts: Tree) -> Tree:
        """For a cost of the matrix, `by_u` and `by_v` agree, and are the core. What they differ by
        is divided by gaps between singular values, so it must be dropped where it is rounding."""
        (u, s, vh), rows, columns = x, x[1][..., None], x[1][..., None, :]
        right, left = parts[0] / columns, adjoint(parts[2]) / columns
        by_u, by_v = adjoint(u) @ right, adjoint(vh @ left)
        gap, differ = (columns - rows) * (columns + rows), by_u - by_v
        level = 64 * epsilon(s) * (norm(right) + norm(left) + norm(parts[1]))[..., None, None]
        differ = np.where(abs(differ) > level, differ, 0)
        excess = np.where(gap == 0, 0, (differ * rows**2 - adjoint(differ) * rows * columns) / gap)
        turn = 0.5 * (by_u + by_v) - 0.5 * (by_u + by_v).real
        on_diagonal = parts[1][..., None, :] + (0 if self.field == "real" else turn)
        core = np.where(eye_like(by_u) == 0, by_u + excess, on_diagonal)
        return self._project(x, (core, right, left))

    def _retract(self, x: Tree, v: Tree) -> Tree:
        left, middle, right = self._factored_sum(x, v)
        return self._rejoined(left, thin_svd(middle), right)

    @jit
    def _factored_sum(self, x: Tree, v: Tree) -> tuple[Array, Array, Array]:
        """x + v = left middle rightᴴ, with at most 2 k orthonormal columns on each side."""
        (u, s, vh), (core, u_perp, v_perp) = x, v
        (left, p), (right, q) = (
            qr(np.concatenate(pair, axis=-1)) for pair in ((u, u_perp), (adjoint(vh), v_perp))
        )
        k, core = self.k, core + eye_like(core) * s[..., None, :]
        middle = (p[..., :k] @ core + p[..., k:]) @ adjoint(q[..., :k])
        return left, middle + p[..., :k] @ adjoint(q[..., k:]), right

    @jit
    def _rejoined(self, left: Array, factors: tuple, right: Array) -> Tree:
        a, s, bh = self._truncated(*factors)
        return Parts((left @ a, s, bh @ adjoint(right)))

    def _nudged(self, x: Tree, v: Tree) -> Tree:
        return self._retract(x, v)

    def _transport(self, x: Tree, y: Tree, v: Tree) -> Tree:
        (u, _, vh), v_perp, left = x, v[2], x[0] @ v[0] + v[1]
        right_side = left @ (vh @ adjoint(y[2])) + u @ (adjoint(v_perp) @ adjoint(y[2]))
        left_side = adjoint(vh) @ (adjoint(left) @ y[0]) + v_perp @ (adjoint(u) @ y[0])
        return _tangent(y, right_side, left_side)

    def _inner_across(self, x: Tree, y: Tree, u: Tree, v: Tree) -> Array:
        return self._inner(y, u, self._transport(x, y, v))


def _sides(a: Any, right: Array, left: Array) -> tuple[Array, Array]:
    """a @ right and aᴴ @ left. A sparse a belongs to a batch of one."""
    if is_sparse(a):
        forward, back = a @ right[0], a.T.conj() @ left[0]
        return forward.astype(right.dtype)[None], back.astype(left.dtype)[None]
    return a @ right, adjoint(a) @ left


def _outside(frame: Array, a: Array) -> Array:
    return a - frame @ (adjoint(frame) @ a)


@jit
def _tangent(x: Tree, right: Array, left: Array) -> Tree:
    """The projection of a matrix a, from a vhᴴ and aᴴu."""
    core = adjoint(x[0]) @ right
    return Parts((core, right - x[0] @ core, left - adjoint(core @ x[2])))
