"""Triton must build real binaries of the generated source, and no failure may reach the user."""

import concurrent.futures
import os
import re
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import riemopt as ro
from riemopt._core.arrays import CPU
from riemopt.compiler.backends import choice
from riemopt.compiler.backends.base import Unsupported
from riemopt.compiler.backends.triton import backend as cuda
from riemopt.compiler.backends.triton import build_process

from .cases import SOLVERS, assert_close, fit, planted_fit


class Captured(BaseException):
    pass


@pytest.fixture
def on_cpu(monkeypatch):
    """Makes calls on NumPy arrays ask a `TritonBackend` for kernels, and is that back end."""
    pytest.importorskip("triton")
    from .interpreted import InterpretedBackend

    target = InterpretedBackend(CPU)
    monkeypatch.setattr(choice, "_found", lambda device: target)
    return target


@pytest.fixture
def source_of(on_cpu, monkeypatch):
    """Gives the first source that a call would build."""

    def capture(source):
        raise Captured(source)

    def source_of(function, *arguments):
        with pytest.raises(Captured) as captured, ro.compiling(True):
            function(*arguments)
        return captured.value.args[0]

    monkeypatch.setattr(on_cpu, "build", capture)
    return source_of


@pytest.fixture
def small(source_of):
    return source_of(ro.Sphere(3).project, np.eye(3), np.eye(3))


def fused_into_a_sum_over_threads(ptx):
    """Whether a product is added unrounded to a shuffled copy of itself."""
    origins = {}  # of each register: the factors of a product, and whether it has been shuffled
    for op, result, rest in re.findall(r"^\s*(\S+)\s+(%\w+|\{_, %\w+\}), (.*);", ptx, re.MULTILINE):
        result, operands = result.strip("{_, }"), re.findall(r"%\w+", rest)
        known = next((origins[a] for a in operands if a in origins), None)
        if op.startswith("fma") and origins.get(operands[-1]) == ({*operands[:2]}, True):
            return True
        if op.startswith("mul.f"):
            origins[result] = ({*operands}, False)
        elif known and op.startswith(("shfl", "cvt.u", "shl", "or.b", "mov")):
            origins[result] = (known[0], known[1] or op.startswith("shfl"))
    return False


def check_binary(source, capability):
    """It has the parameters that we pass: ours, and two pointers that it never reads."""
    files, sizes = cuda.compile_source(source, capability)
    entry = re.search(r"\.entry kernel\((.*?)\)", Path(files["kernel.ptx"]).read_text(), re.DOTALL)
    assert entry[1].count(".param") == len(source.types) + 2
    assert sizes["global_scratch_size"] == sizes["profile_scratch_size"] == 0
    assert not re.search(r"shl nuw (nsw )?<", Path(files["kernel.llir"]).read_text())
    assert not fused_into_a_sum_over_threads(Path(files["kernel.ptx"]).read_text())
    assert Path(files["kernel.cubin"]).read_bytes()[:4] == b"\x7fELF"


def calls(rng):
    for i, (n, k) in enumerate([(3, 2), (13, 3), (32, 16)]):
        for j, dtype in enumerate((np.float32, np.float64)):
            a, b, x0, _ = (f.astype(dtype) for f in planted_fit(rng, 2, n, k))
            yield ro.minimize, (fit(a, b), x0, SOLVERS[(2 * i + j) % 4])
    line = ro.Problem(
        ro.Euclidean(2), lambda x, a: np.sum((a @ x - 1) ** 2), data=(np.ones((2, 35, 2)),)
    )
    yield ro.minimize, (line, np.zeros(2))
    a, b, x0, _ = planted_fit(rng, 2, 13, 3)
    for narrow in (a > 0, a.astype(np.float32)):
        yield ro.minimize, (fit(narrow, b), x0)
    for m, dtype, names in [
        (ro.Sphere(100, "complex"), "float32", ["log", "exp"]),
        (ro.Stiefel(7, 3, "complex", "qr"), "float64", ["retract", "inverse_retract", "exp"]),
        (ro.Stiefel(12, 5, retraction="cayley"), "float32", ["retract", "log"]),
        (ro.Stiefel(32, 16, "complex", "qr"), "float32", ["inverse_retract"]),
        (ro.Grassmann(40, 20, "complex"), "float32", ["project"]),
        (ro.Grassmann(600, 10), "float32", ["retract", "log"]),
        (ro.SpecialOrthogonal(3), "float64", ["log"]),
        (ro.SpecialUnitary(5), "float32", ["log"]),
    ]:
        with ro.compiling(False):
            x = m.random_point(2, rng=0, dtype=dtype)
        yield from ((getattr(m, name), (x, x)) for name in names)


@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile(capability, rng, source_of):
    for function, arguments in calls(rng):
        check_binary(source_of(function, *arguments), capability)


@pytest.mark.parametrize("n, k", [(50, 4), (200, 5)])
def test_solves_whose_float64_products_crash_ptxas(n, k, rng, send, built, capfd):
    m, a = ro.Grassmann(n, k), rng.standard_normal((2, n, n))
    a, x0 = send(a + a.mT, m.random_point(2, rng=0))
    problem = ro.Problem(m, lambda x, a: -np.trace(x.T @ a @ x), data=(a,))
    with ro.compiling(True):
        result = ro.minimize(problem, x0, max_iterations=2, progress=False)
    for source in built:
        check_binary(source, 90)
    assert capfd.readouterr() == ("", "")
    assert_close(result.x, ro.minimize(problem, x0, max_iterations=2, compile=False).x, 1e-6)
    assert n > 50 or result.execution == "compiled"


