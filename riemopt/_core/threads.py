"""Runs work on one thread for each core that BLAS may use."""

import collections
import contextlib
import contextvars
import functools
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

_THREADS_FROM_SECONDS = 0.01

_limited = threading.Lock()
_is_shared_out = contextvars.ContextVar("is_shared_out", default=False)


@functools.cache
def blas() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """Just 1 in a child process or within `on_threads`, where the cores are taken already."""
    if _is_shared_out.get() or multiprocessing.parent_process() is not None:
        return 1
    return min([usable_cores(), *(library.num_threads for library in blas().lib_controllers)])


@contextlib.contextmanager
def blas_shared_by(tasks: int) -> Iterator[None]:
    """Meanwhile BLAS, and so riemopt, has one task's share of the cores. The limit holds for the
    whole process, so only one call at a time sets it."""
    if tasks < 2 or not _limited.acquire(blocking=False):
        yield
        return
    try:
        with blas().limit(limits=max(1, thread_count() // tasks)):
            yield
    finally:
        _limited.release()


def on_threads(work: Callable[[], None], count: int, hear: Callable[[BaseException], None]) -> None:
    """Call `work` on so many threads, this one among them. Each call must take what is left to do.

    What they raise goes to `hear`, which should make them end. So does Ctrl-C.
    """

    def heard() -> None:
        try:
            work()
        except BaseException as error:
            hear(error)

    if count == 1:
        return heard()
    token, ends = _is_shared_out.set(True), []

    def helper(end: threading.Event) -> None:
        heard()
        end.set()

    try:
        with contextlib.suppress(RuntimeError):  # no thread starts while Python is shutting down
            for _ in range(count - 1):
                end = threading.Event()
                threading.Thread(target=contextvars.copy_context().run, args=(helper, end)).start()
                ends.append(end)
        heard()
    finally:
        while ends:  # they write to the caller's arrays, so even Ctrl-C must wait for them
            try:
                ends[-1].wait()
                ends.pop()
            except BaseException as error:
                hear(error)
        _is_shared_out.reset(token)


def for_each(
    function: Callable[[Any], None],
    items: Sequence[Any],
    threaded: bool,
    hear: Callable[[BaseException], None] = lambda error: None,
) -> None:
    """Call `function` on the first item, and on the rest with threads if that took long.

    An error goes to `hear` at once, and is raised when the calls that are under way have ended.
    """
    left, began = collections.deque(items), time.perf_counter()
    errors: list[BaseException] = []
    if left:
        function(left.popleft())
    is_long = threaded and (time.perf_counter() - began) * len(left) > _THREADS_FROM_SECONDS

    def work() -> None:
        while not errors:
            try:
                item = left.popleft()
            except IndexError:
                return
            function(item)

    def note(error: BaseException) -> None:
        errors.append(error)
        hear(error)

    with blas_shared_by(count := min(thread_count(), len(left)) if is_long else 1):
        on_threads(work, count, note)
    if errors:
        raise errors[0]
