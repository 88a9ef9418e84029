"""Answers, safeguards and statuses of every solver."""

import numpy as np
import pytest
import scipy.optimize

import riemopt as ro
from riemopt._core.arrays import to_host
from riemopt.solvers.conjugate_gradient import RULES

from .cases import (
    SOLVERS,
    assert_close,
    fit,
    frames,
    name_of,
    planted_fit,
    projector,
    rayleigh,
    with_spectrum,
)

each_solver = pytest.mark.parametrize("solver", SOLVERS, ids=name_of)


@pytest.fixture
def planted(rng, send):
    return send(*planted_fit(rng, 6, 7, 3))


def single(arrays):
    return [a.astype(np.float32) for a in arrays]


@each_solver
@pytest.mark.parametrize("n, k", [(2, 1), (5, 4), (9, 2), (33, 17)])
def test_the_planted_minimum_is_found_by_descent(solver, n, k, rng, send):
    a, b, x0, best = planted_fit(rng, 5, n, k)
    result = ro.minimize(fit(*send(a, b)), send(x0), solver)
    assert result.converged.all()
    assert_close(result.x, best, 1e-6)
    assert_close(result.x.mT @ result.x, np.tile(np.eye(k), (5, 1, 1)), 1e-14)
    assert np.nanmax(np.diff(to_host(result.history.cost))) < 1e-12


@each_solver
def test_the_dominant_subspace_is_found_from_random_starts(solver, rng, send):
    a, q = with_spectrum(rng, np.r_[6, 5, 4, np.linspace(3, -8, 9)], 20)
    result = ro.minimize(rayleigh(send(a), 3), None, solver, rng=0)
    assert result.converged.all()
    assert_close(projector(result.x), projector(q[..., :3]), 1e-6)
    assert_close(result.cost, -15.0, 1e-11)


@pytest.mark.parametrize(
    "solver", [*map(ro.ConjugateGradient, RULES), ro.LBFGS(), ro.LBFGS(20)], ids=str
)
def test_memory_beats_gradient_descent_at_condition_1000(solver, rng, send):
    """The Hessian is near 2 aᵀa + I, whose eigenvalues run from 3 to 3,000."""
    a, b, x0, best = send(*planted_fit(rng, 6, 30, 2, condition=39))
    result, plain = (
        ro.minimize(fit(a, b), x0, s, gtol=1e-7, max_iterations=5000)
        for s in (solver, ro.GradientDescent())
    )
    assert result.converged.all() and plain.converged.all()
    assert result.iterations.sum() < 0.7 * plain.iterations.sum()
    assert result.evaluations.cost.sum() < 0.8 * plain.evaluations.cost.sum()
    assert_close(result.x, best, 1e-6)


@pytest.mark.parametrize("kind", [ro.GradientDescent, ro.ConjugateGradient, ro.LBFGS])
def test_armijo_searches_work_where_cost_differences_vanish(kind, planted):
    a, b, x0, best = planted
    solver = kind(line_search="armijo")
    for offset in (0, 1e20):
        result = ro.minimize(fit(a, b, offset=offset), x0, solver, gtol=1e-11)
        assert result.converged.all()
        assert_close(result.x, best, 1e-10)
    assert (ro.minimize(fit(a, b, sign=-1), x0, solver).status == ro.Status.STALLED.value).all()


@each_solver
@pytest.mark.parametrize("way", ["traced", "batched", "differences", "kernel"])
def test_a_preconditioner_saves_most_evaluations(solver, way, rng, send, request):
    """The least eigenvector of diag(w) plus noise, preconditioned by the diagonal."""
    w, noise = np.geomspace(1, 3000, 12), 0.05 * rng.standard_normal((2, 12, 12))
    a = np.diag(w) + noise + noise.mT
    x0, inverse = send(np.ones((12, 1)) / 12**0.5, 1 / w[:, None])

    def solve(precondition, compile):
        problem = ro.Problem(
            ro.Grassmann(12, 1),
            lambda x, a: np.sum(x * (a @ x), axis=(-2, -1)) / 2,
            lambda x, a: a @ x,
            None if way == "differences" else lambda x, v, a: a @ v,
            data=(send(a),),
            precondition=precondition,
            batched=way == "batched",
        )
        return ro.minimize(problem, x0, solver, gtol=1e-8, max_iterations=5000, compile=compile)

    if way == "kernel":
        request.getfixturevalue("built")
    result, plain = solve(lambda x, v, a: inverse * v, way == "kernel"), solve(None, False)
    assert result.converged.all()
    assert_close(2 * result.cost, np.linalg.eigvalsh(a)[:, 0], 1e-12)
    assert sum(result.evaluations).sum() < 0.6 * sum(plain.evaluations).sum()


