"""`@fused`: a function becomes one kernel where it can, and runs on arrays where it cannot."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from ..arrays import Array, device_of
from ..trees import Tree, flatten, unflatten
from . import cuda
from .emitter import Unsupported
from .graph import Graph
from .kernel import Kernel
from .tracer import StandIn, Trace

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILE_FROM_MEMBERS = 256
"""Smaller batches run on arrays unless the caller asks, since a kernel takes seconds to build."""


class Table:
    """A flat array that kernels write to in place. It belongs to no member and never shrinks."""

    def __init__(self, entries: Array) -> None:
        self.entries, self.dtype = entries, entries.dtype


class Opaque:
    """An argument that no kernel can take, such as a Python callback or a sparse matrix."""

    dtype = None

    def __init__(self, value: Any) -> None:
        self.value = value


class _Policy(NamedTuple):
    wanted: bool | None
    announce: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext


_policy = contextvars.ContextVar("policy", default=_Policy(None))  # noqa: B039  (immutable)


@contextlib.contextmanager
def compiling(wanted: bool, announce: Callable[[], Any] = contextlib.nullcontext) -> Iterator[None]:
    """Build kernels, or none, whatever the batch size. `announce()` surrounds each build."""
    token = _policy.set(_Policy(wanted, announce))
    try:
        yield
    finally:
        _policy.reset(token)


def fused(function: Function) -> Function:
    """Mark a function of trees as worth compiling.

    Arrays, NumPy scalars and tables are the kernel's arguments. Every other leaf must be hashable,
    and each value of it gets a kernel of its own. If there can be no kernel, the function's body
    runs on arrays, and the marked functions that it calls get their chance.
    """

    @functools.wraps(function)
    def dispatch(*arguments: Any) -> Any:
        if _policy.get().wanted is not False:
            try:
                return run_as_kernel(function, arguments)
            except Unsupported:
                pass
        return function(*arguments)

    return cast(Function, dispatch)


def run_as_kernel(function: Callable[..., Tree], arguments: tuple) -> Tree:
    """`function(*arguments)` in one launch, or `Unsupported` with the reason why not."""
    values: list[Any] = []
    skeleton = flatten(arguments, values)
    signature: list[Hashable] = []
    members, first = 1, None
    for a in values:
        kind = type(a)
        if kind is StandIn or kind is Opaque:
            raise Unsupported("it calls Python code or multiplies by a sparse matrix")
        shape = getattr(a, "shape", None)
        if shape:
            if shape[0] != 1 or first is None:
                members, first = shape[0], a
            signature.append(("array", shape[1:], a.dtype))
        else:
            signature.append(("table" if kind is Table else "number", (), a.dtype))
    if not members or (_policy.get().wanted is None and members < COMPILE_FROM_MEMBERS):
        raise Unsupported("the batch is small")
    target = cuda.target(device_of(first))
    built = _build(function, skeleton, tuple(signature), target)
    if isinstance(built, str):
        raise Unsupported(built)
    kernel, results = built
    return unflatten(results, iter(kernel(values, members)))[0]


@functools.lru_cache(maxsize=1024)
def _build(
    function: Callable, skeleton: Hashable, signature: tuple, target: cuda.Target
) -> tuple[Kernel, Hashable] | str:
    """The kernel and the skeleton of its results, or the reason why there is none."""
    graph, results = _trace(function, skeleton, signature)
    try:
        return Kernel(graph, signature, target, _policy.get().announce), results
    except Unsupported as reason:
        return str(reason)


def trace_function(function: Callable[..., Tree], arguments: tuple) -> tuple[Graph, Hashable]:
    """The graph of a call on stand-ins, as a function of its own, and its results' skeleton."""
    values: list[StandIn] = []
    skeleton = flatten(arguments, values)
    kinds = [a.node.op if a.node.op in ("number", "table") else "array" for a in values]
    return _trace(function, skeleton, [(k, a.shape, a.dtype) for k, a in zip(kinds, values)])


def _trace(function: Callable[..., Tree], skeleton: Hashable, signature: Any) -> tuple[Graph, Any]:
    trace = Trace()
    arguments = unflatten(skeleton, iter([trace.argument(*entry) for entry in signature]))
    outputs: list[StandIn] = []
    with compiling(False), np.errstate(all="ignore"):
        results = flatten((function(*arguments),), outputs)
    graph = trace.finish(outputs)
    return graph.pruned(graph.outputs), results
