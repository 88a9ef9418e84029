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
    return entry.count(".param"), scratch, built.asm["cubin"][:4]


def test_solvers_compile_for_sm80_and_sm90(rng, monkeypatch):
    pytest.importorskip("triton")

    def capture(self, source):
        raise Captured(source)

    monkeypatch.setattr(cuda, "obstacle", lambda device: None)
    monkeypatch.setattr(cuda, "target", cuda.Target)
    monkeypatch.setattr(cuda.Target, "build", capture)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)  # for the workers
    jobs = []
    for i, (n, k) in enumerate([(3, 2), (13, 3), (32, 16)]):
        for j, dtype in enumerate((np.float32, np.float64)):
            a, b, x0, _ = (f.astype(dtype) for f in planted_fit(rng, 2, n, k))
            with pytest.raises(Captured) as captured:
                ro.minimize(fit(a, b), x0, SOLVERS[(i + j) % 3], compile=True)
            jobs += [(captured.value.args[0], capability) for capability in (80, 90)]
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for (source, _), facts in zip(jobs, pool.map(build, *zip(*jobs))):
            assert facts == (len(source.types) + 2, 0, b"\x7fELF")
