"""What watches a run between rounds: the user's callback and the clock."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Array, device_of, to_device, to_host
from .progress import ProgressBar


class Progress(NamedTuple):
    """What a callback is told. The arrays are copies, with one entry for each live member."""

    iteration: int
    """0 for the start."""
    members: Array
    """Their indices in the whole batch. With several starts, an index comes once for each."""
    x: Array
    """Their present points."""
    cost: Array
    """The cost there."""
    grad_norm: Array
    """The norm of the Riemannian gradient there."""


class Watch:
    def __init__(
        self,
        callback: Callable[[Progress], Any] | None,
        max_time: float | None,
        called: float,
        bar: ProgressBar,
    ) -> None:
        self.callback, self._max_time, self._called, self._bar = callback, max_time, called, bar
        self.is_active = callback is not None or max_time is not None
        self._length, self._began = 0, 0.0

    def _clock(self) -> float:
        return time.perf_counter() - self._called - self._bar.compile_time

    def round_length(self, usual: int) -> int:
        """How many iterations the next round may add. The first counts the start as one."""
        if self.callback is not None:
            return 1
        if self._max_time is None:
            return usual
        # At most twice the last round, and at its pace no more than half of the time left.
        now = self._clock()
        fitting = self._length * min(2, (self._max_time - now) / (2 * (now - self._began) + 1e-9))
        self._length, self._began = max(1, int(min(usual, fitting))), now
        return self._length

    def is_late(self) -> bool:
        return self._max_time is not None and self._clock() >= self._max_time

    def consult(self, progress: Progress) -> Array:
        """For each live member, whether the callback stops it."""
        assert self.callback is not None
        count, answer = len(progress.members), self.callback(progress)
        stop = np.asarray(False if answer is None else to_host(answer))
        if stop.dtype != bool or stop.shape not in ((), (count,)):
            raise TypeError(
                f"callback returned {stop.dtype} of shape {stop.shape}; expected None, a bool, "
                f"or one bool for each of the {count} live members"
            )
        return to_device(np.broadcast_to(stop, count), device_of(progress.members))
