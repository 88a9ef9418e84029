"""Which back end a device gets, and which algorithm a back end gets."""

import functools
import importlib.util

from ..._core.arrays import CPU, Array, Traced, device_of
from .base import Backend, Unsupported
from .numpy import CuPyBackend, NumPyBackend

_OF_USERS_CODE = ("symbolic", "products", "elimination")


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
    if not importlib.util.find_spec("llvmlite"):  # it has no wheel for some platforms
        return "llvmlite is not installed"
    if device == CPU:
        from .llvm.cpu.backend import LLVMBackend

        return LLVMBackend(device)
    from .cuda import CudaBackend

    backend = CudaBackend(device)
    return backend if backend.chip.capability >= 70 else "the GPU's compute capability is below 7.0"


def choose(a: Array, *offered: str) -> str:
    """Of these families of algorithms, the best for the back end that works on `a`.

    "lapack" is LAPACK on the host, and "library" any call that NumPy and CuPy have. "products" is
    an iteration of matrix products, and "elimination" goes pivot by pivot. "symbolic" has
    no loop or branch, and so can be differentiated.
    """
    backend = a.recorder.backend if isinstance(a, Traced) else array_backend(device_of(a))
    return next(n for n in (backend.algorithms if backend else _OF_USERS_CODE) if n in offered)
