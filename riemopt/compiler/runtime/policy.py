"""The rule for when to compile.

The user's choice comes first. Otherwise a large batch is compiled at once, and a small one when
uncompiled calls of its kind have cost about as much as compiling would.
"""

import contextlib
import contextvars
from collections.abc import Callable, Hashable
from typing import Any

LARGE_BATCH = 256

_PATIENCE_CALLS, _PATIENCE_SECONDS = 15, 5.0
"""What small calls of one kind may use up: maps by their number, and solves by their time."""

_REMEMBERED = 4096
_spent: dict[Hashable, float] = {}
_choice: contextvars.ContextVar[tuple[bool | None, Callable[[], Any]]] = contextvars.ContextVar(
    "choice", default=(None, contextlib.nullcontext)
)


class compiling:
    """Within `with compiling(True)` or `(False)`, build kernels or none, for any batch size.

    `announce()` is a context that surrounds each build.

    >>> with ro.compiling(False):
    ...     x = ro.Sphere(3).random_point(1000)
    """

    def __init__(self, wanted: bool, announce: Callable[[], Any] = contextlib.nullcontext) -> None:
        self._choice = (wanted, announce)

    def __enter__(self) -> None:
        self._token = _choice.set(self._choice)

    def __exit__(self, *_: object) -> None:
        _choice.reset(self._token)


def wanted() -> bool | None:
    """What the innermost `compiling` asks for, or None outside of any."""
    return _choice.get()[0]


def announced() -> contextlib.AbstractContextManager:
    return _choice.get()[1]()


def compiles(members: int, kind: Hashable = None, choice: Any = ...) -> bool:
    """Whether a call of this kind on so many members is worth a kernel, if there can be one.

    `choice` is the user's, where that is not the present `wanted()`.
    """
    if (choice := wanted() if choice is ... else choice) is not None:
        return choice and members > 0
    return members >= LARGE_BATCH or _spent.get(kind, 0) > 1


def note_small_call(kind: Hashable, seconds: float | None = None) -> None:
    """Count a map, or a solve that took so long. CuPy's own first builds count for 1 s at most."""
    if len(_spent) >= _REMEMBERED:
        _spent.clear()
    share = 1 / (_PATIENCE_CALLS + 0.5) if seconds is None else min(seconds, 1) / _PATIENCE_SECONDS
    _spent[kind] = _spent.get(kind, 0) + share
