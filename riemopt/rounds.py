"""Runs a job some iterations at a time, chunk by chunk, on the members that are still live."""

import functools
import math
from typing import Any

import numpy as np

from .arrays import CPU, Array, device_of, is_dense, namespace, real_dtype, to_device, to_host
from .compiler import Table, compiling
from .compiler.emitter import Unsupported
from .compiler.fusion import run_as_kernel
from .compiler.packing import Arguments, unpacked
from .inputs import Job
from .manifolds import Manifold
from .objective import Objective
from .progress import ProgressBar
from .result import History
from .solvers import Solver
from .solvers.log import Log
from .solvers.run import advance, blank_state
from .solvers.state import OFF_MANIFOLD, Limits, State
from .trees import copied, map_arrays, put, take

# Bytes of points and data in one chunk. On the CPU a chunk's work stays in the cache.
_CPU_CHUNK_BYTES, _GPU_CHUNK_BYTES = 2**22, 2**29
_SCALAR_BYTES = 256  # about what a member's counters, scales and records take
# Iterations in the first round and in the longest. Between rounds a GPU waits for the host.
_CPU_ROUNDS, _GPU_ROUNDS, _KERNEL_ROUNDS = (64, 256), (256, 256), (1024, 1024)


class Run:
    """The state of all members, and the history if it is kept."""

    def __init__(self, job: Job, solver: Solver, history: bool, whole_kernel: bool | None) -> None:
        """`whole_kernel`: True insists on one kernel, None tries for one, False does not."""
        self.job, self.solver, self.whole_kernel = job, solver, whole_kernel
        self.members, self.device = len(job.x0), device_of(job.x0)
        self.xp = namespace(self.device)
        self._blank = _blank(solver, job.objective.manifold, job.x0.dtype, self.device)
        self.state: State = _with_x(self._blank.tree, job.x0)
        self.longest = 0
        self._width = self.members if history else 0
        self._entries: Array = None
        self._owned = False

    def finish(self, limits: Limits, bar: ProgressBar) -> None:
        live: Array | None = None  # all of them
        count, until = self.members, 0
        while count:
            first, longest = _CPU_ROUNDS if self.device == CPU else _GPU_ROUNDS
            first, longest = (first, longest) if self.whole_kernel is False else _KERNEL_ROUNDS
            until = min(until + min(max(until, first), longest), int(limits.max_iterations))
            live = self._round(live, count, limits._replace(until=np.int32(until)), bar)
            count = 0 if live is None else len(live)
            bar.update(self.members - count, self.longest)
        if not self.members:
            self.state = copied(self._widened(self.state, 0))
            self._table(0)

    def _round(self, live: Array | None, count: int, limits: Limits, bar: ProgressBar) -> Array:
        """Advance the live members. Returns those that are still live, or None if none is."""
        log = Log(self._table(int(limits.until)), np.int64(self._width), self.job.indices)
        size, finished = self._chunk_size(count), self.members - count
        if live is None and size == count:
            self.state = self._advanced(self._blank, self.job.x0, self.job.objective, limits, log)
        else:
            if not self._owned:
                self.state, self._owned = copied(self._widened(self.state, self.members)), True
            for start in range(0, count, size):
                chunk = slice(start, start + size) if live is None else live[start : start + size]
                state, objective, part = take((self.state, self.job.objective, log), chunk)
                state = self._advanced(state, state.point.x, objective, limits, part)
                put(self.state, chunk, state)
                finished += int(np.count_nonzero(to_host(state.status) >= 0))
                bar.update(finished, int(limits.until))
        least, longest = self.state.status.min(), self.state.iterations.max()
        least, self.longest = int(least), int(longest)
        if least == OFF_MANIFOLD:
            raise self._off_manifold()
        return self.xp.flatnonzero(self.state.status < 0) if least < 0 else None

    def _advanced(
        self, state: Any, x: Array, objective: Objective, limits: Limits, log: Log
    ) -> State:
        arguments = (self.solver, objective, limits, log)
        if self.whole_kernel is not False:
            try:
                return unpacked(run_as_kernel(_advance_from, state, x, *arguments))
            except Unsupported as reason:
                if self.whole_kernel:
                    raise ValueError(f"compile is True, but there is no kernel: {reason}") from None
                self.whole_kernel = False
        return _advance_from(self._widened(unpacked(state), len(x)), x, *arguments)

    def _widened(self, state: State, count: int) -> State:
        def widen(a: Array) -> Array:
            return a if len(a) == count else self.xp.broadcast_to(a, (count, *a.shape[1:]))

        return map_arrays(widen, state)

    def _chunk_size(self, count: int) -> int:
        arrays = [a for a in (self.job.x0, *self.job.objective.arguments) if is_dense(a)]
        member = _SCALAR_BYTES + sum(a.nbytes // len(a) for a in arrays if len(a) == self.members)
        budget = _CPU_CHUNK_BYTES if self.device == CPU else _GPU_CHUNK_BYTES
        return math.ceil(count / math.ceil(count * member / budget))

    def _table(self, until: int) -> Table:
        """Room for the history up to this iteration, and the spare entry that `scatter` wants."""
        old, size = self._entries, 2 * self._width * (until + 1) + 1
        self._entries = self.xp.empty(size, real_dtype(self.job.x0.dtype))
        if self._width:
            self._entries.fill(np.nan)
            if old is not None:
                self._entries[: len(old) - 1] = old[:-1]
        return Table(self._entries)

    def history(self) -> History:
        rows = self.longest + 1
        table = self._entries[: 2 * self._width * rows].copy().reshape(rows, 2, self._width)
        return History(table[:, 0].T, table[:, 1].T)

    def _off_manifold(self) -> ValueError:
        members = np.flatnonzero(to_host(self.state.status) == OFF_MANIFOLD)
        which = "" if self.job.single else f" for {len(members)} member(s), the first {members[0]}"
        return ValueError(
            f"the start x0 is not on {self.job.objective.manifold}{which}; expected a point of the "
            "manifold, such as its nearest_point(x0)"
        )


def _with_x(state: State, x: Array) -> State:
    return state._replace(point=state.point._replace(x=x))


def _advance_from(state: State, x: Array, *arguments: Any) -> State:
    """With x apart from the state, the first round takes a blank state that is packed already."""
    return advance(_with_x(state, x), *arguments)


@functools.lru_cache(maxsize=32)
def _blank(solver: Solver, manifold: Manifold, dtype: np.dtype, device: int) -> Arguments:
    with np.errstate(all="ignore"), compiling(False):
        blank = blank_state(solver, manifold, dtype)
    return Arguments(map_arrays(lambda a: to_device(a, device), blank))
