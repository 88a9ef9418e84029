"""Array code -> graph -> arrays or a Triton kernel. Knows no geometry."""

from . import numpy_api  # noqa: F401  (fills the stand-ins' table of NumPy functions)
from .control import Probe, constant_like, scatter, when, while_loop
from .fusion import compiling, fused
from .packing import Opaque, Table
from .tracer import StandIn

__all__ = [
    "Opaque",
    "Probe",
    "StandIn",
    "Table",
    "compiling",
    "constant_like",
    "fused",
    "scatter",
    "when",
    "while_loop",
]
