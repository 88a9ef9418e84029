"""Functions that a user's trace records as one step, with a derivative of their own.

Their loops are never differentiated. A kernel spells them out, and the interpreter calls them.
"""

import inspect
import itertools
import linecache
import math
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import Array, Shape
from ..._core.trees import leaves, rebuilt
from ..ir.graph import Graph
from .tracer import Trace, Tracer, reshaped, trace_of

_LIBRARY = str(Path(__file__).parents[2] / "_")[:-1]

ResultSpec = tuple[Shape, np.dtype]


class Place(str):
    """Where in the user's code a step was taken. All are equal, so that none tells graphs apart."""

    def __eq__(self, other: object) -> bool:
        return True

    def __hash__(self) -> int:
        return 0


def describe_place(frames: Sequence[tuple[str, int | None]]) -> str:
    """The innermost of these files and lines that is the user's, as " at file:line (text)"."""
    outside = [frame for frame in frames if not frame[0].startswith(_LIBRARY)]
    own = [frame for frame in outside if "site-packages" not in frame[0]] or outside
    if not own:
        return ""
    file, line = own[-1]
    return f" at {file}:{line} ({linecache.getline(file, line or 0).strip()})"


def _stack() -> list[tuple[str, int | None]]:
    """Files and lines, from this function's own outwards."""
    frames = traceback.walk_stack(inspect.currentframe())
    return [(frame.f_code.co_filename, line) for frame, line in frames]


def users_stack_level() -> int:
    """The `stacklevel` at which the caller's warning names the line that called the library."""
    files = [file for file, _ in _stack()[2:]]
    return 1 + len(list(itertools.takewhile(lambda file: file.startswith(_LIBRARY), files)))


def _present_place() -> Place:
    return Place(describe_place(_stack()[::-1]))


class Call(NamedTuple):
    """The `attr` of a `call` node."""

    primitive: "Primitive"
    settings: tuple[tuple[str, Any], ...]
    place: Place

    def run(self, operands: Sequence[Array]) -> tuple[Array, ...]:
        results = self.primitive.function(*operands, **dict(self.settings))
        return results if isinstance(results, tuple) else (results,)


class Primitive:
    """`function(*arrays, **settings)`, for arrays with one batch axis or one member's tracers.

    `results(*tracers, **settings)` lists the shape and dtype of each result.
    """

    def __init__(
        self, function: Callable[..., Any], results: Callable[..., list[ResultSpec]]
    ) -> None:
        self.function, self._results = function, results

    def reverse(self, *_: object, **__: object) -> Array:
        raise NotImplementedError(self.function.__name__)

    def reversed_by(self, rule: Callable[..., Array]) -> None:
        """`rule(i, cotangents, results, *operands, **settings)` is operand i's cotangent, or None.

        A result that nothing depends on has None for its cotangent. The rule raises
        `NotImplementedError` with the name of what it cannot differentiate.
        """
        self.reverse = rule  # type: ignore[method-assign]

    def __call__(self, *operands: Array, **settings: Any) -> Any:
        first = operands[0]
        if not (isinstance(first, Tracer) and first.recorder.symbolic):
            return self.function(*operands, **settings)
        operands = tuple(map(first.recorder.lift, operands))
        call = Call(self, tuple(settings.items()), _present_place())
        results = _recorded("call", call, operands, self._results(*operands, **settings))
        return results if len(results) > 1 else results[0]


def primitive(
    results: Callable[..., list[ResultSpec]],
) -> Callable[[Callable[..., Any]], Primitive]:
    return lambda function: Primitive(function, results)


def like_first(a: Tracer, *_: object, **__: object) -> list[ResultSpec]:
    return [(a.shape, a.dtype)]


def _recorded(op: str, attr: Any, operands: Sequence[Tracer], specs: Sequence[ResultSpec]) -> tuple:
    trace = operands[0].recorder
    step = trace.add(op, tuple(a.position for a in operands), attr, (), operands[0].dtype).position
    return tuple(trace.add("result", (step,), i, *spec) for i, spec in enumerate(specs))


def record_map(graph: Graph, stacks: Sequence[Tracer]) -> tuple[Tracer, ...]:
    """The graph's results for each entry along the first axis of the stacks."""
    outputs = [graph.nodes[i] for i in graph.outputs]
    return _recorded("map", graph, stacks, [((len(stacks[0]), *a.shape), a.dtype) for a in outputs])


def over_stacks(function: Callable[..., Any], ranks: Sequence[int], *operands: Any) -> Any:
    """`function` of one member's arrays of these ranks, for tracers with more leading axes.

    The interpreter runs such a stack as a larger batch, and a kernel as a loop.
    """
    trace = trace_of(operands)
    arrays = [trace.lift(a) for a in operands]
    cores = [a.shape[a.ndim - rank :] for a, rank in zip(arrays, ranks)]
    stack = np.broadcast_shapes(*(a.shape[: a.ndim - rank] for a, rank in zip(arrays, ranks)))
    if not stack:
        return function(*arrays)
    inner = Trace(symbolic=True)
    answer = function(*(inner.argument("array", core, a.dtype) for core, a in zip(cores, arrays)))
    graph = inner.finish(leaves(answer))
    flat: list[Any] = [
        np.broadcast_to(a, stack + core).reshape(math.prod(stack), *core)
        for a, core in zip(arrays, cores)
    ]
    return rebuilt(answer, [reshaped(a, stack + a.shape[1:]) for a in record_map(graph, flat)])
