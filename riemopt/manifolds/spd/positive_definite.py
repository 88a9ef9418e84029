"""Positive definite matrices: what all metrics share, and the unit-determinant form."""

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np

from ..._core.arrays import Array, Shape, epsilon, tiny
from ...compiler import when
from ...linalg.basics import (
    diagonal,
    eye_like,
    hermitian_part,
    inner,
    largest,
    norm,
    normalized,
    scaled,
    skew_part,
    trace,
)
from ...linalg.decompositions.cholesky import cholesky_pair
from ...linalg.decompositions.polar_factors import polar
from ...linalg.functions.series import exponential
from ..machinery.curved import Curved
from . import affine_metric, bures_metric, log_euclidean_metric

_METRICS = {"affine": affine_metric, "log-euclidean": log_euclidean_metric, "bures": bures_metric}


def _of_two_points(name: str) -> Any:
    """A Cholesky factorization reads one triangle, and so would miss NaN or inf in the other."""
    formula = _of_the_metric(name)
    return lambda self, x, y: formula(self, hermitian_part(x), hermitian_part(y))


def _of_the_metric(name: str) -> Any:
    def formula(self: "PositiveDefinite", *arrays: Array) -> Any:
        if not hasattr(_METRICS[self.metric], name):
            raise NotImplementedError(f"{self} has no {name}")
        return getattr(_METRICS[self.metric], name)(*arrays)

    return formula


@dataclasses.dataclass(frozen=True)
class PositiveDefinite(Curved):
    """The symmetric or Hermitian n x n matrices with positive eigenvalues.

    The distance is ‖log(x^(-1/2) y x^(-1/2))‖ for the metric "affine", ‖log x - log y‖ for
    "log-euclidean", and the root of tr(x + y - 2 sqrt(x y)) for "bures".
    """

    n: int
    metric: str = "affine"
    field: str = "real"

    _choices: ClassVar = {**Curved._choices, "metric": tuple(_METRICS)}

    def __post_init__(self) -> None:
        self._check_options("n")

    @property
    def shape(self) -> Shape:
        return (self.n, self.n)

    @property
    def dim(self) -> int:
        return self.n + self._reals * self.n * (self.n - 1) // 2

    def _length(self, x: Array) -> Array | float:
        return np.sqrt(trace(x).real) if self.metric == "bures" else 1.0

    def _boundary_distance(self, x: Array) -> Array | float:
        return 1 / norm(cholesky_pair(x)[1]) if self.metric == "bures" else math.inf

    def _defect(self, x: Array) -> Array:
        return np.where(_is_definite(x), norm(skew_part(normalized(x))), math.inf)

    def _repair(self, x: Array) -> Array:
        return hermitian_part(x)

    def _nearest_point(self, a: Array) -> Array:
        h = hermitian_part(a)
        return when(~_is_definite(h), _without_negative_part, h)

    def _uniform_point(self, gaussian: Array) -> Array:
        return hermitian_part(exponential(hermitian_part(gaussian) / math.sqrt(2 * self.n)))

    def _project(self, x: Array, a: Array) -> Array:
        return hermitian_part(a)

    _inner, _gradient, _lower, _hessian = map(
        _of_the_metric, ("inner", "gradient", "lower", "hessian")
    )
    _whiten, _unwhiten = map(_of_the_metric, ("whiten", "unwhiten"))
    _retract, _exp = map(_of_the_metric, ("retract", "exp"))
    _inverse_retract, _log, _dist = map(_of_two_points, ("inverse_retract", "log", "dist"))
    _transport, _parallel_transport = map(_of_the_metric, ("transport", "parallel_transport"))


def _is_definite(h: Array) -> Array:
    return np.isfinite(largest(cholesky_pair(h)[1]))


def _without_negative_part(h: Array) -> Array:
    """(h + |h|) / 2 is the nearest semidefinite matrix. A trace of I makes it definite."""
    floor = np.maximum(16 * epsilon(h) * norm(h), tiny(h) ** 0.5)
    return 0.5 * (h + polar(h)[1]) + scaled(floor, eye_like(h))


@dataclasses.dataclass(frozen=True)
class SpecialPositiveDefinite(PositiveDefinite):
    """The positive definite matrices of determinant 1, with the affine-invariant metric.

    A tangent vector has tr(x⁻¹v) = 0. Geodesics are those of `PositiveDefinite(n)`. The retraction
    is `exp`, and `nearest_point` is the nearest in this metric: a multiple of a definite a.
    """

    metric: str = dataclasses.field(default="affine", init=False, repr=False)

    @property
    def dim(self) -> int:
        return super().dim - 1

    def _defect(self, x: Array) -> Array:
        return super()._defect(x) + np.where(_is_definite(x), abs(_mean_log(x)), 0)

    def _repair(self, x: Array) -> Array:
        return scaled(np.exp(-_mean_log(x)), hermitian_part(x))

    def _nearest_point(self, a: Array) -> Array:
        return self._repair(super()._nearest_point(a))

    def _uniform_point(self, gaussian: Array) -> Array:
        return self._repair(super()._uniform_point(gaussian))

    def _project(self, x: Array, a: Array) -> Array:
        return hermitian_part(a) - scaled(affine_metric.inner(x, x, a) / self.n, x)

    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, Array]:
        grad, weingarten = affine_metric.gradient(x, egrad)
        return grad - scaled(inner(x, egrad) / self.n, x), weingarten

    def _hessian(self, x: Array, weingarten: Array, ehess: Array, v: Array) -> Array:
        return self._project(x, affine_metric.hessian(x, weingarten, ehess, v))

    def _unwhiten(self, x: Array, a: Array) -> Array:
        return self._project(x, affine_metric.unwhiten(x, a))

    def _exp(self, x: Array, v: Array) -> Array:
        return self._repair(affine_metric.exp(x, v))

    def _transport(self, x: Array, y: Array, v: Array) -> Array:
        return self._project(y, affine_metric.transport(x, y, v))

    _retract, _inverse_retract = _exp, PositiveDefinite._log


def _mean_log(x: Array) -> Array:
    """Of the eigenvalues."""
    return 2 * np.log(diagonal(cholesky_pair(x)[0]).real).mean(-1)
