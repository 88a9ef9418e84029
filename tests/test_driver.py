"""`minimize`: its arguments, rounds and chunks, history, counts, memory and progress."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import riemopt as ro
from riemopt._core.arrays import to_host
from riemopt.driver import progress

from .cases import SOLVERS, assert_close, fit, frames, name_of, planted_fit

each_solver = pytest.mark.parametrize("solver", SOLVERS, ids=name_of)


def counting(a, b, index, seen):
    plain = fit(a, b)

    def counted(kind, function):
        def call(*args):
            np.add.at(seen[kind], to_host(args[-1]), 1)
            return function(*args[:-1])

        return call

    callbacks = map(counted, range(3), (plain.cost, plain.egrad, plain.ehess))
    return ro.Problem(plain.manifold, *callbacks, data=(a, b, index), batched=True)


@each_solver
def test_chunks_and_rounds_do_not_change_the_result(solver, rng, send, tune):
    a, b, x0, best = planted_fit(rng, 11, 6, 2)
    x0[4] = best[4]
    a, b, x0 = send(a, b, x0)
    whole = ro.minimize(fit(a, b), x0, solver, gtol=1e-7)
    tune(chunk_bytes=3000, round_lengths=(1, 3))
    pieces = ro.minimize(fit(a, b), x0, solver, gtol=1e-7)
    assert_close(pieces.x, whole.x, 1e-11)
    assert_close(pieces.iterations, whole.iterations)
    np.testing.assert_allclose(to_host(pieces.history.cost), to_host(whole.history.cost), 1e-11)


@each_solver
def test_history(solver, rng, send):
    a, b, x0, best = planted_fit(rng, 4, 6, 2)
    x0[1] = best[1]
    result = ro.minimize(fit(*send(a, b)), send(x0), solver)
    costs, norms, counts, iterations = map(to_host, (*result.history, result.iterations))
    after = np.arange(iterations.max() + 1) > iterations[:, None]
    assert (np.isnan(costs) == after).all() and (np.isnan(norms) == after).all()
    assert (counts[:, 0] == 2).all() and (np.diff(counts)[~after[:, 1:]] >= 2).all()
    assert_close(costs[:, 0], np.sum((a @ x0 - b) ** 2, axis=(1, 2)), rtol=1e-12)
    assert_close(costs[range(4), iterations], result.cost)
    assert_close(norms[range(4), iterations], result.grad_norm)


def test_history_is_kept_for_small_batches_and_grows_only_as_needed(rng):
    a, b, x0, _ = planted_fit(rng, 4097, 2, 1)
    assert ro.minimize(fit(a, b), x0).history is None
    assert ro.minimize(fit(a, b), x0, history=True, max_iterations=10**12).history.cost.size < 1e5
    assert ro.minimize(fit(a[:2], b[:2]), x0[:2], history=False).history is None


@each_solver
def test_counts_are_true_and_finished_members_are_dropped(solver, rng, send, device):
    a, b, x0, _ = planted_fit(rng, 16, 8, 2)
    a[5] *= np.geomspace(1, 0.01, 8)
    seen = np.zeros((3, 16), int)
    result = ro.minimize(counting(*send(a, b, np.arange(16)), seen), send(x0), solver)
    assert [to_host(n).tolist() for n in result.evaluations] == seen.tolist()
    without_check = np.zeros((3, 16), int)
    ro.minimize(counting(*send(a, b, np.arange(16)), without_check), send(x0), solver, gtol=1e-6)
    assert seen[2].all() and without_check[2].any() == isinstance(solver, ro.TrustRegion)
    if device == "cpu":
        needed = ro.minimize(fit(a, b), x0, solver).evaluations.cost
        assert np.delete(seen[0], 5).max() == np.delete(needed, 5).max() < needed[5] == seen[0, 5]


@each_solver
def test_traced_counts_are_those_of_real_calls(solver, rng):
    a, b, x0, _ = planted_fit(rng, 1, 8, 2)
    seen = np.zeros((3, 1), int)
    ro.minimize(counting(a, b, np.arange(1), seen), x0, solver)
    assert np.array(ro.minimize(fit(a, b), x0, solver).evaluations).tolist() == seen.tolist()


@pytest.mark.parametrize("solver", SOLVERS[:3], ids=name_of)
@pytest.mark.parametrize("members, n, k", [(200, 32, 8), (600, 32, 8), (50000, 3, 3)])
def test_memory_stays_under_twenty_points_a_member(solver, members, n, k, rng):
    a, b, x0, _ = planted_fit(rng, members, n, k)
    tracemalloc.start()
    ro.minimize(fit(a, b), x0, solver, history=False, gtol=1e-2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * x0.nbytes


def test_batch_axes_of_the_start(rng, send):
    a, b, x0, best = planted_fit(rng, 1, 5, 2)
    plain = fit(a, b)
    problem = ro.Problem(plain.manifold, plain.cost, plain.egrad, shared=send(a[0], b[0]))
    one = ro.minimize(problem, send(x0[0]))
    assert one.cost.shape == one.evaluations.cost.shape == () and one.history.cost.ndim == 1
    assert_close(one.x, best[0], 1e-6)
    assert_close(ro.minimize(problem, send(x0.repeat(3, 0))).x, best.repeat(3, 0), 1e-6)
    assert_close(ro.minimize(problem, x0[0].tolist()).x, best[0], 1e-6)
    many = fit(*send(a.repeat(5, 0), b.repeat(5, 0)))
    assert_close(ro.minimize(many, send(x0[0])).x, best.repeat(5, 0), 1e-6)


def test_an_empty_batch(rng, send):
    a, b, _, _ = planted_fit(rng, 0, 5, 2)
    result = ro.minimize(fit(*send(a, b)))
    assert result.x.shape == (0, 5, 2) and result.history.cost.shape == (0, 1)
    assert str(result) == "no members"


def test_the_start_is_x0_then_the_problems_then_random(rng, send):
    a, b, x0, best = send(*planted_fit(rng, 3, 5, 2))
    plain = fit(a, b)
    problem = ro.Problem(plain.manifold, plain.cost, plain.egrad, data=(a, b), start=x0)
    assert_close(ro.minimize(problem, max_iterations=0).x, x0, 1e-14)
    assert_close(ro.minimize(problem, best, max_iterations=0).x, best, 1e-14)
    first, again, other = (ro.minimize(plain, rng=seed, max_iterations=0).x for seed in (1, 1, 2))
    assert_close(first, again)
    assert abs(first - other).max() > 0.1


def test_dtypes(rng, send):
    a, b, x0, best = send(*planted_fit(rng, 3, 5, 2))
    narrow = fit(a.astype(np.float32), b.astype(np.float32))
    assert ro.minimize(narrow).x.dtype == np.float32
    assert ro.minimize(narrow, send(np.eye(5, 2, dtype=int))).x.dtype == np.float64
    rough = ro.minimize(fit(a, b), x0.astype(np.float32)).x
    assert rough.dtype == np.float32
    assert_close(ro.minimize(fit(a, b), rough.astype(float), gtol=1e-12).x, best, 1e-12)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"x0": np.ones((3, 5, 2))}, r"x0 is not on Stiefel\(n=5, k=2.*3 member"),
        ({"x0": np.zeros((5, 2))}, "x0 is not on"),
        ({"x0": 1e200 * np.eye(5, 2)}, "x0 is not on"),
        ({"x0": np.eye(2, 5)}, r"x0 has shape \(2, 5\)"),
        (
            {"x0": np.zeros((2, 5, 2))},
            r"x0 has shape \(2, 5, 2\); expected \(5, 2\) or \(3, 5, 2\)",
        ),
        ({"x0": np.eye(5, 2, dtype=complex)}, "x0 has dtype complex128"),
        ({"x0": np.eye(5, 2, dtype=np.float16)}, "x0 has dtype float16"),
        ({"solver": ro.TrustRegion}, "solver is <class"),
        ({"gtol": -1}, "gtol is -1"),
        ({"rtol": np.nan}, "rtol is nan"),
        ({"max_iterations": 2.5}, "max_iterations is 2.5"),
        ({"starts": 0}, "starts is 0"),
        ({"max_time": "1"}, "max_time is '1'"),
        ({"callback": 3}, "callback is 3"),
        ({"callback": lambda progress: progress.cost}, "callback returned float64"),
        ({"history": "yes"}, "history is 'yes'"),
        ({"device": "gpu"}, "device is 'gpu'"),
    ],
)
def test_wrong_arguments_are_named(options, message, rng):
    a, b, _, _ = planted_fit(rng, 3, 5, 2)
    with pytest.raises((ValueError, TypeError), match=message):
        ro.minimize(fit(a, b), **options)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"data": np.ones((3, 2))}, "data is a ndarray; expected a tuple"),
        ({"data": (np.ones(3), np.ones(4))}, r"data\[1\] has shape \(4,\).*3, as data\[0\]"),
        ({"data": (2.0,)}, "goes in `shared`"),
        ({"data": (["a"],)}, r"data\[0\] is a list of dtype"),
        ({"egrad": None, "batched": True}, "no gradient"),
        ({"grad": np.sum}, "egrad and grad are both given"),
        ({"ehess": 3}, "ehess is a int"),
    ],
)
def test_wrong_problems_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ro.Problem(ro.Stiefel(3, 2), np.sum, **{"egrad": np.ones_like, **options})


def test_the_bar_shows_on_long_runs_only(rng, capsys, monkeypatch):
    problem, x0 = fit(*planted_fit(rng, 3, 5, 2)[:2]), frames(rng, 5, 2)

    def shown(**options):
        ro.minimize(problem, x0, **options)
        return capsys.readouterr().err

    assert shown() == "" and "3/3" in shown(progress=True)
    monkeypatch.setattr(progress, "_DELAY", 0.0)
    assert "/3" in shown() and shown(progress=False) == ""


def test_importing_loads_no_optional_or_heavy_library():
    code = "import sys, riemopt.problems.procrustes; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, check=True, text=True
    )
    assert not {"cupy", "triton", "matplotlib", "scipy", "problems"} & set(loaded.stdout.split())
