"""The rule for when to compile.

The user's choice comes first. Otherwise a large job is compiled at once, and a small one when
uncompiled calls of its kind have cost about as much as compiling would.
"""

import contextlib
import contextvars
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from ..._core.arrays import CPU

LARGE_BATCH = 256
"""Members from which a job on a GPU is large in any case: CuPy too compiles what it runs."""

_LARGE_BYTES, _MEDIUM_BYTES = 2**24, 2**19
"""Of the values that a job goes through. On the CPU a medium one is compiled if it comes again."""

_LARGEST_POINT_IN_PARTS = 2**13
"""On the CPU, moving more bytes in and out of a kernel for each step costs more than it saves."""

_PATIENCE_CALLS = 15
"""The small calls of one map on a GPU that run uncompiled."""

_CPU_MAP_SECONDS, _CPU_SECONDS, _GPU_SECONDS = 0.1, 1.0, 2.0
"""About what compiling a map or a solve takes, and so what small ones of a kind may use first."""

_LARGEST_SHARE = 0.3
"""Of that, for one call: a first one may spend long on imports, or on CuPy's own builds."""

_REMEMBERED = 4096
_spent: dict[int, float] = {}
"""By the hash of a kind, which keeps no manifold or program alive."""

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


class Workload(NamedTuple):
    device: int
    members: int
    size: int = 0
    """The bytes of the values that one pass over all members goes through."""
    kind: Hashable = None
    """Equal for calls that one kernel would serve."""


def compiles(job: Workload, choice: Any = ...) -> bool:
    """Whether a job is worth a kernel. `choice` is the user's, if that is not `wanted()`."""
    if (choice := wanted() if choice is ... else choice) is not None:
        return choice and job.members > 0
    is_large = job.size >= _LARGE_BYTES or (job.device != CPU and job.members >= LARGE_BATCH)
    return is_large or _spent.get(hash(job.kind), 0) > 1


def compiles_in_parts(device: int, point_bytes: int) -> bool:
    """Whether the steps of a solve that cannot be one kernel are worth kernels of their own."""
    return device != CPU or point_bytes <= _LARGEST_POINT_IN_PARTS


def note_uncompiled(job: Workload, seconds: float | None = None, is_map: bool = False) -> None:
    """A map on a GPU does not wait for its result, and so has no `seconds`."""
    if len(_spent) >= _REMEMBERED:
        _spent.clear()
    if seconds is None:
        share = 1 / (_PATIENCE_CALLS + 0.5)
    elif job.device == CPU:
        share = min(seconds / (_CPU_MAP_SECONDS if is_map else _CPU_SECONDS), _LARGEST_SHARE)
        share = 2 if job.size >= _MEDIUM_BYTES else share
    else:
        share = min(seconds / _GPU_SECONDS, _LARGEST_SHARE)
    kind = hash(job.kind)
    _spent[kind] = _spent.get(kind, 0) + share
