"""`@jit`: a function becomes one kernel where it can, and runs as it stands where it cannot."""

import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np

from ..._core.trees import Tree, flatten, unflatten
from ..backends import choice
from ..backends.base import Backend, Unsupported
from ..ir.graph import Graph
from ..tracing.tracer import Trace, Tracer, Untraceable
from . import kernel_cache
from .kernel import Kernel
from .packing import Arguments, Form, Packed, Results, unpacked
from .policy import Workload, announced, compiles, compiling, wanted

Function = TypeVar("Function", bound=Callable[..., Any])


def jit(function: Function) -> Function:
    """Mark a function of trees as worth compiling.

    Arrays, NumPy scalars and tables are the kernel's arguments. Every other leaf must be hashable,
    and each value of it gets a kernel of its own. If there can be no kernel, the function runs
    as Python, and each `jit` function that it calls is compiled on its own.
    """

    @functools.wraps(function)
    def dispatch(*arguments: Any) -> Any:
        return unpacked(call_jit(function, *arguments))

    return cast(Function, dispatch)


def call_jit(function: Callable[..., Tree], *arguments: Any) -> Tree | Results:
    """What a `jit` function does, except that a kernel's tuple of results stays packed."""
    if wanted() is not False:
        try:
            return run_as_kernel(function, *arguments)
        except Unsupported:
            pass
    return function(*[a.tree if isinstance(a, Packed) else a for a in arguments])


def packed(tree: tuple) -> Tree | Packed:
    """For an argument that many calls of `jit` functions will get."""
    if wanted() is not False:
        with contextlib.suppress(Unsupported):
            return Arguments(tree)
    return tree


def run_as_kernel(function: Callable[..., Tree], *arguments: Any) -> Tree | Results:
    """`function(*arguments)` in one launch, or `Unsupported` with the reason why not."""
    given = Arguments(arguments)
    if not compiles(Workload(given.device, given.members)):
        raise Unsupported("the batch is small")
    return kernel_for(function, given)(given)[0]


def kernel_for(function: Callable[..., Tree], arguments: Packed) -> Kernel:
    key = (function, arguments.form.plain, choice.kernel_backend(arguments.device))
    if (kernel := kernel_cache.find(key)) is None:
        kernel_cache.keep(key, kernel := _build(*key))
    if isinstance(kernel, str):
        raise Unsupported(kernel)
    return kernel


def _build(function: Callable, form: Form, backend: Backend) -> Kernel | str:
    """The kernel, or the reason why there is none."""
    try:
        with announced():
            graph, results = _trace(function, form.skeleton, form.signature, backend)
            return Kernel(graph, form.signature, results, backend)
    except (Unsupported, Untraceable) as reason:
        return str(reason)
    except RecursionError:
        return "its operations are nested too deeply"


def trace_function(function: Callable[..., Tree], arguments: tuple) -> tuple[Graph, Hashable]:
    """The graph of a call on tracers, as a function of its own, and its results' skeleton."""
    values: list[Tracer] = []
    skeleton = flatten(arguments, values)
    kinds = [a.node.op if a.node.op in ("number", "table") else "array" for a in values]
    signature = [(kind, a.shape, a.dtype) for kind, a in zip(kinds, values)]
    return _trace(function, skeleton, signature, values[0].recorder.backend)


def _trace(
    function: Callable, skeleton: Hashable, signature: Any, backend: Any
) -> tuple[Graph, Any]:
    trace = Trace(backend=backend)
    arguments = unflatten(skeleton, iter([trace.argument(*entry) for entry in signature]))
    outputs: list[Tracer] = []
    with compiling(False), np.errstate(all="ignore"):
        results = flatten((function(*arguments),), outputs)
    graph = trace.finish(outputs)
    return graph.pruned(graph.outputs), results
