"""Runs a function of a batch on the CPU: as kernels if that pays, and else a chunk at a time."""

import contextlib
import time
from collections.abc import Callable, Hashable, Sequence

from ..._core.arrays import CPU
from ..._core.chunks import in_chunks, members_in_cache
from ..._core.trees import Tree, count_of, leaves
from ..backends.base import Unsupported
from .jit import run_as_kernel
from .packing import unpacked
from .policy import Workload, compiles, compiling, note_uncompiled, wanted


def run_on_cpu(
    function: Callable[..., Tree],
    settings: Sequence[Hashable],
    trees: Sequence[Tree],
    after_kernel: Callable[[], None] = lambda: None,
) -> Tree:
    """`function(*settings, *trees)`."""
    members, arrays = count_of(trees[0]), leaves(tuple(trees))
    kind = (function, *settings, *[(a.shape[1:], a.dtype) for a in arrays])
    job, began = Workload(CPU, members, sum(a.nbytes for a in arrays), kind), time.perf_counter()
    with compiling(kernels := compiles(job)):
        if kernels:
            with contextlib.suppress(Unsupported):
                result = unpacked(run_as_kernel(function, *settings, *trees))
                after_kernel()
                return result
        size = members_in_cache(sum(a[:1].nbytes for a in leaves(trees[0])))
        result = in_chunks(lambda *parts: function(*settings, *parts), trees, size)
    if not kernels and wanted() is None:
        note_uncompiled(job, time.perf_counter() - began, is_map=True)
    return result
