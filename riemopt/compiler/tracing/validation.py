"""Tracing code that users wrote, where a trace must be shown to mean what the code does."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._core.arrays import CPU, Array, device_of, is_dense, is_sparse, to_device, to_host
from ..ir.graph import Graph
from ..runtime.interpreter import evaluate
from ..runtime.packing import Opaque
from ..runtime.policy import compiling
from .captures import Captures, same_values
from .indexing import add_at, take
from .numpy_api import SparseTracer
from .tracer import Trace, Untraceable

Built = TypeVar("Built")

_REMEMBERED = {False: 512, True: 16}
"""By whether a graph's calls hold objects such as manifolds, which may own large matrices."""

_checked: dict[bool, dict[Hashable, Any]] = {False: {}, True: {}}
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
            a if isinstance(a, np.generic) else to_device(floating(a, self.specs[0][1]), device)
            for a in self.extras
        ]
        return [Opaque(a) if is_sparse(a) else a[None] if is_dense(a) else a for a in moved]


def floating(a: Any, dtype: np.dtype) -> Any:
    """A sparse matrix of integers or booleans in this precision, and anything else as it is.

    Sums of its entries would wrap, and CuPy's sparse matrices hold no integers.
    """
    if not is_sparse(a) or a.dtype.kind in "fc":
        return a
    # SciPy's `astype` would first add up repeated entries, in the narrow dtype.
    return (a * 1.0 if device_of(a) == CPU else a).astype(np.finfo(dtype).dtype)


def record(function: Callable[..., tuple], specs: Sequence[tuple], shared: Sequence) -> Recording:
    """Raises `Untraceable`, or whatever the function raises on tracers."""
    captures = Captures()
    try:
        return _recorded(function, specs, shared, captures)
    except Exception:
        if not captures.locked:
            raise
    finally:
        captures.release()
    return _recorded(function, specs, shared, Captures(copy_all=True))


def _recorded(
    function: Callable, specs: Sequence, shared: Sequence, captures: Captures
) -> Recording:
    trace = Trace(captures, symbolic=True)
    own = [trace.argument("array", shape, dtype) for shape, dtype in specs]

    def common(a: Any) -> Any:
        if is_sparse(a):
            return SparseTracer.of(a, trace, is_shared=True)
        return trace.lift(a, is_shared=True) if is_dense(a) else a

    graph = trace.finish(function(*own, *map(common, shared)))
    return Recording(function, specs, shared, graph, captures.values)


def protected(a: Any) -> Any:
    """A shared array that a user's code cannot change the original through."""
    if isinstance(a, np.ndarray):
        a = a.view()
        a.flags.writeable = False
        return a
    return a.copy() if is_dense(a) or is_sparse(a) else a


def checked(
    recording: Recording,
    identity: Hashable,
    build: Callable[[Graph], Built],
    run: Callable[[Built, list[Any]], Sequence[Array]],
    samples: Callable[[], Sequence[Array]],
) -> Built:
    """`build(graph)`, which is kept for later recordings of the same graph and `identity`.

    A new graph must come out the same in a second trace. What is built from it must match real
    calls: `run(built, arguments)` gives its results for the few members whose own arguments
    `samples()` gives. Raises `Untraceable` otherwise.
    """
    key = (identity, recording.graph)
    for kept in _checked.values():
        if (built := kept.get(key)) is not None:
            return built
    again = record(recording.function, recording.specs, recording.shared)
    if again.graph != recording.graph or not all(map(same_values, again.extras, recording.extras)):
        raise Untraceable("two calls on the same arguments differ, as they do with random draws")
    built = build(recording.graph)
    with compiling(False), np.errstate(all="ignore"):
        comparison = _Comparison(recording, samples())
        answers = to_host(tuple(run(built, comparison.arguments)))
        conclusive = comparison.passes(answers)
    if conclusive:
        settings = (n.attr.settings for n in recording.graph.walk() if n.op == "call")
        holds_objects = any(hasattr(value, "__dict__") for s in settings for _, value in s)
        with _lock:
            kept = _checked[holds_objects]
            if len(kept) >= _REMEMBERED[holds_objects]:
                del kept[next(iter(kept))]
            kept[key] = built
    return built


