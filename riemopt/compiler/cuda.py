"""Triton builds a kernel's binary, and CuPy launches it on the caller's stream."""

import functools
import hashlib
import importlib.util
import linecache
import re
import struct
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import CPU, Array, Shape, namespace
from .emitter import Source, Unsupported

LEAST_CAPABILITY = 80
"""Triton supports NVIDIA GPUs from compute capability 8.0."""

_STRUCT_CODES = {"fp32": "f4x", "fp64": "d", "u1": "?7x", "u64": "Q"}
"""How a number fills a parameter's 8 bytes. Other integers are the low bytes of a "q"."""

_VECTOR_PROMISES = re.compile(
    r"(?:(?:nuw|nsw|exact|disjoint|samesign|nneg) )+(?=(?:\w+ )?<\d+ x i)"
)
_compiler_lock = threading.Lock()


def define(source: Source) -> Callable[..., None]:
    """The kernel as a Python function, whose text Triton can find with `inspect`."""
    import triton.language as tl
    from triton.language.extra import libdevice

    name = f"<riemopt kernel {hashlib.sha256(source.text.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = (len(source.text), None, source.text.splitlines(True), name)
    scope: dict[str, Any] = {"__name__": __name__, "tl": tl, "libdevice": libdevice}
    exec(compile(source.text, name, "exec"), scope)
    return scope["kernel"]


def compile_source(source: Source, capability: int) -> Any:
    """Triton's compiled kernel, from its disk cache if it is there. Needs no GPU."""
    import triton
    from triton.backends.compiler import GPUTarget

    hints = {
        (i,): [["tt.divisibility", 16]]
        for i, name in enumerate(source.types)
        if name in source.aligned
    }
    program = triton.compiler.ASTSource(triton.jit(define(source)), source.types, {}, hints)
    options = {"num_warps": source.warps, "num_stages": 1, "maxnreg": 255, "enable_fp_fusion": True}
    with _compiler_lock, triton.knobs.runtime.scope():
        triton.knobs.runtime.add_stages_inspection_hook = _drop_vector_promises
        return triton.compile(program, target=GPUTarget("cuda", capability, 32), options=options)


def _drop_vector_promises(_: object = None, stages: Any = None, *__: object) -> tuple[str, str]:
    """Triton's hook into its stages. Newer versions also call it bare, for their cache's key.

    LLVM's SLP vectorizer pads index arithmetic with lanes that break the promise of no overflow.
    The PTX back end then lets such a lane spill into its neighbour, which gives wrong indices.
    """
    if stages is not None:
        lower = stages["llir"]
        stages["llir"] = lambda *arguments: _VECTOR_PROMISES.sub("", lower(*arguments))
    return _VECTOR_PROMISES.pattern, ""


class Target:
    """A GPU that kernels are built for."""

    def __init__(self, device: int) -> None:
        self.device, self._cupy = device, namespace(device)

    def address(self, a: Array) -> int:
        return a.data.ptr

    def allocate(self, size: int) -> Any:
        """Memory from CuPy's pool, whose address is `.ptr`."""
        return self._cupy.cuda.alloc(size)

    def view(self, memory: Any, address: int, shape: Shape, dtype: np.dtype) -> Array:
        return self._cupy.ndarray(shape, dtype, memory + (address - memory.ptr))

    def build(self, source: Source) -> Callable[..., None]:
        """A function of the number of programs and the kernel's parameters, which launches it."""
        gpu = self._cupy.cuda.Device(self.device)
        try:
            built = compile_source(source, int(gpu.compute_capability))
        except RuntimeError as error:  # as 3.6 does for a few loops
            raise Unsupported(f"Triton cannot build it: {error}") from error
        shared = built.metadata.shared
        if shared > gpu.attributes["MaxSharedMemoryPerBlockOptin"]:
            raise Unsupported(f"it needs {shared} bytes of shared memory, more than the GPU has")
        module = self._cupy.RawModule(path=built.metadata_group["kernel.cubin"])
        kernel = module.get_function("kernel")
        kernel.max_dynamic_shared_size_bytes = shared
        return _Launcher(self._cupy.cuda, self.device, kernel.kernel, source, shared).launch


class _Launcher(threading.local):
    """Calls `cuLaunchKernel` with parameters packed in one step, several times faster than a
    `RawKernel` converts them one by one. Each thread has its own buffer."""

    def __init__(self, cuda: Any, device: int, function: Any, source: Source, shared: int) -> None:
        cuda.runtime.setDevice(device)  # a new thread has no CUDA context until then
        self._cuda, self._device, self._function = cuda, device, function
        self._block = (32 * source.warps, 1, 1, shared)
        codes = [_STRUCT_CODES.get(kind, "q") for kind in source.types.values()]
        self._pack = struct.Struct("<" + "".join(codes)).pack_into
        # Triton appends two pointers to scratch memory, which our kernels never read.
        self._slots: Array = np.zeros(len(codes) + 2, np.uint64)
        self._pointers = self._slots.ctypes.data + 8 * np.arange(len(self._slots), dtype=np.uint64)
        self._parameters = self._pointers.ctypes.data

    def launch(self, programs: int, *words: Any) -> None:
        self._pack(self._slots, 0, *words)
        stream = self._cuda.get_current_stream(self._device).ptr
        self._cuda.driver.launchKernel(
            self._function.ptr, programs, 1, 1, *self._block, stream, self._parameters, 0
        )


@functools.cache
def obstacle(device: int) -> str | None:
    """Why no kernel can be built for this device, if none can."""
    if device == CPU:
        return "the arrays are on the CPU, and kernels are for the GPU"
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    if int(namespace(device).cuda.Device(device).compute_capability) < LEAST_CAPABILITY:
        return "the GPU's compute capability is below 8.0"
    return None


@functools.cache
def target(device: int) -> Target:
    if reason := obstacle(device):
        raise Unsupported(reason)
    return Target(device)