def fake_ptxas(folder, monkeypatch, action):
    """It tells its version, and otherwise is loud and runs this shell command."""
    path = folder / "ptxas"
    path.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo "release 12.8, V12.8.0" && exit\n'
        f"seq 10000; seq 10000 >&2; {action}\n"
    )
    path.chmod(0o755)
    monkeypatch.setenv("TMPDIR", str(folder))  # for what a killed compiler leaves
    for name in ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"):
        monkeypatch.setenv(name, str(path))


FAULTS = {
    "ptxas crashes": "PTXASError",
    "the compiler dies": "process failed",
    "the source is refused": "CompilationError",
    "too little shared memory": "shared memory",
    "the driver refuses the binary": "CUDA_ERROR_INVALID_IMAGE",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_build_takes_the_next_route_silently(
    fault, rng, on_cpu, monkeypatch, tmp_path, capfd
):
    def load(path):
        raise RuntimeError("CUDA_ERROR_INVALID_IMAGE: device kernel image is invalid\n" * 1000)

    def build(source):
        if fault == "the source is refused":
            source = source._replace(text=source.text + "    tl.arange(0, 3)\n")
        return cuda.TritonBackend.build(on_cpu, source)

    if fault in ("ptxas crashes", "the compiler dies"):
        fake_ptxas(tmp_path, monkeypatch, "kill -9 " + ("$PPID" if "dies" in fault else "$$"))
    limits = {"MaxSharedMemoryPerBlockOptin": -1 if "memory" in fault else 2**17}
    gpu = SimpleNamespace(compute_capability="90", attributes=limits)
    cupy = SimpleNamespace(cuda=SimpleNamespace(Device=lambda _: gpu), RawModule=load)
    monkeypatch.setattr(on_cpu, "_cupy", cupy)
    monkeypatch.setattr(on_cpu, "build", build)

    m, t = ro.Sphere(2), rng.standard_normal((3, 2))
    best = m.nearest_point(t)
    problem = ro.Problem(m, lambda x, t: -x @ t, data=(t,))
    with pytest.raises(ValueError, match=f"compile is True.*{FAULTS[fault]}") as refusal:
        ro.minimize(problem, -best[0], ro.GradientDescent(), compile=True, progress=False)
    assert len(str(refusal.value)) < 300 and "\n" not in str(refusal.value)
    with ro.compiling(True):
        assert_close(m.nearest_point(t), best, 1e-14)
        result = ro.minimize(problem, best, ro.GradientDescent(), progress=False)
    assert result.execution == "arrays" and result.converged.all()
    assert capfd.readouterr() == ("", "")


def test_an_unwritable_cache_is_done_without(small, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file" / "cache"))
    check_binary(small, 90)


def test_ctrl_c_ends_a_build_and_spares_the_next(small, monkeypatch, tmp_path, request):
    # SIGUSR1 stands for SIGINT, which is ignored in a job that runs in the background.
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGUSR1, before))
    fake_ptxas(tmp_path, monkeypatch, f"[ -e $0.ran ] || kill -USR1 {os.getpid()}; touch $0.ran")
    with pytest.raises(KeyboardInterrupt):
        cuda.compile_source(small, 90)
    with pytest.raises(Unsupported, match="NameError"):  # and not the first build's answer
        cuda.compile_source(small._replace(text="nothing"), 90)


def test_threads_get_their_own_binaries(small):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        binaries = pool.map(cuda.compile_source, [small] * 8, [80, 90] * 4)
    for binary, capability in zip(binaries, [80, 90] * 4):
        assert f".target sm_{capability}" in Path(binary.files["kernel.ptx"]).read_text()


def test_a_python_that_cannot_be_started(small, monkeypatch, tmp_path):
    build_process._compiler().stop()
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    with pytest.raises(Unsupported, match="FileNotFoundError"):
        cuda.compile_source(small, 90)


@pytest.mark.parametrize(
    "triton, capability, driver, words",
    [
        ("3.6.0", 90, 12020, None),
        ("3.6.0+git1a2b", 120, 12080, None),
        ("3.8.0", 90, 12080, None),
        ("3.9.0", 89, 12080, None),
        ("3.9.0", 90, 13000, None),
        ("3.9.0", 90, 12080, "update the driver, or install Triton 3.6"),
        ("3.7.1", 100, 12080, "CUDA 13"),
        ("3.6.0", 80, 11080, "CUDA 12"),
        ("3.5.1", 90, 13000, "version 3.5.1"),
        ("3.10.0", 90, 13000, "version 3.10.0"),
        ("3.6.0", 75, 13000, "below 8.0"),
    ],
)
def test_which_versions_go_together(triton, capability, driver, words, monkeypatch):
    runtime = SimpleNamespace(driverGetVersion=lambda: driver)
    gpu = SimpleNamespace(compute_capability=str(capability))
    cupy = SimpleNamespace(cuda=SimpleNamespace(Device=lambda _: gpu, runtime=runtime))
    monkeypatch.setattr(cuda, "namespace", lambda device: cupy)
    monkeypatch.setitem(sys.modules, "triton", SimpleNamespace(__version__=triton))
    obstacle = cuda.obstacle(0)
    assert words in obstacle if words else obstacle is None
