"""Times every map through the public API beside the fastest peer, with errors against float64.

python benchmarks/maps.py cpu      one thread, beside NumPy's SVD and closed forms
python benchmarks/maps.py gpu      beside CuPy, PyTorch, JAX and Geoopt
python benchmarks/maps.py limits   GPU bandwidth of the cheap maps, and the host time of a call
"""

import argparse
import collections
import functools
import itertools
import math
import multiprocessing
import os
import re
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import map_peers
import numpy as np
from map_rows import DISTINCT_MEMBERS, Row, all_rows
from more_rows import more_rows
from timing import geometric_mean, gpu_name, print_header, print_row, processor, seconds_per_call

import riemopt as ro

CHECKED_MEMBERS = 16
EAGER = ("torch", "cupy", "geoopt")
HOPELESS_SECONDS = 0.01
"""A peer that takes this long for the distinct members, and thrice the best peer's time for all
members, loops over the batch and is not timed."""


class Timing(NamedTuple):
    milliseconds: float
    error: str
    name: str


def right_answer(row: Row, arguments: list[np.ndarray]) -> np.ndarray | None:
    """For the first members, by the SVD formula in float64.

    Where there is none, riemopt's own float64 answer on the CPU, which the tests check.
    """
    if row.method.startswith("random"):
        return None
    formula = row.peer(map_peers.numpy_formulas())
    if formula is None or row.cells()[2] == "qr retract":
        formula = row.function("cpu")
    return 1.0 * formula(*(a[:CHECKED_MEMBERS] for a in arguments))


def error_of(answer: np.ndarray, right: np.ndarray | None) -> str:
    """The median relative error."""
    if right is None:
        return ""
    errors, sizes = (np.linalg.norm(a.reshape(len(a), -1), axis=1) for a in (answer - right, right))
    return f"{np.median(errors / sizes):.0e}" + " (some NaN)" * bool(np.isnan(errors).any())


