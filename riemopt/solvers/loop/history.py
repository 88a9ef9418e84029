"""Where a run writes its history."""

from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array
from ...compiler import Table, scatter
from ...result import History
from .state import State


class Log(NamedTuple):
    table: Table
    """Flattened from (iterations, fields of `History`, width)."""
    width: np.int64
    """The size of the whole batch, or 0 to keep no history."""
    member: Array
    """Each member's index in the whole batch."""

    def write(self, state: State, condition: Array) -> None:
        point, (costs, gradients, hessians) = state.point, state.evaluations
        row = History(
            point.cost, point.grad_norm, (costs + gradients + hessians).astype(point.cost.dtype)
        )
        place = state.iterations * (len(row) * self.width) + self.member
        for i, value in enumerate(row):
            scatter(self.table, place + i * self.width, value, condition & (self.width > 0))
