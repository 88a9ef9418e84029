"""What `comparison.py` needs to know of a call."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ..peers.frames import Formulas, numpy_formulas
from ..timing import parts

DISTINCT_MEMBERS = 128
"""A batch repeats this many random members, so that making it takes no time."""


@dataclasses.dataclass(frozen=True)
class Call(abc.ABC):
    """One call of the public API, with its inputs, its peers and its right answer."""

    method: str
    members: int
    dtype: str
    is_strided: bool = dataclasses.field(default=False, kw_only=True)
    """Whether the batch is every other member of a longer one. JAX gets a plain copy."""

    is_tiny = False
    """Whether JAX should write products as sums."""
    most_entries_on_cpu = 2**21

    def __str__(self) -> str:
        return " ".join(self.cells())

    @property
    def distinct(self) -> int:
        return min(self.members, DISTINCT_MEMBERS)

    @abc.abstractmethod
    def cells(self) -> tuple[str, ...]:
        """The size, the dtype and the name, for the table."""

    @abc.abstractmethod
    def arguments(self) -> list[np.ndarray]:
        """For the distinct members, in double precision."""

    @abc.abstractmethod
    def function(self, device: str) -> Callable[..., Any]: ...

    @abc.abstractmethod
    def peer(self, formulas: Formulas) -> Callable[..., Any] | None: ...

    def torch_peers(self) -> dict[str, Callable[..., Any]]:
        """More peers on a GPU. One whose name begins with "rough" is shown, but sets no ratio."""
        return {}

    @property
    def peer_batches(self) -> list[int]:
        """The batch sizes that a peer on a GPU is timed on, until it proves slow."""
        return [self.members]

    @property
    def groups(self) -> list[str]:
        """Those of the summary that the call counts in."""
        return [self.cells()[0]]

    def reference(self) -> Callable[..., Any] | None:
        """NumPy's formula, or else riemopt on the CPU, which the tests check."""
        return self.peer(numpy_formulas()) or self.function("cpu")

    def comparable(self, *answer: np.ndarray) -> tuple[np.ndarray, ...]:
        """What of an answer is unique."""
        return answer

    def expected(self, arguments: list[np.ndarray]) -> tuple[np.ndarray, ...] | None:
        """What `comparable` should give."""
        reference = self.reference()
        return reference and self.comparable(*parts(reference(*arguments)))
