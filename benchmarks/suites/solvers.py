"""`minimize` on the quadratic jobs."""

import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import riemopt as ro

from ..jobs.quadratic import GPU_TOLERANCES, SOLVERS, Quadratic, solved_share
from ..options import Options
from ..tables import print_header, print_row, print_summary, text
from ..timing import SPAWN, arrays_of, input_copies, on_host, seconds_per_call

JOBS = {
    "cpu": [
        Quadratic("procrustes", 200, 3, 3),
        Quadratic("procrustes", 200, 32, 8),
        Quadratic("procrustes", 200, 32, 8, hard=True),
        Quadratic("subspace", 2000, 32, 16),
        Quadratic("subspace", 50, 64, 32),
    ],
    "cuda": [
        Quadratic("subspace", 2048, 32, 16),
        Quadratic("subspace", 2048, 64, 32),
        Quadratic("procrustes", 2048, 32, 8),
        Quadratic("procrustes", 2**18, 3, 3),
    ],
}
TOLERANCES = {"cpu": {"float64": 1e-6}, "cuda": GPU_TOLERANCES}
LOOP_SAMPLE = 200
"""Pymanopt's loop is timed on at most this many members."""


class Method(NamedTuple):
    """A solver, and how the problem is given to it."""

    solver: str
    batched: bool = False
    cost_only: bool = False

    def on(self, job: Quadratic, gtol: float | None) -> Callable[..., Any]:
        def solve(x0: Any, *data: Any) -> Any:
            problem = job.problem(*data, batched=self.batched)
            if self.cost_only:
                problem = ro.Problem(problem.manifold, problem.cost, data=data)
            return ro.minimize(problem, x0, SOLVERS[self.solver], gtol=gtol, progress=False).x

        return solve


class Timing(NamedTuple):
    milliseconds: float
    solved: float
    worst_norm: float

    def __str__(self) -> str:
        return text(self.milliseconds) + f" ({self.solved:.2%} meet gtol)" * (self.solved < 1)


class Row:
    """A job in one dtype on one device."""

    def __init__(self, job: Quadratic, dtype: str, device: str) -> None:
        self.job, self.dtype, self.device = job, dtype, device
        self.gtol, self._exact = TOLERANCES[device][dtype], job.arrays()
        host = [np.ascontiguousarray(a, dtype) for a in self._exact]
        self.inputs = input_copies(lambda: list(map(arrays_of(device).asarray, host)), device)

    def timing(self, solve: Callable[..., Any], inputs: list | None = None) -> Timing:
        """Milliseconds for a call on a GPU, and for a member on a CPU."""
        inputs = inputs or self.inputs
        x = on_host(solve(*inputs[0]), self.device)
        norms = self.job.gradient_norms(x, [a[: len(x)] for a in self._exact[1:]])
        milliseconds = 1000 * seconds_per_call(solve, inputs, self.device)
        share = len(x) if self.device == "cpu" else 1
        return Timing(milliseconds / share, solved_share(norms, self.gtol), float(norms.max()))

    def peers(self) -> list[Timing]:
        if self.device == "cpu":
            from ..peers.pymanopt_solvers import quadratic_solver

            loop, stacked = (quadratic_solver(self.job, s, self.gtol) for s in (False, True))
            sample = [[a[:LOOP_SAMPLE] for a in self.inputs[0]]]
            return [self.timing(loop, sample), self.timing(stacked)]
        from ..peers.jax_solvers import cholesky_qr, jnp, newton_schulz, quadratic_solver

        inputs = [list(map(jnp.from_dlpack, arrays)) for arrays in self.inputs]
        solvers = (quadratic_solver(self.job, r, self.gtol) for r in (cholesky_qr, newton_schulz))
        return [min(self.timing(solve, inputs) for solve in solvers)]


def _chosen(options: Options) -> list[tuple[Quadratic, str]]:
    return [
        (job._replace(members=options.size(job.members)), dtype)
        for job in JOBS[options.device]
        for dtype in TOLERANCES[options.device]
        if options.selects(job, dtype)
    ]


def _first_call(job: Quadratic, dtype: str, method: Method) -> float:
    arrays = [arrays_of("cuda").asarray(a, dtype) for a in job._replace(members=256).arrays()]
    began = time.perf_counter()
    method.on(job, GPU_TOLERANCES[dtype])(*arrays)
    return time.perf_counter() - began


@contextlib.contextmanager
def _compiled(options: Options, methods: list[Method]) -> Iterator[dict[tuple, float]]:
    """Builds all kernels into an empty cache, each in a new process, and gives the seconds."""
    if options.device == "cpu":
        yield {}
        return
    calls = [(*row, method) for row in _chosen(options) for method in methods]
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch.dict(os.environ, TRITON_CACHE_DIR=empty, RIEMOPT_CACHE_DIR=empty),
    ):
        with SPAWN.Pool(options.workers, maxtasksperchild=1) as pool:
            seconds = pool.starmap(_first_call, calls, 1)
        yield dict(zip(calls, seconds))


