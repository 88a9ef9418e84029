"""The command line's options."""

import os
import re
from typing import NamedTuple


class Options(NamedTuple):
    device: str
    only: str = ""
    shrink: int = 1
    peers: bool = True
    default_stop: bool = False
    workers: int = max(1, (os.cpu_count() or 1) // 2)

    @property
    def stops(self) -> list[str]:
        """The stopping rules to time."""
        return ["gtol", "default"] if self.default_stop else ["gtol"]

    def selects(self, *cells: object) -> bool:
        """Whether to run the row that begins with these cells."""
        return bool(re.search(self.only, " ".join(map(str, cells))))

    def size(self, full: int) -> int:
        return -(-full // self.shrink)
