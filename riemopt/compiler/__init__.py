"""Array code -> graph -> arrays or a Triton kernel. Knows no geometry."""

from .runtime.halting import Halt
from .runtime.jit import compiling, fused
from .runtime.packing import Opaque, Table
from .tracing import composites, einsum, indexing  # noqa: F401  (they fill the table of NumPy functions)
from .tracing.control import (
    Probe,
    constant_like,
    for_each_entry,
    for_loop,
    scatter,
    when,
    while_loop,
)
from .tracing.primitives import like_first, over_stacks, primitive
from .tracing.tracer import StandIn

__all__ = [
    "Halt",
    "Opaque",
    "Probe",
    "StandIn",
    "Table",
    "compiling",
    "constant_like",
    "for_each_entry",
    "for_loop",
    "fused",
    "like_first",
    "over_stacks",
    "primitive",
    "scatter",
    "when",
    "while_loop",
]
