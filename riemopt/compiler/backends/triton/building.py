"""Which graphs Triton builds, and with which of its versions."""

import importlib.metadata
import math
import re
import struct
from collections.abc import Callable, Sequence

from ...ir.graph import Graph
from ...passes.complexes import in_real_arithmetic
from ..base import Unsupported
from . import build_process
from .dots import WHOLE_PRODUCTS_FROM
from .emitter import Source
from .tiles import Tiles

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


def suits(graph: Graph) -> bool:
    return False


def source_of(graph: Graph, signature: Sequence[tuple]) -> Source:
    real = in_real_arithmetic(graph, WHOLE_PRODUCTS_FROM)
    return Tiles(real).source(real, signature)


def packer(source: Source) -> Callable[..., bytes]:
    """Triton appends two pointers to scratch memory, which our kernels never read."""
    codes = [_STRUCT_CODES.get(kind, "q") for kind in source.types.values()]
    return struct.Struct("<" + "".join(codes) + "16x").pack


def obstacle(capability: int, driver: int) -> bool:
    """Whether Triton is missing, or cannot serve this GPU. A driver for CUDA 12.8 is 12080."""
    try:
        release = ".".join(re.findall(r"\d+", importlib.metadata.version("triton"))[:2])
    except importlib.metadata.PackageNotFoundError:
        return True
    if capability < LEAST_CAPABILITY or release not in _CUDA_13_FROM:
        return True
    return driver // 1000 < (13 if capability >= _CUDA_13_FROM[release] else 12)
