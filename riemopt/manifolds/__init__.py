"""Manifolds, as formulas."""

from .euclidean import Euclidean
from .fixed_rank import FixedRank
from .frames.generalized import GeneralizedGrassmann, GeneralizedStiefel
from .frames.grassmann import Grassmann
from .frames.orthogonal import Orthogonal, SpecialOrthogonal
from .frames.stiefel import Stiefel
from .frames.unitary import SpecialUnitary, Unitary
from .hyperbolic import Hyperboloid, PoincareBall
from .machinery.base import Manifold
from .machinery.curved import Curved
from .positive import Positive, Simplex
from .power import Power
from .product import Product, SpecialEuclidean
from .semidefinite import Elliptope, PositiveSemidefinite
from .spd.positive_definite import PositiveDefinite, SpecialPositiveDefinite
from .spheres.oblique import ComplexCircle, Oblique
from .spheres.sphere import Sphere, SubspaceSphere
from .symmetric import SkewSymmetric, Symmetric

__all__ = [
    "ComplexCircle",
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
