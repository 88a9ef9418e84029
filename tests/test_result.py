"""Indexing, saving and loading a result."""

import os
from pathlib import Path

import numpy as np
import pytest

import riemopt as ro
from riemopt._core import storage
from riemopt._core.arrays import to_host

from .cases import assert_close, fit, planted_fit

FIELDS = ("x", "cost", "grad_norm", "iterations", "status", "evaluations", "history")


@pytest.fixture
def result(rng, send):
    a, b, x0, best = planted_fit(rng, 4, 5, 2)
    a[1, 0, 0], x0[2] = np.nan, best[2]
    return ro.minimize(fit(*send(a, b)), send(x0))


def contents(result):
    host = result.mapped(to_host)
    return [getattr(host, name) for name in (*FIELDS, "execution", "time", "compile_time")]


def test_indexing_by_member(result):
    one = result[-1]
    assert (
        one.cost.shape == ()
        and one.converged
        and one.history.cost.shape == (int(one.iterations) + 1,)
    )
    assert_close(one.x, result.x[3])
    assert result[1:3].history.cost.shape == (2, 1) and "1 non-finite (member 0)" in str(
        result[1:3]
    )
    for members in (result.converged, [0, 2, 3], np.array([True, False, True, True])):
        assert_close(result[members].evaluations.hessian, result.evaluations.hessian[[0, 2, 3]])
    assert str(result[[]]) == "no members" and len(list(result)) == 4
    with pytest.raises(TypeError, match="single problem"):
        one[0]


@pytest.mark.parametrize("name", ["run.npz", "no suffix", "résumé.v1.dat"])
def test_a_saved_result_comes_back_whole(name, result, tmp_path):
    for saved in (result, result[0], result.with_fields(history=None, x=1j * result.x)):
        saved.save(tmp_path / name)
        loaded = ro.Result.load(str(tmp_path / name))
        np.testing.assert_equal(contents(loaded), contents(saved))
        assert loaded.x.dtype == saved.x.dtype and str(loaded) == str(saved)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_file_of_format_1_still_opens():
    """-⟨x, t⟩ on the complex sphere from (1, 0), for t = (3, 4i), (NaN, 0) and (1, 0)."""
    result = ro.Result.load(Path(__file__).parent / "result_format_1.npz")
    assert result.status.tolist() == [0, ro.Status.NONFINITE, 0] and result.execution == "arrays"
    assert_close(result.x[::2], [[0.6, 0.8j], [1, 0]], 1e-8)
    assert_close(result.cost[::2], [-5, -1], 1e-14)
    assert_close([part[0, 0] for part in result.history], [-3, 4, 2], 1e-14)
    assert result.iterations[2] == 0 and [n[2] for n in result.evaluations] == [1, 1, 0]
    assert result.grad_norm[0] < 1e-7 and result.time > result.compile_time == 0


def test_a_file_of_format_2_still_opens():
    """The point nearest to ((3, 4), ((2i), (5))) on a nested product, and its mirror image."""
    result = ro.Result.load(Path(__file__).parent / "result_format_2.npz")
    unit, (phase, number) = result.x
    assert_close(unit, [[0.6, 0.8], [-0.6, -0.8]], 1e-8)
    assert_close(phase, [[1j], [-1j]], 1e-8)
    assert_close(number, [[5], [-5]], 1e-7)
    assert_close(result.cost, [17, 17], 1e-12)
    assert result.converged.all() and result.history.cost.shape[0] == 2


def test_a_failed_save_keeps_the_old_file(result, tmp_path, monkeypatch):
    result.save(path := tmp_path / "run.npz")

    def fail(_):
        raise OSError("the disk is full")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"):
        result[:1].save(path)
    assert list(tmp_path.iterdir()) == [path] and len(ro.Result.load(path).cost) == 4


def test_damage_is_named_or_harmless(result, tmp_path, rng):
    result.save(path := tmp_path / "run.npz")
    good = path.read_bytes()
    flips = [
        good[:i] + bytes([good[i] ^ 0x55]) + good[i + 1 :]
        for i in rng.integers(len(good), size=300)
    ]
    for damaged in (b"", b"text", good[:100], good[:-30], *flips):
        path.write_bytes(damaged)
        try:
            np.testing.assert_equal(contents(ro.Result.load(path)), contents(result))
        except ValueError as error:
            assert "damaged" in str(error) or "expected a file from Result.save" in str(error)


def test_newer_and_foreign_files_are_named(tmp_path):
    storage.write(path := tmp_path / "run.npz", {"x": np.ones(3)}, 3)
    with pytest.raises(ValueError, match="has format 3.*upgrade"):
        ro.Result.load(path)
    np.savez(path, x=np.ones(3))
    with pytest.raises(ValueError, match="expected a file from Result.save"):
        ro.Result.load(path)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_saving_again_keeps_the_mode(mode, result, tmp_path):
    result.save(path := tmp_path / "run.npz")
    path.chmod(mode)
    result[:2].save(path)
    assert path.stat().st_mode & 0o777 == mode and len(ro.Result.load(path).cost) == 2


@pytest.mark.parametrize("name", ["nowhere/run.npz", "file/run.npz", "folder"])
def test_a_path_that_cannot_be_written_is_named(name, result, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError) as caught:
        result.save(tmp_path / name)
    assert caught.value.filename == str(tmp_path / name) and ".tmp" not in str(caught.value)
    assert len(list(tmp_path.iterdir())) == 2


def test_any_array_of_another_length_is_refused(result, tmp_path):
    result.with_fields(x=(result.x, result.x)).save(path := tmp_path / "run.npz")
    arrays = storage.read(path)
    changes = [(name, a[:3] if a.ndim else np.stack([a, a])) for name, a in arrays.items()]
    for name, wrong in [*changes, ("history.grad_norm", arrays["history.grad_norm"][:, :1])]:
        storage.write(path, {**arrays, name: wrong}, 2)
        with pytest.raises(ValueError, match=r"run\.npz is damaged"):
            ro.Result.load(path)
