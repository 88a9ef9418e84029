"""Where a member's arrays lie: the busiest in shared memory, and the rest in main memory."""

import collections
import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator


@dataclasses.dataclass
class Room:
    """The bytes of one array, which it needs between two moments of the kernel's text."""

    number: int
    size: int
    begins: int
    ends: float = math.inf
    accesses: float = 0
    """An estimate for one thread."""
    offset: int = 0
    is_on_chip: bool = False


class WorkSpace:
    def __init__(self) -> None:
        self.rooms: list[Room] = []
        self._clock = itertools.count()
        self._free: dict[tuple[int, int], list[Room]] = collections.defaultdict(list)
        self._split_since: int | None = None

    def reserve(self, size: int, copies: int) -> Room:
        """With a copy for each of several smaller groups."""
        if free := self._free[size, copies]:
            return free.pop()
        begins = next(self._clock) if self._split_since is None else self._split_since
        self.rooms.append(room := Room(len(self.rooms), -(-size * copies // 8) * 8, begins))
        return room

    def release(self, room: Room, size: int, copies: int) -> None:
        if copies == 1:
            room.ends = next(self._clock)
        elif self._split_since is not None and room.begins == self._split_since:
            self._free[size, copies].append(room)

    @contextlib.contextmanager
    def split(self) -> Iterator[None]:
        """Smaller groups do not wait for each other, so until they meet again, a room can pass only
        to an array whose copies lie just where its own did."""
        if self._split_since is not None:
            yield
            return
        self._split_since, first = next(self._clock), len(self.rooms)
        yield
        for room in self.rooms[first:]:
            room.ends = next(self._clock)
        self._split_since = None
        self._free.clear()

    def place(self, budget: int) -> tuple[int, int]:
        """Give every room an offset. Returns the bytes that they take on the chip, and off it."""
        on_chip: list[Room] = []
        off_chip: list[Room] = []
        for room in sorted(self.rooms, key=lambda room: -room.accesses / room.size):
            room.offset = _first_gap(room, on_chip)
            room.is_on_chip = room.offset + room.size <= budget
            if not room.is_on_chip:
                room.offset = _first_gap(room, off_chip)
            (on_chip if room.is_on_chip else off_chip).append(room)
        return _end(on_chip), _end(off_chip)


def _first_gap(room: Room, others: Iterable[Room]) -> int:
    offset = 0
    for start, size in sorted(
        (a.offset, a.size) for a in others if a.begins < room.ends and room.begins < a.ends
    ):
        if offset + room.size <= start:
            break
        offset = max(offset, start + size)
    return offset


def _end(rooms: Iterable[Room]) -> int:
    return max((room.offset + room.size for room in rooms), default=0)


def staggered(size: int, threads: int) -> int:
    """The distance between the spaces of groups in one warp, such that they use different banks."""
    step = 8 * min(threads, 16)
    return size and (-(-size // step) | (threads < 16)) * step
