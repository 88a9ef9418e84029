"""How a time limit and Ctrl-C reach the loops that run on arrays."""

import contextvars
from collections.abc import Callable


class Halt:
    """Within `with Halt(is_late)`, loops that are marked for it return early with what they have.

    The code around them reads `interrupt`, and raises it once it has stored their results.
    """

    def __init__(self, is_late: Callable[[], bool]) -> None:
        self.is_late = is_late
        self.interrupt: BaseException | None = None

    def __enter__(self) -> "Halt":
        self._token = present.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        present.reset(self._token)

    def end(self, cause: BaseException) -> None:
        """Make the loops of every thread return."""
        self.interrupt = self.interrupt or cause

    @property
    def is_due(self) -> bool:
        return self.interrupt is not None or self.is_late()


present: contextvars.ContextVar[Halt | None] = contextvars.ContextVar("halt", default=None)
