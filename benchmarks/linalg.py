"""Times riemopt.linalg beside the fastest peer of equal accuracy, and checks every answer.

python benchmarks/linalg.py cpu   one thread, beside NumPy and SciPy
python benchmarks/linalg.py gpu   beside CuPy, PyTorch and JAX
"""

import argparse
import collections
import concurrent.futures
import multiprocessing
import os
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from contest import release_memory, wait
from linalg_rows import CHECKED_MEMBERS, DISTINCT_MEMBERS, Row, all_rows, formula, rough_formula
from timing import geometric_mean, gpu_name, print_header, print_row, processor, seconds_per_call

import riemopt as ro

LONGEST_MS = 12
"""A peer that takes longer for a part of the batch is not given more. Its time is scaled up."""


class Timing(NamedTuple):
    milliseconds: float
    error: float
    name: str
    members: int


def batch(xp: Any, a: np.ndarray, members: int) -> Any:
    return xp.tile(xp.asarray(a), (-(-members // len(a)), 1, 1))[:members]


def measure(name: str, function: Callable, row: Row, a: np.ndarray, inputs: list) -> Timing:
    finish = id if isinstance(inputs[0], np.ndarray) else lambda result: wait(parts(result)[0])
    finish(answer := function(inputs[0]))
    error = row.error([first_members(part) for part in parts(answer)], a)
    seconds = seconds_per_call(function, [[b] for b in inputs], finish, 0.005, give_up=0.03)
    return Timing(1000 * seconds * row.members / len(inputs[0]), error, name, len(inputs[0]))


def parts(answer: Any) -> tuple:
    return tuple(answer) if isinstance(answer, tuple) else (answer,)


def first_members(part: Any) -> np.ndarray:
    if isinstance(part, np.ndarray):
        return part[:CHECKED_MEMBERS]
    import cupy

    return cupy.from_dlpack(getattr(part, "resolve_conj", lambda: part)())[:CHECKED_MEMBERS].get()


def climb(name: str, function: Callable, row: Row, a: np.ndarray, make: Callable) -> Timing | None:
    """With 16 times as many members each time, while that is quick and fits in memory."""
    timing, members = None, min(row.members, CHECKED_MEMBERS if row.m > 32 else DISTINCT_MEMBERS)
    while True:
        try:
            timing = measure(name, function, row, a, make(members))
        except (MemoryError, RuntimeError):
            return timing
        if members == row.members or timing.milliseconds * members / row.members > LONGEST_MS:
            return timing
        members = min(16 * members, row.members)


def run_cpu(rows: list[Row]) -> None:
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)
    print(f"{processor()}, one thread, with batches cut to 500,000 entries; ms a call")
    results = []
    for row in rows:
        row = row._replace(members=min(row.members, max(1, 2**19 // (row.m * row.n))))
        a = row.matrices()
        mine = measure("", row.function, row, a, [batch(np, a, row.members)])
        few = min(row.members, 32) if row.name == "logm" else row.members
        results.append(
            (row, mine, measure("numpy", formula(np, row.name), row, a, [batch(np, a, few)]), None)
        )
    report(results)


def first_call(row: Row) -> float:
    """Seconds for a first call, which leaves its kernels in the disk cache."""
    import cupy

    a, began = batch(cupy, row.matrices(), min(row.members, 256)), time.perf_counter()
    with ro.compiling(True):
        row.function(a)
    cupy.get_default_memory_pool().free_all_blocks()
    return time.perf_counter() - began


def on_gpu(a: np.ndarray, members: int, convert: Callable = lambda b: b) -> list:
    """Copies that together fill 200 MB, so that no call finds them in the cache."""
    import cupy

    first = batch(cupy, a, members)
    return [convert(first.copy()) for _ in range(int(np.clip(200e6 // first.nbytes, 1, 8)))]


def eager_timings(row: Row, a: np.ndarray) -> tuple[Timing, list[Timing], Timing | None]:
    """Ours, CuPy's and PyTorch's, and PyTorch's rough one."""
    import cupy
    import torch

    def peer(name: str, function: Callable | None, convert: Callable) -> Timing | None:
        return function and climb(name, function, row, a, lambda count: on_gpu(a, count, convert))

    inputs = on_gpu(a, row.members)
    for _ in range(16 * (row.members < 256)):  # after which a small call is compiled
        row.function(inputs[0])
    mine = measure("", row.function, row, a, inputs)
    peers = [peer(xp.__name__, formula(xp, row.name), xp.from_dlpack) for xp in (cupy, torch)]
    rough = rough_formula(torch, row)
    rough = rough and peer(*rough, torch.from_dlpack)
    release_memory()
    return mine, [timing for timing in peers if timing], rough


def run_gpu(rows: list[Row]) -> None:
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", OPENBLAS_NUM_THREADS="1")
    with multiprocessing.get_context("spawn").Pool() as pool:
        first_calls = pool.map(first_call, rows, 1)
        matrices = pool.map(Row.matrices, rows)
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    eager = list(map(eager_timings, rows, matrices))

    def compiled(row: Row, timings: tuple) -> tuple[Any, int]:
        function, members = formula(jax.numpy, row.name), min(timings[1]).members
        shape = jax.ShapeDtypeStruct((members, row.m, row.n), row.dtype)
        return function and jax.jit(function).lower(shape).compile(), members

    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        programs = list(threads.map(compiled, rows, eager))
    results = []
    for row, a, (mine, peers, rough), (program, members) in zip(rows, matrices, eager, programs):
        if program:
            try:
                peers.append(
                    measure("jax", program, row, a, on_gpu(a, members, jax.numpy.from_dlpack))
                )
            except (MemoryError, RuntimeError) as error:
                print(*row.cells(), f"failed in jax: {error!r:.60}")
        results.append((row, mine, min(peers), rough))
    print(f"{gpu_name()}; first calls took up to {max(first_calls):.0f} s; wall ms a call")
    report(results)


def report(results: list[tuple[Row, Timing, Timing, Timing | None]]) -> None:
    titles = ("ms", "Error", "Peer", "Its ms", "Its error", "Ratio", "Rough peer")
    print_header("Size", "dtype", "Function", *titles)
    groups = collections.defaultdict(list)
    for row, mine, peer, rough in results:
        ratio = peer.milliseconds / mine.milliseconds
        groups[row.name].append(ratio)
        name = peer.name + f" (from {peer.members})" * (peer.members < row.members)
        beside = f"{rough.name} {rough.milliseconds:.3g} ms, {rough.error:.0e}" if rough else ""
        cells = (
            mine.milliseconds,
            f"{mine.error:.0e}",
            name,
            peer.milliseconds,
            f"{peer.error:.0e}",
        )
        print_row(*row.cells(), *cells, ratio, beside)
    print_header("Function", "Count", "Least ratio", "Geometric mean")
    for name, ratios in groups.items():
        print_row(name, len(ratios), min(ratios), geometric_mean(ratios))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=("cpu", "gpu"))
    parser.add_argument("--only", default="", help="a pattern such as 'x 32 x 16 float32 svd'")
    options = parser.parse_args()
    rows = [row for row in all_rows() if re.search(options.only, " ".join(row.cells()))]
    (run_cpu if options.what == "cpu" else run_gpu)(rows)


if __name__ == "__main__":
    main()
