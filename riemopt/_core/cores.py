"""Runs parts of a batch in worker processes, one for each core that BLAS may use.

Threads do not serve: OpenBLAS takes one lock for every product, so two threads multiply small
matrices more slowly than one.
"""

import concurrent.futures
import contextlib
import functools
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

Part = TypeVar("Part")
Answer = TypeVar("Answer")

_START_SECONDS = 0.5
"""Workers take about this long to start, so they start only for at least as much work."""

_IDLE_SECONDS = 300
_ONE_THREAD = {
    f"{name}_THREADS": "1"
    for name in ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "BLIS_NUM", "VECLIB_MAXIMUM")
}

_importer = os.getpid()
_taken = threading.Lock()  # the cores serve one call at a time
_stop: Any = None  # in a worker, the event that stands for Ctrl-C


class _Demand:
    """The seconds of work that could have been shared out, since the workers were last idle."""

    seconds, last = 0.0, 0.0

    def add(self, seconds: float) -> float:
        now = time.monotonic()
        self.seconds = seconds + self.seconds * (now - self.last < _IDLE_SECONDS)
        self.last = now
        return self.seconds


_demand = _Demand()


@functools.cache
def _blas() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@functools.cache
def _usable_cores() -> int:
    """BLAS does not know of a container's quota."""
    import loky

    return loky.cpu_count()


def core_count() -> int:
    """Just 1 in a child process, whose parent has its own plans for the cores."""
    is_child = os.getpid() != _importer or multiprocessing.parent_process() is not None
    if is_child or _taken.locked() or hasattr(sys, "frozen"):
        return 1
    return min([_usable_cores(), *(a.num_threads for a in _blas().lib_controllers)])


@contextlib.contextmanager
def cores_taken(tasks: int) -> Iterator[int]:
    """Gives the number of cores. Meanwhile BLAS has one task's share, and other calls have one."""
    cores = core_count() if tasks > 1 else 1
    if cores == 1 or not _taken.acquire(blocking=False):
        yield 1
        return
    try:
        with _blas().limit(limits=max(1, cores // tasks)):
            yield cores
    finally:
        _taken.release()


def on_all_cores(
    function: Callable[[Part], Answer],
    parts: Sequence[Part],
    deliver: Callable[[int, Answer], None],
    seconds: float,
) -> Iterator[int]:
    """`deliver(i, function(parts[i]))` in any order, for work of about this many seconds.

    It yields the i that the caller must do itself: those before workers are worth starting, and
    those that no worker finished, for whatever reason. A real error then arises in the caller.
    """
    left = dict.fromkeys(range(len(parts)))
    while left and _demand.add(0) + seconds * len(left) / len(parts) < _START_SECONDS:
        del left[i := next(iter(left))]
        began = time.perf_counter()
        yield i
        _demand.add(time.perf_counter() - began)
    with cores_taken(len(left)) as cores:
        if cores > 1:
            _share_out(function, parts, deliver, left, cores)
            _demand.add(_START_SECONDS)
    yield from left


def _share_out(function: Any, parts: Sequence, deliver: Any, left: dict, cores: int) -> None:
    import loky

    stop = _stop_event()
    stop.clear()
    pool = loky.get_reusable_executor(
        cores, timeout=_IDLE_SECONDS, initializer=_begin, initargs=(stop,), env=_ONE_THREAD
    )
    tasks: dict[concurrent.futures.Future, int] = {}

    def collect(all_of_them: bool) -> None:
        for task in concurrent.futures.as_completed(tasks):
            if not task.exception():
                deliver(tasks[task], task.result())
                del left[tasks.pop(task)]
            elif not all_of_them:
                return

    try:
        with contextlib.suppress(concurrent.futures.BrokenExecutor):
            tasks.update((pool.submit(function, parts[i]), i) for i in left)
        collect(all_of_them=False)
    except BaseException:
        stop.set()
        raise
    finally:
        tasks = {task: i for task, i in tasks.items() if not task.cancel()}
        collect(all_of_them=True)


@functools.cache
def _stop_event() -> Any:
    import loky.backend

    return loky.backend.get_context().Event()


def _begin(stop: Any) -> None:
    global _stop
    _stop = stop
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    np.seterr(all="ignore")


def heed_interrupt() -> None:
    """Where a worker learns of the caller's Ctrl-C."""
    if _stop is not None and _stop.is_set():
        raise KeyboardInterrupt
