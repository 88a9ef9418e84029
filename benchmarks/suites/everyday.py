"""The everyday jobs, from the cost alone and with the default solver, beside JAX."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import riemopt as ro

from ..jobs import applied, everyday, varied
from ..options import Options
from ..tables import print_header, print_row, print_summary
from ..timing import JAX_ON_ONE_CORE, arrays_of, on_host, prepare_then_time, seconds_per_call, wait

JOBS = everyday.JOBS | varied.JOBS | applied.JOBS
TOLERANCES = {"float64": 1e-6, "float32": 1e-3}
CPU_SHRINK = 32


class Outcome(NamedTuple):
    milliseconds: float
    first_seconds: float
    costs: np.ndarray
    solved: float
    execution: str = ""


def _inputs(name: str, dtype: str, options: Options, xp: Any) -> list[Any]:
    def send(a: Any) -> Any:
        if isinstance(a, tuple):
            return tuple(map(send, a))
        kind = np.result_type(dtype, 1j if a.dtype.kind == "c" else 1.0)
        return xp.asarray(np.ascontiguousarray(a, kind))

    job, members = JOBS[name]
    members = options.size(members // CPU_SHRINK if options.device == "cpu" else members)
    return list(send(job.inputs(np.random.default_rng(0), members)))


def _prepared(solve: Callable, judge: Callable, device: str) -> Callable[[], Outcome]:
    """Makes two calls, since riemopt compiles a medium job on its second. `judge(answer)` gives
    the fields of the outcome after the times."""
    seconds = []
    for _ in range(2):
        began = time.perf_counter()
        answer = wait(solve(), device)
        seconds.append(time.perf_counter() - began)
    rest = (max(seconds), *judge(answer))
    return lambda: Outcome(1000 * seconds_per_call(solve, device=device, give_up=3), *rest)


def prepare_riemopt(options: Options, row: tuple[str, str, str]) -> Callable[[], Outcome]:
    (name, dtype, stop), device = row, options.device
    job, (x0, *data) = JOBS[name][0], _inputs(name, dtype, options, arrays_of(device))
    problem = ro.Problem(job.manifold, lambda x, *a: job.cost(np, x, *a), data=tuple(data))
    gtol = TOLERANCES[dtype] if stop == "gtol" else None
    return _prepared(
        lambda: ro.minimize(problem, x0, gtol=gtol, progress=False, history=False),
        lambda r: (on_host(r.cost, device), float(r.converged.mean()), r.execution),
        device,
    )


def prepare_jax(options: Options, row: tuple[str, str]) -> Callable[[], Outcome]:
    from ..peers.jax_solvers import everyday_solvers, jnp

    (name, dtype), device = row, options.device
    arrays, gtol = _inputs(name, dtype, options, jnp), TOLERANCES[dtype]
    forms = [
        _prepared(
            functools.partial(solve, *arrays),
            lambda answer: (np.asarray(answer[0]), float((answer[1] <= gtol).mean())),
            device,
        )
        for solve in everyday_solvers(JOBS[name][0], gtol, device)
    ]
    return lambda: _fastest([measure() for measure in forms])


def _fastest(outcomes: Any) -> Any:
    return min(filter(None, outcomes), key=lambda outcome: outcome.milliseconds, default=None)


def run(options: Options) -> None:
    """Sixteen everyday costs with no derivatives, beside hand-written solvers in JAX."""
    _compare(everyday.JOBS, options)


def run_varied(options: Options) -> None:
    """The same for ten costs of other kinds and sizes."""
    _compare(varied.JOBS, options)


def run_applied(options: Options) -> None:
    """The same for ten costs from robotics, statistics and signal processing."""
    _compare(applied.JOBS, options)


def _compare(names: Any, options: Options) -> None:
    jobs = [(name, dtype) for dtype in TOLERANCES for name in names if options.selects(name, dtype)]
    rows = [(*job, stop) for job in jobs for stop in options.stops]
    on_cpu = options.device == "cpu"

    def timed(prepare: Callable, rows: list, environment: dict) -> list[Any]:
        prepare = functools.partial(prepare, options)
        return prepare_then_time(prepare, rows, options.workers, environment, one_core=on_cpu)

    outcomes, peers = timed(prepare_riemopt, rows, {}), {}
    if options.peers:
        settings = JAX_ON_ONE_CORE if on_cpu else [{}]
        passes = [timed(prepare_jax, jobs, environment) for environment in settings]
        peers = dict(zip(jobs, map(_fastest, zip(*passes))))

    titles = ("ms", "Execution", "Solved", "First call, s", "JAX, ms", "Solved", "First call, s")
    print_header("Job", "dtype", "Stop", *titles, "Ratio", "Mean cost gap", "Worst cost gap")
    ratios, failed = [], 0
    for row, mine in zip(rows, outcomes):
        if mine is None:
            print_row(*row, "FAILED")
            failed += 1
            continue
        cells = [mine.milliseconds, mine.execution, f"{mine.solved:.1%}", mine.first_seconds]
        is_right = mine.solved > 0.99
        if peer := peers.get(row[:2]):
            # Some jobs have several local minima, so only the mean gap can fail a row.
            gaps = (mine.costs - peer.costs) / (1 + abs(mine.costs.mean()))
            is_right &= gaps.mean() < 1e-3
            ratios.append((", ".join(row[1:]), peer.milliseconds / mine.milliseconds))
            cells += [peer.milliseconds, f"{peer.solved:.1%}", peer.first_seconds, ratios[-1][1]]
            cells += [f"{gaps.mean():+.0e}", f"{gaps.max():+.0e}"]
        failed += not is_right or (options.peers and peer is None)
        print_row(*row, *cells)
    print_summary(ratios)
    if failed:
        raise SystemExit(f"{failed} of {len(rows)} rows failed or are unsolved")
