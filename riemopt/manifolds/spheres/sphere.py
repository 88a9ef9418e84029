"""The unit sphere, whole or within a subspace."""

import dataclasses
from typing import Any

import numpy as np

from ..._core.arrays import Array, Shape, epsilon
from ..._core.trees import select, spread
from ...linalg.basics import inner, noise_like, norm, normalized, safe_size
from ..machinery.base import Mirror
from ..machinery.parameters import FixedMatrix, host_matrix
from .unit_vectors import UnitVectors


@dataclasses.dataclass(frozen=True)
class Sphere(UnitVectors):
    """The real or complex vectors of length n and norm 1. Geodesics are great circles.

    The retraction is (x + v) / ‖x + v‖.

    >>> ro.Sphere(2).dist([1, 0], [0, 1])
    array(1.57079633)
    """

    n: int
    field: str = "real"

    _count = 1

    def __post_init__(self) -> None:
        self._check_options("n")

    @property
    def shape(self) -> Shape:
        return (self.n,)

    @property
    def _mirrors(self) -> list[Mirror]:
        return [] if self.dim else [Mirror()]

    def _dots(self, u: Array, v: Array) -> Array:
        return spread(inner(u, v), u)

    def _sizes(self, a: Array) -> Array:
        return spread(safe_size(a), a)


@dataclasses.dataclass(frozen=True, init=False)
class SubspaceSphere(Sphere):
    """The unit vectors in the span of the columns of `basis`, or with `complement` across it.

    `basis` is n x k, of any rank. The field is its own, unless `field` is given.

    >>> ro.SubspaceSphere(np.eye(3, 2)).nearest_point([3, 4, 9])
    array([0.6, 0.8, 0. ])
    """

    basis: FixedMatrix = dataclasses.field(kw_only=True)
    complement: bool = False

    def __init__(self, basis: Any, complement: bool = False, field: str | None = None) -> None:
        a, field = host_matrix("basis", basis, field)
        u, s, _ = np.linalg.svd(a, full_matrices=False)
        span = FixedMatrix(u[:, s > max(a.shape) * epsilon(a) * s[0]])
        vars(self).update(n=len(a), field=field, basis=span, complement=bool(complement))
        self._check_options("n")
        if not span.shape[1] or self.dim < 1:
            raise ValueError(
                f"basis spans {span.shape[1]} of {self.n} dimensions; expected at least 1, and a "
                "sphere with more than two points"
            )

    @property
    def dim(self) -> int:
        rank = self.basis.shape[1]
        return self._reals * (self.n - rank if self.complement else rank) - 1

    def _within(self, a: Array) -> Array:
        basis = self.basis.like(a)
        along = (basis @ (basis.mT.conj() @ a[..., None]))[..., 0]
        return a - along if self.complement else along

    def _defect(self, x: Array) -> Array:
        return super()._defect(x) + norm(x - self._within(x))

    def _repair(self, x: Array) -> Array:
        return self._unit(self._within(x))

    def _nearest_point(self, a: Array) -> Array:
        a = self._within(normalized(a))
        return self._repair(select(~(inner(a, a) < epsilon(a) ** 2), a, noise_like(a)))

    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, Array]:
        return super()._gradient(x, self._within(egrad))
