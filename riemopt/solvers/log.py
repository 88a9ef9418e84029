"""Where a run writes its history."""

from typing import NamedTuple

import numpy as np

from ..arrays import Array
from ..compiler import Table, scatter
from .state import State


class Log(NamedTuple):
    table: Table
    """Flattened from (iterations, 2, width): costs, then gradient norms."""
    width: np.int64
    """The size of the whole batch, or 0 to keep no history."""
    member: Array
    """Each member's index in the whole batch."""

    def write(self, state: State, condition: Array) -> None:
        place = state.iterations * (2 * self.width) + self.member
        condition = condition & (self.width > 0)
        scatter(self.table, place, state.point.cost, condition)
        scatter(self.table, place + self.width, state.point.grad_norm, condition)
