"""Positive definite matrices: what all metrics share, and the unit-determinant form."""

import dataclasses
import math
from collections.abc import Callable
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
from ..machinery.hooks import Wrapper
from . import affine_metric, bures_metric, log_euclidean_metric

_METRICS = {"affine": affine_metric, "log-euclidean": log_euclidean_metric, "bures": bures_metric}


@dataclasses.dataclass(frozen=True)
class PositiveDefinite(Wrapper, Curved):
    """The symmetric or Hermitian n x n matrices with positive eigenvalues.

    The distance is ‖log(x^(-1/2) y x^(-1/2))‖ for the metric "affine", ‖log x - log y‖ for
    "log-euclidean", and the root of tr(x + y - 2 sqrt(x y)) for "bures".

    >>> ro.PositiveDefinite(2, "bures").dist(np.eye(2), np.diag([9, 1]))
    array(2.)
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

    def _differentiable(self, formula: str) -> Callable[..., Array] | None:
        own = affine_metric.DIFFERENTIABLE if self.metric == "affine" else {}
        return own.get(formula) or super()._differentiable(formula)

    def _forward(self, name: str, *arrays: Array) -> Any:
        if name in ("_inverse_retract", "_log", "_dist"):  # Cholesky misses NaN in one triangle
            arrays = tuple(map(hermitian_part, arrays))
        metric = _METRICS[self.metric]
        if getattr(formula := getattr(metric, name[1:], None), "__module__", "") == metric.__name__:
            return formula(*arrays)  # type: ignore[misc]
        return getattr(Curved, name)(self, *arrays)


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

    >>> ro.SpecialPositiveDefinite(2).nearest_point(np.diag([4, 1])).diagonal()
    array([2. , 0.5])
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

    def _differentiable(self, formula: str) -> Callable[..., Array] | None:
        return super()._differentiable("_exp" if formula == "_retract" else formula)

    _retract, _inverse_retract = _exp, PositiveDefinite._log


def _mean_log(x: Array) -> Array:
    """Of the eigenvalues."""
    return 2 * np.log(diagonal(cholesky_pair(x)[0]).real).mean(-1)
