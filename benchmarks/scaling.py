"""Times batches that outgrow a core or a GPU, and checks their answers in the same run.

python benchmarks/scaling.py cores   the gain from two cores, and from all
python benchmarks/scaling.py cpu     how time and memory grow with the batch
python benchmarks/scaling.py gpu     the same from host arrays, with a GPU pool capped at 2 GB
"""

import argparse
import functools
import os
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from timing import gpu_name, print_header, print_row, processor, seconds_per_call
from workloads import Workload

import riemopt as ro

DISTINCT_MEMBERS = 500
POOL_BYTES = 2 * 10**9


def tiled(a: np.ndarray, members: int, dtype: Any = None) -> np.ndarray:
    return np.tile(np.asarray(a, dtype), (members // len(a), 1, 1))


def solve_of(workload: Workload, dtype: str = "float64", **options: Any) -> Callable[[], None]:
    exact = workload._replace(members=DISTINCT_MEMBERS).arrays()
    x0, *data = (tiled(a, workload.members, dtype) for a in exact)
    gtol = 1e-6 if dtype == "float64" else 1e-4

    def solve() -> None:
        result = ro.minimize(workload.problem(*data), x0, gtol=gtol, progress=False, **options)
        assert workload.solved(result.x[-DISTINCT_MEMBERS:], exact[1:], gtol) == 1

    return solve


def rotations(members: int, dtype: str, **options: Any) -> Callable[[], None]:
    """The rotations nearest to Gaussian matrices, from the cost alone and random starts."""
    m, few = ro.SpecialOrthogonal(3), np.random.default_rng(0).standard_normal((10_000, 3, 3))
    problem = ro.Problem(m, lambda x, t: -np.sum(x * t), data=(tiled(few, members, dtype),))
    least = -np.sum(m.nearest_point(few) * few, axis=(1, 2))

    def solve() -> ro.Result:
        return ro.minimize(problem, rng=0, progress=False, **options)

    result = solve()
    assert result.converged.all(), result
    misses = abs(result.cost.reshape(-1, len(few)) - least) > np.finfo(dtype).eps ** 0.5
    if misses.any():
        print(f"{misses.sum()} of {members} in {dtype} ended at a saddle point", file=sys.stderr)
    assert misses.mean() < 1e-5
    return solve


def peak_host_bytes(function: Callable[[], Any]) -> int:
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def peak_gpu_bytes(function: Callable[[], Any]) -> int:
    """The pool keeps what it has taken."""
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()
    function()
    return cupy.get_default_memory_pool().total_bytes()


def print_growth(jobs: dict[str, tuple[Callable, int]], *peaks: Callable) -> None:
    names = [f"{peak.__name__.split('_')[1]} MB" for peak in peaks]
    print_header("Job", *(title for name in ("ms", *names) for title in (name, "At 10x", "Ratio")))
    for name, (make, members) in jobs.items():
        figures = []
        for solve in map(make, (members, 10 * members)):
            solve()
            milliseconds = 1000 * seconds_per_call(solve, [()], give_up=0.5)
            figures.append([milliseconds, *(peak(solve) / 1e6 for peak in peaks)])
        print_row(name, *(cell for a, b in zip(*figures) for cell in (a, b, b / a)))


def growing(workload: Workload, **options: Any) -> tuple[Callable, int]:
    return lambda count: solve_of(workload._replace(members=count), **options), workload.members


def run_cores() -> None:
    counts = sorted({1, 2, len(os.sched_getaffinity(0))})
    members = max(4000, 500 * counts[-1])
    matrices = tiled(np.random.default_rng(0).standard_normal((DISTINCT_MEMBERS, 32, 32)), members)
    workloads = [Workload("subspace", members, 32, 16), Workload("procrustes", members, 32, 8)]
    workloads.append(Workload("procrustes", 8 * members, 3, 3))
    jobs = {str(workload): solve_of(workload) for workload in workloads}
    jobs[f"svd {members} x 32 x 32"] = functools.partial(ro.linalg.svd, matrices)
    print(f"{processor()}; float64")
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for count in counts:
        with threadpool_limits(count):
            if count > 1:  # so that the workers have started
                solve_of(workloads[0]._replace(members=500 * count))()
            for name, job in jobs.items():
                times[name].append(seconds_per_call(job, [()], give_up=1))
    print_header("Job", "One core, s", *(f"Gain on {n}" for n in counts[1:]))
    for name, (alone, *others) in times.items():
        print_row(name, alone, *(alone / seconds for seconds in others))


def run_cpu() -> None:
    print(f"{processor()}, one core; float64")
    threadpool_limits(1)
    print_growth(
        {
            "subspace 2000 x 32 x 16": growing(Workload("subspace", 2000, 32, 16)),
            "20,000 rotations": (functools.partial(rotations, dtype="float64"), 20_000),
        },
        peak_host_bytes,
    )


def run_gpu() -> None:
    import cupy

    cupy.get_default_memory_pool().set_limit(POOL_BYTES)
    print(f"{gpu_name()} and {processor()}; from host arrays to host arrays")
    jobs = {
        f"a million rotations, {dtype}": (
            functools.partial(rotations, dtype=dtype, device="cuda"),
            10**6,
        )
        for dtype in ("float32", "float64")
    }
    for members in (2000, 50_000):
        workload = Workload("subspace", members, 32, 16)
        jobs[f"{workload}, float64"] = growing(workload, device="cuda")
    print_growth(jobs, peak_gpu_bytes, peak_host_bytes)

    def lap() -> float:
        cupy.cuda.Device().synchronize()
        return time.perf_counter()

    cupy.get_default_memory_pool().set_limit(0)
    exact = workload._replace(members=DISTINCT_MEMBERS).arrays()
    host, times = [tiled(a, 10 * workload.members) for a in exact], [lap()]
    x0, a = map(cupy.asarray, host)
    times.append(lap())
    x = ro.minimize(workload.problem(a), x0, gtol=1e-6).x
    times.append(lap())
    x.get()
    times.append(lap())
    print("\nThe last job at 10x with no cap and no overlap: ms to send, solve and fetch")
    print_row(*(1000 * np.diff(times)).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    runs = {"cores": run_cores, "cpu": run_cpu, "gpu": run_gpu}
    parser.add_argument("what", choices=runs)
    runs[parser.parse_args().what]()


if __name__ == "__main__":
    main()
