"""A GPU's kernels must assemble to real binaries, and no failure may reach the user."""

import concurrent.futures
import importlib.metadata
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import riemopt as ro
from riemopt._core.arrays import CPU
from riemopt.compiler.backends import choice, cuda
from riemopt.compiler.backends.base import Unsupported
from riemopt.compiler.backends.triton import build_process, building

from .cases import SOLVERS, assert_close, fit, planted_fit, svd_polar


class Captured(BaseException):
    pass


@pytest.fixture
def on_cpu(monkeypatch):
    """Makes calls on NumPy arrays ask a GPU's back end for kernels, and is that back end."""
    pytest.importorskip("triton")
    from .simulated import SimulatedBackend

    target = SimulatedBackend(CPU)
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

    monkeypatch.setattr(on_cpu, "build_loops", capture)
    monkeypatch.setattr(on_cpu, "build_tiles", capture)
    return source_of


@pytest.fixture
def small(source_of, on_cpu, monkeypatch):
    monkeypatch.setattr(on_cpu, "takes_tiles", lambda graph: True)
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
    files, sizes = building.compile_source(source, capability)
    entry = re.search(r"\.entry kernel\((.*?)\)", Path(files["kernel.ptx"]).read_text(), re.DOTALL)
    assert entry[1].count(".param") == len(source.types) + 2
    assert sizes["global_scratch_size"] == sizes["profile_scratch_size"] == 0
    assert not re.search(r"shl nuw (nsw )?<", Path(files["kernel.llir"]).read_text())
    assert not fused_into_a_sum_over_threads(Path(files["kernel.ptx"]).read_text())
    assert Path(files["kernel.cubin"]).read_bytes()[:4] == b"\x7fELF"


def solves(rng, shapes):
    for i, (n, k) in enumerate(shapes):
        for j, dtype in enumerate((np.float32, np.float64)):
            a, b, x0, _ = (f.astype(dtype) for f in planted_fit(rng, 2, n, k))
            yield ro.minimize, (fit(a, b), x0, SOLVERS[(2 * i + j + 1) % 4])


def maps(*rows):
    for m, dtype, names in rows:
        with ro.compiling(False):
            x = m.random_point(2, rng=0, dtype=dtype)
        yield from ((getattr(m, name), (x, x)) for name in names)


@pytest.mark.parametrize("capability", [80, 90])
def test_tiles_compile(capability, rng, source_of):
    a, b, x0, _ = planted_fit(rng, 2, 13, 8)
    for function, arguments in [
        *solves(rng, [(32, 16)]),
        *((ro.minimize, (fit(narrow, b), x0)) for narrow in (a > 0, a.astype(np.float32))),
        *maps(
            (ro.Stiefel(32, 16, "complex", "qr"), "float32", ["inverse_retract"]),
            (ro.Grassmann(60, 30, "complex"), "float32", ["retract"]),
            (ro.SpecialOrthogonal(16), "float64", ["log"]),
        ),
    ]:
        check_binary(source_of(function, *arguments), capability)


@pytest.mark.parametrize("capability", [70, 80, 86, 89, 90, 100, 120])
def test_loops_assemble(capability, rng, source_of, on_cpu, monkeypatch, tmp_path):
    """With the ptxas that Triton brings. On a GPU the driver does this step."""
    import triton

    monkeypatch.setattr(on_cpu, "chip", on_cpu.chip._replace(capability=capability))
    index, m = np.arange(40) % 7, ro.Power(ro.Sphere(3), 7)
    waves = ro.Problem(m, lambda x: np.sum(np.sin(x[index]) ** 2 + 2 ** x[0]))
    calls = [*solves(rng, [(3, 2), (70, 5)]), (ro.minimize, (waves, np.eye(3)[index[:7] % 3]))]
    calls += maps(
        (ro.Stiefel(7, 3, "complex", "qr"), "float64", ["retract"]),
        (ro.Grassmann(600, 10), "float32", ["log"]),
    )
    for function, arguments in calls if capability in (80, 120) else calls[2:5]:
        ptx = cuda.ptx_target(capability).code(source_of(function, *arguments).text)
        assert (b"mma.sync" in ptx) <= (capability >= 80)
        assert not fused_into_a_sum_over_threads(ptx.decode())
        (tmp_path / "kernel.ptx").write_bytes(ptx)
        arch = f"-arch=sm_{max(capability, 75)}"  # CUDA 13 has dropped 7.0
        subprocess.run(
            [triton.knobs.nvidia.ptxas.path, arch, "kernel.ptx"], cwd=tmp_path, check=True
        )