def repeated(xp: Any, arguments: list[np.ndarray], row: Row) -> list[Any]:
    times = max(1, row.members // DISTINCT_MEMBERS)
    return [
        xp.tile(xp.asarray(a, row.dtype, order="C"), (times, *[1] * (a.ndim - 1)))
        for a in arguments
    ]


def report(results: list[tuple[Row, Timing, Timing | None]]) -> None:
    print_header("Manifold", "dtype", "Map", "ms", "Error", "Peer", "Its ms", "Its error", "Ratio")
    groups = collections.defaultdict(list)
    for row, mine, peer in results:
        if peer is None:
            print_row(*row.cells(), *mine[:2], "none", "", "", "")
            continue
        ratio = peer.milliseconds / mine.milliseconds
        print_row(*row.cells(), *mine[:2], peer.name, *peer[:2], ratio)
        for group in (row.cells()[0], row.kind, *["headline rows"] * row.is_headline):
            groups[group].append(ratio)
    print_header("Rows", "Count", "Least ratio", "Geometric mean", "Slower than the peer")
    for group, ratios in groups.items():
        print_row(
            group, len(ratios), min(ratios), geometric_mean(ratios), sum(r < 1 for r in ratios)
        )


def run_cpu(rows: list[Row]) -> None:
    from threadpoolctl import threadpool_limits

    def measure(name: str, function: Callable, row: Row, exact: list) -> Timing:
        inputs = repeated(np, exact, row)
        error = error_of(function(*inputs)[:CHECKED_MEMBERS], right_answer(row, exact))
        return Timing(1000 * seconds_per_call(function, [inputs], run_seconds=0.005), error, name)

    threadpool_limits(1)
    print(f"{processor()}, one thread, with batches cut to 2 million entries; ms a call")
    results = []
    for row in rows:
        exact, peer = row.arguments(), row.peer(map_peers.numpy_formulas())
        entries = exact[0][0].size if exact else math.prod(row.manifold.shape)
        most = max(1, 2**21 // entries // DISTINCT_MEMBERS)
        row = row._replace(members=min(row.members, most * DISTINCT_MEMBERS))
        mine = measure("", row.function("cpu"), row, exact)
        results.append((row, mine, peer and measure("numpy", peer, row, exact)))
    report(results)


class Contest:
    """One row on the GPU. Making it compiles all that `timed` runs, and takes little memory."""

    def __init__(self, row: Row) -> None:
        import cupy
        import jax
        import torch

        self.row, exact = row, row.arguments()
        self.arrays = [a.astype(row.dtype) for a in exact]
        self.right = right_answer(row, exact)
        self.entries = {"riemopt": (row.function("cuda"), cupy.asarray)}
        for name, formulas in map_peers.gpu_formulas(tiny=row.is_tiny).items():
            formula = row.peer(formulas)
            if formula and name == "jax":
                shapes = [
                    jax.ShapeDtypeStruct((row.members, *a.shape[1:]), row.dtype) for a in exact
                ]
                compiled = jax.jit(formula).lower(*shapes).compile()
                self.entries[name] = (compiled, jax.numpy.from_dlpack)
            elif formula:
                self.entries[name] = (
                    formula,
                    torch.from_dlpack if name == "torch" else cupy.asarray,
                )
        if geoopt := row.geoopt():
            self.entries["geoopt"] = (geoopt, torch.from_dlpack)
        few = row._replace(members=min(row.members, DISTINCT_MEMBERS))
        with ro.compiling(True):
            few.function("cuda")(*repeated(cupy, self.arrays, few))
        for function, convert in [self.entries[n] for n in EAGER if n in self.entries]:
            function(*map(convert, repeated(cupy, self.arrays, few)))
        release_memory()

    def timed(self) -> tuple[Row, Timing, Timing | None]:
        import cupy

        first = repeated(cupy, self.arrays, self.row)
        copies = int(np.clip(200e6 // (1 + sum(a.nbytes for a in first)), 1, 16))
        sets = [first] + [[a.copy() for a in first] for _ in range(copies - 1)]
        timings = [self._timing("riemopt", sets, 0.009)]
        for name in list(self.entries)[1:]:
            limit = 3e-3 * min((t.milliseconds for t in timings[1:] if t), default=3)
            try:
                timings.append(self._timing(name, sets, limit))
            except (MemoryError, RuntimeError) as error:  # `eigh` of a million asks for 265 GB
                print(*self.row.cells(), f"failed in {name}: {error!r:.60}", file=sys.stderr)
        peers = [timing for timing in timings[1:] if timing]
        best = min(peers, default=None)
        if best and peers[-1].name == "geoopt" != best.name:
            best = best._replace(name=f"{best.name} (geoopt {peers[-1].milliseconds:.3g} ms)")
        return self.row, timings[0], best

    def _timing(self, name: str, sets: list, limit: float) -> Any:
        import cupy

        function, convert = self.entries[name]
        inputs = [list(map(convert, arrays)) for arrays in sets]
        if name in EAGER:
            few = [a[:DISTINCT_MEMBERS] for a in inputs[0]]
            if seconds_per_call(function, [few], wait, give_up=0) > max(limit, HOPELESS_SECONDS):
                return None
        for _ in range(17 if name == "riemopt" and self.row.members == 1 else 1):
            wait(answer := function(*inputs[0]))
        answer = cupy.from_dlpack(
            answer.detach().resolve_conj() if hasattr(answer, "detach") else answer
        )
        error = error_of(answer[:CHECKED_MEMBERS].get(), self.right)
        seconds = seconds_per_call(function, inputs, wait, run_seconds=0.01, give_up=limit)
        return Timing(1000 * seconds, error, name)


def wait(result: Any) -> None:
    import cupy

    if hasattr(result, "block_until_ready"):
        result.block_until_ready()
    cupy.cuda.runtime.deviceSynchronize()


def release_memory() -> None:
    import cupy
    import torch

    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()


def gpu_worker(rows: Any, ready: Any, alone: Any) -> list[tuple[Row, Timing, Timing | None]]:
    """Compile rows from the queue beside the other workers, then time them with the GPU alone."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    try:
        contests = [Contest(row) for row in iter(rows.get, None)]
    finally:
        ready.wait()
    with alone:
        results = [contest.timed() for contest in contests]
        release_memory()
    return results


def run_gpu(rows: list[Row], workers: int) -> None:
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", OPENBLAS_NUM_THREADS="1")
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(workers, maxtasksperchild=1) as pool:
        queue, shared = manager.Queue(), (manager.Barrier(workers), manager.Lock())
        for row in (*rows, *[None] * workers):
            queue.put(row)
        parts = pool.starmap(gpu_worker, [(queue, *shared)] * workers, 1)
    print(gpu_name(), "- wall ms a call")
    report(sorted(itertools.chain(*parts), key=lambda result: rows.index(result[0])))


def run_limits() -> None:
    import cupy

    source, copy = cupy.ones(2**26), cupy.empty(2**26)
    move = functools.partial(copy.data.copy_from_device_async, source.data, source.nbytes)
    rate = 2 * source.nbytes / seconds_per_call(move, [[]], wait)
    print(f"{gpu_name()}: a copy moves {rate / 1e12:.2f} TB/s. Time over that of moving the bytes:")
    print_header("Manifold", "dtype", "inner", "norm", "project", "Host time of a call, µs")
    for m, dtype in [
        *(
            (ro.Stiefel(n, k), dtype)
            for n, k in ((7, 3), (32, 16), (64, 32), (1000, 20))
            for dtype in ("float32", "float64")
        ),
        (ro.Grassmann(32, 16, "complex"), "complex64"),
        (ro.SpecialOrthogonal(3), "float32"),
        (ro.Sphere(100), "float32"),
    ]:
        x = cupy.asarray(m.random_point(rng=0, dtype=dtype))
        x, u, v = (cupy.repeat(x[None], 2**28 // x.nbytes, 0) for _ in range(3))
        calls = ((m.inner, [x, u, v], 2), (m.norm, [x, v], 1), (m.project, [x, v], 3))
        ratios = [
            seconds_per_call(f, [a], wait) * rate / (moved * x.nbytes) for f, a, moved in calls
        ]
        few = x[:256], v[:256]
        wait(m.project(*few))
        began = time.perf_counter()
        for _ in range(200):
            m.project(*few)
        print_row(
            f"{type(m).__name__} {m.shape}",
            dtype,
            *ratios,
            (time.perf_counter() - began) / 200 * 1e6,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=("cpu", "gpu", "limits"))
    parser.add_argument("--only", default="", help="a pattern such as 'x 32 x 16 float32 log'")
    parser.add_argument("--workers", type=int, default=4, help="processes that compile at once")
    parser.add_argument("--more", action="store_true", help="the manifolds beyond the frames")
    options = parser.parse_args()
    every = more_rows() if options.more else all_rows()
    rows = [row for row in every if re.search(options.only, " ".join(row.cells()))]
    if options.what == "limits":
        run_limits()
    elif options.what == "cpu":
        run_cpu(rows)
    else:
        run_gpu(rows, options.workers)


if __name__ == "__main__":
    main()
