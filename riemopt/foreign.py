"""Costs written in PyTorch or JAX, as batched callbacks that share memory through DLPack."""

import abc
import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import CPU, Array, device_of, epsilon, is_dense, namespace
from .trees import count_of, leaves, map_leaves

_DLPACK_CUDA = 2


def own_array(value: Any) -> Any:
    """A PyTorch or JAX array as a NumPy or CuPy view of the same memory. Anything else as it is."""
    if is_dense(value) or not hasattr(value, "__dlpack__"):
        return value
    if hasattr(value, "resolve_conj"):
        value = value.detach().resolve_conj().resolve_neg()
    kind, number = value.__dlpack_device__()
    return namespace(number if kind == _DLPACK_CUDA else CPU).from_dlpack(value)


class Bridge(abc.ABC):
    """`cost`, `egrad` and `ehess` for a batch, from a cost of one member."""

    def callbacks(self, cost: Callable[..., Any]) -> list[Callable[..., Array]]:
        if not callable(cost):
            raise TypeError(f"cost is a {type(cost).__name__}; expected a function")

        def product(x: Any, v: Any, *data: Any) -> Any:
            def slope(y: Any) -> Any:
                pairs = zip(leaves(egrad(y, *data)), leaves(v))
                return sum((g.conj() * step).real.sum() for g, step in pairs)

            return self.gradient(slope)(x)

        egrad = self.gradient(cost)
        return [self._on_own_arrays(self.batched(f)) for f in (cost, egrad, product)]

    def _on_own_arrays(self, function: Callable[..., Any]) -> Callable[..., Array]:
        def callback(*arrays: Array) -> Array:
            members = count_of(arrays[0])
            with self.precise(arrays[0]):
                answer = function(*self._converted(arrays))
                return map_leaves(lambda a: own_array(a)[:members], answer)

        return callback

    def _converted(self, tree: Any) -> Any:
        """As plain tuples, which both libraries look into."""
        return tuple(map(self._converted, tree)) if isinstance(tree, tuple) else self.foreign(tree)

    @abc.abstractmethod
    def gradient(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """With respect to the first argument, as ∂/∂Re + i ∂/∂Im."""

    @abc.abstractmethod
    def batched(self, function: Callable[..., Any]) -> Callable[..., Any]: ...

    @abc.abstractmethod
    def foreign(self, a: Array) -> Any:
        """A batch as the library's array, perhaps with spare members at its end."""

    @abc.abstractmethod
    def precise(self, x: Array) -> contextlib.AbstractContextManager:
        """The context in which the library works with all the digits of x."""


def _exportable(a: Array) -> Array:
    plain = a.flags.c_contiguous and (not isinstance(a, np.ndarray) or a.flags.writeable)
    return a if plain else a.copy(order="C")


class TorchBridge(Bridge):
    def gradient(self, function: Callable[..., Any]) -> Callable[..., Any]:
        import torch

        return torch.func.grad(function)

    def batched(self, function: Callable[..., Any]) -> Callable[..., Any]:
        import torch

        return torch.func.vmap(function)

    def foreign(self, a: Array) -> Any:
        import torch

        return torch.from_dlpack(_exportable(a))

    def precise(self, x: Array) -> contextlib.AbstractContextManager:
        import torch

        return torch.no_grad()  # of closed-over parameters; `torch.func.grad` ignores it


class JaxBridge(Bridge):
    def gradient(self, function: Callable[..., Any]) -> Callable[..., Any]:
        import jax

        return lambda *arguments: map_leaves(jax.numpy.conj, jax.grad(function)(*arguments))

    def batched(self, function: Callable[..., Any]) -> Callable[..., Any]:
        import jax

        return jax.jit(jax.vmap(function))

    def foreign(self, a: Array) -> Any:
        """JAX compiles for each batch size, so sizes are rounded up to two binary digits."""
        import jax

        step = 1 << max(0, len(a).bit_length() - 2)
        if spare := -len(a) % step:
            a = namespace(device_of(a)).concatenate([a, a[:spare]])
        return jax.numpy.from_dlpack(_exportable(a))

    def precise(self, x: Array) -> contextlib.AbstractContextManager:
        import jax

        stack = contextlib.ExitStack()
        stack.enter_context(jax.default_matmul_precision("highest"))
        stack.enter_context(jax.enable_x64(epsilon(x) < 1e-10 or jax.config.jax_enable_x64))
        return stack
