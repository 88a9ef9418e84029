"""`CONVERGED` is a local minimum in any units, and every call returns."""

import time

import numpy as np
import pytest
import scipy.optimize

import riemopt as ro
from riemopt._core.arrays import to_host
from riemopt._core.trees import map_leaves

SOLVERS = [ro.TrustRegion(), ro.LBFGS(), ro.ConjugateGradient(), ro.GradientDescent()]
each_solver = pytest.mark.parametrize("solver", SOLVERS, ids=lambda s: type(s).__name__)


def solved(problem, x0, send, *arguments, **options):
    x0 = None if x0 is None else map_leaves(send, x0)
    return ro.minimize(problem, x0, *arguments, rng=0, progress=False, **options).mapped(to_host)


def squares(x, a, b):
    return np.sum((a @ x - b) ** 2)


# Each family is a smooth cost of five unknowns in units s, and a map from five well-scaled numbers
# onto its manifold, through which SciPy searches.


def bumpy(u, a, b):
    return np.sum((np.sin(a @ u) - b) ** 2) + 0.1 * np.sum(u * u)


def unit(u):
    return u / np.linalg.norm(u)


def covariance(u, s):
    factor = np.array([[np.exp(u[0]), 0], [u[1], np.exp(u[2])]]) * s[:2, None]
    return factor @ factor.T, u[3:] * s[3:]


def uncovariance(x, s):
    factor = np.linalg.cholesky(x[0] / np.outer(s[:2], s[:2]))
    return np.r_[np.log(factor[0, 0]), factor[1, 0], np.log(factor[1, 1]), x[1] / s[3:]]


def likelihood(x, s, a, b):
    z = a[:, :2] * s[:2] - x[1] / s[3:] * s[:2]
    return np.linalg.slogdet(x[0])[1] + np.mean(z.T * np.linalg.solve(x[0], z.T))


FAMILIES = {
    "flat": (
        ro.Euclidean(5),
        lambda x, s, a, b: bumpy(x / s, a, b),
        lambda u, s: u * s,
        lambda x, s: x / s,
    ),
    "positive": (
        ro.Positive(5),
        lambda x, s, a, b: bumpy(np.log(x / s), a, b),
        lambda u, s: np.exp(u) * s,
        lambda x, s: np.log(x / s),
    ),
    "sphere": (
        ro.Sphere(5),
        lambda x, s, a, b: squares(x * np.sqrt(s / s.min()), a, b),
        lambda u, s: unit(u / np.sqrt(s)),
        lambda x, s: unit(x * np.sqrt(s)),
    ),
    "sphere and plane": (
        ro.Product(ro.Sphere(3), ro.Euclidean(2)),
        lambda x, s, a, b: bumpy(np.concatenate([x[0], x[1] / s[3:]]), a, b),
        lambda u, s: (unit(u[:3]), u[3:] * s[3:]),
        lambda x, s: np.r_[x[0], x[1] / s[3:]],
    ),
    "covariance and mean": (
        ro.Product(ro.PositiveDefinite(2), ro.Euclidean(2)),
        likelihood,
        covariance,
        uncovariance,
    ),
}


