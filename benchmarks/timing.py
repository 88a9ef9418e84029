"""How the benchmarks take their times."""

import concurrent.futures
import contextlib
import multiprocessing
import os
import platform
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

SPAWN = multiprocessing.get_context("spawn")

_ONE_THREAD = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
_WHOLE_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000 "
JAX_ON_ONE_CORE = [
    {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags + _ONE_THREAD} for flags in ("", _WHOLE_LOOPS)
]
"""With the second, XLA compiles a loop as one function: up to 10 times faster on tiny members, and
slower on some others. It reads its flags once, so each setting needs new processes."""


def seconds_per_call(
    function: Callable[..., Any],
    inputs: Sequence[Sequence[Any]] = ((),),
    device: str = "cpu",
    run_seconds: float = 0.03,
    give_up: float = 2.0,
) -> float:
    """Warm wall time: the median of 3 runs of about `run_seconds`, with the inputs taken in turn.

    A call of over `give_up` seconds is timed once.
    """

    def run(calls: int) -> float:
        began = time.perf_counter()
        for i in range(calls):
            result = function(*inputs[i % len(inputs)])
        wait(result, device)
        return (time.perf_counter() - began) / calls

    once = run(1)
    calls = int(np.clip(run_seconds / once, 1, 2000))
    return once if once > give_up else float(np.median([run(calls) for _ in range(3)]))


def wait(result: Any, device: str) -> Any:
    """The result, once JAX and the device are done with it."""
    for part in parts(result):
        if hasattr(part, "block_until_ready"):
            part.block_until_ready()
    if device == "cuda":
        arrays_of(device).cuda.runtime.deviceSynchronize()
    return result


def parts(result: Any) -> tuple:
    return tuple(result) if isinstance(result, tuple) else (result,)


def arrays_of(device: str) -> Any:
    """NumPy or CuPy."""
    return __import__("cupy") if device == "cuda" else np


def on_host(a: Any, device: str, members: Any = ...) -> np.ndarray:
    """These members of an array of any of the libraries."""
    if device == "cpu":
        return np.asarray(a)[members]
    a = a.detach().resolve_conj() if hasattr(a, "detach") else a
    return arrays_of(device).from_dlpack(a)[members].get()


def input_copies(make: Callable[[], list], device: str) -> list[list]:
    """On a GPU, inputs that together fill 200 MB, so that no call finds them in the cache."""
    first = make()
    count = 200e6 // (1 + sum(a.nbytes for a in first)) if device == "cuda" else 1
    return [first, *(make() for _ in range(min(int(count), 16) - 1))]


def hardware(device: str) -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cpu = f"{model[1] if model else platform.processor()}, one thread unless stated"
    if device == "cpu":
        return cpu
    return f"{arrays_of(device).cuda.runtime.getDeviceProperties(0)['name'].decode()}; {cpu}"


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def prepare_then_time(
    prepare: Callable[[Any], Callable[[], Any]],
    jobs: Sequence[Any],
    workers: int,
    environment: Mapping[str, str] | None = None,
    one_core: bool = False,
) -> list[Any]:
    """`prepare(job)()` for each job, or None where that fails.

    Preparing compiles, which processes do side by side. Once all are ready, they take turns to call
    the prepared functions, so that each has the machine to itself.
    """
    workers = max(1, min(workers, len(jobs)))
    with SPAWN.Manager() as manager, concurrent.futures.ProcessPoolExecutor(workers, SPAWN) as pool:
        queue, ready, turn = manager.Queue(), manager.Barrier(workers), manager.Lock()
        for entry in (*enumerate(jobs), *[None] * workers):
            queue.put(entry)
        shared = (prepare, queue, ready, turn, environment or {})
        tasks = [pool.submit(_work, *shared, i if one_core else None) for i in range(workers)]
        results = {i: result for task in tasks for i, result in task.result().items()}
    return [results.get(i) for i in range(len(jobs))]


def _work(
    prepare: Callable, queue: Any, ready: Any, turn: Any, environment: dict, core: int | None
) -> dict[int, Any]:
    os.environ.update(environment)
    threadpool_limits(1)
    if core is not None and hasattr(os, "sched_setaffinity"):  # XLA has threads of its own
        cores = usable_cores()
        os.sched_setaffinity(0, {cores[core % len(cores)]})
    prepared, results = [], {}
    for i, job in iter(queue.get, None):
        with _failure_reported(job):
            prepared.append((i, job, prepare(job)))
    ready.wait()
    with turn:
        for i, job, measure in prepared:
            with _failure_reported(job):
                results[i] = measure()
    return results


@contextlib.contextmanager
def _failure_reported(job: Any) -> Iterator[None]:
    try:
        yield
    except Exception:
        print(job, "FAILED:", traceback.format_exc(), file=sys.stderr, flush=True)
