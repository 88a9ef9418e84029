"""From array code to a graph, and from that to a kernel. It knows no geometry.

Other layers import these names, and nothing else of this package.
"""

from .backends.base import Unsupported
from .backends.choice import array_backend, choose, kernel_backend
from .ir.elementwise import NORM
from .ir.graph import Graph
from .ir.operations import inner_product, over_last, over_member, sparse_product
from .passes.derivatives import NoDerivative, pull_back, push_forward
from .passes.hoisting import Prelude, hoisted
from .passes.simplify import Simplifier
from .runtime import launch_cache
from .runtime.batches import run_on_cpu
from .runtime.halting import Halt
from .runtime.interpreter import run_graph
from .runtime.jit import call_jit, jit, run_as_kernel
from .runtime.packing import Arguments, Opaque, Table, unpacked
from .runtime.policy import (
    Workload,
    compiles,
    compiles_in_parts,
    compiling,
    note_uncompiled,
    wanted,
)
from .tracing import (  # they fill the table of NumPy's functions
    arrangements,
    assignment,
    composites,
    einsum,
    indexing,
    signals,
)
from .tracing.captures import same_values
from .tracing.control import (
    ExternalCall,
    constant_like,
    for_each_entry,
    for_loop,
    is_in_solve,
    scatter,
    when,
    while_loop,
)
from .tracing.indexing import take
from .tracing.numpy_api import floats, implements, lifted
from .tracing.primitives import (
    Primitive,
    ResultSpec,
    describe_place,
    like_first,
    over_stacks,
    primitive,
    users_stack_level,
)
from .tracing.statistics import log_sum_exp
from .tracing.tracer import DottingArray, Tracer, Untraceable, trace_of
from .tracing.validation import Recording, checked, floating, protected, record
