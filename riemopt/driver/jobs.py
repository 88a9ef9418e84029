"""Runs the job of one shard to its result."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Array, device_of, epsilon, real_dtype, working_on
from ..compiler import (
    Unsupported,
    Workload,
    compiles,
    compiles_in_parts,
    compiling,
    kernel_backend,
    note_uncompiled,
)
from ..result import Evaluations, Execution, Result
from ..solvers import Solver
from ..solvers.loop.state import Limits
from .plan import Job
from .progress import ProgressBar
from .rounds import Run
from .scaling.memory import point_bytes
from .starts import best_copies
from .watch import Progress, Watch

_DOUBLE_DEFAULTS, _SINGLE_DEFAULTS = (1e-8, 1e-6), (1e-5, 1e-3)
"""`Limits.candidacy` and `rtol`. The first decides, unless the condition number is over 100."""

_POINTS_A_PASS = 4
"""About what a solver goes through for each evaluation, beside the values of the objective."""

_CANDIDATE_SHARE = 0.1
"""Of the user's `rtol`, so that most members pass when they are first examined."""


class Options(NamedTuple):
    """Those of `minimize`, with all settled that depends on the size of the whole batch."""

    solver: Solver
    gtol: float | None
    rtol: float | None
    escape_saddles: bool
    max_iterations: int
    max_time: float | None
    copies: int
    """Of the batch, one for each start."""
    seed: int
    callback: Callable[[Progress], Any] | None
    history: bool
    progress: bool | None
    device: str | None
    compile: bool | None
    choice: bool | None
    """`compile`, or else what a surrounding `compiling` asks for."""
    members: int
    """Of the whole batch, in all its copies."""

    @property
    def is_default_rule(self) -> bool:
        return self.gtol is None and self.rtol is None and not self.solver._has_own_stop

    @property
    def programs(self) -> frozenset[str]:
        """Those that the solver and the stopping rule ask of the objective."""
        confirms = self.is_default_rule or self.rtol is not None or self.escape_saddles
        return self.solver._programs | ({"hessian"} if confirms else set())


def run(
    job: Job, options: Options, watch: Watch, bar: ProgressBar
) -> tuple[Result, KeyboardInterrupt | None]:
    """The result, without its times, and the Ctrl-C that cut it short if one did."""
    device, load = device_of(job.x0), _workload(job, options)
    kernels = compiles(load, options.choice)
    try:
        kernels = kernels and bool(kernel_backend(device))
    except Unsupported as obstacle:
        if options.compile:
            raise ValueError(f"compile is True, but {obstacle}") from None
        kernels = False
    began = time.perf_counter()
    with working_on(device), compiling(kernels, bar.compiling):
        whole_kernel = kernels and job.caller is None and options.compile
        size = point_bytes(job.objective.manifold, job.x0.dtype)
        parts = bool(options.choice) or compiles_in_parts(device, size)
        rounds = Run(job, options.solver, options.history, whole_kernel, parts)
        try:
            rounds.finish(_limits(job.x0, options), watch, bar)
        except KeyboardInterrupt as stop:
            rounds.stop_all()
            return _result(rounds, options.copies), stop
        if not kernels and options.choice is None:
            note_uncompiled(load, time.perf_counter() - began)
        return _result(rounds, options.copies), None


def _workload(job: Job, options: Options) -> Workload:
    programs, manifold = None if job.caller else job.objective.programs, job.objective.manifold
    size = _POINTS_A_PASS * point_bytes(manifold, job.x0.dtype)
    size += programs.value_and_gradient.work if programs else 0
    kind = (options.solver, manifold, job.x0.dtype, programs, options.programs)
    return Workload(device_of(job.x0), options.members, options.members * size, kind)


def _limits(x0: Array, options: Options) -> Limits:
    gtol, rtol = options.gtol, options.rtol
    default, candidacy = options.is_default_rule, _CANDIDATE_SHARE * (rtol or 0)
    if default:
        candidacy, rtol = _DOUBLE_DEFAULTS if epsilon(x0) < 1e-10 else _SINGLE_DEFAULTS
    real, most = real_dtype(x0.dtype).type, np.int32(options.max_iterations)
    tolerances = (real(gtol or 0), real(rtol or 0), real(candidacy))
    return Limits(*tolerances, most, most, rtol is not None, default, options.escape_saddles)


def _result(rounds: Run, copies: int) -> Result:
    fields, caller = rounds.fields(), rounds.job.caller
    execution: Execution = "arrays" if rounds.whole_kernel is False else "compiled"
    if caller:
        fields["evaluations"] = Evaluations(*caller.counts())
        execution = "arrays" if caller.is_batched else "loop"
    result = Result(**fields, execution=execution, time=0, compile_time=0)
    return best_copies(result, copies) if copies > 1 else result
