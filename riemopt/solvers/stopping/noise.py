"""Fixed vectors that stand for random ones, so that a solve can be repeated exactly."""

import itertools

import numpy as np

from ..._core.arrays import Array, Shape, member_shape, real_dtype
from ..._core.trees import Tree, map_leaves, spread
from ...compiler import constant_like


def noise(like: Tree) -> Tree:
    """Entries of random sign and of size 1/2 to 1, so that no unknown is left out.

    Each part of a tuple gets its own, or a cost that is symmetric in two parts would stay so.
    """
    seeds = itertools.count()

    def part(a: Array) -> Array:
        own = constant_like(a, _noise, member_shape(a), a.dtype, next(seeds))
        return np.broadcast_to(own, a.shape)

    return map_leaves(part, like)


def reshuffled(z: Tree, draw: Array) -> Tree:
    """The noise z with other signs for each whole number `draw`."""
    return map_leaves(lambda a: np.where(np.sin(spread(997 * draw, a) * a.real) < 0, -a, a), z)


def _noise(shape: Shape, dtype: np.dtype, seed: int) -> np.ndarray:
    parts = np.random.default_rng(seed).uniform(-0.5, 0.5, (1 + (dtype.kind == "c"), *shape))
    parts = (parts + np.copysign(0.5, parts)).astype(real_dtype(dtype))
    return parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]
