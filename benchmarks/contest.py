"""Times rows of calls through the public API beside the fastest peer, with errors in float64."""

import abc
import collections
import contextlib
import dataclasses
import itertools
import math
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import map_peers
import numpy as np
from timing import geometric_mean, gpu_name, print_header, print_row, processor, seconds_per_call

import riemopt as ro

DISTINCT_MEMBERS = 128
"""A batch repeats this many random members, so that making it takes no time."""

CHECKED_MEMBERS = 16
EAGER = ("torch", "cupy", "geoopt")
HOPELESS_SECONDS = 0.01
"""A peer that takes this long for the distinct members, and thrice the best peer's time for all
members, loops over the batch and is not timed."""


@dataclasses.dataclass(frozen=True)
class Row(abc.ABC):
    """One call, with its inputs and its peers."""

    method: str
    members: int
    dtype: str
    is_strided: bool = dataclasses.field(default=False, kw_only=True)
    """Whether the batch is every other member of a longer one. JAX gets a plain copy."""

    is_tiny = False
    """Whether JAX should write products as sums."""
    most_entries_on_cpu = 2**21

    @abc.abstractmethod
    def cells(self) -> tuple[str, ...]: ...

    @abc.abstractmethod
    def arguments(self) -> list[np.ndarray]:
        """For the distinct members, in double precision."""

    @abc.abstractmethod
    def function(self, device: str) -> Callable[..., Any]: ...

    @abc.abstractmethod
    def peer(self, formulas: map_peers.Formulas) -> Callable[..., Any] | None: ...

    @property
    def groups(self) -> list[str]:
        """Those of the summary that the row counts in."""
        return [self.cells()[0]]

    def geoopt(self) -> Callable[..., Any] | None:
        return None

    def reference(self) -> Callable[..., Any] | None:
        """The SVD formula, or else riemopt on the CPU, which the tests check."""
        return self.peer(map_peers.numpy_formulas()) or self.function("cpu")

    def comparable(self, *answer: np.ndarray) -> np.ndarray:
        """What of an answer is unique."""
        return answer[0]


class Timing(NamedTuple):
    milliseconds: float
    error: str
    name: str


Results = list[tuple[Row, Timing, Timing | None]]


def checked_part(row: Row, answer: Any) -> np.ndarray:
    parts = answer if isinstance(answer, tuple) else (answer,)
    return 1.0 * row.comparable(*(on_host(part)[:CHECKED_MEMBERS] for part in parts))


def on_host(a: Any) -> np.ndarray:
    if isinstance(a, np.ndarray):
        return a
    import cupy

    a = cupy.from_dlpack(a.detach().resolve_conj() if hasattr(a, "detach") else a)
    return a[:CHECKED_MEMBERS].get()


def right_answer(row: Row, arguments: list[np.ndarray]) -> np.ndarray | None:
    formula = row.reference()
    return formula and checked_part(row, formula(*(a[:CHECKED_MEMBERS] for a in arguments)))


def error_of(answer: np.ndarray, right: np.ndarray | None) -> str:
    """The median relative error."""
    if right is None:
        return ""
    errors, sizes = (np.linalg.norm(a.reshape(len(a), -1), axis=1) for a in (answer - right, right))
    return f"{np.median(errors / sizes):.0e}" + " (some NaN)" * bool(np.isnan(errors).any())


def repeated(xp: Any, arguments: list[np.ndarray], row: Row) -> list[Any]:
    step = 1 + row.is_strided
    members = xp.arange(step * row.members) // step % DISTINCT_MEMBERS
    return [xp.asarray(a, row.dtype, order="C")[members][::step] for a in arguments]


def report(results: Results, groups_of: Callable = lambda row: row.groups) -> None:
    print_header("Size", "dtype", "Call", "ms", "Error", "Peer", "Its ms", "Its error", "Ratio")
    groups = collections.defaultdict(list)
    for row, mine, peer in results:
        if peer is None:
            print_row(*row.cells(), *mine[:2], "none", "", "", "")
            continue
        ratio = peer.milliseconds / mine.milliseconds
        print_row(*row.cells(), *mine[:2], peer.name, *peer[:2], ratio)
        for group in groups_of(row):
            groups[group].append(ratio)
    print_header("Rows", "Count", "Least ratio", "Geometric mean", "Slower than the peer")
    for group, ratios in groups.items():
        print_row(
            group, len(ratios), min(ratios), geometric_mean(ratios), sum(r < 1 for r in ratios)
        )


