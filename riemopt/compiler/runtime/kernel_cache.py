"""The kernels that are kept in memory."""

import threading
from collections.abc import Callable, Hashable

from .kernel import Kernel

_REMEMBERED = {False: 1024, True: 64}
"""By whether an entry may keep large arrays alive, such as those of a generalized frame."""

_LARGE_BYTES = 2**16

_kept: dict[bool, dict[Hashable, Kernel | str]] = {False: {}, True: {}}
_lock = threading.Lock()

launches: dict[Hashable, Callable] = {}
"""Those of `launch_cache`, which must not outlive their kernels."""


def find(key: Hashable) -> Kernel | str | None:
    """A kernel, or the reason why there is none."""
    return _kept[False].get(key) or _kept[True].get(key)


def keep(key: Hashable, kernel: Kernel | str) -> None:
    is_large = isinstance(kernel, str) or kernel.constant_bytes > _LARGE_BYTES
    with _lock:
        if len(kept := _kept[is_large]) >= _REMEMBERED[is_large]:
            del kept[next(iter(kept))]
            launches.clear()
        kept[key] = kernel