class _Comparison:
    """Real calls of a recording's function, for some members."""

    def __init__(self, recording: Recording, own: Sequence[Array]) -> None:
        # Code that closes over NumPy arrays can only be called on the host.
        on_host = any(
            not isinstance(a, np.generic) and device_of(a) == CPU for a in recording.extras
        )
        self._recording, self._device = recording, CPU if on_host else device_of(own[0])
        self.own = [to_device(a, self._device) for a in own]
        self._extras = recording.arguments(self._device)
        self.arguments = [*self.own, *self._extras]
        self._shared: dict[int, list[Any]] = {}

    def passes(self, answers: Sequence[np.ndarray]) -> bool:
        """Raises on a mismatch. False if bad members left nothing to compare."""
        graph = self._recording.graph
        # Two routes to an ill-conditioned answer differ, and wholly so for a singular member.
        solves = any(
            node.op == "map" or (node.op == "call" and node.attr.primitive not in (take, add_at))
            for node in graph.nodes
        )
        slack = float(np.finfo(self.own[0].dtype).eps) ** -0.25 if solves else 1
        conclusive = differs = False
        for i in range(len(self.own[0])):
            own, traced = [a[i, ...] for a in self.own], [a[i] for a in answers]
            real = self._call(own, self._device)
            if real and self._device != CPU and not all(np.isfinite(a).all() for a in traced):
                with contextlib.suppress(TypeError):  # CuPy wraps an index that NumPy refuses
                    real = self._call(own, CPU)
            if real is None:
                continue
            if all(map(_agree, traced, real, map(_rounding, real))) or all(
                map(_agree, traced, real, [slack * e for e in self._rounding_of_terms(own)])
            ):
                conclusive |= all(np.isfinite(a).all() for a in real)
            else:
                differs = True
        if differs and not (solves and conclusive):
            raise Untraceable("its recording gives another result than a real call does")
        return conclusive

    def _call(self, own: Sequence[Array], device: int) -> list[np.ndarray] | None:
        """None if it refuses a bad member, which must not stop the rest."""
        if device not in self._shared:
            self._shared[device] = [
                protected(to_device(a, device)) if is_dense(a) or is_sparse(a) else a
                for a in self._recording.shared
            ]
        arguments = [to_device(a, device).copy()[()] for a in own]
        try:
            real = self._recording.function(*arguments, *self._shared[device])
        except (np.linalg.LinAlgError, IndexError):
            return None
        except (ValueError, ArithmeticError):
            if all(np.isfinite(a).all() for a in own):
                raise
            return None
        except TypeError:  # CuPy lacks some of NumPy's functions, which the trace does not need
            if device == CPU:
                raise
            return self._call(own, CPU)
        return [np.asarray(to_host(a)) for a in real]

    def _rounding_of_terms(self, own: Sequence[Array]) -> list[float]:
        """Rounding is relative to the terms that a result is made of, however much they cancel."""
        graph = self._recording.graph
        terms = [
            i
            for i, node in enumerate(graph.nodes)
            if node.dtype.kind in "fc"
            and node.args
            and node.op not in ("call", "map", "sparse_form")
        ]
        values = evaluate(Graph(graph.nodes, terms), [*(a[None] for a in own), *self._extras])
        own_errors = {i: _rounding(to_host(a)) for i, a in zip(terms, values)}
        errors: list[float] = []
        for i, node in enumerate(graph.nodes):
            errors.append(max([own_errors.get(i, 0.0), *(errors[j] for j in node.args)]))
        return [errors[i] for i in graph.outputs]


def _agree(traced: np.ndarray, real: np.ndarray, allowed: float) -> bool:
    """A rewrite may turn inf into NaN."""
    return bool(
        np.where(np.isfinite(real), abs(traced - real) <= allowed, ~np.isfinite(traced)).all()
    )


def _rounding(a: np.ndarray) -> float:
    return min(1000 * float(np.finfo(a.dtype).eps), 0.01) * _largest(a)


def _largest(a: np.ndarray) -> float:
    return float(np.abs(a[np.isfinite(a)]).max(initial=0))