def run_cpu(rows: list[Row]) -> Results:
    from threadpoolctl import threadpool_limits

    def measure(name: str, function: Callable, row: Row, exact: list) -> Timing:
        inputs = repeated(np, exact, row)
        error = error_of(checked_part(row, function(*inputs)), right_answer(row, exact))
        return Timing(1000 * seconds_per_call(function, [inputs], run_seconds=0.005), error, name)

    threadpool_limits(1)
    print(f"{processor()}, one thread, with batches cut to 2 million entries; ms a call")
    results = []
    for row in rows:
        exact, peer = row.arguments(), row.peer(map_peers.numpy_formulas())
        entries = exact[0][0].size if exact else math.prod(row.manifold.shape)
        most = max(1, row.most_entries_on_cpu // entries // DISTINCT_MEMBERS)
        row = dataclasses.replace(row, members=min(row.members, most * DISTINCT_MEMBERS))
        mine = measure("", row.function("cpu"), row, exact)
        results.append((row, mine, peer and measure("numpy", peer, row, exact)))
    return results


class Contest:
    """One row on the GPU. Making it compiles all that `timed` runs, and takes little memory."""

    def __init__(self, row: Row) -> None:
        import cupy
        import jax
        import torch

        self.row, exact, contiguous = row, row.arguments(), cupy.ascontiguousarray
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
                self.entries[name] = (compiled, lambda a: jax.numpy.from_dlpack(contiguous(a)))
            elif formula:
                self.entries[name] = (
                    formula,
                    torch.from_dlpack if name == "torch" else cupy.asarray,
                )
        if geoopt := row.geoopt():
            self.entries["geoopt"] = (geoopt, torch.from_dlpack)
        few = dataclasses.replace(row, members=min(row.members, DISTINCT_MEMBERS))
        with ro.compiling(True):
            few.function("cuda")(*repeated(cupy, self.arrays, few))
        for function, convert in [self.entries[n] for n in EAGER if n in self.entries]:
            function(*map(convert, repeated(cupy, self.arrays, few)))
        release_memory()

    def timed(self) -> tuple[Row, Timing, Timing | None]:
        import cupy

        first = repeated(cupy, self.arrays, self.row)
        copies = int(np.clip(200e6 // (1 + sum(a.nbytes for a in first)), 1, 16))
        sets = [first] + [repeated(cupy, self.arrays, self.row) for _ in range(copies - 1)]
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
        function, convert = self.entries[name]
        inputs = [list(map(convert, arrays)) for arrays in sets]
        if name in EAGER:
            few = [a[:DISTINCT_MEMBERS] for a in inputs[0]]
            if seconds_per_call(function, [few], wait, give_up=0) > max(limit, HOPELESS_SECONDS):
                return None
        for _ in range(17 if name == "riemopt" and self.row.members < 256 else 1):
            wait(answer := function(*inputs[0]))
        error = error_of(checked_part(self.row, answer), self.right)
        seconds = seconds_per_call(function, inputs, wait, run_seconds=0.01, give_up=limit)
        return Timing(1000 * seconds, error, name)


def wait(result: Any) -> None:
    import cupy

    for part in result if isinstance(result, tuple) else (result,):
        getattr(part, "block_until_ready", int)()
    cupy.cuda.runtime.deviceSynchronize()


def release_memory() -> None:
    import cupy
    import torch

    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()


def gpu_worker(rows: Any, ready: Any, alone: Any) -> Results:
    """Compile rows from the queue beside the other workers, then time them with the GPU alone."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    contests, results = [], []
    for row in iter(rows.get, None):
        with reported(row, "compiled"):
            contests.append(Contest(row))
    ready.wait()
    with alone:
        for contest in contests:
            with reported(contest.row, "timed"):
                results.append(contest.timed())
        release_memory()
    return results


@contextlib.contextmanager
def reported(row: Row, step: str) -> Iterator[None]:
    """Tells of a step that is slow or fails, and lets the other rows go on."""
    began = time.perf_counter()
    try:
        yield
    except Exception:
        print(*row.cells(), "FAILED:", traceback.format_exc(), file=sys.stderr)
    if (seconds := time.perf_counter() - began) > (20 if step == "compiled" else 1):
        print(*row.cells(), f"{step} in {seconds:.0f} s", file=sys.stderr)


def run_gpu(rows: list[Row], workers: int) -> Results:
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", OPENBLAS_NUM_THREADS="1")
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(workers, maxtasksperchild=1) as pool:
        queue, shared = manager.Queue(), (manager.Barrier(workers), manager.Lock())
        for row in (*rows, *[None] * workers):
            queue.put(row)
        parts = pool.starmap(gpu_worker, [(queue, *shared)] * workers, 1)
    print(gpu_name(), "- wall ms a call")
    return sorted(itertools.chain(*parts), key=lambda result: rows.index(result[0]))
