"""From LLVM IR to a function that Python can call."""

import ctypes
import functools
import threading
from collections.abc import Callable

import llvmlite.binding as llvm

from ...base import Unsupported, summary
from ..building import Target

Poll = ctypes.CFUNCTYPE(ctypes.c_int64)
_Kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)


class Machine(Target):
    """A kind of CPU: by default this one."""

    def __init__(self, triple: str | None = None, cpu: str = "", features: str = "") -> None:
        if triple is None:
            triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
            features = llvm.get_host_cpu_features().flatten()
        super().__init__(triple, cpu, features)
        self._lock, self._loaded = threading.Lock(), {}  # type: ignore[var-annotated]
        on_x86 = (
            (64, 32) if "+avx512vl" in features else (32, 16) if "+avx2" in features else (16, 16)
        )
        self.vectors = on_x86 if triple.startswith("x86") else (16, 32)
        """The bytes in a vector register, and the number of those."""

    @functools.cached_property
    def _linker(self) -> object:
        return llvm.create_lljit_compiler()

    def function(self, text: str) -> Callable[..., None]:
        """The IR's `kernel`. A call of it releases the GIL."""
        key = self.key(text)
        with self._lock:
            if key not in self._loaded:
                library = llvm.JITLibraryBuilder().add_object_img(self.code(text))
                try:
                    self._loaded[key] = (
                        library.add_current_process()
                        .export_symbol("kernel")
                        .link(self._linker, key)
                    )
                except RuntimeError as error:
                    raise Unsupported(f"LLVM cannot link it: {summary(error)}") from None
            return _Kernel(self._loaded[key]["kernel"])
