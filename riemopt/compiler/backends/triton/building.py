"""Which graphs Triton builds, and with which of its versions."""

import importlib.metadata
import math
import re
import struct
from collections.abc import Callable, Sequence

from ...ir.graph import Graph
from ...passes.complexes import in_real_arithmetic
from ..base import Unsupported, product_sides
from . import build_process
from .dots import WHOLE_PRODUCTS_FROM
from .emitter import Source
from .tiles import Tiles, padded_entries

_LEAST_PRODUCTS, _LEAST_SIDE, _MOST_PADDING, _MOST_ENTRIES, _MOST_NODES = 3, 8, 2, 64 * 64, 1500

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
    """Tiles run about twice as fast as loops, and take seconds longer to build. They pay for a
    short program of several products, whose sides fill tensor cores with little padding."""
    nodes, products = graph.walk(), [sides for sides in product_sides(graph) if min(sides) > 1]
    return (
        len(products) >= _LEAST_PRODUCTS
        and len(nodes) <= _MOST_NODES
        and all(len(sides) == 3 and min(sides) >= _LEAST_SIDE for sides in products)
        and sum(map(padded_entries, products)) <= _MOST_PADDING * sum(map(math.prod, products))
        and all(len(a.shape) <= 2 and padded_entries(a.shape) <= _MOST_ENTRIES for a in nodes)
        and not any(node.op in ("each", "add_at", "concatenate") for node in nodes)
    )


def source_of(graph: Graph, signature: Sequence[tuple]) -> Source:
    real = in_real_arithmetic(graph, WHOLE_PRODUCTS_FROM)
    return Tiles(real).source(real, signature)


def packer(source: Source) -> Callable[..., bytes]:
    """Triton appends two pointers to scratch memory, which our kernels never read."""
    codes = [_STRUCT_CODES.get(kind, "q") for kind in source.types.values()]
    return struct.Struct("<" + "".join(codes) + "16x").pack


def serves(capability: int, driver: int) -> bool:
    """Whether Triton is installed, and fits this GPU. A driver for CUDA 12.8 is 12080."""
    try:
        release = ".".join(re.findall(r"\d+", importlib.metadata.version("triton"))[:2])
    except importlib.metadata.PackageNotFoundError:
        return False
    if capability < LEAST_CAPABILITY or release not in _CUDA_13_FROM:
        return False
    return driver // 1000 >= (13 if capability >= _CUDA_13_FROM[release] else 12)
