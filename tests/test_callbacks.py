"""Tracing never changes an answer: a callback is traced rightly, or it is called."""

import functools
import gc
import weakref

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import riemopt as ro
from riemopt._core.arrays import to_host
from riemopt.compiler.passes import simplify
from riemopt.compiler.tracing.validation import record

from .cases import assert_close, fit, frames, planted_fit, projector, svd_polar, with_spectrum

M = ro.Stiefel(4, 2)


def nearest(shift, **options):
    """‖x - shift(t)‖², whose minimizer is the polar factor of shift(t)."""
    return ro.Problem(
        M, lambda x, t: np.sum((x - shift(t)) ** 2), lambda x, t: 2 * (x - shift(t)), **options
    )


def branches(t):
    return t if t[0, 0] > 0 else -t


def hides_a_conversion(t):
    try:
        return t * int(t[0, 0] - 9)
    except:  # noqa: E722
        return t


def asks_the_type(t):
    return -t if isinstance(t, np.ndarray) else t


def writes_to_its_argument(t):
    t *= -1
    return t


def writes_through_a_transpose(t):
    u = t * 1
    turned = u.T
    turned += 1
    return u


UNTRACEABLE = [
    branches,
    hides_a_conversion,
    asks_the_type,
    writes_to_its_argument,
    writes_through_a_transpose,
    lambda t: t @ scipy.linalg.cosm(t[:2]),
    lambda t: np.unique(t).reshape(t.shape),
    lambda t: t * t[t > 0].sum(),
]


@pytest.mark.parametrize("shift", UNTRACEABLE)
def test_what_cannot_be_traced_is_called_with_one_warning(shift, rng):
    t = rng.standard_normal((5, 4, 2))
    before = t.copy()
    with pytest.warns(ro.TracingWarning, match="batched=True") as warned:
        result = ro.minimize(nearest(shift, data=(t,)), rng=0)
    assert len(warned) == 1 and warned[0].filename == __file__
    assert result.execution == "loop" and result.converged.all()
    assert_close(result.x, svd_polar(np.array([shift(one.copy()) for one in t])), 1e-6)
    assert_close(t, before)


def test_the_warning_names_the_line(rng):
    problem = nearest(branches, data=(rng.standard_normal((2, 4, 2)),))
    with pytest.warns(ro.TracingWarning, match=r"test_callbacks.py:\d+ \(return t if t.*branches"):
        ro.minimize(problem)
    with pytest.raises(ValueError, match="compile is True.*branches on a value"):
        ro.minimize(problem, compile=True)


def test_random_draws_are_not_frozen(rng):
    problem = nearest(lambda t: t + 1e-3 * rng.random((4, 2)), data=(frames(rng, 2, 4, 2),))
    with pytest.warns(ro.TracingWarning, match="random"):
        assert ro.minimize(problem, max_iterations=2).execution == "loop"


def test_a_graph_that_passed_for_other_code_is_checked_again(rng):
    t = rng.standard_normal((2, 4, 2))

    def solve(cost):
        return ro.minimize(ro.Problem(M, cost, lambda x, t: -t, data=(t,)), rng=0)

    solve(lambda x, t: -np.sum(x * t))
    with pytest.warns(ro.TracingWarning, match="another result"):
        result = solve(lambda x, t: -np.sum(x * t) + 1 if type(x) is np.ndarray else -np.sum(x * t))
    assert_close(result.cost, 1 - np.linalg.norm(t, "nuc", axis=(1, 2)), 1e-10)


def test_a_callback_that_refuses_a_nan_member_harms_no_other(rng):
    t = rng.standard_normal((3, 4, 2))
    t[0, 0, 0] = np.nan
    with pytest.warns(ro.TracingWarning):
        result = ro.minimize(nearest(lambda t: scipy.linalg.polar(t)[0], data=(t,)), rng=0)
    assert result.status.tolist() == [ro.Status.NONFINITE, 0, 0]


def test_closed_over_values_are_read_on_every_call(rng, send):
    target, weight = send(rng.standard_normal((4, 2))), 1.0
    problem = ro.Problem(M, lambda x: -weight * np.sum(target * x), lambda x: -weight * target)
    for weight in (1.0, -2.0):  # noqa: B007
        target[0] += 1
        assert_close(ro.minimize(problem).x, svd_polar(weight * to_host(target)), 1e-6)


