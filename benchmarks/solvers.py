"""Times `minimize` beside the fastest peer, and checks every answer in the same run.

python benchmarks/solvers.py cpu           one thread, beside Pymanopt
python benchmarks/solvers.py gpu           beside a hand-written JAX solver
python benchmarks/solvers.py evaluations   calls of the callbacks, beside Pymanopt

With --cost-only, `cpu` and `gpu` time derived derivatives beside hand-written ones.
"""

import argparse
import functools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import peers
from timing import (
    geometric_mean,
    gpu_name,
    print_header,
    print_row,
    processor,
    rotation,
    seconds_per_call,
)
from workloads import Workload

import riemopt as ro

SOLVERS = {
    "CG": ro.ConjugateGradient(),
    "TR": ro.TrustRegion(),
    "GD": ro.GradientDescent(),
    "L-BFGS": ro.LBFGS(),
}
PYMANOPT_NAMES = {"GD": "SteepestDescent", "CG": "ConjugateGradient", "TR": "TrustRegions"}
CPU_WORKLOADS = [
    Workload("procrustes", 200, 3, 3),
    Workload("procrustes", 200, 32, 8),
    Workload("procrustes", 200, 32, 8, hard=True),
    Workload("subspace", 2000, 32, 16),
    Workload("subspace", 50, 64, 32),
]
GPU_WORKLOADS = [
    Workload("subspace", 2048, 32, 16),
    Workload("subspace", 2048, 64, 32),
    Workload("procrustes", 2048, 32, 8),
    Workload("procrustes", 2**18, 3, 3),
]
GPU_TOLERANCES = {"float32": 1e-4, "float64": 1e-8}
CPU_TOLERANCE = 1e-6
LOOP_SAMPLE = 200
"""Pymanopt's loop is timed on at most this many members."""


def ours(
    workload: Workload, solver: str, gtol: float, batched: bool = False, derived: bool = False
) -> Callable[..., Any]:
    def solve(x0: Any, *data: Any) -> Any:
        problem = workload.problem(*data, batched=batched)
        if derived:
            problem = ro.Problem(problem.manifold, problem.cost, data=data)
        return ro.minimize(problem, x0, SOLVERS[solver], gtol=gtol, progress=False).x

    return solve


def labelled(milliseconds: float, solved: float) -> float | str:
    return milliseconds if solved == 1 else f"{milliseconds:.3g} ({solved:.2%} solved)"


def run_cpu(workloads: list[Workload]) -> None:
    from threadpoolctl import threadpool_limits

    def measure(solve: Callable[..., Any], workload: Workload, arrays: list) -> tuple[float, float]:
        answers = []
        seconds = seconds_per_call(lambda *a: answers.append(solve(*a)), [arrays])
        return 1000 * seconds / len(arrays[0]), workload.solved(
            answers[-1], arrays[1:], CPU_TOLERANCE
        )

    threadpool_limits(1)
    print(f"{processor()}, one thread, float64, gradient norm {CPU_TOLERANCE}; ms a member")
    print_header("Job", "Pymanopt loop", "Pymanopt stacked", *SOLVERS, "Peer / TR")
    ratios = []
    for workload in workloads:
        arrays = list(workload.arrays())
        loop, stacked = (peers.pymanopt_solver(workload, s, CPU_TOLERANCE) for s in (False, True))
        theirs = [
            measure(loop, workload, [a[:LOOP_SAMPLE] for a in arrays]),
            measure(stacked, workload, arrays),
        ]
        mine = {s: measure(ours(workload, s, CPU_TOLERANCE), workload, arrays) for s in SOLVERS}
        ratios.append(min(ms for ms, _ in theirs) / mine["TR"][0])
        print_row(workload, *(labelled(*pair) for pair in (*theirs, *mine.values())), ratios[-1])
    print(f"\nGeometric mean: {geometric_mean(ratios):.2f}")


