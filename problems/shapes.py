"""Aligning sets of points, each held in the rows of a matrix."""

from typing import NamedTuple

import numpy as np

from riemopt.arrays import Array, as_floats, device_of, working_on
from riemopt.linalg.basics import inner, norm, scaled
from riemopt.problem import Problem

from . import procrustes
from ._stacks import matrix_sets, matrix_stacks, shares


class Motion(NamedTuple):
    """`scale * p @ rotation + translation` is the best fit of the points p."""

    rotation: Array
    translation: Array
    scale: Array
    rmsd: Array
    """The root of the weighted mean of the squared distances that are left."""


def _centred(p: Array, q: Array, weights: Array | None) -> tuple:
    """Both sets about their centres and times the roots of the weights, and those centres."""
    pair, members = matrix_stacks(p=p, q=q)
    if pair[0].shape[1:] != pair[1].shape[1:]:
        raise ValueError(f"q has points of shape {pair[1].shape[1:]}; expected {pair[0].shape[1:]}")
    with working_on(device_of(pair[0])):
        batch = () if members is None else (members,)
        share = shares(weights, (*batch, pair[0].shape[1]), pair[0])[..., None]
        centres = [(share * a).sum(axis=1, keepdims=True) for a in pair]
        weighted = (np.sqrt(share) * (a - centre) for a, centre in zip(pair, centres))
        return np.broadcast_arrays(*weighted), centres, members is None


def alignment(p: Array, q: Array, weights: Array | None = None) -> Problem:
    """Minimize the mean squared distance from p x to q over SO(d), with both about their centres.

    p and q hold m matching points of d coordinates, or are stacks of those. `weights` is (m,), or
    has the batch axis too. The start is the answer (Kabsch, 1976), with or without a scale.
    """
    (p, q), _, single = _centred(p, q, weights)
    return procrustes.orthogonal(*((p[0], q[0]) if single else (p, q)), special=p.dtype.kind == "f")


def motion(
    p: Array, q: Array, x: Array, weights: Array | None = None, scale: bool = False
) -> Motion:
    """What goes with the rotation x that solves `alignment(p, q, weights)` (Umeyama, 1991)."""
    (p, q), (from_centre, to_centre), single = _centred(p, q, weights)
    x, d = as_floats("x", x), p.shape[2]
    if x.shape != (shape := (len(p),) * (not single) + (d, d)):
        raise ValueError(f"x has shape {x.shape}; expected {shape}")
    with working_on(device_of(p)):
        turned, size = p @ x, inner(p, p)
        factor = np.where(size > 0, inner(turned, q) / size, 1) if scale else 1 + 0 * size
        translation = (to_centre - scaled(factor, from_centre @ x))[:, 0]
        rest = (translation, factor, norm(scaled(factor, turned) - q))
    return Motion(x, *(a[0, ...] if single else a for a in rest))


def aligned(shapes: Array, x: Array) -> tuple[Array, Array]:
    """The shapes, centred and turned by the x of `procrustes.generalized`, and their mean."""
    a, stacked = matrix_sets("shapes", shapes)
    x, d = as_floats("x", x), a.shape[-1]
    if x.shape != (shape := (*a.shape[not stacked : 2], d, d)):
        raise ValueError(f"x has shape {x.shape}; expected {shape}")
    with working_on(device_of(a)):
        turned = (a - a.mean(axis=2, keepdims=True)) @ x
        turned = turned if stacked else turned[0]
        return turned, turned.mean(axis=-3)
