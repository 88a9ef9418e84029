"""The benchmarks run, and cannot hide a wrong member."""

import math
import subprocess
import sys
from pathlib import Path

import pytest

import riemopt as ro
from benchmarks.comparison import Comparison
from benchmarks.jobs.frames import FrameMap
from benchmarks.options import Options


@pytest.mark.parametrize("member", [100, -1])
@pytest.mark.parametrize("factor", [1.5, math.nan])
def test_the_error_is_the_worst_members(member, factor):
    class Faulty(FrameMap):
        def function(self, device):
            def project(x, a):
                v = self.manifold.project(x, a)
                v[member] *= factor
                return v

            return project

    call = Faulty("project", 300, "float64", ro.Stiefel(3, 2))
    _, mine, (peer,) = Comparison(call, Options("cpu"))()
    assert mine.error == pytest.approx(factor - 1, nan_ok=True) and peer.error < 1e-14


@pytest.mark.parametrize(
    "suite, only",
    [
        ("solvers", "3 x 3"),
        ("everyday", "median.*float64"),
        ("large", "noisy"),
        ("scaling", "SO"),
        ("sweep", "float32 (svd|exp|TR|shapes)"),
    ],
)
def test_a_suite_prints_its_table(suite, only):
    options = ["--only", only, "--shrink", "10" if suite == "large" else "500", "--no-peers"]
    run = subprocess.run(
        [sys.executable, "-m", "benchmarks", suite, "cpu", *options],
        cwd=Path(__file__).parent.parent,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("\n| ") > 2 and "nan" not in run.stdout.split()
