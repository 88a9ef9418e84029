"""From LLVM IR to a function that Python can call, with a cache on disk."""

import contextlib
import ctypes
import functools
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import llvmlite.binding as llvm

from ..base import Unsupported

Poll = ctypes.CFUNCTYPE(ctypes.c_int64)
_Kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)
_DIGEST_BYTES = 32


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("RIEMOPT_CACHE_DIR") or Path(home, "riemopt"))


class Machine:
    """A kind of CPU: by default this one."""

    def __init__(self, triple: str | None = None, cpu: str = "", features: str = "") -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        if triple is None:
            triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
            features = llvm.get_host_cpu_features().flatten()
        target = llvm.Target.from_triple(triple)
        self._machine = target.create_target_machine(
            cpu, features, opt=2, reloc="pic", codemodel="small"
        )
        self._identity = repr((triple, cpu, features, llvm.llvm_version_info))
        self._lock, self._loaded = threading.Lock(), {}  # type: ignore[var-annotated]
        on_x86 = (
            (64, 32) if "+avx512vl" in features else (32, 16) if "+avx2" in features else (16, 16)
        )
        self.vectors = on_x86 if triple.startswith("x86") else (16, 32)
        """The bytes in a vector register, and the number of those."""

    def object_code(self, text: str) -> bytes:
        """The IR is vectorized already, so LLVM's own optimizer would only take time."""
        module = llvm.parse_assembly(text)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_aggressive_dce_pass()
        passes.add_simplify_cfg_pass()
        passes.run(
            module, llvm.create_pass_builder(self._machine, llvm.create_pipeline_tuning_options())
        )
        return self._machine.emit_object(module)

    @functools.cached_property
    def _linker(self) -> object:
        return llvm.create_lljit_compiler()

    def function(self, text: str) -> Callable[..., None]:
        """The IR's `kernel`. A call of it releases the GIL."""
        key = hashlib.sha256((self._identity + text).encode()).hexdigest()
        with self._lock:
            if key not in self._loaded:
                try:
                    library = llvm.JITLibraryBuilder().add_object_img(self._cached(key, text))
                    self._loaded[key] = (
                        library.add_current_process()
                        .export_symbol("kernel")
                        .link(self._linker, key)
                    )
                except RuntimeError as error:
                    raise Unsupported(f"LLVM cannot build it: {str(error)[:200]}") from None
            return _Kernel(self._loaded[key]["kernel"])

    def _cached(self, key: str, text: str) -> bytes:
        """A file appears whole or not at all, and begins with a digest that shows any damage."""
        path = cache_folder() / f"{key}.kernel"
        with contextlib.suppress(OSError):
            saved = path.read_bytes()
            if (
                saved[:_DIGEST_BYTES]
                == hashlib.sha256(key.encode() + saved[_DIGEST_BYTES:]).digest()
            ):
                return saved[_DIGEST_BYTES:]
        code = self.object_code(text)
        with contextlib.suppress(OSError):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                Path(folder, key).write_bytes(hashlib.sha256(key.encode() + code).digest() + code)
                os.replace(Path(folder, key), path)
        return code
