"""Aligning sets of points, each held in the rows of a matrix."""

from typing import NamedTuple

import numpy as np

from riemopt._core.arrays import Array, as_floats, device_of, real_dtype, working_on
from riemopt.linalg.basics import inner, norm, scaled
from riemopt.problem import Problem

from . import _landmarks, procrustes
from ._stacks import in_double, matrix_sets, matrix_stacks, shares


class Motion(NamedTuple):
    """`scale * p @ rotation + translation` is the best fit of the points p."""

    rotation: Array
    translation: Array
    scale: Array
    rmsd: Array
    """The root of the weighted mean of the squared distances that are left."""


class _Pair(NamedTuple):
    """Two stacks of point sets, in double precision."""

    p: Array
    """About its centre, and times the roots of the shares of the weight."""
    q: Array
    p_centre: Array
    q_centre: Array
    dtype: np.dtype
    """That of the input."""
    single: bool


def _centred(p: Array, q: Array, weights: Array | None) -> _Pair:
    (p, q), members = matrix_stacks(p=p, q=q)
    if p.shape[1:] != q.shape[1:]:
        raise ValueError(f"q has points of shape {q.shape[1:]}; expected {p.shape[1:]}")
    with working_on(device := device_of(p)):
        batch = () if members is None else (members,)
        share = shares(weights, (*batch, p.shape[1]), device)[..., None]
        pair = [in_double(a if weights is None else np.where(share == 0, 0, a)) for a in (p, q)]
        centres = [_weighted_sums(share, a) for a in pair]
        weighted = [np.sqrt(share) * (a - centre) for a, centre in zip(pair, centres)]
        return _Pair._make([*weighted, *centres, p.dtype, members is None])


def _weighted_sums(share: Array, a: Array) -> Array:
    """Of the rows. NumPy is slow at sums along any axis but the last, and CuPy at thin products."""
    return share.mT @ a if isinstance(a, np.ndarray) else (share * a).sum(axis=1, keepdims=True)


def alignment(p: Array, q: Array, weights: Array | None = None) -> Problem:
    """Rigid alignment: minimize Σ wᵢ ‖pᵢ x - qᵢ‖² / Σ wᵢ over rotations x.

    Both sets of points are first moved to their weighted centres. The start is the answer (Kabsch,
    1976), with or without a scale.

    Args:
        p: m points of d coordinates, of shape (m, d) or (members, m, d).
        q: the matching points, likewise. One set goes with each member of a stack.
        weights: the wᵢ, of shape (m,) or (members, m); equal by default. A point of weight 0 is
            ignored, and may be NaN.

    Returns:
        A problem on `SpecialOrthogonal(d)`, or `Unitary(d)` for complex points. `motion` gives the
        translation and the scale that go with its minimizer.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> p, rotation = np.array([[0, 0], [1, 0], [0, 2]]), np.array([[0.6, -0.8], [0.8, 0.6]])
        >>> np.allclose(ro.minimize(alignment(p, p @ rotation + 5)).x, rotation)
        True
    """
    pair = _centred(p, q, weights)
    with working_on(device_of(pair.p)):
        p, q = np.broadcast_arrays(*(a.astype(pair.dtype, copy=False) for a in (pair.p, pair.q)))
    p, q = (p[0], q[0]) if pair.single else (p, q)
    return procrustes.orthogonal(p, q, special=pair.dtype.kind == "f")


def motion(
    p: Array, q: Array, x: Array, weights: Array | None = None, scale: bool = False
) -> Motion:
    """The translation and scale that go with the rotation from `alignment` (Umeyama, 1991).

    Args:
        p: the points that `alignment` got, of shape (m, d) or (members, m, d).
        q: their matches.
        x: its minimizer, of shape (d, d) or (members, d, d).
        weights: the weights that it got.
        scale: whether to fit a scale. If not, the scale is 1.

    Returns:
        For each member, `(rotation, translation, scale, rmsd)`, such that
        `scale * p @ rotation + translation` fits q.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> p = np.array([[0, 0], [1, 0], [0, 2]])
        >>> q = 3 * p + [4, 5]
        >>> fit = motion(p, q, ro.minimize(alignment(p, q)).x, scale=True)
        >>> print(fit.scale.round(4), fit.translation.round(4))
        3.0 [4. 5.]
    """
    p, q, p_centre, q_centre, dtype, single = _centred(p, q, weights)
    p, q = np.broadcast_arrays(p, q)
    x, d = as_floats("x", x), p.shape[2]
    if x.shape != (shape := (len(p),) * (not single) + (d, d)):
        raise ValueError(f"x has shape {x.shape}; expected {shape}")
    with working_on(device_of(p)):
        turned, size = p @ x, inner(p, p)
        factor = np.where(size > 0, inner(turned, q) / size, 1) if scale else 1 + 0 * size
        translation = (q_centre - scaled(factor, p_centre @ x))[:, 0]
        rmsd, dtype = norm(scaled(factor, turned) - q), np.promote_types(dtype, x.dtype)
        rest = [translation.astype(dtype), *(a.astype(real_dtype(dtype)) for a in (factor, rmsd))]
    return Motion(x, *(a[0, ...] if single else a for a in rest))


def aligned(shapes: Array, x: Array) -> tuple[Array, Array]:
    """The shapes as `procrustes.generalized` aligned them, and their mean.

    Args:
        shapes: what it got, of shape (m, landmarks, d) or (members, m, landmarks, d).
        x: its minimizer, of shape (m, d, d) or (members, m, d, d).

    Returns:
        The rotated and shifted shapes, with NaN for missing landmarks, and each member's mean
        shape, of shape (landmarks, d), whose centre is the origin.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> triangle = np.array([[0, 0], [1, 0], [0, 2]])
        >>> shapes = [triangle, 7 - triangle]
        >>> moved, mean = aligned(shapes, ro.minimize(procrustes.generalized(shapes)).x)
        >>> np.allclose(moved, mean)
        True
    """
    a, stacked = matrix_sets("shapes", shapes)
    x, d = as_floats("x", x), a.shape[-1]
    if x.shape != (shape := (*a.shape[not stacked : 2], d, d)):
        raise ValueError(f"x has shape {x.shape}; expected {shape}")
    with working_on(device_of(a)):
        a, seen = _landmarks.centred(a)
        turned = a @ x
        if seen is None:
            mean = in_double(turned).mean(axis=1, keepdims=True).astype(turned.dtype)
        else:
            turned, mean = _landmarks.placed(turned, seen)
    return (turned, mean[:, 0]) if stacked else (turned[0], mean[0, 0])
