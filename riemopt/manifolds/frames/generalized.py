"""Stiefel and Grassmann manifolds for another inner product: xᴴ b x = I."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from ..._core.arrays import Array, Shape, epsilon
from ...linalg.basics import adjoint, inner
from ..machinery.base import Mirror
from ..machinery.curved import Curved
from ..machinery.hooks import HOOKS, Wrapper
from ..machinery.parameters import FixedMatrix, host_matrix
from .grassmann import Grassmann
from .stiefel import Stiefel


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class _Generalized(Wrapper, Curved):
    """With b = rᴴr, x -> r x is an isometry onto the plain manifold, which does all the work."""

    plain: Any
    factor: FixedMatrix
    inverse: FixedMatrix

    _family: ClassVar[type]

    def __init__(self, b: Any, k: int, field: str | None = None, retraction: str = "polar") -> None:
        b, field = host_matrix("b", b, field)
        if b.shape[0] != b.shape[1] or abs(b - adjoint(b)).max() > epsilon(b) ** 0.5 * abs(b).max():
            raise ValueError(f"b, of shape {b.shape}, is not symmetric; expected b equal to bᴴ")
        try:
            r = np.linalg.cholesky(b.astype(np.result_type(b, float)), upper=True)
        except np.linalg.LinAlgError:
            raise ValueError("b has an eigenvalue of 0 or below; expected positive ones") from None
        vars(self).update(
            plain=self._family(len(b), k, field, retraction),
            factor=FixedMatrix(r),
            inverse=FixedMatrix(np.linalg.inv(r)),
            field=field,
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.factor}, k={self.shape[1]}, field={self.field!r})"

    @property
    def shape(self) -> Shape:
        return self.plain.shape

    @property
    def dim(self) -> int:
        return self.plain.dim

    @property
    def _reach(self) -> float:
        return self.plain._reach

    @property
    def _mirrors(self) -> list[Mirror]:
        return self.plain._mirrors

    def _forth(self, a: Array) -> Array:
        return self.factor.like(a) @ a

    def _back(self, a: Array) -> Array:
        return self.inverse.like(a) @ a

    def _forward(self, name: str, *arrays: Array) -> Array:
        if not HOOKS[name].is_intrinsic:
            return getattr(Curved, name)(self, *arrays)
        answer = getattr(self.plain, name)(*map(self._forth, arrays))
        return self._back(answer) if HOOKS[name].join == "parts" else answer

    def _uniform_point(self, gaussian: Array) -> Array:
        return self._back(self.plain._uniform_point(gaussian))

    def _inner(self, x: Array, u: Array, v: Array) -> Array:
        return inner(self._forth(u), self._forth(v))

    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, Array]:
        grad, weingarten = self.plain._gradient(
            self._forth(x), adjoint(self.inverse.like(x)) @ egrad
        )
        return self._back(grad), weingarten

    def _lower(self, x: Array, v: Array) -> Array:
        return adjoint(self.factor.like(v)) @ self._forth(v)

    def _whiten(self, x: Array, v: Array) -> Array:
        return self._forth(v)

    def _unwhiten(self, x: Array, a: Array) -> Array:
        return self._back(self.plain._project(self._forth(x), a))

    def _basis_slope(self, x: Array, egrad: Array) -> Array:
        return self.plain._basis_slope(x, egrad)

    def _hessian(self, x: Array, weingarten: Array, ehess: Array, v: Array) -> Array:
        plain = adjoint(self.inverse.like(x)) @ ehess
        return self._back(self.plain._hessian(self._forth(x), weingarten, plain, self._forth(v)))


class GeneralizedStiefel(_Generalized):
    """The n x k matrices with xᴴ b x = I, for a positive definite b, with the metric Re tr(uᴴ b v).

    `nearest_point` and `project` are the nearest in that metric. b is factored as a dense matrix.

    >>> ro.GeneralizedStiefel(np.diag([4, 1]), 1).contains([[0.5], [0]])
    array(True)
    """

    _family = Stiefel


class GeneralizedGrassmann(_Generalized):
    """The subspaces that the points of `GeneralizedStiefel(b, k)` span.

    >>> ro.GeneralizedGrassmann(np.diag([4, 1]), 1).dist([[0.5], [0]], [[0], [1]])
    array(1.57079633)
    """

    _family = Grassmann
