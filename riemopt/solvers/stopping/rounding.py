"""How much of a cost or a gradient may be rounding error.

Sizes are in the units of the root of the cost: the size of x is sqrt(Σ Hᵢᵢ xᵢ²), which does not
depend on the units of any unknown.
"""

from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array, epsilon, tiny

COST_ULPS = 16
GRADIENT_ULPS = 10
"""The rounding errors that a sum of terms is allowed, in units of eps times the terms."""

_POINT_ULPS = 30
"""Likewise for a point, which comes out of a retraction."""


def certain_rounding(cost: Array, cost_terms: Array, size: Array) -> Array:
    """What rounding the cost itself and each entry of x does, to first and to second order."""
    eps = epsilon(cost)
    return COST_ULPS * eps * (abs(cost) + cost_terms) + (_POINT_ULPS * eps * size) ** 2


class Rounding(NamedTuple):
    """Three bounds on the rounding error of a cost, and one on that of its gradient."""

    certain: Array
    """However the cost is computed."""
    likely: Array
    """If it is a sum of squares of residuals whose terms cancel."""
    possible: Array
    """If the squares are multiplied out, so that the terms of the cost itself cancel."""
    gradient: Array

    @classmethod
    def of(
        cls, cost: Array, cost_terms: Array, gradient_terms: Array, size: Array, fall: Array
    ) -> "Rounding":
        """`fall` is the decrease since the start.

        Where x and the cost both tend to 0, so do their rounding errors. A cost that is eps³ of
        its fall then counts as 0.
        """
        eps = epsilon(cost)
        vanished = eps**3 * np.minimum(fall, 1) + tiny(cost)
        certain = certain_rounding(cost, cost_terms, 0 * size) + vanished
        return cls(certain, certain, certain, GRADIENT_ULPS * eps * gradient_terms).further(
            cost, size
        )

    def further(self, cost: Array, size: Array) -> "Rounding":
        """The bounds where x is larger by about this size."""
        eps = epsilon(cost)
        certain = (_POINT_ULPS * eps * size) ** 2
        likely = certain + COST_ULPS * eps * size * np.sqrt(abs(cost))
        possible = likely + COST_ULPS * eps * size * size
        return Rounding._make(
            map(np.add, self, (certain, likely, possible, GRADIENT_ULPS * eps * size))
        )
