"""Manifolds, one a file, as formulas."""

from .base import Manifold
from .euclidean import Euclidean
from .grassmann import Grassmann
from .orthogonal import Orthogonal, SpecialOrthogonal
from .sphere import Sphere
from .stiefel import Stiefel
from .unitary import SpecialUnitary, Unitary

__all__ = [
    "Euclidean",
    "Grassmann",
    "Manifold",
    "Orthogonal",
    "SpecialOrthogonal",
    "SpecialUnitary",
    "Sphere",
    "Stiefel",
    "Unitary",
]
