"""Runs a job some iterations at a time, chunk by chunk, on the members that are still live."""

import contextlib
import functools
import math
from typing import Any

import numpy as np

from .._core.arrays import (
    CPU,
    Array,
    device_of,
    is_dense,
    namespace,
    real_dtype,
    to_device,
    to_host,
)
from .._core.threads import for_each
from .._core.trees import copied, count_of, leaves, map_arrays, put, take
from ..compiler import (
    Arguments,
    Halt,
    Table,
    Unsupported,
    array_backend,
    call_jit,
    compiling,
    kernel_backend,
    run_as_kernel,
    unpacked,
)
from ..manifolds import Manifold
from ..objective.programs import Objective
from ..result import History, Status
from ..solvers import Solver
from ..solvers.loop.history import Log
from ..solvers.loop.run import advance, blank_state
from ..solvers.loop.state import FRESH, HANDED_OVER, OFF_MANIFOLD, Limits, State
from ..solvers.stopping.refinement import as_refined, blank_memory, refine
from .plan import Job
from .progress import ProgressBar
from .watch import Progress, Watch

SCALAR_BYTES = 256  # about what a member's counters, scales and records take
_HISTORY_ROOM = 2**22  # members times iterations that a round may reserve before it needs them
# A member's standing is its iteration count plus these flags, so one maximum tells it all.
_LIVE, _OFF = 2**32, 2**33