@pytest.mark.parametrize("n, k", [(50, 4), (200, 5)])
def test_the_main_job_is_one_kernel_at_awkward_sizes(n, k, rng, send, built, capfd):
    m, a = ro.Grassmann(n, k), rng.standard_normal((2, n, n))
    a, x0 = send(a + a.mT, m.random_point(2, rng=0))
    problem = ro.Problem(m, lambda x, a: -np.trace(x.T @ a @ x), data=(a,))
    result = ro.minimize(problem, x0, max_iterations=2, compile=True, progress=False)
    assert capfd.readouterr() == ("", "")
    assert_close(result.x, ro.minimize(problem, x0, max_iterations=2, compile=False).x, 1e-6)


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


@pytest.mark.parametrize(
    "fault", ["ptxas crashes", "the compiler dies", "the source is refused", "too much memory"]
)
def test_where_tiles_fail_loops_take_over_silently(
    fault, rng, on_cpu, monkeypatch, tmp_path, capfd
):
    tried = []

    def build(source):
        if fault == "the source is refused":
            source = source._replace(text=source.text + "    tl.arange(0, 3)\n")
        with monkeypatch.context() as patch:
            patch.setattr(on_cpu, "chip", on_cpu.chip._replace(shared_bytes=-1))
            try:
                return cuda.CudaBackend.build_tiles(on_cpu, source)
            except Unsupported as reason:
                tried.append(str(reason))
                raise

    if fault in ("ptxas crashes", "the compiler dies"):
        fake_ptxas(tmp_path, monkeypatch, "kill -9 " + ("$PPID" if "dies" in fault else "$$"))
    monkeypatch.setattr(on_cpu, "build_tiles", build)
    a = rng.standard_normal((3, 16, 8))
    with ro.compiling(True):
        assert_close(ro.Stiefel(16, 8).nearest_point(a), svd_polar(a), 1e-14)
    assert len(tried) == 1 and ("shared memory" in tried[0]) == ("memory" in fault)
    assert capfd.readouterr() == ("", "")


def test_where_the_driver_refuses_a_kernel_arrays_take_over_silently(
    rng, on_cpu, monkeypatch, capfd
):
    def load(path):
        raise RuntimeError("CUDA_ERROR_INVALID_PTX: a PTX JIT compilation failed\n" * 1000)

    monkeypatch.setattr(on_cpu, "_cupy", SimpleNamespace(RawModule=load))
    monkeypatch.setattr(on_cpu, "build_loops", lambda a: cuda.CudaBackend.build_loops(on_cpu, a))
    m, t = ro.Sphere(2), rng.standard_normal((3, 2))
    best = m.nearest_point(t)
    problem = ro.Problem(m, lambda x, t: -x @ t, data=(t,))
    with pytest.raises(ValueError, match="compile is True.*INVALID_PTX") as refusal:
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
        building.compile_source(small, 90)
    with pytest.raises(Unsupported, match="NameError"):  # and not the first build's answer
        building.compile_source(small._replace(text="nothing"), 90)


def test_threads_get_their_own_binaries(small):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        binaries = pool.map(building.compile_source, [small] * 8, [80, 90] * 4)
    for binary, capability in zip(binaries, [80, 90] * 4):
        assert f".target sm_{capability}" in Path(binary.files["kernel.ptx"]).read_text()


def test_a_python_that_cannot_be_started(small, monkeypatch, tmp_path):
    build_process._compiler().stop()
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    with pytest.raises(Unsupported, match="FileNotFoundError"):
        building.compile_source(small, 90)


@pytest.mark.parametrize(
    "triton, capability, driver, serves",
    [
        ("3.6.0", 90, 12020, True),
        ("3.6.0+git1a2b", 120, 12080, True),
        ("3.8.0", 90, 12080, True),
        ("3.9.0", 89, 12080, True),
        ("3.9.0", 90, 13000, True),
        ("3.9.0", 90, 12080, False),
        ("3.7.1", 100, 12080, False),
        ("3.6.0", 80, 11080, False),
        ("3.5.1", 90, 13000, False),
        ("3.10.0", 90, 13000, False),
        ("3.6.0", 75, 13000, False),
    ],
)
def test_which_versions_go_together(triton, capability, driver, serves, monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: triton)
    assert building.serves(capability, driver) == serves
