"""Sets of shapes in which some landmarks may be missing.

Shapes are (..., m, landmarks, d), and `seen` is (..., m, landmarks, 1), of ones and zeros. A shape
is centred on the landmarks that it has, and holds 0 for the others.
"""

import numpy as np

from riemopt._core.arrays import Array, device_of, namespace, real_dtype
from riemopt.linalg import eigh
from riemopt.linalg.basics import adjoint, normalized, with_eigenvalues
from riemopt.manifolds import Manifold

from ._stacks import in_double

_SHAPES, _LANDMARKS = -3, -2


def centred(shapes: Array) -> tuple[Array, Array | None]:
    """The shapes about their centres, and `seen`, which is None if no landmark is missing."""
    wide, missing = in_double(shapes), np.isnan(shapes)
    if not missing.any():
        return (wide - wide.mean(axis=_LANDMARKS, keepdims=True)).astype(shapes.dtype), None
    seen = ~missing.any(axis=-1, keepdims=True)
    wide = np.where(seen, wide, 0)
    centres = wide.sum(_LANDMARKS, keepdims=True) / seen.sum(_LANDMARKS, keepdims=True)
    # A shape with no landmarks has no rotation, so its NaN centre is left to show.
    return (seen * (wide - centres)).astype(shapes.dtype), seen.astype(real_dtype(shapes.dtype))


def _average(a: Array, seen: Array, axis: int) -> Array:
    """Of the entries that are seen, or 0 if there are none."""
    return (seen * a).sum(axis, keepdims=True) / np.maximum(seen.sum(axis, keepdims=True), 1)


def _deviations(a: Array, seen: Array, axis: int) -> Array:
    return seen * (a - _average(a, seen, axis))


def _solves_for_shifts(seen: Array) -> bool:
    """Either of the shifts and the mean gives the other, so the shorter one is solved for."""
    return seen.shape[_SHAPES] < seen.shape[_LANDMARKS]


def normal_inverse(seen: Array) -> Array:
    """The pseudoinverse of the normal equations in `consensus`, which no rotation changes."""
    links = in_double(seen[..., 0] if _solves_for_shifts(seen) else seen[..., 0].mT)
    overlaps = links / np.maximum(links.sum(axis=-2, keepdims=True), 1) @ links.mT
    identity = namespace(device_of(seen)).eye(links.shape[-2])
    values, vectors = eigh(identity * links.sum(axis=-1, keepdims=True) - overlaps)
    regular = values > 1e-11 * links.shape[-1]  # which bounds the values
    return with_eigenvalues(vectors, np.where(regular, 1 / values, 0)).astype(seen.dtype)


def consensus(shapes: Array, seen: Array, inverse: Array) -> tuple[Array, Array]:
    """The shapes, each shifted, and the mean shape, that fit each other best in least squares."""
    if _solves_for_shifts(seen):
        shifts = -(inverse @ _deviations(shapes, seen, _SHAPES).sum(_LANDMARKS))[..., None, :]
        return shapes + shifts, _average(shapes + shifts, seen, _SHAPES)
    mean = (inverse @ shapes.sum(_SHAPES))[..., None, :, :]
    return shapes + _average(mean, seen, _LANDMARKS), mean


def placed(shapes: Array, seen: Array) -> tuple[Array, Array]:
    """`consensus`, with the mean about its centre, and NaN for the landmarks that are missing."""
    wide, seen = in_double(shapes), in_double(seen)
    moved, mean = consensus(wide, seen, normal_inverse(seen))
    anywhere = seen.max(_SHAPES, keepdims=True)
    centre = _average(mean, anywhere, _LANDMARKS)
    moved, mean = (
        np.where(s > 0, a - centre, np.nan) for a, s in ((moved, seen), (mean, anywhere))
    )
    return moved.astype(shapes.dtype), mean.astype(shapes.dtype)


def first_rotations(group: Manifold, shapes: Array, seen: Array) -> Array:
    """Rotations from fitting each shape to the mean of those that were placed before it.

    The fullest shape comes first. A shape waits until it shares enough landmarks with that mean.
    """
    shapes, counts = normalized(shapes), seen.sum(_LANDMARKS, keepdims=True)
    fullest = counts == counts.max(_SHAPES, keepdims=True)
    done, moved = fullest & (fullest.cumsum(_SHAPES) == 1), shapes
    while True:
        known = seen * done
        mean, common = _average(moved, known, _SHAPES), seen * known.max(_SHAPES, keepdims=True)
        x = group.nearest_point(adjoint(_deviations(shapes, common, _LANDMARKS)) @ mean)
        if done.all():
            return x
        turned, overlaps = shapes @ x, common.sum(_LANDMARKS, keepdims=True)
        moved = np.where(done, moved, turned + _average(mean - turned, common, _LANDMARKS))
        most = np.where(done, 0, overlaps).max(_SHAPES, keepdims=True)
        done = done | (overlaps >= np.minimum(most, shapes.shape[-1] + 1))
