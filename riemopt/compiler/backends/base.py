"""The interface of a back end."""

import abc
import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._core.arrays import Array, Shape
from ..ir.graph import Graph

Launch = Callable[[list, list[int], int], None]
"""Runs a kernel on its arguments' words, its results' addresses and a number of members."""


class Unsupported(Exception):
    """There can be no kernel for this call. The message says why."""


class Backend(abc.ABC):
    """A way to run array code on one device, and the choices that suit it."""

    algorithms: tuple[str, ...]
    """The families of algorithms that it can run, the best first. `choose` explains them."""
    chunk_bytes: int
    """Of the points and data that a solve works on at once."""
    round_lengths: tuple[int, int]
    """Iterations before a solve first returns to the driver, and at most."""
    most_eigenvalues = (0, 0)
    """Of a matrix that its kernels diagonalize: alone, where a library soon does better, and within
    a solve, which would otherwise not be one kernel."""
    hears_halts = False
    """Whether its kernels can end a loop early on Ctrl-C or at a time limit."""

    def __init__(self, device: int) -> None:
        self.device = device

    @abc.abstractmethod
    def compile(self, graph: Graph, signature: Sequence[tuple]) -> Launch:
        """A kernel whose arguments have this `(kind, shape, dtype)`. Raises `Unsupported`."""

    def can_take(self, addresses: int) -> bool:
        """Whether a kernel can be launched now, on arrays whose addresses have these bits set."""
        return addresses % 16 == 0

    @abc.abstractmethod
    def address(self, a: Array) -> int: ...

    @abc.abstractmethod
    def allocate(self, size: int) -> Any:
        """So many bytes, whose address is `.ptr`."""

    @abc.abstractmethod
    def view(self, memory: Any, address: int, shape: Shape, dtype: np.dtype) -> Array:
        """An array within allocated memory."""


def loads_wide(shape: Shape, dtype: np.dtype) -> bool:
    """Whether kernels take such an array 16 bytes at a time, for which it must be aligned."""
    return math.prod(shape) * dtype.itemsize % 16 == 0


def product_sides(graph: Graph) -> list[Shape]:
    """For each matrix product, the shape of its result and then its inner side."""
    products = ((g, a) for g in graph.graphs() for a in g.nodes if a.op == "matmul")
    return [(*a.shape, g.nodes[a.args[0]].shape[-1]) for g, a in products]


def check_size(graph: Graph, most_bytes: int, most_multiplications: int) -> None:
    """Raises `Unsupported` for an array or a product beyond these, or an empty array."""
    nodes = graph.walk()
    if not nodes or any(0 in node.shape for node in nodes):
        raise Unsupported("it has empty arrays")
    products = (math.prod(sides[-3:]) > most_multiplications for sides in product_sides(graph))
    if any(products) or max(a.nbytes for a in nodes) > most_bytes:
        raise Unsupported("a member is so large that library calls are as fast")


def summary(error: BaseException) -> str:
    """An error in one short line."""
    first_line = str(error).strip().partition("\n")[0]
    return textwrap.shorten(f"{type(error).__name__}: {first_line}", 160)
