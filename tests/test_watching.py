"""Several starts, the clock, the callback, Ctrl-C, and going on from a result."""

import itertools
import time

import numpy as np
import pytest

import riemopt as ro
from riemopt._core.arrays import to_host

from .cases import SOLVERS, assert_close, fit, name_of, planted_fit, svd_polar

each_solver = pytest.mark.parametrize("solver", SOLVERS, ids=name_of)


@pytest.fixture(params=["arrays", "kernel"])
def compile(request):
    if request.param == "kernel":
        request.getfixturevalue("built")
    return request.param == "kernel"


def true_costs(result, a, b):
    return np.sum((to_host(a) @ to_host(result.x) - to_host(b)) ** 2, axis=(1, 2))


@pytest.mark.parametrize(
    "m", [ro.Orthogonal(3), ro.Stiefel(2, 2), ro.Stiefel(1, 1), ro.Sphere(1)], ids=str
)
def test_both_components_are_tried_without_a_start(m, rng, send):
    t = rng.standard_normal((30, *m.shape))
    problem = ro.Problem(m, lambda x, t: -np.sum(x * t), lambda x, t: -t, data=(send(t),))
    result = ro.minimize(problem, rng=0)
    assert result.converged.all() and len(result.history.cost) == 30
    assert_close(result.x, svd_polar(t.reshape(30, m.n, -1)).reshape(t.shape), 1e-6)


def test_a_given_start_keeps_its_component(rng, send):
    t = send(np.diag([3.0, 2, -1])[None])
    problem = ro.Problem(ro.Orthogonal(3), lambda x, t: -np.sum(x * t), lambda x, t: -t, data=(t,))
    assert_close(ro.minimize(problem, send(np.eye(3))).cost, [-4.0], 1e-12)
    assert_close(ro.minimize(problem, send(np.eye(3)), starts=3, rng=0).cost, [-6.0], 1e-12)


def test_many_starts_keep_the_lowest_finite_cost(send, compile):
    """Each axis of the circle is a local minimum. The cost is NaN around -e₂."""
    tilt = send(0.1 * np.array([[1.0, 0], [0, 1], [-1, 0]]))
    problem = ro.Problem(
        ro.Sphere(2),
        lambda x, t: -np.sum(x**4 + t * x) + 0 * np.log(x[1] + 0.5),
        lambda x, t: -4 * x**3 - t,
        data=(tilt,),
    )
    one, many = (ro.minimize(problem, [0, -1], starts=s, rng=0, compile=compile) for s in (1, 20))
    assert (one.status == ro.Status.NONFINITE.value).all() and many.converged.all()
    assert_close(many.x, 10 * tilt, 1e-6)
    assert (many.evaluations.cost > 20).all()
    assert_close(many.history.cost[np.arange(3), many.iterations], many.cost)


def test_the_callback_sees_and_stops_live_members(rng, send, compile):
    a, b, x0, best = send(*planted_fit(rng, 4, 3, 2))
    x0[0], seen = best[0], []

    def callback(progress):
        members = to_host(progress.members)
        assert_close(progress.cost, true_costs(progress, a[members], b[members]), rtol=1e-12)
        seen.append((progress.iteration, members.tolist()))
        progress.x[:] = np.nan  # a copy
        return (progress.members == 2) & (progress.iteration == 1)

    solver = ro.ConjugateGradient()
    result = ro.minimize(fit(a, b), x0, solver, callback=callback, compile=compile)
    assert seen[:3] == [(0, [1, 2, 3]), (1, [1, 2, 3]), (2, [1, 3])]
    assert (
        to_host(result.status).tolist() == [0, 0, ro.Status.STOPPED, 0]
        and result.iterations[2] == 1
    )
    assert_close(result.x[1::2], ro.minimize(fit(a, b), x0, solver).x[1::2], 1e-8)
    stopped = ro.minimize(fit(a, b), x0, callback=lambda progress: True, compile=compile)
    assert "1 converged, 3 stopped" in str(stopped) and stopped.history.cost.shape == (4, 1)


