"""`@jit`: a function becomes one kernel where it can, and runs on arrays where it cannot."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from ..._core.trees import Tree, flatten, unflatten
from ..backends.triton import backend as cuda
from ..backends.triton.emitter import Unsupported
from ..ir.graph import Graph
from ..tracing.tracer import Trace, Tracer, Untraceable
from .kernel import Kernel
from .packing import Arguments, Form, Packed, Results, unpacked

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILE_FROM_MEMBERS = 256
"""Smaller batches run on arrays unless the caller asks, since a kernel takes seconds to build."""


class _Policy(NamedTuple):
    wanted: bool | None
    announce: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext


_policy = contextvars.ContextVar("policy", default=_Policy(None))  # noqa: B039  (immutable)


class compiling:
    """Within `with compiling(True)` or `(False)`, build GPU kernels or none, for any batch size.

    `announce()` is a context that surrounds each build.
    """

    def __init__(self, wanted: bool, announce: Callable[[], Any] = contextlib.nullcontext) -> None:
        self._policy = _Policy(wanted, announce)

    def __enter__(self) -> None:
        self._token = _policy.set(self._policy)

    def __exit__(self, *_: object) -> None:
        _policy.reset(self._token)


def wanted() -> bool | None:
    """What the innermost `compiling` asks for, or None outside of any."""
    return _policy.get().wanted


def compiles(members: int) -> bool:
    """Whether a batch of this size is worth a kernel, if there can be one."""
    choice = _policy.get().wanted
    return members >= (1 if choice else COMPILE_FROM_MEMBERS) and choice is not False


def jit(function: Function) -> Function:
    """Mark a function of trees as worth compiling.

    Arrays, NumPy scalars and tables are the kernel's arguments. Every other leaf must be hashable,
    and each value of it gets a kernel of its own. If there can be no kernel, the function's body
    runs on arrays, and the marked functions that it calls get their chance.
    """

    @functools.wraps(function)
    def dispatch(*arguments: Any) -> Any:
        return unpacked(call_jit(function, *arguments))

    return cast(Function, dispatch)


def call_jit(function: Callable[..., Tree], *arguments: Any) -> Tree | Results:
    """What a marked function does, except that a kernel's tuple of results stays packed."""
    if _policy.get().wanted is not False:
        try:
            return run_as_kernel(function, *arguments)
        except Unsupported:
            pass
    return function(*[a.tree if isinstance(a, Packed) else a for a in arguments])


def packed(tree: tuple) -> Tree | Packed:
    """For an argument that many calls of marked functions will get."""
    if _policy.get().wanted is not False:
        with contextlib.suppress(Unsupported):
            return Arguments(tree)
    return tree


def run_as_kernel(function: Callable[..., Tree], *arguments: Any) -> Tree | Results:
    """`function(*arguments)` in one launch, or `Unsupported` with the reason why not."""
    given = Arguments(arguments)
    if not compiles(given.members):
        raise Unsupported("the batch is small")
    return kernel_for(function, given)(given)[0]


def kernel_for(function: Callable[..., Tree], arguments: Packed) -> Kernel:
    kernel = _build(function, arguments.form.plain, cuda.target(arguments.device))
    if isinstance(kernel, str):
        raise Unsupported(kernel)
    return kernel


@functools.lru_cache(maxsize=1024)
def _build(function: Callable, form: Form, target: cuda.Target) -> Kernel | str:
    """The kernel, or the reason why there is none."""
    try:
        with _policy.get().announce():
            graph, results = _trace(function, form.skeleton, form.signature)
            return Kernel(graph, form.signature, results, target)
    except (Unsupported, Untraceable) as reason:
        return str(reason)
    except RecursionError:
        return "its operations are nested too deeply"


def trace_function(function: Callable[..., Tree], arguments: tuple) -> tuple[Graph, Hashable]:
    """The graph of a call on tracers, as a function of its own, and its results' skeleton."""
    values: list[Tracer] = []
    skeleton = flatten(arguments, values)
    kinds = [a.node.op if a.node.op in ("number", "table") else "array" for a in values]
    return _trace(function, skeleton, [(k, a.shape, a.dtype) for k, a in zip(kinds, values)])


def _trace(function: Callable[..., Tree], skeleton: Hashable, signature: Any) -> tuple[Graph, Any]:
    trace = Trace()
    arguments = unflatten(skeleton, iter([trace.argument(*entry) for entry in signature]))
    outputs: list[Tracer] = []
    with compiling(False), np.errstate(all="ignore"):
        results = flatten((function(*arguments),), outputs)
    graph = trace.finish(outputs)
    return graph.pruned(graph.outputs), results
