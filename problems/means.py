"""Means of points on a manifold."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from riemopt._core import specs
from riemopt._core.arrays import Array, common_device, device_of, epsilon, to_host, working_on
from riemopt._core.trees import Tree, leaves, map_leaves, rebuilt, spread
from riemopt.linalg.basics import adjoint, diagonal, inner, largest
from riemopt.linalg.decompositions.cholesky import cholesky_pair
from riemopt.manifolds import Manifold, PositiveDefinite, Power, Product
from riemopt.manifolds.machinery import batching
from riemopt.problem import Problem

from ._stacks import ADD_THE_TRANSPOSE, as_arguments, in_double, shares

_CANDIDATES = 4
_MOST_SUMMED_IN_SINGLE = 1024
_LARGEST_DEFECT = 2.0**-11.5
"""Half the digits of single precision, which points in double precision have often been through."""


def karcher(manifold: Manifold, points: Any, weights: Array | None = None) -> Problem:
    """The Karcher mean: minimize Σ wᵢ dist(x, pᵢ)² / Σ wᵢ over a manifold that has `log`.

    The gradient is exact, and Hessian products are differences of it. The start is one gradient
    step from the most central of the first few points.

    Args:
        manifold: where the points and their mean live.
        points: the pᵢ, with a first axis of length m, or axes (members, m) for a batch;
            a tuple of such arrays if a point is a tuple. Points that rounding has moved off the
            manifold, by up to about 3e-4, are put back on it.
        weights: the wᵢ, of shape (m,) or (members, m); equal by default. A point of weight 0 is
            ignored, and may be NaN.

    Returns:
        A problem on `manifold`, whose minimizer is the mean.

    Raises:
        ValueError: if a point is not on the manifold, as a singular covariance matrix is not.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> covariances = np.array([np.diag([1.0, 2.0]), np.diag([4.0, 8.0])])
        >>> mean = ro.minimize(karcher(ro.PositiveDefinite(2), covariances)).x
        >>> np.diag(mean).round(4)
        array([2., 4.])
    """
    if not isinstance(manifold, Manifold):
        raise TypeError(f"manifold is {manifold!r}; expected one such as Sphere(n)")
    form = manifold._point_specs
    points = specs.checked(manifold, form, "points", points)
    points = specs.in_precision(form, points, dtype := specs.finest(points))
    batch, *others = set(specs.batch_shapes(form, points))
    if others or len(batch) not in (1, 2) or not batch[-1]:
        raise ValueError(f"points has leading axes {batch}; expected (m,) or (members, m), m > 0")
    common_device((f"points[{i}]", a) for i, a in enumerate(leaves(points)))
    with working_on(device := device_of(points)):
        share = np.broadcast_to(shares(weights, batch, device).astype(dtype), batch)
        if weights is not None:
            points = map_leaves(lambda a: _blanked(a, share), points)
        points = _on_manifold(manifold, points, batch)
        if weights is not None:  # each log must be finite, even if it counts for nothing
            heaviest = _chosen(points, share.argmax(axis=-1))
            points = map_leaves(
                lambda a, b: np.where(spread(share == 0, a), b, a), points, heaviest
            )
    mean, arrays = _Mean(manifold), [share, *leaves(points)]
    members = batch[0] if len(batch) == 2 else None
    return Problem(
        manifold,
        mean.cost,
        grad=mean.grad,
        start=functools.partial(mean.start, share, points),
        **as_arguments([a[None] if members is None else a for a in arrays], members),
    )


@dataclasses.dataclass(frozen=True)
class _Mean:
    """The callbacks, which get the shares of the weight and then the parts of the points."""

    manifold: Manifold

    def _logs(self, x: Tree, parts: tuple) -> Tree:
        return self.manifold.log(x, rebuilt(self.manifold._point_specs, parts))

    def cost(self, x: Tree, share: Array, *parts: Array) -> Array:
        logs = self._logs(x, parts)  # which the gradient shares
        return _weighted_sum(share, self.manifold.inner(x, logs, logs))

    def grad(self, x: Tree, share: Array, *parts: Array) -> Tree:
        return -2 * _weighted_sum(share, self._logs(x, parts))

    def start(self, share: Array, points: Tree) -> Tree:
        m, axis = self.manifold, share.ndim - 1

        def cost_at(i: int) -> Array:
            x = map_leaves(lambda a: a[(*[slice(None)] * axis, slice(i, i + 1))], points)
            return _weighted_sum(share, m.dist(x, points) ** 2)

        with working_on(device_of(points)):
            costs = np.stack([cost_at(i) for i in range(min(_CANDIDATES, share.shape[-1]))])
            x = _chosen(points, np.where(np.isnan(costs), np.inf, costs).argmin(axis=0))
            step = _weighted_sum(share, m.log(x, points))
            return m.retract(map_leaves(lambda a: a.squeeze(axis), x), step)


def _weighted_sum(share: Array, terms: Tree) -> Tree:
    """Along the last axis of `share`."""

    def total(a: Array) -> Array:
        weighted = spread(share, a) * a
        if share.shape[-1] <= _MOST_SUMMED_IN_SINGLE:
            return weighted.sum(share.ndim - 1)
        return in_double(weighted).sum(share.ndim - 1).astype(a.dtype)

    return map_leaves(total, terms)


def _chosen(points: Tree, index: Array) -> Tree:
    """One point of each member, on an axis of length 1."""
    return map_leaves(
        lambda a: np.take_along_axis(a, spread(index[..., None], a), index.ndim), points
    )


def _blanked(a: Array, share: Array) -> Array:
    """With NaN for the points of weight 0, which no check then objects to."""
    return np.where(spread(share == 0, a), np.nan, a)


def _on_manifold(manifold: Manifold, points: Tree, batch: tuple) -> Tree:
    """A copy of the points without their rounding. Any that hold NaN or inf are let through."""
    flat = map_leaves(lambda a: a.reshape(-1, *a.shape[len(batch) :]), points)
    defect = batching.call(manifold, "_defect", "x", flat)
    faults = [(~(defect <= _LARGEST_DEFECT), f"is not on {manifold}; expected points of it")]
    faults[:0] = [fault for a in _definite_parts(manifold, flat) for fault in _matrix_faults(a)]
    finite, rounded = np.isfinite(largest(flat)), defect > 64 * epsilon(defect)
    *found, inexact = to_host(np.stack([*[bad for bad, _ in faults], rounded]) & finite)
    for bad, (_, words) in zip(found, faults):
        if bad.any():
            raise ValueError(f"points{np.argwhere(bad.reshape(batch))[0].tolist()} {words}")
    if inexact.any():
        return batching.call(manifold, "_repair", "x", points)
    return map_leaves(lambda a: a.copy(), points)


def _definite_parts(manifold: Manifold, points: Tree) -> Iterator[Array]:
    """The arrays among the points that should hold positive definite matrices."""
    if isinstance(manifold, PositiveDefinite):
        yield points
    elif isinstance(manifold, Power):
        yield from _definite_parts(manifold.manifold, points)
    elif isinstance(manifold, Product):
        for factor, part in zip(manifold.factors, points):
            yield from _definite_parts(factor, part)


def _matrix_faults(points: Array) -> list[tuple[Array, str]]:
    """Which points are asymmetric and which singular, each with the words for it.

    Rounding lets a singular matrix pass Cholesky's test half the time, so its least eigenvalue is
    estimated. That is done with a unit diagonal, since the units of a variable do not matter.
    """
    a = points.reshape(-1, *points.shape[-2:])
    scales = 1 / np.sqrt(diagonal(a).real)
    unit = a * scales[:, :, None] * scales[:, None, :]
    inverse = cholesky_pair(unit)[1]
    asymmetric = largest(unit - adjoint(unit)) > 2 * _LARGEST_DEFECT
    singular = ~(inner(inverse, inverse) < epsilon(a) ** -0.85)
    words = (
        f"is not symmetric; expected positive definite matrices. {ADD_THE_TRANSPOSE}",
        f"is singular or indefinite, to the precision of {a.dtype}; expected positive definite "
        "matrices. Add a small multiple of the identity, or project onto the range that they share",
    )
    copies = int(np.prod(points.shape[1:-2]))
    return [
        (bad.reshape(-1, copies).any(axis=1), w) for bad, w in zip((asymmetric, singular), words)
    ]
