"""Triton builds a kernel's binary, and CuPy launches it on the caller's stream."""

import contextlib
import math
import re
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...._core.arrays import Array, namespace, to_device
from ...ir.graph import Graph, Node
from ..base import Launch, Unsupported
from ..numpy import CuPyBackend
from . import build_process
from .emitter import Source
from .layouts import layouts_for
from .threads import fits_a_thread

LEAST_CAPABILITY = 80
"""Triton supports NVIDIA GPUs from compute capability 8.0."""

_CUDA_13_FROM = {"3.6": math.inf, "3.7": 100, "3.8": 100, "3.9": 90}
"""The Triton releases that kernels can use, and the compute capability from which each assembles
with CUDA 13. Earlier ones lack a hook that guards against wrong indices. Later ones are untested,
and may pass a kernel other hidden parameters."""

_STRUCT_CODES = {"fp32": "f4x", "fp64": "d", "u1": "?7x", "u64": "Q"}
"""How a number fills a parameter's 8 bytes. Other integers are the low bytes of a "q"."""


def compile_source(source: Source, capability: int) -> build_process.Binary:
    """The binary for GPUs of this compute capability. Needs no GPU."""
    try:
        return build_process.build(
            source.text, source.types, source.aligned, source.warps, capability
        )
    except build_process.BuildError as error:
        raise Unsupported(f"Triton cannot build it: {error}") from None


class TritonBackend(CuPyBackend):
    algorithms = ("masks", "products", "elimination")
    round_lengths = (1024, 1024)

    def has_scalar_registers(self, nodes: Sequence[Node]) -> bool:
        return fits_a_thread(nodes)

    def compile(self, graph: Graph, signature: Sequence[tuple]) -> Launch:
        """In the first layout that can be built."""
        (*layouts, last), real = layouts_for(graph)
        for layout in layouts:
            with contextlib.suppress(Unsupported):
                return self._launch_of(layout(real).source(real, signature))
        return self._launch_of(last(real).source(real, signature))

    def _launch_of(self, source: Source) -> Launch:
        launch, constants = (
            self.build(source),
            [to_device(a, self.device) for a in source.constants],
        )
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in source.scratch]
        addresses, most = list(map(self.address, constants)), source.most_programs or 2**31 - 1

        def run(words: list, results: list[int], members: int, _held: list = constants) -> None:
            # Scratch goes back to the pool at once: only later work on this stream can get it.
            scratch = [self.allocate(size * members) for size in sizes]
            programs = min(-(-members // source.members_per_program), most)
            launch(programs, *words, *addresses, *results, *[a.ptr for a in scratch], members)

        return run

    def build(self, source: Source) -> Callable[..., None]:
        """A function of the number of programs and the kernel's parameters, which launches it."""
        gpu = self._cupy.cuda.Device(self.device)
        binary = compile_source(source, int(gpu.compute_capability))
        shared = binary.metadata["shared"]
        if shared > gpu.attributes["MaxSharedMemoryPerBlockOptin"]:
            raise Unsupported(f"it needs {shared} bytes of shared memory, more than the GPU has")
        try:
            module = self._cupy.RawModule(path=binary.files["kernel.cubin"])
            kernel = module.get_function("kernel")
            kernel.max_dynamic_shared_size_bytes = shared
        except Exception as error:
            raise Unsupported(f"CuPy cannot load it: {build_process.summary(error)}") from None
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


def obstacle(device: int) -> str | None:
    """Why no kernel can be built for this device, if none can."""
    try:
        import triton

        version = triton.__version__
    except ModuleNotFoundError:
        return "Triton is not installed"
    except Exception as error:
        return f"Triton cannot be imported: {build_process.summary(error)}"
    cuda = namespace(device).cuda
    capability = int(cuda.Device(device).compute_capability)
    return version_obstacle(version, capability, cuda.runtime.driverGetVersion())


def version_obstacle(triton: str, capability: int, driver: int) -> str | None:
    """Why this Triton, GPU and driver do not go together. A driver for CUDA 12.8 is 12080."""
    if capability < LEAST_CAPABILITY:
        return "the GPU's compute capability is below 8.0"
    release = ".".join(re.findall(r"\d+", triton)[:2])
    if release not in _CUDA_13_FROM:
        return f"Triton is version {triton}, and kernels need one of {', '.join(_CUDA_13_FROM)}"
    needed = 13 if capability >= _CUDA_13_FROM[release] else 12
    if driver // 1000 < needed:
        return (
            f"Triton {triton} builds CUDA {needed} binaries for this GPU, which its driver cannot "
            "load; update the driver" + ", or install Triton 3.6" * (needed == 13)
        )
    return None