def check_family(name, solver, seed, send, members=12):
    """The first third of the members is well scaled. It returns the share that converged."""
    (manifold, plain, point, numbers), rng = FAMILIES[name], np.random.default_rng(seed)
    scales = 10 ** rng.uniform(-6, 6, (members, 6))
    scales[: members // 3] = rng.uniform(0.5, 2, (members // 3, 6))
    a, b = rng.standard_normal((members, 12, 5)) / 2, rng.uniform(-1, 1, (members, 12))

    def cost(x, s, a, b):
        return s[5] * plain(x, s[:5], a, b)

    def points(us):
        xs = [point(u, s[:5]) for u, s in zip(us, scales)]
        return tuple(map(np.array, zip(*xs))) if isinstance(xs[0], tuple) else np.array(xs)

    problem = ro.Problem(manifold, cost, data=send(scales, a, b))
    first = solved(problem, points(rng.standard_normal((members, 5))), send, solver)
    assert first.converged[: members // 3].all()
    ends = np.array([numbers(first[i].x, scales[i, :5]) for i in range(members)])
    kicked = solved(problem, points(ends + 1e-4 * rng.standard_normal(ends.shape)), send)
    for i in np.flatnonzero(first.converged):
        s, least = scales[i, :5], first.cost[i] / scales[i, 5]
        found = scipy.optimize.minimize(
            lambda u, s=s, i=i: plain(point(u, s), s, a[i], b[i]), ends[i], jac="3-point", tol=1e-12
        )
        lower = min(found.fun, kicked.cost[i] / scales[i, 5])
        assert least - lower <= 1e-9 * max(abs(least), 1), (i, least, found.fun, lower)
    return first.converged.mean()


@pytest.mark.parametrize("name", FAMILIES)
def test_the_default_solver_finds_minima_in_any_units(name, send):
    assert check_family(name, ro.TrustRegion(), 0, send) == 1


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("solver", SOLVERS[1:], ids=lambda s: type(s).__name__)
def test_no_solver_claims_what_is_no_minimum(name, solver, send):
    check_family(name, solver, 1, send, members=6)


def line_fits(send):
    a = np.array([np.linspace(-1, 1, 9), np.arange(2000.0, 2009)])[..., None] ** [0, 1]
    return ro.Problem(ro.Euclidean(2), squares, data=send(a, a @ [-992, 0.5]))


def test_a_line_through_years(send):
    result = solved(line_fits(send), np.zeros(2), send)
    assert result.converged.all()
    np.testing.assert_allclose(result.x, [[-992, 0.5]] * 2, rtol=1e-7)


@pytest.mark.parametrize("rtol", [1e-2, 1e-6])
def test_rtol_bounds_the_distance_to_the_minimizer(rtol, send):
    result = solved(line_fits(send), np.zeros(2), send, rtol=rtol)
    assert result.converged.all()
    assert np.linalg.norm(result.x - [-992, 0.5], axis=1).max() <= rtol * 992


def at_a_maximum(send):
    weights = send(np.arange(1.0, 4)[None])
    return ro.Problem(ro.Sphere(3), lambda x, w: np.sum(w * x * x), data=(weights,)), np.eye(3)[2]


@each_solver
@pytest.mark.parametrize(
    "options, cost",
    [
        ({}, 1),
        ({"rtol": 1e-6}, 1),
        ({"gtol": 1e-7}, 3),
        ({"escape_saddles": False}, 3),
        ({"gtol": 1e-7, "escape_saddles": True}, 1),
    ],
)
def test_saddles_are_left_unless_gtol_decides(solver, options, cost, send):
    result = solved(*at_a_maximum(send), send, solver, **options)
    assert result.converged.all()
    np.testing.assert_allclose(result.cost, cost, rtol=1e-10)


def test_a_saddle_is_no_success_when_no_iteration_is_left(send):
    result = solved(*at_a_maximum(send), send, max_iterations=0)
    assert result.status == ro.Status.MAX_ITERATIONS and result.cost == 3


def test_kernels_refine_and_leave_saddles(built, send):
    with ro.compiling(True):
        fits, saddle = solved(line_fits(send), np.zeros(2), send), solved(*at_a_maximum(send), send)
    assert fits.execution == saddle.execution == "compiled"
    assert fits.converged.all() and saddle.converged.all()
    np.testing.assert_allclose(fits.x, [[-992, 0.5]] * 2, rtol=1e-7)
    np.testing.assert_allclose(saddle.cost, 1, rtol=1e-10)


@each_solver
@pytest.mark.parametrize("manifold", [ro.Positive(5), ro.Simplex(5)], ids=str)
@pytest.mark.parametrize("exact_hessian", [True, False])
def test_a_minimum_on_the_boundary_is_found_from_another(
    manifold, solver, exact_hessian, rng, send
):
    """The nearest point to t is max(t - shift, 0), where the shift is 0 or makes the sum 1."""
    x = np.full(5, 0.2)
    for targets in rng.standard_normal((2, 6, 5)):
        options = {"batched": True, "egrad": lambda x, t: 2 * (x - t)} if not exact_hessian else {}
        problem = ro.Problem(
            manifold, lambda x, t: ((x - t) ** 2).sum(-1), data=(send(targets),), **options
        )
        result = solved(problem, x, send, solver)
        sums = np.cumsum(-np.sort(-targets), axis=1)
        shift = ((sums - 1) / np.arange(1, 6)).max(axis=1, keepdims=True)
        best = np.maximum(targets - shift * isinstance(manifold, ro.Simplex), 0)
        assert result.converged.all() or solver != ro.TrustRegion()
        np.testing.assert_allclose(result.x[result.converged], best[result.converged], atol=1e-6)
        x = result.x


@each_solver
def test_a_kink_converges_only_at_the_minimum(solver, rng, send):
    points = rng.standard_normal((8, 2, 7))
    problem = ro.Problem(
        ro.Euclidean(2), lambda x, p: np.sum(np.abs(x[:, None] - p)), data=(send(points),)
    )
    result = solved(problem, None, send, solver, max_iterations=100)
    medians = np.median(points, axis=2)
    np.testing.assert_allclose(result.x[result.converged], medians[result.converged], atol=1e-6)
    assert result.converged.all() or "kink" in str(result)


@pytest.mark.parametrize("cost", [lambda x: x[0] + x[1] ** 2, lambda x: -np.sum(x * x)])
def test_an_unbounded_cost_is_named_as_such(cost, send):
    result = solved(ro.Problem(ro.Euclidean(2), cost), np.ones(2), send)
    assert not result.converged
    assert "no minimum" in str(result) and "gradient:" not in str(result)


def test_a_cost_of_the_basis_is_not_converged(rng, send):
    targets = send(rng.standard_normal((4, 5, 2)))
    problem = ro.Problem(ro.Grassmann(5, 2), lambda x, t: np.sum((x - t) ** 2), data=(targets,))
    result = solved(problem, None, send)
    assert not result.converged.any() and "basis" in str(result)


def test_every_component_of_a_product_is_tried(rng, send):
    a = rng.standard_normal((10, 3, 2, 2))
    manifold = ro.Product(ro.Orthogonal(2), ro.Power(ro.Stiefel(2, 2), 2))
    problem = ro.Problem(
        manifold, lambda x, a: -np.sum(x[0] * a[0]) - np.sum(x[1] * a[1:]), data=(send(a),)
    )
    least = -np.linalg.svdvals(a).sum(axis=(1, 2))
    np.testing.assert_allclose(solved(problem, None, send).cost, least, rtol=1e-10)


def test_max_time_is_heard_between_hessian_products(send):
    weights, products = send(np.geomspace(1, 1e8, 300)), []

    def ehess(x, v):
        products.append(time.sleep(0.02))
        return weights * v

    callbacks = lambda x: (weights * x * x / 2 + x).sum(1), lambda x: weights * x + 1, ehess
    problem = ro.Problem(ro.Euclidean(300), *callbacks, batched=True)
    result = solved(problem, np.zeros(300), send, gtol=1e-9, max_time=0.1, compile=False)
    assert result.status == ro.Status.MAX_TIME and len(products) <= 7
