"""Where a member's arrays lie: the busiest in shared memory, and the rest in the GPU's main memory."""

import dataclasses
import itertools
import math
from collections.abc import Iterable


@dataclasses.dataclass
class Room:
    """The bytes of one array, which it needs between two moments of the kernel's text."""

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

    def reserve(self, size: int) -> Room:
        self.rooms.append(room := Room(-(-size // 8) * 8, next(self._clock)))
        return room

    def release(self, room: Room) -> None:
        room.ends = next(self._clock)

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
