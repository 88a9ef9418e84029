import numpy as np
import pytest

import riemopt as ro

from .cases import gaussian


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "m", [ro.Stiefel(5, 2), ro.Unitary(3), ro.Euclidean(4, field="complex")], ids=str
)
def test_wrong_members_are_told_from_right_ones(m, dtype, rng, send):
    factors = np.tile([1, 0.5, -1, 1], 10)
    t = gaussian(rng, m.field, 40, *m.shape)
    problem = ro.Problem(
        m,
        lambda x, t, f: np.sum(abs(x - t) ** 4),
        lambda x, t, f: f * 4 * abs(x - t) ** 2 * (x - t),
        data=send(t.astype(np.result_type(dtype, t.dtype.type(0).item())), factors.astype(dtype)),
    )
    report = ro.check_gradient(problem)
    assert report.ok.tolist() == (factors == 1).tolist()
    assert abs(np.median(report.slope.reshape(10, 4), axis=0) - [2, 1, 1, 2]).max() < 0.2
    assert "wrong for 20 of 40 member(s); member 1" in str(report)


def test_a_linear_cost_is_right_and_a_nan_one_is_not():
    for level, ok in ((0.0, True), (np.nan, False)):
        problem = ro.Problem(
            ro.Euclidean(3), lambda x, c: np.sum(x) + c, lambda x, c: np.ones(3), shared=(level,)
        )
        assert ro.check_gradient(problem, [1, 2, 3]).ok == ok


def quartic(m, t, factors, **callbacks):
    callbacks = callbacks or {
        "egrad": lambda x, t, f: 4 * abs(x - t) ** 2 * (x - t),
        "ehess": lambda x, v, t, f: (
            f * 4 * (abs(x - t) ** 2 * v + 2 * ((x - t).conj() * v).real * (x - t))
        ),
    }
    return ro.Problem(m, lambda x, t, f: np.sum(abs(x - t) ** 4), data=(t, factors), **callbacks)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "m", [ro.Stiefel(5, 2, retraction="qr"), ro.Unitary(3), ro.Euclidean(4)], ids=str
)
def test_wrong_hessians_are_told_from_right_ones(m, dtype, rng, send):
    factors = np.tile([1, 0.5, 0, 1], 10)
    t = gaussian(rng, m.field, 40, *m.shape)
    t = t.astype(np.result_type(dtype, t.dtype.type(0).item()))
    report = ro.check_hessian(quartic(m, *send(t, factors.astype(dtype))))
    assert report.ok.tolist() == (factors == 1).tolist() and not report
    assert abs(np.median(report.slope.reshape(10, 4), axis=0) - [3, 2, 2, 3]).max() < 0.3


def test_faults_that_the_cost_cannot_show(rng):
    m, t, turn = ro.Sphere(3), rng.standard_normal((4, 3)), np.cross(np.eye(3), [1.0, 2, 3])

    def problem(**callbacks):
        return ro.Problem(m, lambda x, t: x @ t, data=(t,), **callbacks)

    report = ro.check_gradient(problem(grad=lambda x, t: t))
    assert report.matches.all() and not report.tangent.any() and "not tangent" in str(report)
    report = ro.check_hessian(problem(hess=lambda x, v, t: x - (x @ t) * v))
    assert report.matches.all() and report.symmetric.all() and not report.tangent.any()
    report = ro.check_hessian(problem(ehess=lambda x, v, t: turn @ v))
    assert report.matches.all() and not report.symmetric.any() and "not symmetric" in str(report)


def test_right_derivatives_pass_at_a_minimum_and_by_differences(rng):
    m, t = ro.Sphere(5), rng.standard_normal((20, 5))
    problem = ro.Problem(
        m,
        lambda x, t: np.sum(x * t, 1),
        grad=lambda x, t: m.project(x, t),
        data=(t,),
        batched=True,
    )
    for x in (None, m.nearest_point(-t)):
        assert ro.check_gradient(problem, x) and ro.check_hessian(problem, x)


def test_the_plot_shows_each_verdict_and_the_right_slope(rng):
    report = ro.check_hessian(quartic(ro.Sphere(3), rng.standard_normal((3, 3)), np.arange(3)))
    ax = report.plot()
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["right (1 of 3)", "wrong (2 of 3)", "slope 3"]
    np.testing.assert_array_equal(ax.lines[0].get_ydata()[:9], report.errors[1, :9])
