"""The code has the shape that the architecture page gives it."""

import ast
import doctest
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import riemopt as ro
from riemopt.manifolds.machinery.hooks import HOOKS

ROOT = Path(__file__).parent.parent


def imports():
    """Each module of the library, as a list of names below `riemopt`, with one that it imports."""
    for path in [*ROOT.glob("riemopt/**/*.py"), *ROOT.glob("problems/*.py")]:
        here = [name for name in path.relative_to(ROOT).with_suffix("").parts if name != "riemopt"]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and here != ["__init__"]:
                named = node.module.split(".") if node.module else [node.names[0].name]
                if node.level or named[0] == "riemopt":
                    yield here, here[: -node.level] + named if node.level else named[1:]


def test_imports_point_down_the_table_of_layers():
    table = (ROOT / "docs" / "architecture.md").read_text("utf-8").split("\n\n")[2]
    rows = [re.findall(r"`(\w+)`", row.split("|")[1]) for row in table.splitlines()[2:]]
    depth = {name: i for i, names in enumerate(rows) for name in names}
    assert not [(a, b) for a, b in imports() if depth[b[0]] < depth[a[0]]]


def test_the_compiler_has_one_door():
    assert not [(a, b) for a, b in imports() if b[0] == "compiler" != a[0] and len(b) > 1]


def test_no_folder_is_a_heap():
    assert len([path for path in ROOT.glob("riemopt/*") if path.is_file()]) <= 8
    assert max(len([*folder.glob("*.py")]) for folder in ROOT.glob("riemopt/**/")) <= 14


def test_every_formula_is_in_the_table_of_hooks():
    formulas = {
        name
        for name, method in inspect.getmembers(ro.Manifold, inspect.isfunction)
        if name.startswith("_") and {"x", "a", "gaussian"} & {*inspect.signature(method).parameters}
    }
    assert formulas - {"_contains", "_unit_tangent"} == set(HOOKS)  # those two call only hooks


PLAIN = {"Interrupted", "Iterate", "Progress", "Status", "TracingWarning", "linalg"}
PUBLIC = [getattr(ro, name) for name in ro.__all__ if name not in PLAIN]


@pytest.mark.parametrize(
    "public", PUBLIC + [getattr(ro.linalg, n) for n in ro.linalg.__all__], ids=lambda a: a.__name__
)
def test_each_public_docstring_has_an_example_that_runs(public):
    example = doctest.DocTestParser().get_doctest(public.__doc__, {"ro": ro, "np": np}, "", "", 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
