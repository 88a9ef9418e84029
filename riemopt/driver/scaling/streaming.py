"""Copies shards to a GPU and their results back, while the caller's thread solves.

Helper threads pass each array through page-locked memory, from which a copy runs beside kernels.
They also bear the cost of reading a memory-mapped file.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from ..._core.arrays import CPU, Array, device_of, namespace, working_on
from ..._core.trees import map_arrays
from ...result import Result
from ..plan import Shard, placed

LANES = 4
"""Shards under way in each direction. One thread cannot copy as fast as the bus."""


@functools.cache
def _streams(device: int) -> tuple[Any, Any]:
    """To the GPU and back. They are kept, since CuPy's pool holds memory for each stream."""
    with working_on(device):
        up, down = (namespace(device).cuda.Stream(non_blocking=True) for _ in range(2))
    return up, down


class Conveyor:
    def __init__(self, device: int, deliver: Callable[[range, Result], None]) -> None:
        """`deliver(members, result)` gets each result on the host, in a helper thread."""
        self._device, self._deliver, self._cupy = device, deliver, namespace(device)
        self._up, self._down = _streams(device)
        self._helpers = ThreadPoolExecutor(2 * LANES, "riemopt")
        self._fetches: collections.deque[Future] = collections.deque()

    def sent(self, shards: Iterable[Shard]) -> Iterator[Shard]:
        """The shards on the GPU, in order."""
        sends: collections.deque[Future] = collections.deque()
        for shard in shards:
            sends.append(self._helpers.submit(self._send, shard))
            if len(sends) > LANES:
                yield sends.popleft().result()
        while sends:
            yield sends.popleft().result()

    def fetch(self, members: range, result: Result) -> None:
        """This waits for the solve, after which other streams may touch its inputs and results."""
        self._cupy.cuda.get_current_stream(self._device).synchronize()
        self._fetches.append(self._helpers.submit(self._fetch, members, result))
        if len(self._fetches) > LANES:
            self._fetches.popleft().result()

    def close(self) -> None:
        """Wait until every result is delivered."""
        self._helpers.shutdown()
        while self._fetches:
            self._fetches.popleft().result()

    def _send(self, shard: Shard) -> Shard:
        staged: list[Array] = []  # must live until the copies end

        def send(a: Array, _: int) -> Array:
            staged.append(_page_locked(a))
            np.copyto(staged[-1], a)
            sent = self._cupy.empty(a.shape, a.dtype)
            sent.set(staged[-1], self._up)
            return sent

        with working_on(self._device), self._up:
            try:
                return map_arrays(lambda a: placed(a, self._device, send), shard)
            except MemoryError:
                return shard  # it is sent when its turn comes, in parts if need be
            finally:
                self._up.synchronize()

    def _fetch(self, members: range, result: Result) -> None:
        def fetch(a: Array) -> Array:
            if device_of(a) == CPU:
                return a
            return a.get(self._down, out=_page_locked(a), blocking=False)

        with working_on(self._device), self._down:
            on_host = result.mapped(fetch)
            self._down.synchronize()
        # The history is kept for long, and should not hold on to page-locked memory.
        self._deliver(members, on_host.with_fields(history=map_arrays(np.copy, on_host.history)))


def _page_locked(like: Array) -> Array:
    import cupyx

    return cupyx.empty_pinned(like.shape, like.dtype)
