"""Riemannian optimization of thousands of problems at once, on NumPy or the GPU."""

from . import linalg
from .callbacks import TracingWarning
from .checks import check_manifold
from .compiler import compiling
from .derivative_checks import check_gradient, check_hessian
from .driver import minimize
from .manifolds import (
    ComplexCircle,
    Elliptope,
    Euclidean,
    FixedRank,
    GeneralizedGrassmann,
    GeneralizedStiefel,
    Grassmann,
    Hyperboloid,
    Manifold,
    Oblique,
    Orthogonal,
    PoincareBall,
    Positive,
    PositiveDefinite,
    PositiveSemidefinite,
    Power,
    Product,
    Simplex,
    SkewSymmetric,
    SpecialEuclidean,
    SpecialOrthogonal,
    SpecialPositiveDefinite,
    SpecialUnitary,
    Sphere,
    Stiefel,
    SubspaceSphere,
    Symmetric,
    Unitary,
)
from .plotting import plot_convergence
from .problem import Problem
from .result import Interrupted, Result, Status
from .solvers import LBFGS, ConjugateGradient, GradientDescent, TrustRegion

__all__ = [
    "ComplexCircle",
    "ConjugateGradient",
    "Elliptope",
    "Euclidean",
    "FixedRank",
    "GeneralizedGrassmann",
    "GeneralizedStiefel",
    "GradientDescent",
    "Grassmann",
    "Hyperboloid",
    "Interrupted",
    "LBFGS",
    "Manifold",
    "Oblique",
    "Orthogonal",
    "PoincareBall",
    "Positive",
    "PositiveDefinite",
    "PositiveSemidefinite",
    "Power",
    "Problem",
    "Product",
    "Result",
    "Simplex",
    "SkewSymmetric",
    "SpecialEuclidean",
    "SpecialOrthogonal",
    "SpecialPositiveDefinite",
    "SpecialUnitary",
    "Sphere",
    "Status",
    "Stiefel",
    "SubspaceSphere",
    "Symmetric",
    "TracingWarning",
    "TrustRegion",
    "Unitary",
    "check_gradient",
    "check_hessian",
    "check_manifold",
    "compiling",
    "linalg",
    "minimize",
    "plot_convergence",
]
