"""Which back end a device gets, and which algorithm a back end gets."""

import functools
import importlib.util

from ..._core.arrays import CPU, Array, Traced, device_of
from .base import Backend, Unsupported
from .numpy import CuPyBackend, NumPyBackend
from .triton import backend as triton

_OF_USERS_CODE = ("symbolic", "masks", "products", "elimination")


@functools.cache
def array_backend(device: int) -> NumPyBackend:
    return NumPyBackend(device) if device == CPU else CuPyBackend(device)


def kernel_backend(device: int) -> Backend:
    """The back end that compiles for this device. Raises `Unsupported` if there is none."""
    if isinstance(found := _found(device), str):
        raise Unsupported(found)
    return found


@functools.cache
def _found(device: int) -> Backend | str:
    if device != CPU:
        return triton.obstacle(device) or triton.TritonBackend(device)
    if not importlib.util.find_spec("llvmlite"):  # it has no wheel for some platforms
        return "llvmlite is not installed"
    from .llvm.backend import LLVMBackend

    return LLVMBackend(device)


def choose(a: Array, *offered: str) -> str:
    """Of these families of algorithms, the best for the back end that works on `a`.

    "lapack" is LAPACK on the host, and "library" any call that NumPy and CuPy have. "products" is
    an iteration of matrix products, "elimination" goes pivot by pivot, "indexing" reads an
    entry at a computed index, and "masks" compares with every index instead. "symbolic" has
    no loop or branch, and so can be differentiated.
    """
    backend = a.trace.backend if isinstance(a, Traced) else array_backend(device_of(a))
    return next(n for n in (backend.algorithms if backend else _OF_USERS_CODE) if n in offered)
