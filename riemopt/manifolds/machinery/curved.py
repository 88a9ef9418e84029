"""What the manifolds share whose metric is not that of the ambient space."""

import abc
import math

import numpy as np

from ..._core.arrays import Array, tiny
from ...linalg.basics import largest, noise_like, scaled
from .base import Manifold


class Curved(Manifold):
    """The base of manifolds with a metric of their own. A subclass gives `_inner`, `_gradient` and
    its inverse `_lower`, and a `_transport` that is parallel to first order."""

    _is_embedded = False

    @property
    def _reach(self) -> float:
        return math.inf

    @abc.abstractmethod
    def _inner(self, x: Array, u: Array, v: Array) -> Array: ...

    @abc.abstractmethod
    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def _lower(self, x: Array, v: Array) -> Array: ...

    @abc.abstractmethod
    def _transport(self, x: Array, y: Array, v: Array) -> Array: ...

    def _norm(self, x: Array, v: Array) -> Array:
        return np.sqrt(self._inner(x, v, v))

    def _inner_across(self, x: Array, y: Array, u: Array, v: Array) -> Array:
        return self._inner(y, u, self._transport(x, y, v))

    def _size(self, x: Array) -> Array:
        return self._norm(x, self._project(x, x * noise_like(x)))

    def _rounding(self, x: Array) -> Array:
        return self._whiten(x, self._project(x, x * noise_like(x)))

    def _gradient_size(self, x: Array, egrad: Array) -> Array:
        return self._norm(x, self._gradient(x, egrad * noise_like(x))[0])

    def _gradient_scale(self, x: Array, egrad: Array) -> Array:
        size = np.maximum(largest(egrad), tiny(x))
        return size * self._gradient_size(x, scaled(1 / size, egrad))
