"""Batches that outgrow a core or a GPU."""

import functools
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import riemopt as ro

from ..jobs.quadratic import Quadratic, solved_share
from ..options import Options
from ..tables import print_header, print_row
from ..timing import arrays_of, seconds_per_call, usable_cores, wait
from .everyday import TOLERANCES

DISTINCT_MEMBERS = 500
POOL_BYTES = 2 * 10**9


def tiled(a: np.ndarray, members: int, dtype: Any = None) -> np.ndarray:
    return np.resize(np.asarray(a, dtype), (members, *a.shape[1:]))


def quadratic_arrays(job: Quadratic) -> list[np.ndarray]:
    return [tiled(a, job.members) for a in job._replace(members=DISTINCT_MEMBERS).arrays()]


def quadratic(
    kind: str, n: int, k: int, members: int, dtype: str = "float64", **options: Any
) -> Callable[[], Any]:
    """A solve. The first checks every member."""
    job, gtol = Quadratic(kind, members, n, k), TOLERANCES[dtype]
    x0, *data = (a.astype(dtype, copy=False) for a in quadratic_arrays(job))

    def solve() -> ro.Result:
        return ro.minimize(job.problem(*data), x0, gtol=gtol, progress=False, **options)

    x = solve().x
    for start in range(0, members, 10_000):
        part = slice(start, start + 10_000)
        assert solved_share(job.gradient_norms(x[part], [a[part] for a in data]), gtol) == 1
    return solve


def rotations(dtype: str, members: int, **options: Any) -> Callable[[], Any]:
    """The rotations nearest to Gaussian matrices, from the cost alone and random starts."""
    m, few = ro.SpecialOrthogonal(3), np.random.default_rng(0).standard_normal((10_000, 3, 3))
    problem = ro.Problem(m, lambda x, t: -np.sum(x * t), data=(tiled(few, members, dtype),))
    least = -np.sum(m.nearest_point(few) * few, axis=(1, 2))

    def solve() -> ro.Result:
        return ro.minimize(problem, rng=0, progress=False, **options)

    result = solve()
    assert result.converged.all(), result
    misses = abs(result.cost - tiled(least, members)) > np.finfo(dtype).eps ** 0.5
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


def run(options: Options) -> None:
    """How time and memory grow with the batch. A GPU gets host arrays and a pool of 2 GB."""
    subspace = functools.partial(quadratic, "subspace", 32, 16)
    single, double = (functools.partial(rotations, dtype) for dtype in ("float32", "float64"))
    peaks = {"Host MB": peak_host_bytes}
    jobs = [("subspace 32 x 16, float64", subspace, 2000), ("SO(3), float64", double, 20_000)]
    if options.device == "cuda":
        arrays_of("cuda").get_default_memory_pool().set_limit(POOL_BYTES)
        peaks["GPU MB"] = peak_gpu_bytes
        jobs = [("SO(3), float32", single, 10**6), ("SO(3), float64", double, 10**6)]
        jobs += [("subspace 32 x 16, float64", subspace, members) for members in (2000, 50_000)]
    titles = [title for name in ("ms", *peaks) for title in (name, "At 10x", "Ratio")]
    print_header("Job", "Members", *titles)
    for name, make, full in jobs:
        if not options.selects(name, full):
            continue
        members, figures = options.size(full), []
        for count in (members, 10 * members):
            solve = make(count, device=options.device)
            milliseconds = 1000 * seconds_per_call(solve, give_up=0.5)
            figures.append([milliseconds, *(peak(solve) / 1e6 for peak in peaks.values())])
        print_row(name, members, *(cell for a, b in zip(*figures) for cell in (a, b, b / a)))
    if options.device == "cuda" and options.peers:
        print_plain_copies(Quadratic("subspace", options.size(500_000), 32, 16))


def print_plain_copies(job: Quadratic) -> None:
    import cupy

    def lap() -> float:
        wait(None, "cuda")
        return time.perf_counter()

    cupy.get_default_memory_pool().set_limit(0)
    host, times = quadratic_arrays(job), [lap()]
    x0, a = map(cupy.asarray, host)
    times.append(lap())
    x = ro.minimize(job.problem(a), x0, gtol=1e-6, progress=False).x
    times.append(lap())
    x.get()
    times.append(lap())
    print_header("With no cap and no overlap", "Send, ms", "Solve", "Fetch")
    print_row(job, *1000 * np.diff(times))


def svd(members: int, dtype: str) -> Callable[[], Any]:
    few = np.random.default_rng(0).standard_normal((DISTINCT_MEMBERS, 32, 32))
    return functools.partial(ro.linalg.svd, tiled(few, members, dtype))


def run_cores(options: Options) -> None:
    """The gain from two cores and from all."""
    counts = sorted({1, 2, len(usable_cores())})
    members = options.size(max(4000, 500 * counts[-1]))
    jobs = {
        f"subspace {members} x 32 x 16": (quadratic, "subspace", 32, 16, members),
        f"procrustes {members} x 32 x 8": (quadratic, "procrustes", 32, 8, members),
        f"procrustes {8 * members} x 3 x 3": (quadratic, "procrustes", 3, 3, 8 * members),
        f"svd {members} x 32 x 32": (svd, members),
    }
    makers = {
        f"{name} {dtype}": functools.partial(*job, dtype)
        for dtype in ("float64", "float32")
        for name, job in jobs.items()
    }
    times: dict[str, list[float]] = {name: [] for name in makers if options.selects(name)}
    for count in counts:
        with threadpool_limits(count):
            for name in times:
                times[name].append(seconds_per_call(makers[name](), give_up=1))
    print_header("Job", "One core, s", *(f"Gain on {n}" for n in counts[1:]))
    for name, (alone, *others) in times.items():
        print_row(name, alone, *(alone / seconds for seconds in others))
