"""Triton builds a kernel's binary, and CuPy launches it on the caller's stream."""

import functools
import hashlib
import importlib.util
import linecache
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays import CPU, Array, namespace
from .emitter import Source, Unsupported

LEAST_CAPABILITY = 80
"""Triton supports NVIDIA GPUs from compute capability 8.0."""

_SCRATCH = (np.uint64(0), np.uint64(0))  # Triton appends two pointers, which our kernels never read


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
    options = {"num_warps": source.warps, "num_stages": 1}
    return triton.compile(program, target=GPUTarget("cuda", capability, 32), options=options)


class Target:
    """A GPU that kernels are built for."""

    def __init__(self, device: int) -> None:
        self.device = device

    def address(self, a: Array) -> int:
        return a.data.ptr

    def build(self, source: Source) -> Callable[[int, tuple], None]:
        """A function that launches this many programs on these arguments."""
        cupy = namespace(self.device)
        gpu = cupy.cuda.Device(self.device)
        built = compile_source(source, int(gpu.compute_capability))
        shared = built.metadata.shared
        if shared > gpu.attributes["MaxSharedMemoryPerBlockOptin"]:
            raise Unsupported(f"it needs {shared} bytes of shared memory, more than the GPU has")
        module = cupy.RawModule(path=built.metadata_group["kernel.cubin"])
        kernel = module.get_function("kernel")
        kernel.max_dynamic_shared_size_bytes = shared
        threads = (32 * source.warps,)
        return lambda programs, arguments: kernel(
            (programs,), threads, arguments + _SCRATCH, shared_mem=shared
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