def test_closed_over_host_arrays_serve_on_any_device(rng, send, device):
    t, shift = rng.standard_normal((3, 4, 2)), rng.standard_normal((4, 2))
    for data, where in ((send(t), None), (t, device)):
        result = ro.minimize(nearest(lambda t: t + shift, data=(data,)), device=where)
        assert type(result.x) is type(data) and result.execution == "arrays"
        assert_close(result.x, svd_polar(t + shift), 1e-6)


def test_manifold_methods_can_be_traced(rng, send):
    t = rng.standard_normal((3, 4, 2))
    problem = ro.Problem(
        M, lambda x, t: -M.inner(x, x, t), grad=lambda x, t: -M.project(x, t), data=(send(t),)
    )
    assert_close(ro.minimize(problem).x, svd_polar(t), 1e-6)
    problem = nearest(lambda t: M.nearest_point(t) + 1, data=(send(t),))
    assert_close(ro.minimize(problem).x, svd_polar(svd_polar(t) + 1), 1e-6)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array, scipy.sparse.coo_matrix])
@pytest.mark.parametrize("side", ["left", "right"])
def test_shared_arguments_follow_the_data(form, side, rng, send):
    a, q = with_spectrum(rng, np.array([5.0, 4, 3, 2, 1]))
    signs = np.array([1.0, -1, 1, -1, -1])  # as many members as a has rows

    def times(a, x):
        return a @ x if side == "left" else (x.T @ a).T

    problem = ro.Problem(
        ro.Grassmann(5, 2),
        lambda x, s, a, c: c * s * np.sum(x * times(a, x)),
        functools.partial(lambda two, x, s, a, c: two * c * s * times(a, x), 2),
        data=(send(signs),),
        shared=(send(form(a)), 3.0),
    )
    result = ro.minimize(problem, rng=0)
    assert_close(result.cost, np.where(signs > 0, 9, -27), 1e-10)
    assert_close(projector(result.x[1]), projector(q[:, :2]), 1e-6)


def test_a_batched_callback_may_reuse_its_output_array(rng):
    a, b, x0, best = planted_fit(rng, 1, 5, 2)
    plain, cost, egrad = fit(a, b), np.empty(1), np.empty((1, 5, 2))
    problem = ro.Problem(
        plain.manifold,
        lambda *args: np.positive(plain.cost(*args), out=cost),
        lambda *args: np.positive(plain.egrad(*args), out=egrad),
        data=(a, b),
        batched=True,
    )
    result = ro.minimize(problem, x0)
    assert result.iterations[0] == ro.minimize(fit(a, b, hessian=False), x0).iterations[0]
    assert_close(result.x, best, 1e-6)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    "cost, egrad, message",
    [
        (lambda x: x, lambda x: x, r"cost returned shape \(.*4, 2\)"),
        (lambda x: x.sum((-2, -1)), lambda x: x.mT, r"egrad returned shape \(.*2, 4\)"),
        (lambda x: 1j * x.sum((-2, -1)), lambda x: x, "cost returned dtype complex128"),
        (lambda x: None, lambda x: x, "cost returned dtype object"),
        (lambda x: (x @ x).sum(), lambda x: x, "mismatch"),
    ],
)
def test_a_faulty_callback_raises_its_own_error(cost, egrad, message, batched):
    with pytest.raises((ValueError, TypeError), match=message):
        ro.minimize(ro.Problem(M, cost, egrad, batched=batched))


def test_the_check_sees_later_members(rng):
    def cost(x, t):
        return np.sum((x - (np.maximum(t, 0) if type(t) is np.ndarray else t)) ** 2)

    t = rng.standard_normal((9, 4, 2))
    t[0] = abs(t[0])
    with pytest.warns(ro.TracingWarning, match="another result"):
        assert_close(
            ro.Problem(M, cost, data=(t,)).value(np.eye(4, 2)), [cost(np.eye(4, 2), a) for a in t]
        )


