"""Riemannian optimization of thousands of problems at once, on NumPy or the GPU."""

from .callbacks import TracingWarning
from .driver import minimize
from .manifolds import Grassmann, Manifold, Stiefel
from .plotting import plot_convergence
from .problem import Problem
from .result import Result, Status
from .solvers import ConjugateGradient, GradientDescent, TrustRegion

__all__ = [
    "ConjugateGradient",
    "GradientDescent",
    "Grassmann",
    "Manifold",
    "Problem",
    "Result",
    "Status",
    "Stiefel",
    "TracingWarning",
    "TrustRegion",
    "minimize",
    "plot_convergence",
]