def run_evaluations() -> None:
    print(f"Calls of all callbacks a member, to gradient norm {CPU_TOLERANCE} in 1,000 iterations")
    print_header("Job", "Solver", "Calls", "Solved", "Pymanopt's calls", "Solved")
    for kind, k in (("procrustes", 8), ("subspace", 4)):
        for condition in (10, 1000):
            workload = Workload(kind, 40, 32, k, condition=condition)
            x0, *data = workload.arrays()
            for name, solver in SOLVERS.items():
                result = ro.minimize(
                    workload.problem(*data), x0, solver, gtol=CPU_TOLERANCE, progress=False
                )
                cells = [
                    float(sum(result.evaluations).mean()),
                    f"{workload.solved(result.x, data, CPU_TOLERANCE):.0%}",
                    "none",
                    "",
                ]
                if name in PYMANOPT_NAMES:
                    run = functools.partial(
                        peers.pymanopt_run, workload, PYMANOPT_NAMES[name], CPU_TOLERANCE
                    )
                    points, calls = map(np.array, zip(*map(run, x0, *data)))
                    cells[2:] = (
                        float(calls.mean()),
                        f"{workload.solved(points, data, CPU_TOLERANCE):.0%}",
                    )
                print_row(workload, name, *cells)


def first_call(job: tuple) -> float:
    """Seconds for the first solve in a new process, which leaves its kernels in the disk cache."""
    import cupy

    workload, dtype, solver, *form = job
    arrays = [cupy.asarray(a, dtype) for a in workload._replace(members=256).arrays()]
    began = time.perf_counter()
    ours(workload, solver, GPU_TOLERANCES[dtype], *form)(*arrays)
    return time.perf_counter() - began