@each_solver
def test_a_preconditioner_that_is_not_positive_definite_is_no_success(solver, planted):
    a, b, x0, _ = planted
    plain = fit(a, b)
    problem = ro.Problem(
        plain.manifold, plain.cost, plain.egrad, data=(a, b), precondition=lambda x, v, a, b: -v
    )
    result = ro.minimize(problem, x0, solver)
    assert (result.converged == (result.grad_norm < 1e-6)).all()
    assert (result.cost <= result.history.cost[:, 0] * (1 + 1e-12)).all()


def test_wrong_solver_options_are_named():
    for make, message in [
        (lambda: ro.ConjugateGradient("newton"), "beta is 'newton'"),
        (lambda: ro.GradientDescent(line_search="exact"), "line_search is 'exact'"),
        (lambda: ro.LBFGS(0), "memory is 0"),
        (lambda: ro.TrustRegion(max_inner=1.5), "max_inner is 1.5"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            make()


@pytest.mark.parametrize("hessian", [True, False])
def test_the_trust_region_converges_superlinearly(hessian, planted):
    a, b, x0, _ = planted
    norms = to_host(ro.minimize(fit(a, b, hessian=hessian), x0, gtol=1e-11).history.grad_norm)
    assert ((norms < 1e-2) & (norms > 1e-11)).sum(axis=1).max() <= 3


def test_riemannian_derivatives(rng, send):
    a, q = with_spectrum(rng, np.arange(6.0), 3)
    problem = ro.Problem(
        ro.Grassmann(6, 2),
        lambda x, a: np.sum(x * (a @ x)) / 2,
        grad=lambda x, a: a @ x - x @ (x.T @ a @ x),
        hess=lambda x, v, a: a @ v - x @ (x.T @ a @ v) - v @ (x.T @ a @ x),
        data=(send(a),),
    )
    result = ro.minimize(problem, gtol=1e-11, rng=0)
    assert result.converged.all() and result.iterations.max() <= 12
    assert_close(projector(result.x), projector(q[..., :2]), 1e-10)


@each_solver
@pytest.mark.parametrize(
    "dtype, scale, offset",
    [("float64", s, 0) for s in (1e-200, 1e-8, 1e200)]
    + [("float32", s, 0) for s in (1e-25, 1, 1e25)]
    + [("float64", 1, 1e10), ("float64", 1, -1e18), ("float32", 1, 1e9)],
)
def test_scale_and_offset_do_not_matter(solver, dtype, scale, offset, planted):
    a, b, x0, best = (array.astype(dtype) for array in planted)
    result = ro.minimize(fit(a, b, scale, offset), x0, solver)
    assert result.converged.all() and result.x.dtype == result.cost.dtype == dtype
    assert_close(result.x, best, 1e-6 if dtype == "float64" else 1e-3)


@each_solver
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_cost_that_falls_through_many_scales(solver, dtype, send):
    """exp(-70 x₀) + x₁ on the circle. Its gradient falls from 1e31 to 1."""
    problem = ro.Problem(
        ro.Stiefel(2, 1),
        lambda x: np.exp(-70 * x[0, 0]) + x[1, 0],
        lambda x: np.concatenate([-70 * np.exp(-70 * x[:1]), np.ones_like(x[1:])]),
    )
    result = ro.minimize(problem, send(np.array([[-0.96], [-0.28]], dtype)), solver)
    assert result.converged
    root = scipy.optimize.brentq(lambda t: 70 * np.exp(-70 * t) - t / np.sqrt(1 - t * t), 0, 0.9)
    assert_close(result.x[0, 0], root, 2e-5)


@each_solver
def test_warm_starts_and_zero_residuals(solver, planted):
    a, b, x0, best = planted
    for target in (b, a @ best):
        warm = ro.minimize(fit(a, target), best, solver)
        assert warm.converged.all() and warm.iterations.max() == 0
        assert_close(warm.x, best, 1e-14)
    cold = ro.minimize(fit(a, a @ best), x0, solver)
    assert cold.converged.all()
    assert_close(cold.x, best, 1e-6)


@each_solver
@pytest.mark.parametrize("n, k, level", [(5, 2, 1.0), (5, 2, 0.0), (3, 3, 1.0), (1, 1, 1.0)])
def test_a_cost_that_is_constant_on_the_manifold_is_solved(solver, n, k, level, send):
    result = ro.minimize(
        rayleigh(send(level * np.tile(np.eye(n), (20, 1, 1))), k), None, solver, rng=0
    )
    assert result.converged.all()
    assert_close(result.cost, -level * k, 1e-13)


@each_solver
def test_tolerances(solver, planted):
    a, b, x0, _ = planted
    problem = fit(a, b)
    loose, tight = (ro.minimize(problem, x0, solver, gtol=g) for g in (1e-1, 1e-11))
    assert (loose.grad_norm <= 1e-1).all() and (tight.grad_norm <= 1e-11).all()
    assert (loose.iterations < tight.iterations).all()
    either = ro.minimize(problem, x0, solver, gtol=1e-30, rtol=1e-2)
    assert either.converged.all() and (either.iterations < tight.iterations).all()


@each_solver
@pytest.mark.parametrize("cast, atol", [(single, 1e-5), (list, 1e-13)])
@pytest.mark.parametrize("tolerance", [{"gtol": 0}, {"rtol": 1e-30}])
def test_a_tolerance_finer_than_the_dtype(solver, cast, atol, tolerance, planted):
    a, b, x0, best = cast(planted)
    result = ro.minimize(fit(a, b), x0, solver, **tolerance)
    assert (result.status == ro.Status.ROUNDING_LIMIT.value).all()
    assert_close(result.x, best, atol)


@each_solver
def test_a_wrong_gradient_stalls_where_it_began(solver, planted):
    a, b, x0, _ = planted
    result = ro.minimize(fit(a, b, sign=-1), x0, solver)
    assert (result.status == ro.Status.STALLED.value).all() and "check_gradient" in str(result)
    assert_close(result.cost, result.history.cost[:, 0], rtol=1e-10)


@each_solver
def test_trials_outside_the_domain_are_rejected(solver, send):
    c = np.array([[0.98, 0.01, 0.01], [1e-4, 0.9998, 1e-4], [0.3, 0.3, 0.4]])[..., None]
    problem = ro.Problem(
        ro.Stiefel(3, 1), lambda x, c: -np.sum(c * np.log(x)), lambda x, c: -c / x, data=(send(c),)
    )
    result = ro.minimize(problem, send(np.array([[1.0], [2], [2]]) / 3), solver)
    assert result.converged.all()
    assert_close(result.x, np.sqrt(c), 1e-6)


@each_solver
@pytest.mark.parametrize("where", [0, 2], ids=["data", "start"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_bad_member_harms_no_other(solver, where, bad, planted):
    a, b, x0, _ = planted
    clean, good = ro.minimize(fit(a, b), x0, solver), [0, 1, 3, 4, 5]
    planted[where][2, 0, 0] = bad
    result = ro.minimize(fit(a, b), x0, solver)
    assert to_host(result.status).tolist() == [0, 0, ro.Status.NONFINITE, 0, 0, 0]
    assert "5 converged, 1 non-finite (member 2)" in str(result)
    assert_close(result.x[good], clean.x[good], 1e-12)


@each_solver
def test_a_batch_equals_its_members_alone(solver, rng, send):
    a, b, x0, best = planted_fit(rng, 5, 6, 2)
    a[1] *= np.geomspace(1, 0.05, 6)
    a[2], b[2], x0[3] = 100 * a[2], 100 * b[2], best[3]
    a, b, x0 = send(a, b, x0)
    together = ro.minimize(fit(a, b), x0, solver, max_iterations=12)
    for i in range(5):
        alone = ro.minimize(fit(a[i : i + 1], b[i : i + 1]), x0[i], solver, max_iterations=12)
        assert_close(together.x[i], alone.x[0], 1e-8)
        for name in ("iterations", "status"):
            assert getattr(together, name)[i] == getattr(alone, name)[0]
        assert [int(n[i]) for n in together.evaluations] == [int(n[0]) for n in alone.evaluations]


@each_solver
def test_the_result_describes_the_returned_point(solver, rng, send):
    a, b, _, _ = planted_fit(rng, 4, 6, 2)
    result = ro.minimize(fit(*send(a, b)), send(frames(rng, 4, 6, 2)), solver, max_iterations=2)
    x = to_host(result.x)
    g = 2 * a.mT @ (a @ x - b)
    assert_close(result.cost, np.sum((a @ x - b) ** 2, axis=(1, 2)), rtol=1e-12)
    assert_close(
        result.grad_norm, np.linalg.norm(g - x @ (x.mT @ g + g.mT @ x) / 2, axis=(1, 2)), rtol=1e-11
    )
    assert (result.status == ro.Status.MAX_ITERATIONS.value).all()
    assert (result.iterations == 2).all()
