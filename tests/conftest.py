"""`pytest --device cuda` runs the same tests on a GPU. Without one, its kernels are simulated."""

import contextlib
import itertools
import os
import tempfile
import zlib

import numpy as np
import pytest
import threadpoolctl

import riemopt as ro
from riemopt._core.arrays import CPU, parse_device, to_device, to_host
from riemopt._core.trees import map_arrays
from riemopt.compiler.backends import choice
from riemopt.compiler.backends.cuda import CudaBackend
from riemopt.compiler.backends.llvm.cpu.backend import LLVMBackend
from riemopt.compiler.backends.numpy import CuPyBackend, NumPyBackend
from riemopt.compiler.backends.triton import building
from riemopt.compiler.runtime import kernel_cache, policy

os.environ.setdefault("MPLBACKEND", "Agg")

NEEDS_GPU = "needs --device cuda"


def pytest_addoption(parser):
    with contextlib.suppress(ValueError):  # another suite in the same run may have added it
        parser.addoption("--device", choices=("cpu", "cuda"), default="cpu")
    parser.addoption("--cases", type=int, default=26, help="of the random kernels")
    parser.addoption("--memcheck", action="store_true", help="only kernels, with no memory pool")
    parser.addoption(
        "--no-skips", action="store_true", help="fail what skips for want of a package"
    )


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory()
    config.add_cleanup(cache.cleanup)
    os.environ["RIEMOPT_CACHE_DIR"] = cache.name
    if hasattr(config, "workerinput"):  # pytest-xdist has taken the cores
        threadpoolctl.threadpool_limits(1)
    if config.getoption("--device") == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
    elif config.getoption("--memcheck"):
        import cupy

        cupy.cuda.set_allocator(None)  # a pool would hide where an array ends


def pytest_collection_modifyitems(config, items):
    if config.getoption("--memcheck"):
        items[:] = filter(is_for_memcheck, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Without a kernel the library falls back to arrays, so right answers alone prove nothing."""
    yield
    expected = Kernels.key in item.stash and item.funcargs.get("kernel") is not False
    if expected and not item.stash[Kernels.key].launches:
        pytest.fail("this test of kernels launched none", pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return without_skips((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return without_skips((yield), collector.config)


def without_skips(report, config):
    if config.getoption("--no-skips") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[-1]
        if NEEDS_GPU not in reason:
            report.outcome, report.longrepr = "failed", f"{reason}, and --no-skips is given"
    return report


class Kernels(list):
    """The sources that a test has built, and how many launches it has made of them."""

    key = pytest.StashKey()
    launches = 0

    def counting(self, build):
        def counted_build(source):
            launch = build(source)
            self.append(source)

            def counted_launch(*arguments):
                launch(*arguments)
                self.launches += 1

            return counted_launch

        return counted_build


def is_for_memcheck(item):
    """CuPy's own calls take the sanitizer long, and the peak of memory is not the usual one."""
    launches = "[kernel" in item.name or {"built", "cupy"} & {*item.fixturenames}
    return launches and "test_memory_stays" not in item.name


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(autouse=True)
def no_past_solves():
    """Or earlier tests would decide whether a small solve compiles."""
    policy._spent.clear()
    kernel_cache.launches.clear()


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def send(device):
    """Copy an array, or several, to the device under test."""

    def copy(*arrays):
        moved = [to_device(a.copy(), parse_device(device)) for a in arrays]
        return moved if len(moved) > 1 else moved[0]

    return copy


@pytest.fixture
def tune(monkeypatch):
    """Set attributes of every back end."""

    backends = (NumPyBackend, CuPyBackend, LLVMBackend, CudaBackend)

    def set_all(**values):
        for backend, name in itertools.product(backends, values):
            monkeypatch.setattr(backend, name, values[name])

    return set_all


@pytest.fixture
def cupy(device):
    if device == "cpu":
        pytest.skip(NEEDS_GPU)
    import cupy

    return cupy


@pytest.fixture
def built(request, device, monkeypatch):
    """Lets kernels run, and lists the sources that the test builds.

    The test must launch one, unless it has a parameter `kernel` that is False.
    """
    if device == "cpu":
        pytest.importorskip("triton")  # which, like the simulator, is for Linux
    from .simulated import SimulatedBackend

    backend = SimulatedBackend(CPU) if device == "cpu" else CudaBackend(parse_device(device))
    kernels = request.node.stash[Kernels.key] = Kernels()
    monkeypatch.setattr(policy, "CPU", None)  # so that the stand-in gets a GPU's rule
    for name in ("build_loops", "build_tiles"):
        monkeypatch.setattr(backend, name, kernels.counting(getattr(backend, name)))
    monkeypatch.setattr(choice, "_found", lambda device: backend)
    return kernels


@pytest.fixture(params=["loops", "tiles"])
def either(request, built, monkeypatch):
    """Like `built`, with kernels of this kind whatever their shapes, where it can be had."""
    monkeypatch.setattr(building, "suits", lambda graph: request.param == "tiles")
    return built


LAYOUTS = ["side by side", "one at a time"]


def llvm_backend(layout, monkeypatch):
    """A new CPU back end with this layout of members. It lists the `texts` that it builds."""
    backend = LLVMBackend(CPU)
    backend.texts, build = [], backend.build
    backend.lanes_for = lambda members, lanes, suit: lanes if layout == LAYOUTS[0] else 1
    backend.build = lambda text: backend.texts.append(text) or build(text)
    monkeypatch.setattr(choice, "_found", lambda device: backend)
    return backend


@pytest.fixture(params=LAYOUTS)
def native(request, monkeypatch):
    backend = llvm_backend(request.param, monkeypatch)
    yield backend
    assert backend.texts, "this test of kernels built none"


@pytest.fixture(params=["arrays", "kernels", "llvm"])
def run(request, send, device, monkeypatch):
    """Call a function on the device, in the precision given, and return its answer on the host."""
    if request.param == "kernels":
        request.getfixturevalue("built")
    elif request.param == "llvm":
        if device != "cpu":
            pytest.skip("the CPU's kernels")
        # One layout for each test, since both would take twice the time.
        llvm_backend(LAYOUTS[zlib.crc32(request.node.name.encode()) % 2], monkeypatch)

    def call(method, dtype, *arrays):
        narrow = [
            a.astype(np.result_type(dtype, 1j if a.dtype.kind == "c" else 1.0)) for a in arrays
        ]
        with ro.compiling(request.param != "arrays"):
            return map_arrays(to_host, method(*map(send, narrow)))

    return call
