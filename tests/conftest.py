"""`pytest --device cuda` runs the same tests on a GPU. Without one, kernels are interpreted."""

import contextlib
import os

import numpy as np
import pytest
import threadpoolctl

import riemopt as ro
from riemopt.arrays import CPU, parse_device, to_device, to_host
from riemopt.compiler import cuda
from riemopt.driver import jobs
from riemopt.trees import map_arrays

os.environ.setdefault("MPLBACKEND", "Agg")


def pytest_addoption(parser):
    with contextlib.suppress(ValueError):  # another suite in the same run may have added it
        parser.addoption("--device", choices=("cpu", "cuda"), default="cpu")
    parser.addoption("--memcheck", action="store_true", help="only kernels, with no memory pool")


def pytest_configure(config):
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
    jobs._uncompiled.clear()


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
def cupy(device):
    if device == "cpu":
        pytest.skip("needs --device cuda")
    import cupy

    return cupy


@pytest.fixture
def built(device, monkeypatch):
    """Lets kernels run, and is the list of the sources that the test builds."""
    pytest.importorskip("triton")
    from .interpreted import InterpretedTarget

    target = InterpretedTarget(CPU) if device == "cpu" else cuda.Target(parse_device(device))
    sources, build = [], target.build
    monkeypatch.setattr(target, "build", lambda source: sources.append(source) or build(source))
    monkeypatch.setattr(cuda, "obstacle", lambda device: None)
    monkeypatch.setattr(cuda, "target", lambda device: target)
    return sources


@pytest.fixture(params=["arrays", "kernels"])
def run(request, send):
    """Call a function on the device, in the precision given, and return its answer on the host."""
    if request.param == "kernels":
        request.getfixturevalue("built")

    def call(method, dtype, *arrays):
        narrow = [
            a.astype(np.result_type(dtype, 1j if a.dtype.kind == "c" else 1.0)) for a in arrays
        ]
        with ro.compiling(request.param == "kernels"):
            return map_arrays(to_host, method(*map(send, narrow)))

    return call
