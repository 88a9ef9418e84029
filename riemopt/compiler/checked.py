"""Tracing code that users wrote, where a trace must be shown to mean what the code does."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..arrays import CPU, Array, device_of, epsilon, is_dense, is_sparse, to_device, to_host
from .fusion import compiling
from .graph import Graph
from .interpreter import run_graph
from .packing import Opaque
from .simplify import Simplifier
from .tracer import StandIn, Trace, Untraceable, cast, reshaped

Built = TypeVar("Built")

_REMEMBERED = 512
_checked: dict[Hashable, Any] = {}
_lock = threading.Lock()


class Recording(NamedTuple):
    """One traced call of `function(*own, *shared)`. It returns a tuple of arrays."""

    function: Callable[..., tuple]
    specs: Sequence[tuple]
    """The shape and dtype of each argument that a member has for itself."""
    shared: Sequence[Any]
    graph: Graph
    extras: list[Any]
    """The graph's further arguments: shared arrays, then the arrays and numbers closed over."""

    def arguments(self, device: int) -> list[Any]:
        """The extras as `run_graph` takes them."""
        moved: list[Any] = [
            a if isinstance(a, np.generic) else to_device(a, device) for a in self.extras
        ]
        return [Opaque(a) if is_sparse(a) else a[None] if is_dense(a) else a for a in moved]


class _SparseStandIn:
    """Takes the place of a shared sparse matrix, which can multiply from either side."""

    __array_ufunc__ = None

    def __init__(self, matrix: StandIn) -> None:
        self._matrix, self._trace = matrix, matrix.trace
        self.shape, self.dtype = matrix.shape, matrix.dtype

    @property
    def T(self) -> "_SparseStandIn":
        return _SparseStandIn(self._trace.record("sparse_form", [self._matrix], "transpose"))

    def conj(self) -> "_SparseStandIn":
        return _SparseStandIn(self._trace.record("sparse_form", [self.T._matrix], "adjoint"))

    def __matmul__(self, other: Any) -> StandIn:
        x = self._trace.lift(other)
        if x.ndim not in (1, 2):
            self._trace.refuse(f"it multiplies a sparse matrix by an array of shape {x.shape}")
        dtype = np.promote_types(self.dtype, x.dtype)
        operands = [self._matrix, reshaped(cast(x, dtype), (len(x), x.size // len(x)))]
        product = self._trace.record("sparse_matmul", operands, None, dtype)
        return reshaped(product, (self.shape[0], *x.shape[1:]))

    def __rmatmul__(self, other: Any) -> StandIn:
        return (self.T @ other.T).T

    dot = __matmul__


def record(function: Callable[..., tuple], specs: Sequence[tuple], shared: Sequence) -> Recording:
    """Raises `Untraceable`, or whatever the function raises on stand-ins."""
    trace = Trace(capture=True, symbolic=True)
    own = [trace.argument("array", shape, dtype) for shape, dtype in specs]

    def common(a: Any) -> Any:
        if not is_sparse(a):
            return trace.lift(a) if is_dense(a) else a
        trace.captured.append(a)
        return _SparseStandIn(trace.argument("sparse", a.shape, a.dtype))

    graph = trace.finish(function(*own, *map(common, shared)))
    return Recording(function, specs, shared, graph, trace.captured)


def checked(
    recording: Recording,
    identity: Hashable,
    samples: Callable[[], Iterable[Sequence[Array]]],
    build: Callable[[Graph], Built],
) -> Built:
    """`build(graph)`, which is kept for later recordings of the same graph and `identity`.

    A new graph must come out the same in a second trace, and match a real call on one of the
    `samples` of a member's arguments. Raises `Untraceable` if it does not.
    """
    key = (identity, recording.graph)
    if (built := _checked.get(key)) is not None:
        return built
    again = record(recording.function, recording.specs, recording.shared)
    if again.graph != recording.graph or not all(map(_same, again.extras, recording.extras)):
        raise Untraceable("two calls on the same arguments differ, as they do with random draws")
    trace = Simplifier()
    whole, built = trace.finish(trace.adopt(recording.graph)[1]), build(recording.graph)
    whole = whole.pruned(whole.outputs)
    with compiling(False), np.errstate(all="ignore"):
        conclusive = any(_matches_real_call(recording, whole, own) for own in samples())
    if conclusive:
        with _lock:
            if len(_checked) >= _REMEMBERED:
                del _checked[next(iter(_checked))]
            _checked[key] = built
    return built


def _same(a: Any, b: Any) -> bool:
    return a is b or is_sparse(a) or np.array_equal(to_host(a), to_host(b), equal_nan=True)


def _matches_real_call(recording: Recording, graph: Graph, own: Sequence[Array]) -> bool:
    """Raises on a mismatch. False if NaN or inf left nothing to compare."""
    # Code that closes over NumPy arrays can only be called on the host.
    on_host = any(isinstance(a, np.ndarray) for a in recording.extras)
    device = CPU if on_host else device_of(own[0])
    own = [to_device(a, device) for a in own]
    shared = [to_device(a, device) if hasattr(a, "ndim") else a for a in recording.shared]
    try:
        real = recording.function(*[a.copy()[()] for a in own], *shared)
    except np.linalg.LinAlgError:  # NumPy refuses a bad member, which must not stop the rest
        return False
    except TypeError:  # CuPy lacks some of NumPy's functions, which the trace does not need
        if device == CPU:
            raise
        return _matches_real_call(recording, graph, [to_host(a) for a in own])
    inexact = [
        i
        for i, node in enumerate(graph.nodes)
        if node.dtype.kind in "fc" and node.args and node.op not in ("call", "map", "sparse_form")
    ]
    everything = Graph(graph.nodes, [*graph.outputs, *inexact])
    values = run_graph(everything, *[a[None] for a in own], *recording.arguments(device))
    values = tuple(to_host(a) for a in values)
    # Rounding is relative to the terms that a result is made of, however much they cancel.
    errors = {i: epsilon(a) * _largest_finite(a) for i, a in zip(everything.outputs, values)}
    conclusive = True
    for expected, position, traced in zip(real, graph.outputs, values):
        ancestors = _ancestors(graph, position)
        allowed = 1000 * max(errors.get(i, 0.0) for i in ancestors)
        if any(graph.nodes[i].op in ("call", "map") for i in ancestors):
            allowed *= epsilon(traced) ** -0.25  # two routes to an ill-conditioned answer differ
        expected = np.asarray(to_host(expected))
        if not np.allclose(traced[0], expected, rtol=0, atol=allowed, equal_nan=True):
            raise Untraceable("it gives another result on real arrays than on stand-ins")
        conclusive &= bool(np.isfinite(expected).all())
    return conclusive


def _largest_finite(a: np.ndarray) -> float:
    return float(np.abs(a[np.isfinite(a)]).max(initial=0))


def _ancestors(graph: Graph, position: int) -> set[int]:
    found = {position}
    for i in reversed(range(position + 1)):
        if i in found:
            found.update(graph.nodes[i].args)
    return found
