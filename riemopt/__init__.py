"""Riemannian optimization of thousands of problems at once, on NumPy or the GPU."""

from . import linalg
from .callbacks import TracingWarning
from .checks import check_manifold
from .compiler import compiling
from .derivative_checks import check_gradient, check_hessian
from .driver import minimize
from .manifolds import (
    Euclidean,
    Grassmann,
    Manifold,
    Orthogonal,
    SpecialOrthogonal,
    SpecialUnitary,
    Sphere,
    Stiefel,
    Unitary,
)
from .plotting import plot_convergence
from .problem import Problem
from .result import Interrupted, Result, Status
from .solvers import LBFGS, ConjugateGradient, GradientDescent, TrustRegion

__all__ = [
    "ConjugateGradient",
    "Euclidean",
    "GradientDescent",
    "Grassmann",
    "Interrupted",
    "LBFGS",
    "Manifold",
    "Orthogonal",
    "Problem",
    "Result",
    "SpecialOrthogonal",
    "SpecialUnitary",
    "Sphere",
    "Status",
    "Stiefel",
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
