"""A GPU's back end: LLVM or Triton builds a kernel, and CuPy launches it on the caller's stream."""

import contextlib
import ctypes
import functools
import math
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..._core.arrays import to_device
from ..ir.graph import Graph
from ..passes.complexes import in_real_arithmetic
from ..passes.invariants import with_invariants_hoisted
from ..passes.linked_sums import with_linked_sums
from ..runtime.policy import announced
from .base import Launch, Unsupported, check_size, summary
from .llvm.building import Target
from .llvm.entry import Words
from .llvm.gpu import sizing
from .llvm.gpu.entry import COUNTER_BYTES, GpuEntry, Source
from .numpy import CuPyBackend
from .triton import building as triton

_LIBRARY_FROM_MULTIPLICATIONS, _LARGEST_BYTES = 2**24, 2**25
"""A member with a product or an array this large is left to CuPy."""

_BLOCK_RATE, _GPU_RATE, _CALL_SECONDS = 1e11, 2e12, 2e-5
"""The bytes of values a second that one block and a whole GPU go through, and a call of CuPy."""

_MOST_BLOCKS, _MOST_SCRATCH_BYTES = 2**31 - 1, 2**30

Start = Callable[[int, bytes], None]
"""Launches so many blocks of a kernel with these parameters, of 8 bytes each."""


@functools.cache
def ptx_target(capability: int) -> Target:
    """The driver assembles PTX for any later GPU. Barriers for part of a warp came with 7.0."""
    return Target("nvptx64-nvidia-cuda", f"sm_{min(capability, 80)}", "+ptx70")


