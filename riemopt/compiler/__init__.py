"""Array code -> graph -> arrays or a Triton kernel. Knows no geometry."""

from . import composites, einsum, indexing  # noqa: F401  (they fill the table of NumPy functions)
from .calls import like_first, over_stacks, primitive
from .control import Probe, constant_like, for_each_entry, for_loop, scatter, when, while_loop
from .fusion import compiling, fused
from .halting import Halt
from .packing import Opaque, Table
from .tracer import StandIn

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
