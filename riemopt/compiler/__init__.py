"""Array code -> graph -> arrays or a Triton kernel. Knows no geometry."""

from .runtime.halting import Halt
from .runtime.jit import compiling, jit
from .runtime.packing import Opaque, Table
from .tracing import composites, einsum, indexing  # noqa: F401  (they fill the table of NumPy functions)
from .tracing.control import (
    ExternalCall,
    constant_like,
    for_each_entry,
    for_loop,
    scatter,
    when,
    while_loop,
)
from .tracing.primitives import like_first, over_stacks, primitive
from .tracing.tracer import Tracer

__all__ = [
    "Halt",
    "Opaque",
    "ExternalCall",
    "Tracer",
    "Table",
    "compiling",
    "constant_like",
    "for_each_entry",
    "for_loop",
    "jit",
    "like_first",
    "over_stacks",
    "primitive",
    "scatter",
    "when",
    "while_loop",
]
