"""What every manifold offers, and the formulas that a new one supplies."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..._core.arrays import Array, Shape, check_choice, epsilon, whole_number
from ..._core.specs import ArraySpec
from ..._core.trees import Tree
from ...linalg import basics
from . import batching, coordinates
from .derivatives import AMBIENT, AmbientDerivatives


class Mirror(NamedTuple):
    """Negating the first column of this array of a point leads to another component."""

    part: int = 0
    """The array's place among those of the point."""
    copy: tuple[int, ...] = ()
    """The index within it, on a `Power`."""


class Manifold(abc.ABC):
    """A Riemannian manifold whose points and tangent vectors are arrays, or tuples of them.

    The public methods take any number of leading batch axes and broadcast them. They check their
    arguments, then call the formula of the same name with an underscore. Formulas see one batch
    axis or none, and solvers call them directly. The defaults are those of a submanifold of a flat
    space with the metric Re tr(uᴴv). A subclass is a frozen dataclass: kernels are cached by it.

    >>> ro.Sphere(2).project([1, 0], [[3, 4], [5, 6]]).tolist()
    [[0.0, 4.0], [0.0, 6.0]]
    """

    field = "real"
    _choices: ClassVar[dict[str, tuple[str, ...]]] = {"field": ("real", "complex")}
    _smooth: tuple[str, ...] = ("_inner", "_project", "_transport")
    """The formulas that a cost is differentiated through. They have no loops."""
    _is_embedded = True
    """Whether the metric and the form of a tangent vector are those of the ambient arrays."""
    _derivatives: AmbientDerivatives = AMBIENT

    @property
    @abc.abstractmethod
    def shape(self) -> Any:
        """The shape of one point, or the shapes of its parts."""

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
        return batching.random_point(self, batch, rng, dtype, device)

    def random_tangent(self, x: Array, *, rng: Any = None) -> Array:
        """A tangent vector of norm 1 at each x, from projected Gaussian noise."""
        return batching.random_tangent(self, x, rng)

    def contains(self, x: Array) -> Array:
        """For each member, whether x is on the manifold to half the digits of its dtype."""
        return batching.call(self, "_contains", "x", x)

    def nearest_point(self, a: Array) -> Array:
        """A point of the manifold that is nearest to the ambient array `a`."""
        return batching.call(self, "_nearest_point", "a", a)

    def project(self, x: Array, a: Array) -> Array:
        """The orthogonal projection of the ambient array `a` onto the tangent space at x."""
        return batching.call(self, "_project", "x a", x, a)

    def inner(self, x: Array, u: Array, v: Array) -> Array:
        """The inner product of tangent vectors at x: one real number for each member."""
        return batching.call(self, "_inner", "x u v", x, u, v)

    def norm(self, x: Array, v: Array) -> Array:
        """The length of a tangent vector at x."""
        return batching.call(self, "_norm", "x v", x, v)

    def retract(self, x: Array, v: Array) -> Array:
        """The point that the retraction reaches from x along the tangent vector v."""
        return batching.call(self, "_retract", "x v", x, v)

    def inverse_retract(self, x: Array, y: Array) -> Array:
        """The tangent vector at x that `retract` takes to y, or NaN if there is none."""
        return batching.call(self, "_inverse_retract", "x y", x, y)

    def exp(self, x: Array, v: Array) -> Array:
        """Where the geodesic that leaves x with velocity v is at time 1."""
        return batching.call(self, "_exp", "x v", x, v)

    def log(self, x: Array, y: Array) -> Array:
        """A shortest tangent vector at x that `exp` takes to y, or NaN if there is none."""
        return batching.call(self, "_log", "x y", x, y)

    def dist(self, x: Array, y: Array) -> Array:
        """The length of a shortest curve from x to y, or NaN if there is none."""
        return batching.call(self, "_dist", "x y", x, y)

    def parallel_transport(self, x: Array, direction: Array, v: Array) -> Array:
        """The tangent vector v at x, carried along the geodesic to `exp(x, direction)`."""
        return batching.call(self, "_parallel_transport", "x direction v", x, direction, v)

    def transport(self, x: Array, y: Array, v: Array) -> Array:
        """The tangent vector v at x, taken to y by the cheap transport that solvers use."""
        return batching.call(self, "_transport", "x y v", x, y, v)

    def _check_options(self, *sizes: str) -> None:
        """Check the named sizes, and the options in `_choices`."""
        for name in sizes:
            object.__setattr__(self, name, whole_number(name, getattr(self, name), 1))
        for name, choices in self._choices.items():
            check_choice(name, getattr(self, name), choices)

    @property
    def _reals(self) -> int:
        """How many real numbers an entry is."""
        return 2 if self.field == "complex" else 1

    @functools.cached_property
    def _point_specs(self) -> Tree:
        return ArraySpec(self.shape, self.field)

    @property
    def _tangent_specs(self) -> Tree:
        return self._point_specs

    @property
    def _ambient_specs(self) -> Tree:
        return self._point_specs

    def to_coordinates(self, x: Any, v: Any) -> Array:
        """The `dim` real coordinates of the tangent vector v in an orthonormal basis at x."""
        return self._to_coordinates(*coordinates.checked_pair(self, x, v))

    def from_coordinates(self, x: Any, c: Any) -> Any:
        """The tangent vector at x whose `to_coordinates` are c, along its last axis."""
        return self._from_coordinates(*coordinates.checked_coordinates(self, x, c))

    def _to_coordinates(self, point: Tree, v: Tree) -> Array:
        return coordinates.to_random_basis(self, point, v)

    def _from_coordinates(self, point: Tree, c: Array) -> Tree:
        return coordinates.from_random_basis(self, point, c)

    def _differentiable(self, formula: str) -> Callable[..., Tree] | None:
        """A formula with no loops that has the same derivatives as `_exp`, `_log` or `_retract`."""
        return getattr(self, formula) if formula in self._smooth else None

    # Formulas

    @property
    @abc.abstractmethod
    def _reach(self) -> float:
        """The longest step that a solver may take."""

    @abc.abstractmethod
    def _defect(self, x: Array) -> Array:
        """How far x is from the manifold, relative to its size."""

    @abc.abstractmethod
    def _nearest_point(self, a: Array) -> Array:
        """The point nearest to the ambient array a. Of x + v, it is the default retraction."""

    @abc.abstractmethod
    def _project(self, x: Array, a: Array) -> Array:
        """The tangent vector at x that is nearest to the ambient array a."""

    @abc.abstractmethod
    def _hessian(self, x: Array, weingarten: Array, ehess: Array, v: Array) -> Array:
        """The Riemannian Hessian along v, from the Euclidean one, `ehess`. `weingarten` is the
        second result of `_gradient`, which by default is the Euclidean gradient."""

    def _gradient(self, x: Array, egrad: Array) -> tuple[Array, Array]:
        """The Riemannian gradient, and what `_hessian` needs of `egrad` for its Weingarten term."""
        return self._project(x, egrad), egrad

    def _lower(self, x: Array, v: Array) -> Array:
        """The flat of v, its index lowered: a Euclidean gradient that `_gradient` takes to v."""
        return v

    def _egrad_from_parts(self, x: Array, parts: Array) -> Array:
        """What `_gradient` takes, from the cost's derivatives by each array of the point."""
        return parts

    def _as_ambient(self, x: Array, v: Array = None) -> Array:
        """x, or its tangent vector v, as an ambient array."""
        return x if v is None else v

    def _size(self, x: Array) -> Array:
        """How far rounding moves x, over eps."""
        return np.sqrt(basics.inner(x, x))

    def _gradient_size(self, x: Array, egrad: Array) -> Array:
        """How much rounding `egrad` changes the gradient, over eps."""
        return np.sqrt(basics.inner(egrad, egrad))

    def _gradient_scale(self, x: Array, egrad: Array) -> Array:
        """Roughly the same, at any scale."""
        return basics.largest(egrad)

    def _rounding(self, x: Array) -> Array:
        """How far rounding moves x, over eps, for each entry of `_whiten`'s arrays."""
        return x

    def _cost_rounding(self, x: Array, egrad: Array) -> Array | float:
        """How much rounding x changes the cost, over eps."""
        return basics.norm(x * egrad)

    def _basis_slope(self, x: Array, egrad: Array) -> Array | float:
        """How fast the cost changes among arrays that are the same point as x. It should not."""
        return 0.0

    def _whiten(self, x: Array, v: Array) -> Array:
        """The adjoint of `_unwhiten`. At best, the plain norm of its result is the length of v."""
        return v

    def _unwhiten(self, x: Array, a: Array) -> Array:
        """A linear map from all arrays of a tangent vector's shape onto the tangent space."""
        return self._gradient(x, a)[0]

    def _boundary_distance(self, x: Array) -> Array | float:
        """At most the distance from x to where the manifold ends."""
        return math.inf

    def _nudged(self, x: Array, v: Array) -> Array:
        """`_retract` to first order, for a v as short as sqrt(eps)."""
        return x + v

    def _nudged_back(self, x: Array, v: Array, y: Array, w: Array) -> Array:
        """The tangent vector w at y = `_nudged(x, v)`, carried to x."""
        return self._transport(y, x, w)

    @property
    def _mirrors(self) -> list[Mirror]:
        """The ways to get from one connected component to another."""
        return []

    def _length(self, x: Array) -> Array | float:
        """The distance that counts as large at x, which relative tolerances refer to."""
        return 1.0

    def _uniform_point(self, gaussian: Array) -> Array:
        return self._nearest_point(gaussian)

    def _contains(self, x: Array) -> Array:
        return self._defect(x) <= epsilon(x) ** 0.5

    def _inner(self, x: Array, u: Array, v: Array) -> Array:
        """The metric: one real number for each member."""
        return basics.inner(u, v)

    def _norm(self, x: Array, v: Array) -> Array:
        return basics.norm(v)

    def _unit_tangent(self, x: Array, a: Array) -> Array:
        v = self._project(x, self._project(x, a))  # twice, in case the first left very little
        return basics.scaled(1 / np.sqrt(self._inner(x, v, v)), v) if self.dim else 0 * v

    def _retract(self, x: Array, v: Array) -> Array:
        return self._nearest_point(x + v)

    def _inverse_retract(self, x: Array, y: Array) -> Array:
        raise NotImplementedError(f"{self} has no inverse_retract")

    def _exp(self, x: Array, v: Array) -> Array:
        """Optional: the formula of `exp`."""
        raise NotImplementedError(f"{self} has no exp")

    def _log(self, x: Array, y: Array) -> Array:
        """Optional: the formula of `log`."""
        raise NotImplementedError(f"{self} has no log, and so no dist")

    def _dist(self, x: Array, y: Array) -> Array:
        """The formula of `dist`, by default the length of `_log`."""
        return self._norm(x, self._log(x, y))

    def _parallel_transport(self, x: Array, direction: Array, v: Array) -> Array:
        raise NotImplementedError(f"{self} has no parallel_transport")

    def _step(self, x: Array, v: Array) -> Array:
        """`_retract`, for a v that is known to be tangent and no longer than `_reach`."""
        return self._retract(x, v)

    def _second_order_step(self, x: Array, v: Array) -> Array:
        """A point that agrees with `_exp` to second order in v."""
        try:
            return self._exp(x, v)
        except NotImplementedError:
            return self._retract(x, v)

    def _repair(self, x: Array) -> Array:
        """`_nearest_point`, for an x that only rounding keeps off the manifold."""
        return self._nearest_point(x)

    def _transport(self, x: Array, y: Array, v: Array) -> Array:
        """The tangent vector v at x, carried to y; by default by projecting it."""
        return self._project(y, v)

    def _inner_across(self, x: Array, y: Array, u: Array, v: Array) -> Array:
        """The inner product at y of u with the transport of v from x, which may skip forming it."""
        return basics.inner(u, v)
