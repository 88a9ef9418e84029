"""What a plain import gives, and the rules that the test suite holds itself to."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def python(*arguments):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTEST_ADDOPTS": ""}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def test_problems_and_the_version_come_with_a_plain_import():
    code = """
import sys, riemopt as ro
assert not {"riemopt.problems", "scipy.sparse", "matplotlib", "triton"} & {*sys.modules}
assert ro.__version__.split(".")[0].isdigit()
assert ro.problems.shapes.alignment.__module__ == "riemopt.problems.shapes"
assert "riemopt.problems.maxcut" not in sys.modules and "maxcut" in dir(ro.problems)
assert not hasattr(ro, "nothing") and not hasattr(ro.problems, "nothing")
from riemopt.problems import maxcut
assert maxcut is ro.problems.maxcut
"""
    run = python("-c", code)
    assert run.returncode == 0, run.stderr


def test_a_fallback_to_arrays_and_a_skip_are_failures(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "test_it.py").write_text("""
import numpy as np, pytest, riemopt as ro

@pytest.mark.parametrize("wanted", [True, False])
def test_map(wanted, built):
    with ro.compiling(wanted):
        ro.Sphere(3).project(np.eye(3), np.eye(3))

def test_library():
    pytest.importorskip("not_installed")

def test_gpu(cupy):
    pass
""")
    report = python("-m", "pytest", "-p", "tests.conftest", "--no-skips", "-v", tmp_path).stdout
    for line in ("[True] PASSED", "[False] FAILED", "test_library FAILED", "test_gpu SKIPPED"):
        assert line in report, report
