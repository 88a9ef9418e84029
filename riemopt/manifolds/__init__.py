"""Manifolds, as formulas."""

from .base import Manifold
from .curved import Curved
from .euclidean import Euclidean
from .fixed_rank import FixedRank
from .generalized import GeneralizedGrassmann, GeneralizedStiefel
from .grassmann import Grassmann
from .hyperbolic import Hyperboloid, PoincareBall
from .oblique import ComplexCircle, Oblique
from .orthogonal import Orthogonal, SpecialOrthogonal
from .positive import Positive, Simplex
from .positive_definite import PositiveDefinite, SpecialPositiveDefinite
from .power import Power
from .product import Product, SpecialEuclidean
from .semidefinite import Elliptope, PositiveSemidefinite
from .sphere import Sphere, SubspaceSphere
from .stiefel import Stiefel
from .symmetric import SkewSymmetric, Symmetric
from .unitary import SpecialUnitary, Unitary

__all__ = [
    "ComplexCircle",
    "Curved",
    "Elliptope",
    "Euclidean",
    "FixedRank",
    "GeneralizedGrassmann",
    "GeneralizedStiefel",
    "Grassmann",
    "Hyperboloid",
    "Manifold",
    "Oblique",
    "Orthogonal",
    "PoincareBall",
    "Positive",
    "PositiveDefinite",
    "PositiveSemidefinite",
    "Power",
    "Product",
    "Simplex",
    "SkewSymmetric",
    "SpecialEuclidean",
    "SpecialOrthogonal",
    "SpecialPositiveDefinite",
    "SpecialUnitary",
    "Sphere",
    "Stiefel",
    "SubspaceSphere",
    "Symmetric",
    "Unitary",
]