def test_the_check_sees_the_program_that_runs(rng, monkeypatch):
    """This rewrite is made only for a derived gradient, and its result is hoisted."""
    form = simplify._hermitian_form
    monkeypatch.setattr(simplify, "_hermitian_form", lambda op, a, x: form(op, a * a, x))
    problem = ro.Problem(M, lambda x, a: np.sum(x * (a @ x)), data=(rng.random((3, 4, 4)),))
    with pytest.raises(ValueError, match="another result"):
        ro.minimize(problem, compile=True)


def test_a_nearly_singular_member_passes_the_check(rng):
    a = rng.standard_normal((4, 3, 3))
    a[2] = np.arange(1, 10).reshape(3, 3) / 10
    cost = lambda x, a: np.sum((x - np.linalg.inv(a)[0]) ** 2)  # noqa: E731
    result = ro.minimize(ro.Problem(ro.Euclidean(3), cost, data=(a,)))
    assert_close(result.x[[0, 1, 3]], np.linalg.inv(a[[0, 1, 3]])[:, 0], 1e-6)


@pytest.mark.parametrize("size", [2, 40_000])
@pytest.mark.parametrize("way", ["local", "view", "kept"])
def test_an_array_that_is_updated_in_place_during_the_call(size, way, send):
    kept = send(np.ones(size))

    def cost(x):
        weights, total = kept if way == "kept" else kept.copy(), 0
        weights[:] = 1
        for target in range(3):
            total = total + np.mean(
                (weights[::-1] if way == "view" else weights) * (x - target) ** 2
            )
            weights *= discount
        return total

    for discount in (1.0, 0.5, 3.0):
        result = ro.minimize(ro.Problem(ro.Euclidean(1), cost), send(np.ones(1)))
        assert_close(result.x[0], np.average(range(3), weights=discount ** np.arange(3)), 1e-7)


def test_a_large_closed_over_array_is_neither_copied_nor_left_read_only():
    own, foreign = np.ones((300, 300)), np.from_dlpack(np.ones((300, 300)))
    view, writeable = own.T, foreign.flags.writeable
    recording = record(lambda x: (view @ x, foreign @ x), [((300,), own.dtype)], ())
    assert recording.extras[0] is view
    assert own.flags.writeable and view.flags.writeable and foreign.flags.writeable == writeable


@pytest.mark.parametrize("cost", [lambda x, a: (2 * a * x).sum(), lambda x, a: (x * a).sum()])
def test_a_sparse_matrix_outside_of_a_product(cost):
    a = scipy.sparse.eye_array(4, 2, format="csr")
    for problem in (ro.Problem(M, lambda x: cost(x, a)), ro.Problem(M, cost, shared=(a,))):
        with pytest.raises(ValueError, match="sparse matrix other than in a product with `@`"):
            ro.minimize(problem, compile=True)


@pytest.mark.parametrize("start", [0.0, 1.0])
def test_a_batched_callback_that_writes_to_its_arguments(start, rng, send):
    def egrad(x, t):
        t -= x
        return -2 * t

    t = rng.standard_normal((5, 3))
    m, sent = ro.Euclidean(3), send(t)
    problem = ro.Problem(m, lambda x, t: ((x - t) ** 2).sum(1), egrad, data=(sent,), batched=True)
    assert_close(ro.minimize(problem, send(np.full(3, start))).x, t, 1e-6)
    assert_close(sent, t)


def test_a_callback_cannot_change_a_shared_array():
    def cost(x, a):
        a *= 2
        return x.sum((1, 2))

    a = np.ones(3)
    with pytest.raises(ValueError, match="read-only"):
        ro.minimize(ro.Problem(M, cost, lambda x, a: x, shared=(a,), batched=True))
    assert a.flags.writeable and (a == 1).all()


def test_manifolds_in_old_costs_are_let_go():
    def solved(scale):
        m = ro.GeneralizedGrassmann(scale * np.eye(3), 1)
        y = m.random_point(rng=1)
        ro.minimize(ro.Problem(m, lambda x: m.dist(x, y) ** 2), rng=0, max_iterations=0)
        return weakref.ref(m.factor)

    first, *_ = [solved(1.5 + i) for i in range(40)]
    gc.collect()
    assert first() is None
