"""The examples and the code in the manual run, and get their answers."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        exec(block, names)
        assert "result" not in names or names["result"].converged.all()