def all_first_calls(jobs: list[tuple]) -> dict[tuple, float]:
    workers = max(1, multiprocessing.cpu_count() // 2)
    with multiprocessing.get_context("spawn").Pool(workers, maxtasksperchild=1) as pool:
        return dict(zip(jobs, pool.map(first_call, jobs, 1)))


def kernel_milliseconds(solve: Callable[..., Any], inputs: list) -> float:
    """The median time that the GPU spends in riemopt's kernels during a call."""
    import cupy

    launch, spans = cupy.cuda.driver.launchKernel, []

    def timed_launch(*arguments: int) -> None:
        spans.append((cupy.cuda.Event(), cupy.cuda.Event()))
        spans[-1][0].record()
        launch(*arguments)
        spans[-1][1].record()

    def total(arrays: list) -> float:
        spans.clear()
        solve(*arrays)
        return sum(cupy.cuda.get_elapsed_time(*span) for span in spans)

    with mock.patch.object(cupy.cuda.driver, "launchKernel", timed_launch):
        return float(np.median([total(arrays) for arrays in inputs[:5]]))


def callback_milliseconds(workload: Workload, arrays: list, gtol: float) -> float:
    """How long the calls that CG makes of `batched=True` callbacks take with no solver between."""
    import cupy

    problem, calls = workload.problem(*arrays[1:], batched=True), []

    def noted(callback: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: calls.append((callback, len(args[0]))) or callback(*args)

    problem.cost, problem.egrad = noted(problem.cost), noted(problem.egrad)
    ro.minimize(problem, arrays[0], SOLVERS["CG"], gtol=gtol, progress=False)
    sized = {size: [a[:size] for a in arrays] for _, size in calls}

    def replay() -> None:
        for callback, size in calls:
            callback(*sized[size])
        cupy.cuda.runtime.deviceSynchronize()

    return 1000 * seconds_per_call(replay, [()])


def run_gpu(workloads: list[Workload]) -> None:
    rows = [(workload, dtype) for workload in workloads for dtype in GPU_TOLERANCES]
    forms = [*((solver, False) for solver in SOLVERS), ("CG", True)]
    first_calls = all_first_calls([(*row, *form) for row in rows for form in forms])

    import cupy
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")

    def wait(result: Any) -> None:
        jax.block_until_ready(result)
        cupy.cuda.runtime.deviceSynchronize()

    def measure(solve: Callable[..., Any], inputs: list, solved: Callable) -> tuple[float, float]:
        share = solved(cupy.from_dlpack(solve(*inputs[0])).get())
        return 1000 * seconds_per_call(solve, inputs, wait), share

    print(gpu_name(), "- wall ms a call")
    titles = (*SOLVERS, "Batched", "JAX / CG", "CG's kernel", "Batched callbacks", "First call, s")
    print_header("Job", "dtype", "JAX", *titles)
    ratios, make = [], functools.lru_cache(maxsize=1)(Workload.arrays)
    for workload, dtype in rows:
        exact, gtol = make(workload), GPU_TOLERANCES[dtype]
        solved = functools.partial(workload.solved, data=exact[1:], gtol=gtol)
        inputs = rotation([np.ascontiguousarray(a, dtype) for a in exact], cupy.asarray)
        for_jax = [[jax.numpy.from_dlpack(a) for a in arrays] for arrays in inputs]
        solvers = [peers.jax_solver(workload, name, gtol) for name in peers.JAX_RETRACTIONS]
        theirs = min(measure(solve, for_jax, solved) for solve in solvers)
        mine = [measure(ours(workload, s, gtol, batched), inputs, solved) for s, batched in forms]
        ratios.append(theirs[0] / mine[0][0])
        slowest = max(first_calls[workload, dtype, *form] for form in forms)
        cells = [labelled(*pair) for pair in (theirs, *mine)]
        kernel = kernel_milliseconds(ours(workload, "CG", gtol), inputs)
        calls = callback_milliseconds(workload, inputs[0], gtol)
        print_row(workload, dtype, *cells, ratios[-1], kernel, calls, slowest)
    print(f"\nGeometric mean of JAX / CG: {geometric_mean(ratios):.1f}")


def run_cost_only(workloads: list[Workload], gpu: bool) -> None:
    from threadpoolctl import threadpool_limits

    tolerances = GPU_TOLERANCES if gpu else {"float64": CPU_TOLERANCE}
    rows = [(workload, dtype) for workload in workloads for dtype in tolerances]
    forms = [(solver, False, derived) for solver in ("CG", "TR") for derived in (False, True)]
    send, fetch, wait, name = np.asarray, np.asarray, id, f"{processor()}, one thread"
    if gpu:
        first_calls = all_first_calls([(*row, *form) for row in rows for form in forms])
        import cupy

        send, fetch, wait = cupy.asarray, cupy.asnumpy, lambda _: cupy.cuda.Device().synchronize()
        name = gpu_name()
        name += f"; first calls took up to {max(first_calls.values()):.0f} s"
    threadpool_limits(1)
    print(f"{name}; ms a call")
    print_header("Job", "dtype", "CG", "Cost only", "Ratio", "TR", "Cost only", "Ratio")
    for workload, dtype in rows:
        exact, gtol, cells = workload.arrays(), tolerances[dtype], []
        arrays = [np.ascontiguousarray(a, dtype) for a in exact]
        inputs, times = rotation(arrays, send) if gpu else [arrays], []
        for solver, *form in forms:
            solve = ours(workload, solver, gtol, *form)
            solved = workload.solved(fetch(solve(*inputs[0])), exact[1:], gtol)
            times.append(1000 * seconds_per_call(solve, inputs, wait))
            cells += [labelled(times[-1], solved), *[times[-1] / times[-2:][0]] * form[1]]
        print_row(workload, dtype, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=("cpu", "gpu", "evaluations"))
    parser.add_argument("--cost-only", action="store_true")
    options = parser.parse_args()
    if options.what == "evaluations":
        return run_evaluations()
    gpu = options.what == "gpu"
    workloads = GPU_WORKLOADS if gpu else CPU_WORKLOADS
    with tempfile.TemporaryDirectory() as empty:  # so that a first call really compiles
        os.environ.update(TRITON_CACHE_DIR=empty, XLA_PYTHON_CLIENT_PREALLOCATE="false")
        if options.cost_only:
            run_cost_only(workloads, gpu)
        else:
            (run_gpu if gpu else run_cpu)(workloads)


if __name__ == "__main__":
    main()
