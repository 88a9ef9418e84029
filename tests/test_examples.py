"""The examples and the code in the manual run, and get their answers."""

import re
import runpy
import types
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from matplotlib import pyplot

import riemopt as ro

from .cases import assert_close

ROOT = Path(__file__).parent.parent
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in p.read_text("utf-8")
]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def test_quickstart(capsys, monkeypatch, device):
    if device == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    names = runpy.run_path(str(ROOT / "examples" / "quickstart.py"))
    assert capsys.readouterr().out.count(f"{names['members']} converged;") == 4
    assert Path("convergence.png").stat().st_size > 10_000
    for result in names["results"].values():
        assert_close(-result.cost, np.linalg.eigvalsh(names["covariances"])[:, -8:].sum(1), 1e-10)


def run(example):
    names = runpy.run_path(str(ROOT / "examples" / f"{example}.py"))
    assert Path(f"{example}.png").stat().st_size > 10_000
    assert names["result"].converged.all()
    return types.SimpleNamespace(**names)


def test_procrustes_alignment():
    example = run("procrustes_alignment")
    assert example.fit.rmsd < 0.01  # the noise of one outline is 0.06
    assert_close(example.result.cost, np.sum((example.aligned - example.mean) ** 2), 1e-9)


def test_digit_subspaces():
    assert run("digit_subspaces").accuracy > 0.97


def test_karcher_mean():
    example = run("karcher_mean")
    volumes = np.linalg.slogdet(example.covariances)[1].mean(axis=1)
    assert_close(np.linalg.slogdet(example.result.x)[1], volumes, 1e-7)


def test_unitary_gate():
    assert_close(run("unitary_gate").best, scipy.linalg.dft(8, "sqrtn"), 1e-7)


def test_thomson():
    published = [49.165253058, 412.261274651, 2255.001190975]
    assert_close(list(run("thomson").energies.values()), published, 1e-9)


def test_compare_solvers():
    example = run("compare_solvers")
    for result in example.results.values():
        assert_close(-result.cost, example.spectrum[:12].sum(), 1e-9)


def test_max_cut():
    example = run("max_cut")
    assert 0.878 * example.bound <= example.weight == example.is_cut.sum() <= example.bound
    assert_close(example.bound, -example.result.cost, 1e-3)


def test_rotation_averaging():
    example = run("rotation_averaging")
    drifting, averaged = (error.mean() for error in example.errors.values())
    assert example.proved and averaged < 5 < drifting


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(block, names)
        assert "result" not in names or names["result"].converged.all()


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    builders = [f"riemopt.problems.{path.stem}" for path in ROOT.glob("problems/[a-z]*.py")]
    assert {*ro.__all__, *builders} - set(re.findall(r":: ([\w.]+)", reference)) == {"linalg"}