def _kernel_milliseconds(solve: Callable[..., Any], inputs: list) -> float:
    """The median time that the GPU spends in riemopt's kernels during a call."""
    cuda = arrays_of("cuda").cuda
    launch, spans = cuda.driver.launchKernel, []

    def timed_launch(*arguments: int) -> None:
        spans.append((cuda.Event(), cuda.Event()))
        spans[-1][0].record()
        launch(*arguments)
        spans[-1][1].record()

    def total(arrays: list) -> float:
        spans.clear()
        solve(*arrays)
        cuda.runtime.deviceSynchronize()
        return sum(cuda.get_elapsed_time(*span) for span in spans)

    with mock.patch.object(cuda.driver, "launchKernel", timed_launch):
        return float(np.median([total(arrays) for arrays in inputs[:5]]))


def _callback_milliseconds(job: Quadratic, arrays: list, gtol: float | None) -> float:
    """How long the calls that CG makes of `batched=True` callbacks take with no solver between."""
    problem, calls = job.problem(*arrays[1:], batched=True), []

    def noted(callback: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: calls.append((callback, len(args[0]))) or callback(*args)

    problem.cost, problem.egrad = noted(problem.cost), noted(problem.egrad)
    ro.minimize(problem, arrays[0], SOLVERS["CG"], gtol=gtol, progress=False)
    sized = {size: [a[:size] for a in arrays] for _, size in calls}

    def replay() -> None:
        for callback, size in calls:
            callback(*sized[size])

    return 1000 * seconds_per_call(replay, device="cuda")


def run(options: Options) -> None:
    """Each solver on quadratic costs, beside Pymanopt on a CPU and JAX on a GPU."""
    methods = {name: Method(name) for name in SOLVERS}
    unit, compared, peer_titles, extras = "member", "TR", ["Pymanopt loop", "Stacked"], []
    if options.device == "cuda":
        methods["Batched CG"] = Method("CG", batched=True)
        unit, compared, peer_titles = "call", "CG", ["JAX"]
        extras = ["CG's kernel", "Batched callbacks", "First call, s"]
    peer_titles = [*peer_titles, f"Peer / {compared}"] * options.peers
    print(f"ms a {unit}, to gradient norm {TOLERANCES[options.device]}")
    ratios = []
    with _compiled(options, list(methods.values())) as first_calls:
        print_header("Job", "dtype", "Stop", *methods, "Worst gradient", *peer_titles, *extras)
        for job, dtype in _chosen(options):
            row = Row(job, dtype, options.device)
            peers = row.peers() if options.peers else []
            for stop in options.stops:
                gtol = row.gtol if stop == "gtol" else None
                mine = {name: row.timing(method.on(job, gtol)) for name, method in methods.items()}
                cells = [*mine.values(), np.max([t.worst_norm for t in mine.values()]), *peers]
                if peers:
                    cells.append(min(peers).milliseconds / mine[compared].milliseconds)
                    ratios.append((stop, cells[-1]))
                if extras:
                    cells += [
                        _kernel_milliseconds(methods["CG"].on(job, gtol), row.inputs),
                        _callback_milliseconds(job, row.inputs[0], gtol),
                        max(first_calls[job, dtype, method] for method in methods.values()),
                    ]
                print_row(job, dtype, stop, *cells)
    print_summary(ratios)


def run_derivatives(options: Options) -> None:
    """Derived derivatives beside hand-written ones, on the quadratic costs."""
    pairs = [(Method(name), Method(name, cost_only=True)) for name in ("CG", "TR")]
    with _compiled(options, [method for pair in pairs for method in pair]):
        print_header("Job", "dtype", "CG, ms", "Cost only", "Ratio", "TR, ms", "Cost only", "Ratio")
        for job, dtype in _chosen(options):
            row, cells = Row(job, dtype, options.device), []
            for pair in pairs:
                written, derived = (row.timing(method.on(job, row.gtol)) for method in pair)
                cells += [written, derived, derived.milliseconds / written.milliseconds]
            print_row(job, dtype, *cells)


def run_evaluations(options: Options) -> None:
    """How often each solver calls the callbacks, beside Pymanopt."""
    gtol = TOLERANCES["cpu"]["float64"]
    jobs = [
        Quadratic(kind, options.size(40), 32, k, condition=condition)
        for kind, k in (("procrustes", 8), ("subspace", 4))
        for condition in (10, 1000)
    ]
    print(f"Calls of all callbacks a member, to gradient norm {gtol} in 1,000 iterations")
    print_header("Job", "Solver", "Calls", "Solved", "Pymanopt's calls", "Solved")
    for job in filter(options.selects, jobs):
        x0, *data = job.arrays()
        for name, solver in SOLVERS.items():
            result = ro.minimize(job.problem(*data), x0, solver, gtol=gtol, progress=False)
            runs = [(result.x, sum(result.evaluations))]
            if options.peers and name != "L-BFGS":
                from ..peers.pymanopt_solvers import counted_solve

                solve = functools.partial(counted_solve, job, name, gtol)
                runs.append(tuple(map(np.array, zip(*map(solve, x0, *data)))))
            cells = []
            for x, calls in runs:
                cells += [calls.mean(), f"{solved_share(job.gradient_norms(x, data), gtol):.0%}"]
            print_row(job, name, *cells)
