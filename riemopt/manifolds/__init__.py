"""Manifolds, one a file, as formulas."""

from .base import Manifold
from .grassmann import Grassmann
from .stiefel import Stiefel

__all__ = ["Grassmann", "Manifold", "Stiefel"]
