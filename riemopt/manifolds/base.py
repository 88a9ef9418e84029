"""What every manifold offers, and the formulas that a new one supplies."""

import abc
from typing import Any

import numpy as np

from ..arrays import Array, Shape, epsilon
from ..linalg import basics
from . import batching


class Manifold(abc.ABC):
    """A Riemannian manifold whose points and tangent vectors are arrays of one `shape`.

    The public methods take any number of leading batch axes and broadcast them. They check their
    arguments, then call the formula of the same name with an underscore. Formulas see one batch
    axis or none, and solvers call them directly. The defaults are those of a submanifold of a flat
    space with the metric Re tr(uᴴv). A subclass is a frozen dataclass: kernels are cached by it.
    """

    @property
    @abc.abstractmethod
    def shape(self) -> Shape:
        """The shape of one point."""

    @property
    @abc.abstractmethod
    def dim(self) -> int:
        """The real dimension."""

    def random_point(
        self, batch: int | Shape = (), *, rng: Any = None, dtype: Any = None, device: str = "cpu"
    ) -> Array:
        """Points of shape `batch + shape`, drawn on `device`; uniform on a compact manifold.

        `rng` is a seed or a NumPy `Generator`.
        """
        return self.nearest_point(batching.gaussian_points(self, batch, rng, dtype, device))

    def random_tangent(self, x: Array, *, rng: Any = None) -> Array:
        """A tangent vector of norm 1 at each x, in a uniformly drawn direction."""
        x = batching.checked_array(self, "x", x)
        return batching.call(self, "_unit_tangent", x=x, a=batching.gaussian_like(x, rng))

    def contains(self, x: Array) -> Array:
        """For each member, whether x is on the manifold to half the digits of its dtype."""
        return batching.call(self, "_contains", x=x)

    def nearest_point(self, a: Array) -> Array:
        """A point of the manifold that is nearest to the ambient array `a`."""
        return batching.call(self, "_nearest_point", a=a)

    def project(self, x: Array, a: Array) -> Array:
        """The orthogonal projection of the ambient array `a` onto the tangent space at x."""
        return batching.call(self, "_project", x=x, a=a)

    def inner(self, x: Array, u: Array, v: Array) -> Array:
        """The inner product of tangent vectors at x: one real number for each member."""
        return batching.call(self, "_inner", x=x, u=u, v=v)

    def norm(self, x: Array, v: Array) -> Array:
        """The length of a tangent vector at x."""
        return batching.call(self, "_norm", x=x, v=v)

    def retract(self, x: Array, v: Array) -> Array:
        """The point that the retraction reaches from x along the tangent vector v."""
        return batching.call(self, "_retract", x=x, v=v)

    def transport(self, x: Array, y: Array, v: Array) -> Array:
        """The tangent vector v at x, taken to y by the cheap transport that solvers use."""
        return batching.call(self, "_transport", x=x, y=y, v=v)

    # Formulas

    @property
    @abc.abstractmethod
    def _reach(self) -> float:
        """The longest step that a solver may take."""

    @abc.abstractmethod
    def _defect(self, x: Array) -> Array:
        """How far x is from the manifold, relative to its size."""

    @abc.abstractmethod
    def _nearest_point(self, a: Array) -> Array: ...

    @abc.abstractmethod
    def _project(self, x: Array, a: Array) -> Array: ...

    @abc.abstractmethod
    def _hessian(self, x: Array, bend: Array, ehess: Array, v: Array) -> Array:
        """The Riemannian Hessian along v, from the Euclidean one and `_gradient`'s `bend`."""

    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, Array]:
        """The Riemannian gradient, and the `bend`: what `_hessian` needs to know of `egrad`."""
        return self._project(x, egrad), egrad

    def _contains(self, x: Array) -> Array:
        return self._defect(x) <= epsilon(x) ** 0.5

    def _inner(self, x: Array, u: Array, v: Array) -> Array:
        return basics.inner(u, v)

    def _norm(self, x: Array, v: Array) -> Array:
        return basics.norm(v)

    def _unit_tangent(self, x: Array, a: Array) -> Array:
        v = self._project(x, a)
        return basics.scaled(1 / np.sqrt(self._inner(x, v, v)), v) if self.dim else 0 * v

    def _retract(self, x: Array, v: Array) -> Array:
        return self._nearest_point(x + v)

    def _step(self, x: Array, v: Array) -> Array:
        """`_retract`, for a v that is known to be tangent and no longer than `_reach`."""
        return self._retract(x, v)

    def _repair(self, x: Array) -> Array:
        """`_nearest_point`, for an x that only rounding keeps off the manifold."""
        return self._nearest_point(x)

    def _transport(self, x: Array, y: Array, v: Array) -> Array:
        return self._project(y, v)

    def _inner_across(self, x: Array, y: Array, u: Array, v: Array) -> Array:
        """The inner product at y of u with the transport of v from x, which may skip forming it."""
        return basics.inner(u, v)
