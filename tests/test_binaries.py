"""Triton must build real binaries of the generated source, with the parameters that we pass."""

import concurrent.futures
import multiprocessing
import re

import numpy as np
import pytest

import riemopt as ro
from riemopt.compiler import cuda

from .cases import SOLVERS, fit, planted_fit


class Captured(BaseException):
    pass


def build(source, capability):
    built = cuda.compile_source(source, capability)
    entry = re.search(r"\.entry kernel\((.*?)\)", built.asm["ptx"], re.DOTALL)[1]
    scratch = built.metadata.global_scratch_size + built.metadata.profile_scratch_size
    assert not re.search(r"shl nuw (nsw )?<", built.asm["llir"])
    return entry.count(".param"), scratch, built.asm["cubin"][:4]


def calls(rng):
    for i, (n, k) in enumerate([(3, 2), (13, 3), (32, 16)]):
        for j, dtype in enumerate((np.float32, np.float64)):
            a, b, x0, _ = (f.astype(dtype) for f in planted_fit(rng, 2, n, k))
            yield ro.minimize, (fit(a, b), x0, SOLVERS[(2 * i + j) % 4])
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


def test_kernels_compile_for_sm80_and_sm90(rng, monkeypatch):
    pytest.importorskip("triton")

    def capture(self, source):
        raise Captured(source)

    monkeypatch.setattr(cuda, "obstacle", lambda device: None)
    monkeypatch.setattr(cuda, "target", cuda.Target)
    monkeypatch.setattr(cuda.Target, "build", capture)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)  # for the workers
    jobs = []
    for function, arguments in calls(rng):
        with pytest.raises(Captured) as captured, ro.compiling(True):
            function(*arguments)
        jobs += [(captured.value.args[0], capability) for capability in (80, 90)]
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for (source, _), facts in zip(jobs, pool.map(build, *zip(*jobs))):
            assert facts == (len(source.types) + 2, 0, b"\x7fELF")
