"""Runs Triton's compiler in a child process, which is this file as a script.

A failing build prints thousands of lines, from Python and from C++, and LLVM can abort. In a child
process neither reaches the user, and the output of the user's own threads is left alone.
"""

import atexit
import contextlib
import hashlib
import linecache
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

_AMPERE, _HOPPER = 80, 90
_VECTOR_PROMISES = re.compile(
    r"(?:(?:nuw|nsw|exact|disjoint|samesign|nneg) )+(?=(?:\w+ )?<\d+ x i)"
)


class BuildError(Exception):
    """Triton gave no binary. The message is one short line."""


class Binary(NamedTuple):
    files: dict[str, str]
    """The path of each stage's output, by names such as "kernel.cubin"."""
    metadata: dict[str, Any]
    """Triton's sizes in bytes, such as that of "shared" memory."""


def summary(error: BaseException) -> str:
    """An error in one short line. Triton's own messages quote the source."""
    message = getattr(error, "error_message", None) or str(error)
    first_line = message.strip().partition("\n")[0]
    return textwrap.shorten(f"{type(error).__name__}: {first_line}", 160)


class _Compiler:
    """The child process. It starts with the first build, and ends when its input is closed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: Any = None
        self._settings: dict[str, str] = {}

    def ask(self, request: tuple) -> Any:
        with self._lock:
            try:
                self._start()
                pickle.dump(request, self._process.stdin)
                self._process.stdin.flush()
                return pickle.load(self._process.stdout)
            except BaseException as error:  # after Ctrl-C too, or the next build gets this answer
                self.stop()
                if isinstance(error, Exception):
                    raise BuildError(f"the compiler's process failed ({summary(error)})") from None
                raise

    def _start(self) -> None:
        settings = {name: value for name, value in os.environ.items() if name.startswith("TRITON_")}
        if self._process and self._process.poll() is None and settings == self._settings:
            return
        self.stop()
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        self._settings = settings
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": path, "TRITON_INTERPRET": "0"},
            start_new_session=True,  # so that Ctrl-C reaches only the caller
        )

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(OSError), process:
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)
                process.kill()


_compilers: dict[int, _Compiler] = {}  # by process id: a fork must not share its parent's pipes


def _compiler() -> _Compiler:
    return _compilers.setdefault(os.getpid(), _Compiler())


atexit.register(lambda: _compiler().stop())


def build(
    text: str, types: dict[str, str], aligned: frozenset[str], warps: int, capability: int
) -> Binary:
    """The binary of a kernel's source, from Triton's disk cache if it is there. Needs no GPU."""
    answer = _compiler().ask((text, types, aligned, warps, capability))
    if isinstance(answer, str):
        raise BuildError(answer)
    return Binary(*answer)


def define(text: str) -> Callable[..., None]:
    """The kernel as a Python function, whose text Triton can find with `inspect`."""
    import triton.language as tl
    from triton.language.extra import libdevice

    name = f"<riemopt kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    scope: dict[str, Any] = {"__name__": __name__, "tl": tl, "libdevice": libdevice}
    exec(compile(text, name, "exec"), scope)
    return scope["kernel"]


def _compile(
    text: str, types: dict[str, str], aligned: frozenset[str], warps: int, capability: int
) -> Any:
    """ptxas 12.8 and 12.9 crash on some uses of Hopper's wide float64 products. Such a kernel is
    built again with Ampere's instructions, and a note in the cache says so for next time."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.runtime.cache import get_cache_manager
    from triton.runtime.errors import PTXASError

    hints = {(i,): [["tt.divisibility", 16]] for i, name in enumerate(types) if name in aligned}
    program = triton.compiler.ASTSource(triton.jit(define(text)), types, {}, hints)
    target = GPUTarget("cuda", capability, 32)
    options = {"num_warps": warps, "num_stages": 1, "maxnreg": 255, "enable_fp_fusion": True}
    key = f"{triton.__version__} {capability} {warps} {program.hash()}"
    notes = get_cache_manager(hashlib.sha256(key.encode()).hexdigest())
    if not notes.get_file("needs_ampere"):
        try:
            return triton.compile(program, target=target, options=options)
        except PTXASError:
            if capability < _HOPPER:
                raise
    kernel = triton.compile(program, target=target, options={**options, "arch": f"sm{_AMPERE}"})
    notes.put(b"", "needs_ampere")
    return kernel


def _drop_vector_promises(_: object = None, stages: Any = None, *__: object) -> tuple[str, str]:
    """Triton's hook into its stages. Newer versions also call it bare, for their cache's key.

    LLVM's SLP vectorizer pads index arithmetic with lanes that break the promise of no overflow.
    The PTX back end then lets such a lane spill into its neighbour, which gives wrong indices.
    """
    if stages is not None:
        lower = stages["llir"]
        stages["llir"] = lambda *arguments: _VECTOR_PROMISES.sub("", lower(*arguments))
    return _VECTOR_PROMISES.pattern, ""


def _answer(request: tuple, scratch: str) -> tuple[dict, dict] | str:
    """The fields of a `Binary`, or the reason why there is none."""
    try:
        import triton

        triton.knobs.runtime.add_stages_inspection_hook = _drop_vector_promises
        try:
            kernel = _compile(*request)
        except OSError:  # the cache cannot be written to
            triton.knobs.cache.dir = scratch
            kernel = _compile(*request)
    except Exception as error:
        return summary(error)
    sizes = ("shared", "global_scratch_size", "profile_scratch_size")
    return dict(kernel.metadata_group), {name: getattr(kernel.metadata, name) for name in sizes}


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what Triton prints must not mix with the answers
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # which removes the scratch folder
    with tempfile.TemporaryDirectory(prefix="riemopt-") as scratch, contextlib.suppress(EOFError):
        tempfile.tempdir = scratch  # a failed build leaves files behind
        while True:
            pickle.dump(_answer(pickle.load(sys.stdin.buffer), scratch), answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
