"""The progress bar, which costs nothing until a run turns out to be long."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

_DELAY = 2.0
"""Seconds after which a run counts as long."""


class ProgressBar:
    """Counts finished members. `wanted` is True, False, or None for long runs only."""

    def __init__(self, members: int, wanted: bool | None) -> None:
        self._members, self._wanted = members, wanted
        self._due = time.perf_counter() + (0 if wanted else _DELAY)
        self._bar: Any = None
        self._settled, self._lock = 0, threading.Lock()
        self.compile_time = 0.0

    def _show(self, note: str) -> None:
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(total=self._members, unit="member", leave=bool(self._wanted))
        self._bar.set_postfix_str(note)

    def settle(self, members: int) -> None:
        """A shard of this many is done, and later counts are those of the next."""
        self._settled += members

    def update(self, finished: int, iteration: int) -> None:
        if self._wanted is not False and time.perf_counter() >= self._due:
            with self._lock:
                self._show(f"up to iteration {iteration}")
                self._bar.update(self._settled + finished - self._bar.n)

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """Say so if a kernel is still being built when the bar is due."""
        began = time.perf_counter()
        wait = max(0.0, self._due - began)
        timer = threading.Timer(wait, self._show, ["compiling a kernel"])
        if self._wanted is not False:
            timer.start()
        try:
            yield
        finally:
            self.compile_time += time.perf_counter() - began
            timer.cancel()
            if timer.is_alive():
                timer.join()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
