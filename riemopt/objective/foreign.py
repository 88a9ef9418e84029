"""Costs written in PyTorch or JAX, as batched callbacks that share memory through DLPack."""

import abc
import contextlib
import functools
import hashlib
import os
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._core.arrays import CPU, Array, device_of, epsilon, is_dense, namespace, own_array
from .._core.trees import Tree, count_of, leaves, map_leaves
from ..compiler import users_stack_level
from ..manifolds import Manifold
from .programs import TracingWarning

Function = Callable[..., Any]

_OUT_OF_MEMORY = re.compile(
    "out of memory|not enough memory|can't allocate memory|RESOURCE_EXHAUSTED|_ALLOC_FAILED",
    re.IGNORECASE,
)
_UNBATCHABLE = re.compile("control flow|dynamic shape|[Bb]atching rule|vmap: inplace")
"""Not `item`, which in a loop would silently cut the gradient."""

_XLA_ALIGNMENT = 16
_KEPT_PROGRAMS = 24


class Bridge(abc.ABC):
    """A problem's callbacks for a batch, from a cost of one member."""

    def __init__(self, manifold: Manifold, cost: Function, shared: int = 0) -> None:
        """The last `shared` arguments of each call have no batch axis."""
        if not callable(cost):
            raise TypeError(f"cost is a {type(cost).__name__}; expected a function")
        self.manifold, self._cost, self._shared = manifold, cost, shared

    def __reduce__(self) -> tuple:
        return type(self), (self.manifold, self._cost, self._shared)

    def cost(self, *arrays: Tree) -> Array:
        return self._call(self._value, arrays)

    def egrad(self, *arrays: Tree) -> Tree:
        return self._call(self._egrad, arrays)

    def ehess(self, *arrays: Tree) -> Tree:
        return self._call(self._ehess, arrays)

    def grad(self, x: Tree, *data: Array) -> Tree:
        """For a point that is the factors of a matrix, where `egrad` is by those factors."""
        m = self.manifold
        return m._gradient(x, m._egrad_from_parts(x, self.egrad(x, *data)))[0]

    def _value(self, x: Any, *data: Any) -> Any:
        return self._cost(x, *data)

    def _egrad(self, x: Any, *data: Any) -> Any:
        return self._gradient(self._value)(x, *data)

    def _ehess(self, x: Any, v: Any, *data: Any) -> Any:
        def slope(y: Any) -> Any:
            pairs = zip(leaves(self._egrad(y, *data)), leaves(v))
            return sum((g.conj() * step).real.sum() for g, step in pairs)

        return self._gradient(slope)(x)

    def _call(self, function: Function, arrays: tuple) -> Tree:
        x, members, split = arrays[0], count_of(arrays[0]), len(arrays) - self._shared
        with _raising_memory_errors(device_of(x)), self._precise(x):
            shared = [self._foreign(a) if is_dense(a) else a for a in arrays[split:]]
            bound = functools.wraps(function)(lambda *own: function(*own, *shared))
            answer = self._map(bound, self._converted(arrays[:split]))
            return map_leaves(lambda a: own_array(a)[:members], answer)

    def _converted(self, tree: Any) -> Any:
        """As plain tuples, which both libraries look into."""
        if isinstance(tree, tuple):
            return tuple(map(self._converted, tree))
        return self._foreign(self._padded(tree))

    def _padded(self, a: Array) -> Array:
        """A batch, perhaps with spare members at its end."""
        return a

    @abc.abstractmethod
    def _gradient(self, function: Function) -> Function:
        """With respect to the first argument, as ∂/∂Re + i ∂/∂Im."""

    @abc.abstractmethod
    def _map(self, function: Function, batches: tuple) -> Any:
        """A function of one member, applied to each."""

    @abc.abstractmethod
    def _foreign(self, a: Array) -> Any:
        """As the library's array."""

    @abc.abstractmethod
    def _precise(self, x: Array) -> contextlib.AbstractContextManager:
        """The context in which the library works with all the digits of x."""


