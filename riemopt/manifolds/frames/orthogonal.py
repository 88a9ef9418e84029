"""The orthogonal groups."""

import math
from collections.abc import Callable

import numpy as np

from ..._core.arrays import Array, tiny
from ...compiler import choose, when
from ...linalg.basics import (
    adjoint,
    eye_like,
    hermitian_part,
    inner,
    nan_unless,
    normalized,
    scaled,
)
from ...linalg.decompositions.eigen import top_projector
from ...linalg.decompositions.elimination import unitary_determinant
from ...linalg.decompositions.polar_factors import polar_factor
from ...linalg.decompositions.singular import thin_svd
from ...linalg.functions.logarithm import rotation_angle
from ..machinery.base import Mirror
from .groups import Group


class Orthogonal(Group):
    """The real n x n matrices with xᵀx = I. A turn by an angle t is at distance √2 t.

    No curve joins a rotation to a reflection: `log` and `dist` between them are NaN.

    >>> ro.Orthogonal(2).dist(np.eye(2), np.diag([1, -1]))
    array(nan)
    """

    @property
    def _mirrors(self) -> list[Mirror]:
        return [Mirror()]

    @property
    def dim(self) -> int:
        return self.n * (self.n - 1) // 2

    def _dist(self, x: Array, y: Array) -> Array:
        if self.n != 3:
            return super()._dist(x, y)
        u = eye_like(x) + adjoint(x) @ (y - x)
        return nan_unless(unitary_determinant(u) > 0, math.sqrt(2) * rotation_angle(u))


def _of_rotations(formula: Callable[..., Array]) -> Callable[..., Array]:
    def checked(self: Group, x: Array, *others: Array) -> Array:
        return nan_unless(unitary_determinant(x) > 0, formula(self, x, *others))

    return checked


class SpecialOrthogonal(Orthogonal):
    """The rotations: the matrices of `Orthogonal(n)` with determinant 1.

    The maps that move from x give NaN where it is a reflection.

    >>> ro.SpecialOrthogonal(2).contains(np.diag([1, -1]))
    array(False)
    """

    _mirrors = Group._mirrors
    _exp, _retract = _of_rotations(Group._exp), _of_rotations(Group._retract)
    _log, _inverse_retract = _of_rotations(Group._log), _of_rotations(Group._inverse_retract)
    _dist = _of_rotations(Orthogonal._dist)
    _parallel_transport = _of_rotations(Group._parallel_transport)

    def _defect(self, x: Array) -> Array:
        return super()._defect(x) + abs(unitary_determinant(x) - 1)

    def _nearest_point(self, a: Array) -> Array:
        if choose(a, "lapack", "products") == "lapack":  # one SVD beats the two iterations
            u, _, vh = thin_svd(a)
            u[..., -1] *= unitary_determinant(u @ vh)[:, None]
            return u @ vh
        u = polar_factor(a)
        return when(unitary_determinant(u) < 0, _with_weakest_direction_flipped, u, a)

    def _uniform_point(self, gaussian: Array) -> Array:
        u = polar_factor(gaussian)
        return u * (1 + eye_like(u)[..., :1, :] * (unitary_determinant(u) - 1)[..., None, None])


def _with_weakest_direction_flipped(u: Array, a: Array) -> Array:
    """The nearest rotation to a = u p gives up the eigenvector of p's least eigenvalue."""
    p = hermitian_part(adjoint(u) @ normalized(a))
    size = np.maximum(np.sqrt(inner(p, p)), tiny(a))
    return u - 2 * (u @ top_projector(eye_like(p) - scaled(2 / size, p), np.ones_like(size)))
