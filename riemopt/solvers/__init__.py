"""Solvers: frozen options, and pure steps over a batch. No printing and no devices."""

from .base import Iterate, Solver
from .conjugate_gradient import ConjugateGradient
from .gradient_descent import GradientDescent
from .lbfgs import LBFGS
from .trust_region import TrustRegion

__all__ = ["LBFGS", "ConjugateGradient", "GradientDescent", "Iterate", "Solver", "TrustRegion"]
