"""Stiefel and Grassmann manifolds for another inner product: xᴴ b x = I."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from ..._core.arrays import Array, Shape, epsilon
from ...linalg.basics import adjoint, inner
from ..machinery.base import Mirror
from ..machinery.curved import Curved
from ..machinery.parameters import FixedMatrix, host_matrix
from .grassmann import Grassmann
from .stiefel import Stiefel


def _mapped_back(name: str) -> Any:
    return lambda self, *arrays: self._back(self._plain_formula(name, *arrays))


def _unchanged(name: str) -> Any:
    return lambda self, *arrays: self._plain_formula(name, *arrays)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class _Generalized(Curved):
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

    def _plain_formula(self, name: str, *arrays: Array) -> Array:
        return getattr(self.plain, name)(*map(self._forth, arrays))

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

    _defect, _dist = map(_unchanged, ("_defect", "_dist"))
    _nearest_point, _repair, _project = map(_mapped_back, ("_nearest_point", "_repair", "_project"))
    _retract, _step, _inverse_retract = map(_mapped_back, ("_retract", "_step", "_inverse_retract"))
    _exp, _log, _transport = map(_mapped_back, ("_exp", "_log", "_transport"))
    _parallel_transport = _mapped_back("_parallel_transport")


class GeneralizedStiefel(_Generalized):
    """The n x k matrices with xᴴ b x = I, for a positive definite b, with the metric Re tr(uᴴ b v).

    `nearest_point` and `project` are the nearest in that metric. b is factored as a dense matrix.
    """

    _family = Stiefel


class GeneralizedGrassmann(_Generalized):
    """The subspaces that the points of `GeneralizedStiefel(b, k)` span."""

    _family = Grassmann