@contextlib.contextmanager
def _raising_memory_errors(device: int) -> Iterator[None]:
    """The driver halves a shard on `MemoryError`. Both libraries raise others, of several types."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if not _OUT_OF_MEMORY.search(str(error)):
            raise
        if device != CPU:  # no other library can use what CuPy keeps in reserve
            namespace(device).get_default_memory_pool().free_all_blocks()
        raise MemoryError(str(error)) from error


def _exportable(a: Array, alignment: int = 1) -> Array:
    """`a`, or a copy if DLPack or the other library would refuse its layout."""
    on_host = isinstance(a, np.ndarray)
    plain = a.flags.c_contiguous and (not on_host or a.flags.writeable)
    address = a.ctypes.data if on_host else a.data.ptr
    return a if plain and address % alignment == 0 else a.copy(order="C")


class TorchBridge(Bridge):
    def __init__(self, manifold: Manifold, cost: Function, shared: int = 0) -> None:
        import torch

        super().__init__(manifold, cost, shared)
        self._torch = torch
        self._is_looped, self._has_hessian = False, True

    def _gradient(self, function: Function) -> Function:
        return self._torch.func.grad(function)

    def _map(self, function: Function, batches: tuple) -> Any:
        """`vmap` refuses branches on values, and some operations."""
        refusal = None
        if not self._is_looped:
            try:
                return self._torch.func.vmap(function)(*batches)
            except RuntimeError as error:
                if not _UNBATCHABLE.search(str(error)):
                    raise
                refusal = str(error).split(". ")[0]
        members = range(len(leaves(batches)[0]))
        answers = [function(*map_leaves(lambda a, i=i: a[i], batches)) for i in members]
        if refusal:
            self._is_looped = True
            warnings.warn(
                f"PyTorch cannot batch the cost ({refusal}). It is called member by member "
                "instead, which is slow. Use torch.where in place of a branch",
                TracingWarning,
                stacklevel=users_stack_level(),
            )
        return map_leaves(lambda *parts: self._torch.stack(parts), *answers)

    def _ehess(self, x: Any, v: Any, *data: Any) -> Any:
        """From central differences where PyTorch has no second derivative, as for `cdist`."""
        if self._has_hessian:
            try:
                return super()._ehess(x, v, *data)
            except NotImplementedError:
                self._has_hessian = False
        size, length = (sum((abs(a) ** 2).sum() for a in leaves(t)) ** 0.5 for t in (x, v))
        step = self._torch.finfo(size.dtype).eps ** (1 / 3) * size.where(size > 0, 1)
        step = step / length.where(length > 0, 1)
        ahead, behind = (
            self._egrad(map_leaves(lambda a, b, t=t: a + t * b, x, v), *data) for t in (step, -step)
        )
        return map_leaves(lambda a, b: (a - b) / (2 * step), ahead, behind)

    def _foreign(self, a: Array) -> Any:
        return self._torch.from_dlpack(_exportable(a))

    def _precise(self, x: Array) -> contextlib.AbstractContextManager:
        return self._torch.no_grad()  # of closed-over parameters; `torch.func.grad` ignores it


class JaxBridge(Bridge):
    """`jax.jit` alone would keep the closed-over values of its first call.

    So functions are traced again, and XLA compiles only if the program is a new one. Closed-over
    arrays are arguments of the program, and Python numbers are part of it.
    """

    def __init__(self, manifold: Manifold, cost: Function, shared: int = 0) -> None:
        # Or XLA takes 75% of a GPU when it starts, and leaves little for riemopt's own arrays.
        if not {"XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"} & os.environ.keys():
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        import jax

        super().__init__(manifold, cost, shared)
        self._jax = jax
        self._programs: dict[bytes, Function] = {}
        self._traces: dict[tuple, Function] | None = None

    def frozen(self) -> "JaxBridge":
        """A bridge with the same compiled programs, which traces each function only once."""
        twin = JaxBridge(self.manifold, self._cost, self._shared)
        twin._programs, twin._traces = self._programs, {}
        return twin

    def _gradient(self, function: Function) -> Function:
        gradient = self._jax.grad(function)
        return lambda *arguments: map_leaves(self._jax.numpy.conj, gradient(*arguments))

    def _map(self, function: Function, batches: tuple) -> Any:
        arrays, traces = leaves(batches), {} if self._traces is None else self._traces
        key = (function.__name__, arrays[0].device, *[(a.shape[1:], a.dtype) for a in arrays])
        if key not in traces:
            traces[key] = self._traced(function, batches)
        return traces[key](arrays)

    def _traced(self, function: Function, batches: tuple) -> Function:
        """A compiled function of the batches' leaves, with the present closed-over values."""
        jax = self._jax
        member = map_leaves(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), batches)
        # JAX knows a function by its identity, so it gets a new one.
        trace, answer = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*member)
        jaxpr, structure = trace.jaxpr, jax.tree.structure(answer)
        constants = jax.device_put(trace.consts, leaves(batches)[0].device)

        def run(constants: list, arrays: list) -> Any:
            return structure.unflatten(jax.core.eval_jaxpr(jaxpr, constants, *arrays))

        # Unlike a printed jaxpr, this text has the constants of nested functions too.
        text = jax.jit(run, keep_unused=True).lower(constants, leaves(member)).as_text()
        key = hashlib.sha256(text.encode()).digest()
        program = self._programs.pop(key, None) or jax.jit(jax.vmap(run, in_axes=(None, 0)))
        self._programs[key] = program
        for stale in list(self._programs)[:-_KEPT_PROGRAMS]:
            self._programs.pop(stale, None)
        return functools.partial(program, constants)

    def _padded(self, a: Array) -> Array:
        """JAX compiles for each batch size, so sizes are rounded up to two binary digits."""
        step = 1 << max(0, len(a).bit_length() - 2)
        if spare := -len(a) % step:
            a = namespace(device_of(a)).concatenate([a, a[:spare]])
        return a

    def _foreign(self, a: Array) -> Any:
        return self._jax.numpy.from_dlpack(_exportable(a, _XLA_ALIGNMENT))

    def _precise(self, x: Array) -> contextlib.AbstractContextManager:
        jax, stack = self._jax, contextlib.ExitStack()
        stack.enter_context(jax.default_matmul_precision("highest"))
        stack.enter_context(jax.enable_x64(epsilon(x) < 1e-10 or jax.config.jax_enable_x64))
        return stack
