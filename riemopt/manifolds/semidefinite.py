"""Positive semidefinite matrices of fixed rank, each held as a factor x of x xᴴ.

A cost must not change when x is multiplied by a unitary k x k matrix. A tangent vector v has xᴴv
Hermitian (Journée, Bach, Absil and Sepulchre, SIAM J. Optim. 20, 2010).
"""

import math

import numpy as np

from .._core.arrays import Array, epsilon
from ..compiler import when
from ..linalg.basics import (
    adjoint,
    column_dots,
    column_sizes,
    gram,
    largest,
    norm,
    normalized,
    scaled,
    skew_part,
)
from ..linalg.decompositions.cholesky import cholesky_pair
from ..linalg.decompositions.polar_factors import polar_factor
from ..linalg.functions.equations import lyapunov
from .frames.tall import Tall, slope_along_bases
from .machinery.base import Manifold
from .spheres.unit_vectors import UnitVectors


class _Factors(Tall):
    @property
    def dim(self) -> int:
        return self._reals * (self.n * self.k - self.k * (self.k + 1) // 2) + self.k

    def _basis_slope(self, x: Array, egrad: Array) -> Array:
        return slope_along_bases(x, egrad)


def _spin(x: Array, a: Array) -> Array:
    """The skew s for which x s is the part of a that only turns the factor."""
    return lyapunov(gram(x), 2 * skew_part(adjoint(x) @ a))


def _least_singular_value(x: Array) -> Array:
    """A lower bound, or NaN if the rank is not full."""
    return largest(x) / norm(cholesky_pair(gram(normalized(x)))[1])


class PositiveSemidefinite(_Factors):
    """The n x n matrices x xᴴ of rank k, with the Bures-Wasserstein metric. A point is x, n x k.

    >>> ro.PositiveSemidefinite(2, 1).dist([[1], [0]], [[-3], [0]])
    array(2.)
    """

    @property
    def _reach(self) -> float:
        return math.inf

    def _length(self, x: Array) -> Array:
        return norm(x)

    def _boundary_distance(self, x: Array) -> Array:
        return _least_singular_value(x)

    def _defect(self, x: Array) -> Array:
        return np.where(_least_singular_value(x) > 0, 0 * largest(x), math.inf)

    def _repair(self, x: Array) -> Array:
        return x.copy()

    def _nearest_point(self, a: Array) -> Array:
        return when(~(_least_singular_value(a) > 0), _with_full_rank, a.copy())

    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, Array]:
        spin = _spin(x, egrad)
        return egrad - x @ spin, spin

    def _project(self, x: Array, a: Array) -> Array:
        return self._gradient(x, a)[0]

    def _hessian(self, x: Array, weingarten: Array, ehess: Array, v: Array) -> Array:
        return self._project(x, ehess - v @ weingarten)

    def _exp(self, x: Array, v: Array) -> Array:
        return x + v

    def _log(self, x: Array, y: Array) -> Array:
        return y @ polar_factor(adjoint(y) @ x) - x

    _retract, _inverse_retract = _exp, _log


def _with_full_rank(a: Array) -> Array:
    size = np.where(largest(a) > 0, norm(a), 1)
    return a + scaled(8 * epsilon(a) ** 0.5 * size, polar_factor(a))


class Elliptope(_Factors, UnitVectors):
    """The correlation matrices x xᴴ of rank k. A point is x, n x k, with rows of norm 1.

    >>> ro.Elliptope(2, 1).nearest_point([[3], [-2]]).ravel()
    array([ 1., -1.])
    """

    @property
    def dim(self) -> int:
        return super().dim - self.n

    @property
    def _count(self) -> int:
        return self.n

    def _dots(self, u: Array, v: Array) -> Array:
        return column_dots(u.mT, v.mT).mT

    def _sizes(self, a: Array) -> Array:
        return column_sizes(a.mT).mT

    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, tuple]:
        across, stretch = super()._gradient(x, egrad)
        spin = _spin(x, across)
        return across - x @ spin, (stretch, spin)

    def _hessian(self, x: Array, weingarten: tuple, ehess: Array, v: Array) -> Array:
        return self._project(x, ehess - weingarten[0] * v - v @ weingarten[1])

    _inverse_retract, _log, _dist = Manifold._inverse_retract, Manifold._log, Manifold._dist
    _parallel_transport = Manifold._parallel_transport
