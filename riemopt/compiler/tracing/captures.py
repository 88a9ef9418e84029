"""The arrays and numbers that a user's code brings along, as they were when it used them."""

import threading
from typing import Any

import numpy as np

from ..._core.arrays import Array, device_of, is_sparse, working_on

_COPIED_BYTES = 2**18
_flags_lock = threading.Lock()


class Captures:
    """Code may update an array in place after it has used it, so a trace keeps a copy.

    Unless `copy_all`, a large NumPy array is made read-only until `release` instead. Code that
    writes to it then fails, and must be traced again with copies.
    """

    def __init__(self, copy_all: bool = False) -> None:
        self.values: list[Any] = []
        self.locked: list[np.ndarray] = []
        self._copy_all = copy_all
        # Holding the original keeps its id from being reused.
        self._seen: dict[int, tuple[Any, Any, int]] = {}

    def position_of(self, a: Any) -> int | None:
        """The node that stands for this array, if it has one and has not changed since."""
        _, kept, position = self._seen.get(id(a), (None, None, None))
        return position if kept is not None and same_values(a, kept) else None

    def add(self, a: Any, position: int, is_shared: bool) -> None:
        """The code gets a tracer for a shared array, and so cannot write to it."""
        self.values.append(a if is_shared or self._lock(a) else _copied(a))
        self._seen[id(a)] = (a, self.values[-1], position)

    def _lock(self, a: Any) -> bool:
        """Whether a large array is safe without a copy, or can be made so."""
        if self._copy_all or not isinstance(a, np.ndarray) or a.nbytes <= _COPIED_BYTES:
            return False
        owner = a.base if isinstance(a.base, np.ndarray) else a
        with _flags_lock:
            if not (owner.flags.owndata and owner.flags.writeable):  # NumPy could not undo it
                return isinstance(a, np.memmap) or not a.flags.writeable
            for b in (owner, a):
                if b.flags.writeable:
                    b.flags.writeable = False
                    self.locked.append(b)
        return True

    def release(self) -> None:
        with _flags_lock:
            for a in self.locked:  # an owner comes before its view, as NumPy needs
                a.flags.writeable = True


def _copied(a: Any) -> Any:
    if isinstance(a, np.ndarray):
        return a.copy("K")
    with working_on(device_of(a)):
        return a.copy()


def same_values(a: Array, b: Array) -> bool:
    """Of two numbers, arrays or sparse matrices on one device. NaN is the same as NaN."""
    if a is b or a.shape != b.shape or a.dtype != b.dtype:
        return a is b
    if isinstance(a, np.ndarray) and a.nbytes <= _COPIED_BYTES:
        return a.tobytes() == b.tobytes()
    with working_on(device_of(a)):
        if not is_sparse(a):
            return bool((a == b).all() or ((a == b) | ((a != a) & (b != b))).all())
        a, b = a.tocsr(), b.tocsr()
        return all(same_values(getattr(a, n), getattr(b, n)) for n in ("indptr", "indices", "data"))
