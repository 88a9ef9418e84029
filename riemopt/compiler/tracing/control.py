"""Loops, branches and writes that differ from member to member, on arrays and in traces.

Everything that a loop reads must be passed to it, not closed over, so that it shrinks with the live
members. Its functions must be defined at module level, since kernels are cached by them.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import Array, device_of, to_device, to_host
from ..._core.trees import (
    Tree,
    copied,
    count_of,
    flatten,
    leaves,
    map_arrays,
    put,
    select,
    take,
    unflatten,
)
from ..backends.choice import array_backend
from ..ir.graph import Graph, Node
from ..runtime import halting
from ..runtime.jit import call_jit, packed, trace_function
from ..runtime.packing import unpacked
from .tracer import Tracer, trace_of

_in_solve = contextvars.ContextVar("in_solve", default=False)


def is_in_solve() -> bool:
    """Whether what is being traced is within a solver's loop, which alone is `timed`."""
    return _in_solve.get()


class ExternalCall(NamedTuple):
    """The part of a loop's pass that may not compile, such as a call of the user's code."""

    ask: Callable[..., tuple]
    """`question = ask(state, *fixed)`."""
    answer: Callable[..., Tree]
    """`answer(question, *arguments)`."""
    arguments: tuple


def while_loop(
    going: Callable[..., Array],
    body: Callable[..., Tree],
    state: Tree,
    *fixed: Tree,
    external: ExternalCall | None = None,
    timed: bool = False,
    interruptible: bool = False,
) -> Tree:
    """For each member, `state = body(state, *fixed)` while `going(state, *fixed)`.

    With an external call, `body` also gets its question and answer. If that cannot be compiled,
    everything between two answers is still one kernel.

    Except in a GPU kernel, a `timed` loop ends early once `max_time` has passed, and an
    `interruptible` one on Ctrl-C. Either returns the state after its last whole pass.
    """
    live = going(state, *fixed)
    if isinstance(live, Tracer):
        scope = contextvars.copy_context()
        scope.run(_in_solve.set, timed or is_in_solve())
        graph = scope.run(trace_function, _traced_pass, (state, going, body, fixed, external))[0]
        graph = (
            _timed(graph)
            if timed and live.recorder.backend and live.recorder.backend.hears_halts
            else graph
        )
        return _record("loop", live, (graph,), state, (fixed, external))
    loop = _Loop(state, live, fixed, external)
    del state  # so that its memory is free after the first pass
    halt = halting.present.get()
    try:
        while loop.has_live_members():
            loop.advance(going, body)
            if timed and halt and halt.is_due:
                break
    except KeyboardInterrupt as interrupt:
        if not (interruptible and halt):
            raise
        halt.interrupt = interrupt
    return loop.whole(unpacked(loop.state))


def _timed(body: Graph) -> Graph:
    """The body of a loop that also ends when the time is up. The node tells how long a pass is."""
    work = sum(node.nbytes + 64 for node in body.walk())
    last = Node("unless_late", body.outputs[-1:], work, (), np.dtype(bool))
    return Graph([*body.nodes, last], [*body.outputs[:-1], len(body.nodes)])


class _Loop:
    """A loop on arrays, which drops its finished members once they are half of it."""

    def __init__(
        self, state: Tree, live: Array, fixed: tuple, external: ExternalCall | None
    ) -> None:
        self._device = device_of(live)
        self._enter(state, live, fixed, external, ())

    def _enter(self, state: Tree, live: Array, fixed: tuple, external: Any, parked: tuple) -> None:
        self.state, self._parked = state, parked
        self._live, self._fixed, self._external = live, fixed, external
        self._idle_passes = self._patience = 0
        self._constants: Any = None
        self._question: Any = None

    def has_live_members(self) -> bool:
        count = np.count_nonzero(flags := to_host(self._live))
        if 0 < 2 * count <= len(flags):
            self._idle_passes += 1
            if not self._patience or self._idle_passes >= self._patience:
                everything = (unpacked(self.state), self._live, self._fixed, self._external)
                self._patience = _patience(self._device, len(flags), everything)
                if self._idle_passes >= self._patience:
                    members = to_device(np.flatnonzero(flags), self._device)
                    state, live, fixed, external = take(everything, members)
                    self._enter(
                        state, live, fixed, external, (*self._parked, (everything[0], members))
                    )
        return bool(count)

    def advance(self, going: Callable, body: Callable) -> None:
        external = self._external
        self._constants = self._constants or packed(
            (going, body, external and external.ask, *self._fixed)
        )
        exchange: tuple = ()
        if external:
            question = self._question or call_jit(external.ask, self.state, *self._fixed)
            exchange = (question, external.answer(unpacked(question), *external.arguments))
        outcome = call_jit(_one_pass, self.state, self._live, self._constants, *exchange)
        self.state, self._live, self._question = outcome[0], outcome[1], outcome[2]

    def whole(self, state: Tree) -> Tree:
        """The state of the present members, joined with those that were dropped."""
        for outer, members in reversed(self._parked):
            state = _merged(outer, members, state)
        return state


