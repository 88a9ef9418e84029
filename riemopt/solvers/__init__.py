"""Solvers: frozen options, and pure steps over a batch. No printing and no devices."""

from .base import Solver
from .conjugate_gradient import ConjugateGradient
from .gradient_descent import GradientDescent
from .trust_region import TrustRegion

__all__ = ["ConjugateGradient", "GradientDescent", "Solver", "TrustRegion"]
