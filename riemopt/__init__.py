"""Riemannian optimization of thousands of problems at once, on NumPy or the GPU."""

import importlib
from types import ModuleType

from . import linalg
from .compiler import compiling
from .diagnostics.derivatives import check_gradient, check_hessian
from .diagnostics.manifold_laws import check_manifold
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
from .objective.derivation import TracingWarning
from .plotting import plot_convergence
from .problem import Problem
from .result import Interrupted, Result, Status
from .solvers import LBFGS, ConjugateGradient, GradientDescent, TrustRegion

__version__ = "0.1.0"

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


def __getattr__(name: str) -> ModuleType:
    """`riemopt.problems` is imported on first use, since it needs SciPy, which is slow to load."""
    if name == "problems":
        return importlib.import_module(".problems", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