def for_loop(count: int, body: Callable[..., Tree], state: Tree, *fixed: Tree) -> Tree:
    """`state = body(state, j, *fixed)` for j below `count`, as a loop in the tracers' kernel."""
    zero = trace_of(leaves(state)).lift(np.int32(0))
    graph = trace_function(_counted_pass, ((state, zero), body, fixed))[0]
    return _record("loop", zero == 0, (graph, count), (state, zero), fixed)[0]


def _counted_pass(counted: tuple, body: Callable, fixed: tuple) -> tuple:
    state, j = counted
    return (body(state, j, *fixed), j + 1), j == j


def for_each_entry(function: Callable[..., Tree], *stacks: Tree) -> Tree:
    """`function` of each entry along the first axis of tracers, stacked. It is traced once.

    A stack whose entries are all the same is passed as one, so its work can be hoisted.
    """
    graph, skeleton = trace_function(function, map_arrays(lambda a: a[0], stacks))
    arrays, count = leaves(stacks), count_of(stacks)
    stacked = tuple(a.node.op != "broadcast" or len(a.operands[0]) > 1 for a in arrays)
    args = tuple((a if is_stack else a[0]).position for a, is_stack in zip(arrays, stacked))
    trace, ends = arrays[0].recorder, enumerate(graph.nodes[i] for i in graph.outputs)
    block = trace.add("each", args, (graph, count, stacked), (), np.dtype(bool)).position
    return unflatten(
        skeleton, (trace.add("result", (block,), i, (count, *a.shape), a.dtype) for i, a in ends)
    )[0]


def when(condition: Array, function: Callable[..., Tree], state: Tree, *fixed: Tree) -> Tree:
    """`function(state, *fixed)` for the members where the condition holds, else `state`."""
    if isinstance(condition, Tracer):
        graph = trace_function(_traced_call, (state, function, fixed))[0]
        return _record("branch", condition, (graph,), state, fixed)
    flags = to_host(condition)
    count = np.count_nonzero(flags)
    if count in (0, len(flags)):
        return function(state, *fixed) if count else state
    members = to_device(np.flatnonzero(flags), device_of(condition))
    return _merged(state, members, function(*take((state, *fixed), members)))


def scatter(table: Any, index: Array, value: Array, condition: Array) -> None:
    """`table[index] = value` for the members where the condition holds."""
    if isinstance(table, Tracer):
        args = tuple(a.position for a in (table, index, value, condition))
        table.recorder.add("scatter", args, None, (), table.dtype)
    elif len(table.entries) > 1:
        # The last entry takes the other members' writes, which spares a GPU from counting them.
        table.entries[np.where(condition, index, len(table.entries) - 1)] = value


def constant_like(like: Array, make: Callable[..., np.ndarray], *args: Any) -> Array:
    """`make(*args)` as a value that all members share, on the device of `like`."""
    if isinstance(like, Tracer):
        return like.recorder.lift(make(*args))
    return _constant(device_of(like), make, args)


@functools.lru_cache(maxsize=64)
def _constant(device: int, make: Callable[..., np.ndarray], args: tuple) -> Array:
    return to_device(make(*args)[None], device)


def _one_pass(state: Tree, live: Array, constants: tuple, *exchange: Tree) -> tuple:
    """The next state, who goes on, and in a kernel the next question, which saves a launch."""
    going, body, ask, *fixed = constants
    state = select(live, body(state, *fixed, *exchange), state)
    question = ask(state, *fixed) if ask and isinstance(live, Tracer) else None
    return state, going(state, *fixed), question


def _traced_pass(state: Tree, going: Callable, body: Callable, fixed: tuple, external: Any) -> Tree:
    exchange: tuple = ()
    if external:
        question = external.ask(state, *fixed)
        exchange = (question, external.answer(question, *external.arguments))
    state = body(state, *fixed, *exchange)
    return state, going(state, *fixed)


def _traced_call(state: Tree, function: Callable, fixed: tuple) -> Tree:
    return function(state, *fixed)


def _record(op: str, condition: Tracer, attr: tuple, state: Tree, others: tuple) -> Tree:
    """A node that takes the condition, then the graph's arguments, of which the state is first.

    `attr` holds the graph, and a loop's number of passes if that is fixed.
    """
    graph = attr[0]
    values: list[Tracer] = []
    skeleton = flatten((state,), values)
    carried = list(values)
    flatten(others, values)
    for a, position in zip(carried, graph.outputs):
        node = graph.nodes[position]
        if (node.shape, node.dtype) != (a.shape, a.dtype):
            raise TypeError(f"a {op} turns {a.dtype}{a.shape} into {node.dtype}{node.shape}")
    trace = condition.recorder
    if trace.symbolic:
        trace.refuse("it calls a function that loops until its answer is accurate")
    args = tuple(trace.lift(a).position for a in (condition, *values))
    block = trace.add(op, args, attr, (), condition.dtype).position
    results = (trace.add("result", (block,), i, a.shape, a.dtype) for i, a in enumerate(carried))
    return unflatten(skeleton, results)[0]


def _patience(device: int, members: int, tree: tuple) -> int:
    """For how many passes finished members ride along, once they are half of the batch."""
    values: list[Array] = []
    flatten(tree, values)
    return array_backend(device).idle_passes(members, sum(getattr(a, "nbytes", 0) for a in values))


def _merged(whole: Tree, members: Array, part: Tree) -> Tree:
    merged = copied(whole)
    put(merged, members, part)
    return merged
