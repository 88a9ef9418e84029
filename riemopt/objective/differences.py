"""The gradient of a cost that can only be called, from its values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.arrays import device_of, epsilon, real_dtype, to_device, to_host
from .._core.trees import Tree, leaves, map_arrays
from ..compiler import compiling
from ..manifolds import Manifold
from ..manifolds.machinery.coordinates import basis_vectors

_MULTIPLES = np.array([1, -1, 2, -2])
_SHRINKING, _MOST_TRIES = 16, 8

_GENTLE = 3e-3
"""A step is short enough if its cubic term is at most this share of its quadratic one."""


def gradient_by_differences(manifold: Manifold, cost: Callable, x: Tree, *rest: Any) -> Tree:
    """The Riemannian gradient of one member, by central differences of fourth order along an
    orthonormal basis. The cost is only called on the manifold, four times a dimension or more."""
    device, here, eps = device_of(x), to_host(x), epsilon(x)

    def values(direction: Tree, step: float) -> np.ndarray:
        lengths = (step * _MULTIPLES).astype(real_dtype(here.dtype))
        points = manifold.retract(
            here, map_arrays(lambda a: np.multiply.outer(lengths, a), direction)
        )
        each = (to_device(map_arrays(lambda a, i=i: a[i], points), device) for i in range(4))
        return np.array([float(cost(point, *rest).item()) for point in each])

    def slope(direction: Tree) -> float:
        pairs = list(zip(leaves(manifold._as_ambient(here)), leaves(direction)))
        size = sum(np.sum(abs(a * e)) for a, e in pairs) if manifold._is_embedded else 1
        step = eps**0.25 * max(1, size)
        for _ in range(_MOST_TRIES):
            f = values(direction, step)
            near, far = (f[0] - f[1]) / 2, (f[2] - f[3]) / 4
            allowed = _GENTLE * abs(f[2] + f[3] - f[0] - f[1]) / 3 + _GENTLE**2 * abs(near)
            if abs(near - far) <= allowed + 100 * eps * abs(f).max():
                break
            step /= _SHRINKING
        else:
            step *= _SHRINKING
        return float((4 * near - far) / (3 * step))

    gradient = map_arrays(lambda a: 0 * a, manifold.random_tangent(here, rng=0))
    with compiling(False):
        for direction in basis_vectors(manifold, here):
            gradient = gradient + slope(direction) * direction
    return to_device(gradient, device)
