"""Riemannian optimization of thousands of problems at once, on NumPy or the GPU."""

import importlib
from types import ModuleType

from . import linalg, manifolds, solvers
from .compiler import compiling
from .diagnostics.derivatives import check_gradient, check_hessian
from .diagnostics.manifold_laws import check_manifold
from .driver import minimize
from .driver.watch import Progress
from .manifolds import *
from .objective.programs import TracingWarning
from .plotting import plot_convergence
from .problem import Problem
from .result import Interrupted, Result, Status
from .solvers import *

__version__ = "0.1.0"

__all__ = ["Interrupted", "Problem", "Progress", "Result", "Status", "TracingWarning", "linalg"]
__all__ += ["check_gradient", "check_hessian", "check_manifold", "compiling", "minimize"]
__all__ += ["plot_convergence", *manifolds.__all__, *solvers.__all__]


def __getattr__(name: str) -> ModuleType:
    """`riemopt.problems` is imported on first use, since it needs SciPy, which is slow to load."""
    if name == "problems":
        return importlib.import_module(".problems", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
