"""From LLVM IR to code for a processor, with a cache on disk."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import llvmlite.binding as llvm

from ..base import Unsupported, summary

_DIGEST_BYTES, _MOST_CACHED_BYTES, _BUILDS_FOR_A_TRIM = 32, 2**29, 32

llvm.set_option("riemopt", "-nvptx-short-ptr")  # an address in shared memory takes one register


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("RIEMOPT_CACHE_DIR") or Path(home, "riemopt"))


class Target:
    """A kind of processor. A GPU's code is PTX text, and a CPU's an object file."""

    def __init__(self, triple: str, cpu: str, features: str) -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        self._machine = llvm.Target.from_triple(triple).create_target_machine(
            cpu, features, opt=2, reloc="pic", codemodel="small"
        )
        self._identity = repr((triple, cpu, features, llvm.llvm_version_info))

    def object_code(self, text: str) -> bytes:
        """The IR suits the processor already, so LLVM's optimizer would only take time."""
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_aggressive_dce_pass()
        passes.add_simplify_cfg_pass()
        passes.run(
            module, llvm.create_pass_builder(self._machine, llvm.create_pipeline_tuning_options())
        )
        if self._machine.triple.startswith("nvptx"):
            return self._machine.emit_assembly(module).encode()
        return self._machine.emit_object(module)

    def key(self, text: str) -> str:
        return hashlib.sha256((self._identity + text).encode()).hexdigest()

    def code(self, text: str) -> bytes:
        """A cached file appears whole or not at all, and begins with a digest that shows damage."""
        key = self.key(text)
        path = cache_folder() / f"{key}.kernel"
        with contextlib.suppress(OSError):
            saved = path.read_bytes()
            if saved[:_DIGEST_BYTES] == _digest(key, saved[_DIGEST_BYTES:]):
                return saved[_DIGEST_BYTES:]
        try:
            code = self.object_code(text)
        except RuntimeError as error:
            raise Unsupported(f"LLVM cannot build it: {summary(error)}") from None
        with contextlib.suppress(OSError):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                Path(folder, key).write_bytes(_digest(key, code) + code)
                os.replace(Path(folder, key), path)
            if int(key, 16) % _BUILDS_FOR_A_TRIM == 0:
                _trim(path.parent)
        return code


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _trim(folder: Path) -> None:
    """Delete the oldest kernels of a cache that has grown too large."""
    files, total = [(path.stat(), path) for path in folder.glob("*.kernel")], 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        if (total := total + status.st_size) > _MOST_CACHED_BYTES:
            path.unlink()