class Run:
    """The state of all members, and the history if it is kept."""

    def __init__(
        self, job: Job, solver: Solver, history: bool, whole_kernel: bool | None, parts: bool
    ) -> None:
        """`whole_kernel`: True insists on one kernel, None tries for one, False does not.

        `parts`: whether there may be smaller kernels where there is no whole one.
        """
        self._parts = parts
        self.job, self.solver, self.whole_kernel = job, solver, whole_kernel
        self.members, self.device = count_of(job.x0), device_of(job.x0)
        self._xp, objective = namespace(self.device), job.objective
        preconditioned = objective.programs.preconditioner is not None
        self._blank = _blank(solver, objective.manifold, job.x0.dtype, preconditioned, self.device)
        self._state: Any = None  # it may be packed
        self._refinement: Any = None  # its memory, once a member needs it
        self._fields: dict[str, Any] = {}
        self._owned = False
        self._longest = 0
        self._keeps_history, self._width = history, self.members if history else 0
        self._entries: Array = None

    def finish(self, limits: Limits, watch: Watch, bar: ProgressBar) -> None:
        live: Array | None = None  # all of them
        count, until = self.members, -1
        while count or live is None:
            first, longest = self._backend().round_lengths
            room = max(32, until, _HISTORY_ROOM // max(self._width, 1))
            until += watch.round_length(min(max(until, first), longest, room))
            until = min(until, int(limits.max_iterations))
            limits = limits._replace(until=np.int32(until))
            standing = self._round(live, count, limits, watch, bar)
            if standing >= _OFF:
                raise self._off_manifold()
            self._longest = max(self._longest, standing % _LIVE)
            if standing < _LIVE:
                break
            self._refine(limits, watch)
            live = self._xp.flatnonzero(self._fields["status"] < 0)
            if watch.is_active and len(live):
                live = self._watched(watch, until, live)
            count = len(live)
            bar.update(self.members - count, until)
        bar.update(self.members, self._longest)
        bar.settle(self.members)

    def _backend(self) -> Any:
        return (array_backend if self.whole_kernel is False else kernel_backend)(self.device)

    def _watched(self, watch: Watch, iteration: int, live: Array) -> Array:
        """Stop the members that the callback or the clock wants stopped, and return the rest."""
        if watch.callback is not None:
            values = (
                map_arrays(lambda a: a[live], self._fields[name])
                for name in ("x", "cost", "grad_norm")
            )
            members = self.job.members.start + live % len(self.job.members)
            stop = watch.consult(Progress(iteration, members, *values))
            self._stop(live[stop], Status.STOPPED)
            live = live[~stop]
        if watch.is_late():
            self._stop(live, Status.MAX_TIME)
            return live[:0]
        return live

    def _stop(self, members: Array, status: Status) -> None:
        if len(members):
            self._owned_state().status[members] = status.value
            self._fields = _fields(self._state)

    def stop_all(self) -> None:
        """After Ctrl-C. Members that had not begun have their start, and NaN for its cost."""
        state = self._owned_state()
        if (state.status == OFF_MANIFOLD).any():
            raise self._off_manifold()
        unknown = (state.status == FRESH) & (state.evaluations.cost == 0)
        state.point.cost[unknown] = state.point.grad_norm[unknown] = np.nan
        state.status[state.status < 0] = Status.STOPPED.value
        self._fields, self._longest = _fields(state), int(state.iterations.max())
        self._table(self._longest)
        if self._width:  # a step that was cut short may have written its row
            rows = self._entries[:-1].reshape(-1, len(History._fields), self._width)
            late = self._xp.arange(len(rows))[:, None, None] > state.iterations - unknown
            self._xp.copyto(rows, np.nan, where=late)

    def _round(
        self, live: Array | None, count: int, limits: Limits, watch: Watch, bar: ProgressBar
    ) -> int:
        """Advance the live members, and return the highest standing among them."""
        log, objective = self._log(limits), self.job.objective
        size = self._chunk_size(count)
        with Halt(watch.is_late) as halt:
            if live is None and size == count:
                self._state, standing = self._advanced(
                    self._blank, self.job.x0, objective, limits, log
                )
                self._fields = _fields(self._state)  # before waiting, while the GPU is busy
                _heed(halt)
                return int(standing)
            whole, standings, finished = self._owned_state(), [], [self.members - count]

            def advance_chunk(start: int) -> None:
                if start and live is not None and watch.is_late():  # it stays as it is
                    standings.append(_LIVE)
                    return
                chunk = slice(start, start + size) if live is None else live[start : start + size]
                state, *rest = take((whole, objective, limits, log), chunk)
                state, standing = self._advanced(state, state.point.x, *rest)
                _put_whole(whole, chunk, unpacked(state))
                _heed(halt)
                standings.append(int(standing))
                finished.append(int(np.count_nonzero(to_host(state.status) >= 0)))
                bar.update(sum(finished), int(limits.until))

            # A kernel starts its own threads, and users' callbacks may not expect any.
            threaded = self.device == CPU and self.whole_kernel is False and not self.job.caller
            for_each(advance_chunk, range(0, count, size), threaded, halt.end)
        self._fields = _fields(whole)
        self._longest = max([self._longest, *(standing % _LIVE for standing in standings)])
        return max(standings, default=0)

    def _refine(self, limits: Limits, watch: Watch) -> None:
        """Advance the members that their solver has handed over."""
        members = self._xp.flatnonzero(self._fields["status"] <= HANDED_OVER)
        if not len(members):
            return
        owned, size = self._owned_state(), max(1, self._chunk_size(len(members)) // 2)
        self._refinement = self._refinement or copied(blank_memory(owned))
        whole, rest = (
            as_refined(owned, self.solver, self._refinement),
            (self.job.objective, self._log(limits)),
        )
        with Halt(watch.is_late) as halt, self._compiling():
            for start in range(0, len(members), size):
                if watch.is_late():
                    break
                chunk = members[start : start + size]
                refined = call_jit(_refine_from, *take((whole, limits, *rest), chunk))
                _put_whole(whole, chunk, unpacked(refined))
                _heed(halt)
        self._fields = _fields(owned)
        self._longest = max(self._longest, int(owned.iterations.max()))

    def _log(self, limits: Limits) -> Log:
        return Log(self._table(int(limits.until)), np.int64(self._width), self.job.indices)

    def _advanced(self, state: Any, x: Array, *rest: Any) -> tuple[Any, Array]:
        """The state after a round, and its highest standing."""
        advanced: Any = None
        if self.whole_kernel is not False:
            try:
                advanced = run_as_kernel(_advance_from, state, x, self.solver, *rest)
            except Unsupported as reason:
                if self.whole_kernel:
                    raise ValueError(f"compile is True, but there is no kernel: {reason}") from None
                self.whole_kernel = False
        if advanced is None:
            state = self._widened(unpacked(state), count_of(x))
            with self._compiling():
                advanced = _advance_from(state, x, self.solver, *rest)
        return advanced[0], advanced[1].max()

    def _compiling(self) -> contextlib.AbstractContextManager:
        is_plain = self.whole_kernel is False and not self._parts
        return compiling(False) if is_plain else contextlib.nullcontext()

    def _owned_state(self) -> State:
        """The state of all members, in arrays that can be written to."""
        if not self._owned:
            state = _with_x(self._blank.tree, self.job.x0) if self._state is None else self._state
            self._state, self._owned = copied(self._widened(unpacked(state), self.members)), True
        return self._state

    def _widened(self, state: State, count: int) -> State:
        def widen(a: Array) -> Array:
            return a if len(a) == count else self._xp.broadcast_to(a, (count, *a.shape[1:]))

        return map_arrays(widen, state)

    def _chunk_size(self, count: int) -> int:
        member = SCALAR_BYTES
        for a in (*leaves(self.job.x0), *self.job.objective.arguments):
            if is_dense(a) and len(a) == self.members > 0:
                member += a.nbytes // self.members
        budget = self._backend().chunk_bytes
        return math.ceil(count / math.ceil(count * member / budget)) if count else 1

    def _table(self, until: int) -> Table:
        """Room for the history up to this iteration, and the spare entry that `scatter` wants."""
        old, size = self._entries, len(History._fields) * self._width * (until + 1) + 1
        if old is None or len(old) < size:
            size = size if old is None else max(size, 2 * len(old) - 1)
            self._entries = self._xp.empty(size, real_dtype(self.job.x0.dtype))
            if self._width:
                self._entries.fill(np.nan)
            if old is not None:
                self._entries[: len(old) - 1] = old[:-1]
        return Table(self._entries)

    def fields(self) -> dict[str, Any]:
        """The result's arrays, by name."""
        if not self._keeps_history:
            return {**self._fields, "history": None}
        shape = (self._longest + 1, len(History._fields), self._width)
        table = self._entries[: math.prod(shape)].copy().reshape(shape).transpose(1, 2, 0)
        return {**self._fields, "history": History(*table)}

    def _off_manifold(self) -> ValueError:
        members = np.flatnonzero(to_host(self._state.status) == OFF_MANIFOLD)
        first = self.job.members[members[0] % len(self.job.members)]
        which = "" if self.job.single else f" for {len(members)} member(s), the first {first}"
        return ValueError(
            f"the start x0 is not on {self.job.objective.manifold}{which}; expected a point of the "
            "manifold, such as its nearest_point(x0)"
        )


def _fields(state: Any) -> dict[str, Any]:
    point = state.point
    return {
        **{name: unpacked(getattr(point, name)) for name in ("x", "cost", "grad_norm")},
        **{
            name: unpacked(getattr(state, name)) for name in ("iterations", "status", "evaluations")
        },
    }


def _heed(halt: Halt) -> None:
    if halt.interrupt:
        raise halt.interrupt


def _put_whole(state: State, chunk: Any, part: State) -> None:
    """Ctrl-C must not leave a member with the x of one iteration and the cost of another."""
    try:
        put(state, chunk, part)
    except KeyboardInterrupt:
        put(state, chunk, part)
        raise


def _with_x(state: State, x: Array) -> State:
    return state._replace(point=state.point._replace(x=x))


def _advance_from(
    state: State, x: Array, solver: Solver, objective: Objective, limits: Limits, log: Log
) -> tuple[State, Array]:
    """With x apart from the state, the first round takes a blank state that is packed already."""
    state = _vetted(advance(_with_x(state, x), solver, objective.prepared(x), limits, log))
    flags = np.where(state.status == OFF_MANIFOLD, _OFF, np.where(state.status < 0, _LIVE, 0))
    return state, flags + state.iterations


def _refine_from(state: State, limits: Limits, objective: Objective, log: Log) -> State:
    return _vetted(refine(state, objective.prepared(state.point.x), limits, log))


def _vetted(state: State) -> State:
    """A cost that depends on the basis of a subspace has no minimum on the manifold."""
    wrong = state.scales.depends_on_basis & (state.status == Status.CONVERGED.value)
    return state._replace(status=np.where(wrong, Status.STALLED.value, state.status))


@functools.lru_cache(maxsize=32)
def _blank(
    solver: Solver, manifold: Manifold, dtype: np.dtype, preconditioned: bool, device: int
) -> Arguments:
    with np.errstate(all="ignore"), compiling(False):
        blank = blank_state(solver, manifold, dtype, preconditioned)
    return Arguments(map_arrays(lambda a: to_device(a, device), blank))