class CudaBackend(CuPyBackend):
    algorithms = ("products", "elimination")
    round_lengths, most_eigenvalues = (1024, 1024), (8, 48)

    @functools.cached_property
    def chip(self) -> sizing.Chip:
        gpu = self._cupy.cuda.Device(self.device)
        sizes = [gpu.attributes[a] for a in ("MaxSharedMemoryPerBlockOptin", "MultiProcessorCount")]
        return sizing.Chip(int(gpu.compute_capability), *sizes)

    def compile(self, graph: Graph, signature: Sequence[tuple]) -> Launch:
        check_size(graph, _LARGEST_BYTES, _LIBRARY_FROM_MULTIPLICATIONS)
        if self.takes_tiles(graph):
            with contextlib.suppress(Unsupported):
                return self._tiles(graph, signature)
        return self._loops(graph, signature)

    def takes_tiles(self, graph: Graph) -> bool:
        driver = self._cupy.cuda.runtime.driverGetVersion()
        return triton.suits(graph) and triton.serves(self.chip.capability, driver)

    def _tiles(self, graph: Graph, signature: Sequence[tuple]) -> Launch:
        source = triton.source_of(graph, signature)
        start, pack = self.build_tiles(source), triton.packer(source)
        constants = [to_device(a, self.device) for a in source.constants]
        addresses, most = [*map(self.address, constants)], source.most_programs or 2**31 - 1

        def launch(words: list, results: list[int], members: int, _held: list = constants) -> None:
            start(min(members, most), pack(*words, *addresses, *results, members))

        return launch

    def _loops(self, graph: Graph, signature: Sequence[tuple]) -> Launch:
        """The code depends on which arguments the members share, so launches build it."""
        graph = with_invariants_hoisted(with_linked_sums(in_real_arithmetic(graph, math.inf)))
        places, layout = Words(graph, signature), sizing.layout_for(graph, self.chip)

        least = _least_members(graph)
        variants: dict[tuple[int, ...], tuple | str] = {}

        def variant(shared: tuple[int, ...]) -> tuple | str:
            with announced():
                try:
                    source = GpuEntry(layout, self.chip).source(graph, places, shared)
                    start = self.build_loops(source)
                except Unsupported as reason:
                    return str(reason)
            constants, most = [to_device(a, self.device) for a in source.constants], _MOST_BLOCKS
            if source.scratch_bytes:  # then only as many blocks as run at once
                most = self.chip.multiprocessors * sizing.resident_blocks(layout)
                most = max(1, min(most, _MOST_SCRATCH_BYTES // source.scratch_bytes))
            pack = places.packer([*map(self.address, constants)])
            return start, pack, source.members, most, source.scratch_bytes, constants

        def launch(words: list, results: list[int], members: int) -> None:
            shared = (
                places.shared(words) if members > 1 else next(iter(variants), ())
            )  # any will do
            if not variants and members < least:
                raise Unsupported("its members are so few and large that library calls are faster")
            if shared not in variants:
                variants[shared] = variant(shared)
            if isinstance(built := variants[shared], str):
                raise Unsupported(built)
            start, pack, at_once, most, scratch_bytes, _ = built
            blocks = min(-(-members // at_once), most)
            # Scratch goes back to the pool at once: only later work on this stream can get it.
            scratch = scratch_bytes and self.allocate(COUNTER_BYTES + scratch_bytes * blocks)
            if blocks * at_once < members:
                self.clear(scratch, COUNTER_BYTES)
            start(blocks, pack(*words, *results, members, scratch.ptr if scratch_bytes else 0))

        return launch

    def clear(self, memory: Any, size: int) -> None:
        memory.memset_async(0, size)

    def build_loops(self, source: Source) -> Start:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.ptx")
            path.write_bytes(ptx_target(self.chip.capability).code(source.text))
            return self._loaded(str(path), source.threads, source.shared_bytes)

    def build_tiles(self, source: triton.Source) -> Start:
        files, sizes = triton.compile_source(source, self.chip.capability)
        return self._loaded(files["kernel.cubin"], 32 * source.warps, sizes["shared"])

    def _loaded(self, path: str, threads: int, shared_bytes: int) -> Start:
        if shared_bytes > self.chip.shared_bytes:
            raise Unsupported(f"it needs {shared_bytes} bytes of shared memory, more than there is")
        try:
            kernel = self._cupy.RawModule(path=path).get_function("kernel")
            kernel.max_dynamic_shared_size_bytes = shared_bytes
        except Exception as error:
            raise Unsupported(f"CuPy cannot load it: {summary(error)}") from None
        return _Launcher(self._cupy.cuda, self.device, kernel.kernel, threads, shared_bytes).start


def _least_members(graph: Graph) -> float:
    """From which a block for each member beats calls that each have the whole GPU."""
    sizes = _call_sizes(graph)
    return _GPU_RATE * (1 / _BLOCK_RATE - _CALL_SECONDS * (1 + len(sizes)) / (1 + sum(sizes)))


def _call_sizes(graph: Graph, copies: int = 1) -> list[int]:
    """A member's bytes in each call of CuPy that would run the graph."""
    sizes = []
    for node in graph.nodes:
        if node.op in ("loop", "branch", "each"):
            sizes += _call_sizes(node.attr[0], copies * (node.attr[1] if node.op == "each" else 1))
        elif node.shape and node.args:
            sizes.append(copies * node.nbytes)
    return sizes


class _Launcher(threading.local):
    """Calls `cuLaunchKernel` with parameters packed in one step, several times faster than a
    `RawKernel` converts them one by one. Each thread has its own buffer."""

    def __init__(self, cuda: Any, device: int, function: Any, threads: int, shared: int) -> None:
        cuda.runtime.setDevice(device)  # a new thread has no CUDA context until then
        self._cuda, self._device, self._function = cuda, device, function
        self._block, count = (threads, 1, 1, shared), sizing.MOST_WORDS
        self._buffer = ctypes.create_string_buffer(8 * count)
        first = ctypes.addressof(self._buffer)
        self._pointers = (ctypes.c_void_p * count)(*range(first, first + 8 * count, 8))
        self._parameters = ctypes.addressof(self._pointers)

    def start(self, blocks: int, parameters: bytes) -> None:
        self._buffer.raw = parameters
        stream = self._cuda.get_current_stream(self._device).ptr
        self._cuda.driver.launchKernel(
            self._function.ptr, blocks, 1, 1, *self._block, stream, self._parameters, 0
        )