def test_no_time_at_all_still_describes_the_start(rng, send, compile):
    a, b, x0, _ = send(*planted_fit(rng, 3, 3, 2))
    result = ro.minimize(fit(a, b), x0, max_time=0, compile=compile)
    assert (result.status == ro.Status.MAX_TIME.value).all()
    assert_close(result.cost, true_costs(result, a, b), rtol=1e-12)
    assert ro.minimize(fit(a, b), x0, max_time=1e6, compile=compile).converged.all()


def test_max_time_is_kept_to_about_one_iteration(rng, monkeypatch):
    a, b, x0, _ = planted_fit(rng, 2, 20, 2, condition=300)
    plain, now = fit(a, b), [0.0]

    def cost(*arguments):
        now[0] += 1
        return plain.cost(*arguments)

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    problem = ro.Problem(plain.manifold, cost, plain.egrad, data=(a, b), batched=True)
    result = ro.minimize(problem, x0, ro.GradientDescent(), max_time=200, progress=False)
    assert (result.status == ro.Status.MAX_TIME).all() and 200 <= result.time <= 205
    assert_close(result.cost, true_costs(result, a, b), rtol=1e-12)


@each_solver
@pytest.mark.parametrize("chunked", [False, True])
def test_ctrl_c_at_any_moment_loses_no_finished_iteration(solver, chunked, rng, send, tune):
    a, b, x0, best = planted_fit(rng, 6, 5, 2)
    x0[:2] = best[:2]
    a, b, x0 = send(a, b, x0)
    plain = fit(a, b, batched=True)
    if chunked:
        tune(chunk_bytes=2500)
    whole, reached = ro.minimize(plain, x0, solver), []
    for moment in itertools.count(0, 2):
        calls = itertools.count()

        def egrad(*arguments, calls=calls, moment=moment):
            if next(calls) == moment:
                raise KeyboardInterrupt
            return plain.egrad(*arguments)

        problem = ro.Problem(
            plain.manifold, plain.cost, egrad, plain.ehess, data=(a, b), batched=True
        )
        try:
            ro.minimize(problem, x0, solver)
            break
        except KeyboardInterrupt as stop:
            result = stop.result.mapped(to_host)
        known = np.isfinite(result.cost)
        assert set(result.status) <= {ro.Status.CONVERGED, ro.Status.STOPPED}
        assert_close(result.x[~known], to_host(x0)[~known])
        assert_close(result.cost[known], true_costs(result, a, b)[known], rtol=1e-12)
        assert_close(
            result.cost[known],
            to_host(whole.history.cost)[range(6), result.iterations][known],
            rtol=1e-9,
        )
        assert (np.isfinite(result.history.cost).sum(axis=1) == result.iterations + known).all()
        reached.append(result.iterations.sum())
    assert 0 <= np.diff(reached).min() <= np.diff(reached).max() <= 2 * 6
    assert reached[-1] >= whole.iterations.sum() - 6


def test_going_on_for_chosen_members_and_in_double_precision(rng, send):
    a, b, x0, best = send(*planted_fit(rng, 8, 6, 2))
    x0[::2] = best[::2]
    problem = fit(a, b)
    rough = ro.minimize(problem, x0.astype(np.float32), max_iterations=1)
    left = ~rough.converged
    assert to_host(left).tolist() == [False, True] * 4
    assert_close(ro.minimize(problem[left], rough[left]).x, best[1::2], 1e-4)
    fine = ro.minimize(problem[[1, -1]], rough.x[[1, 7]].astype(float), gtol=1e-12)
    assert_close(fine.x, best[[1, 7]], 1e-12)


def test_a_part_of_a_problem_keeps_its_start(rng, send):
    a, b, x0, _ = send(*planted_fit(rng, 4, 6, 2))
    plain = fit(a, b)
    problem = ro.Problem(plain.manifold, plain.cost, plain.egrad, data=(a, b), start=x0)
    assert_close(ro.minimize(problem[2], max_iterations=0).x, x0[2:3], 1e-14)
    with pytest.raises(IndexError):
        problem[[4]]


def test_an_empty_batch_on_two_components(send):
    t = send(np.empty((0, 3, 3)))
    problem = ro.Problem(ro.Orthogonal(3), lambda x, t: -np.sum(x * t), lambda x, t: -t, data=(t,))
    assert ro.minimize(problem, rng=0).x.shape == (0, 3, 3)
