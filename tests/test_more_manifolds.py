"""The manifolds beyond the frames: laws, known minima, kernels and hard input."""

import re
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import riemopt as ro
from riemopt._core.arrays import to_host
from riemopt._core.trees import leaves, map_leaves

from .cases import SOLVERS, adjoint, assert_close, frames, gaussian, name_of, svd_polar

_rng = np.random.default_rng(3)
FIELDS = ("real", "complex")
BASES = {field: gaussian(_rng, field, 6, 3) for field in FIELDS}
METRICS = {field: a @ adjoint(a) / 6 + np.eye(6) for field, a in BASES.items()}
PLAIN = [
    *(family(3, 2, field) for family in (ro.Oblique, ro.PositiveSemidefinite) for field in FIELDS),
    *(family(3, field) for family in (ro.Symmetric, ro.SkewSymmetric) for field in FIELDS),
    *(ro.PositiveDefinite(3, m, f) for m in ("affine", "log-euclidean", "bures") for f in FIELDS),
    *(ro.SpecialPositiveDefinite(3, field) for field in FIELDS),
    *(ro.Elliptope(5, 2, field) for field in FIELDS),
    *(ro.SubspaceSphere(BASES[field], field == "real") for field in FIELDS),
    ro.GeneralizedStiefel(METRICS["complex"], 2),
    ro.GeneralizedGrassmann(METRICS["real"], 2),
    ro.ComplexCircle(4),
    ro.Positive(2, 3),
    ro.Simplex(4),
    ro.PoincareBall(3),
    ro.Hyperboloid(3),
]
COMPOSITE = [
    *(ro.FixedRank(6, 5, 2, field) for field in FIELDS),
    ro.FixedRank(3, 7, 3),
    ro.SpecialEuclidean(3),
    ro.Product(ro.Sphere(3), ro.Product(ro.ComplexCircle(2), ro.PositiveDefinite(2))),
    ro.Product(ro.FixedRank(4, 3, 2), ro.Euclidean(2)),
    ro.Power(ro.Stiefel(4, 2), 3),
    ro.Power(ro.PoincareBall(2), 3),
    ro.Power(ro.SpecialEuclidean(2), 2),
    ro.Power(ro.FixedRank(4, 3, 1), 2),
]
each_manifold = pytest.mark.parametrize("m", PLAIN + COMPOSITE, ids=str)


def assert_trees_close(actual, expected, tolerance):
    for a, b in zip(leaves(actual), leaves(expected), strict=True):
        assert_close(a, b, tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@each_manifold
def test_the_laws_hold(m, dtype, device):
    with ro.compiling(False):
        report = ro.check_manifold(m, dtype=dtype, device=device)
    assert report, report


def seen(m, x):
    """What a cost may depend on: of a point of a quotient, only x xᴴ."""
    if isinstance(m, ro.Product):
        return tuple(map(seen, m.factors, x))
    if isinstance(getattr(m, "manifold", m), ro.FixedRank):
        return (x[0] * x[1][..., None, :]) @ x[2]
    quotient = isinstance(m, ro.PositiveSemidefinite | ro.Elliptope | ro.GeneralizedGrassmann)
    return x @ x.mT.conj() if quotient else x


def fit_to(m, best, send):
    def cost(x, *targets):
        squares = [np.sum(abs(a - t) ** 2) for a, t in zip(leaves(seen(m, x)), targets)]
        return sum(squares) + 0.1 * squares[0] ** 2

    return ro.Problem(m, cost, data=[send(a) for a in leaves(seen(m, best))])


@each_manifold
def test_derived_derivatives_pass_their_checks(m, send):
    problem = fit_to(m, m.random_point(4, rng=1), send)
    for report in (ro.check_gradient(problem), ro.check_hessian(problem)):
        assert report, report


@pytest.mark.parametrize("solver", SOLVERS, ids=name_of)
@each_manifold
def test_every_solver_reaches_a_planted_minimum(m, solver, send):
    best = m.random_point(3, rng=1)
    x0 = map_leaves(send, m.retract(best, 0.4 * m.random_tangent(best, rng=2)))
    result = ro.minimize(fit_to(m, best, send), x0, solver, max_iterations=3000)
    assert result.converged.all() and m.contains(result.x).all()
    assert solver != ro.TrustRegion() or result.iterations.max() <= 15
    assert_trees_close(seen(m, result.x), seen(m, best), 1e-5)


@pytest.mark.parametrize(
    "m",
    [
        *(m for m in PLAIN + COMPOSITE[3:4] if m.field == "real"),
        *(
            ro.ComplexCircle(40),
            ro.Oblique(9, 5, "complex"),
            ro.PositiveDefinite(6, field="complex"),
        ),
        *(ro.Hyperboloid(40), ro.PoincareBall(40), ro.Simplex(40)),
    ],
    ids=str,
)
def test_kernels_agree_with_arrays(m, send, built):
    with ro.compiling(False):
        x = map_leaves(send, m.random_point(2, rng=0))
        v = 0.1 * m.random_tangent(x, rng=1)
        y = m.retract(x, v)
    calls = [(m.exp, (x, v)), (m.transport, (x, y, v))]
    for method, arguments in calls + [(m.log, (x, y))] * (not isinstance(m, ro.Elliptope)):
        with ro.compiling(True):
            answer = method(*arguments)
        with ro.compiling(False):
            assert_trees_close(answer, method(*arguments), 1e-13)
    assert len(built) <= 3


@pytest.mark.parametrize(
    "m", [ro.SpecialEuclidean(2), ro.PositiveDefinite(2), ro.Hyperboloid(2)], ids=str
)
def test_a_solve_is_one_kernel(m, send, built):
    with ro.compiling(False):
        best = m.random_point(2, rng=1)
        x0 = map_leaves(send, m.retract(best, 0.4 * m.random_tangent(best, rng=2)))
    result = ro.minimize(fit_to(m, best, send), x0, compile=True)
    assert result.execution == "compiled" and result.converged.all()
    assert_trees_close(result.x, best, 1e-6)


@pytest.mark.parametrize(
    "m", [ro.PositiveDefinite(3), ro.Hyperboloid(2), ro.SpecialEuclidean(2), COMPOSITE[7]], ids=str
)
def test_distances_and_riemannian_gradients_in_callbacks(m, send):
    best = m.random_point(3, rng=1)
    data, x0 = [send(a) for a in leaves(best)], m.retract(best, m.random_tangent(best, rng=2))

    def target(parts):
        return parts if isinstance(best, tuple) else parts[0]

    for grad in (None, lambda x, *y: -2 * m.log(x, target(y))):
        problem = ro.Problem(m, lambda x, *y: m.dist(x, target(y)) ** 2, grad=grad, data=data)
        assert ro.check_gradient(problem, map_leaves(send, x0))
        assert_trees_close(ro.minimize(problem, map_leaves(send, x0)).x, best, 1e-6)


@pytest.mark.parametrize("metric", ["affine", "log-euclidean", "bures"])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_scale_of_a_covariance_does_not_matter(metric, scale, rng, send):
    a = gaussian(rng, "real", 2, 8, 3)
    s = scale * a.mT @ a / 8

    def cost(x, s):
        r = np.linalg.cholesky(x)
        return 2 * np.sum(np.log(np.diag(r))) + np.trace(np.linalg.solve(x, s))

    problem = ro.Problem(ro.PositiveDefinite(3, metric), cost, data=(send(s),))
    result = ro.minimize(problem, send(scale * np.eye(3)))
    assert result.converged.all()
    assert_close(result.x / scale, s / scale, 1e-6)


def test_distances_at_condition_1e10(rng, run):
    q = frames(rng, 2, 2, 5, 5)
    x, y = ((a + a.mT) / 2 for a in q * np.geomspace(1, 1e-10, 5) @ q.mT)

    def of(f, a):
        w, v = mpmath.eigsy(a)
        return v * mpmath.diag([f(value) for value in w]) * v.T

    right = {"affine": [], "log-euclidean": [], "bures": []}
    with mpmath.workdps(60):
        for a, b in zip(*([mpmath.matrix(one.tolist()) for one in c] for c in (x, y))):
            root = of(mpmath.sqrt, a)
            right["affine"].append(mpmath.mnorm(of(mpmath.log, root**-1 * b * root**-1), "f"))
            right["log-euclidean"].append(mpmath.mnorm(of(mpmath.log, a) - of(mpmath.log, b), "f"))
            rest = a + b - 2 * of(mpmath.sqrt, root * b * root)
            right["bures"].append(mpmath.sqrt(sum(rest[i, i] for i in range(5))))
    for metric, lengths in right.items():
        answer = run(ro.PositiveDefinite(5, metric).dist, "float64", x, y)
        assert_close(answer, np.array(lengths, float), rtol=1e-6)


@pytest.mark.parametrize("metric", ["affine", "log-euclidean", "bures"])
def test_a_member_that_is_not_positive_definite(metric, run):
    m = ro.PositiveDefinite(2, metric)
    y = np.array([np.diag([1.0, -1]), np.eye(2), np.zeros((2, 2)), np.full((2, 2), np.nan)])
    assert run(m.contains, "float64", y).tolist() == [False, True, False, False]
    assert np.isnan(run(m.dist, "float64", 2 * np.eye(2), y)).tolist() == [True, False, True, True]
    assert_close(run(m.nearest_point, "float64", y[:3]), np.maximum(y[:3], 0), 1e-13)
    assert m.contains(m.nearest_point(y[:3])).all()


@pytest.mark.parametrize("length", [1e-9, 1.0, 20.0])
@pytest.mark.parametrize("radius", [0.0, 1.5])
def test_hyperbolic_distances_short_and_long(length, radius, rng, run):
    for m, start in [
        (ro.PoincareBall(3), np.tanh(radius / 2) * np.array([0.6, 0, 0.8])),
        (ro.Hyperboloid(3), np.r_[np.cosh(radius), np.sinh(radius) * np.array([0.6, 0, 0.8])]),
    ]:
        x = np.tile(start, (4, 1))
        v = length * m.random_tangent(x, rng=rng)
        y = run(m.exp, "float64", x, v)
        with mpmath.workdps(60):
            right = [float(exact_hyperbolic_distance(m, *pair)) for pair in zip(x, y)]
        assert_close(np.array(right), length, rtol=3e-6)
        assert_close(run(m.dist, "float64", x, y), right, rtol=1e-7)
        assert_close(run(m.log, "float64", x, y), v, 1e-5 * length)


def exact_hyperbolic_distance(m, x, y):
    p, q = (mpmath.matrix(a[-3:].tolist()) for a in (x, y))
    pp, qq, pq = mpmath.fdot(p, p), mpmath.fdot(q, q), mpmath.fdot(p, q)
    if isinstance(m, ro.Hyperboloid):
        return mpmath.acosh(mpmath.sqrt((1 + pp) * (1 + qq)) - pq)
    return mpmath.acosh(1 + 2 * (pp + qq - 2 * pq) / (1 - pp) / (1 - qq))


def test_points_outside_and_geodesics_that_leave(run):
    ball, sheet, simplex = ro.PoincareBall(2), ro.Hyperboloid(1), ro.Simplex(2)
    assert np.isnan(run(ball.dist, "float64", np.zeros(2), np.array([0.8, 0.7])))
    assert np.isnan(run(ball.exp, "float64", np.zeros(2), np.array([30.0, 0]))).all()
    assert np.isnan(run(sheet.dist, "float64", np.array([1.0, 0]), np.array([-1.0, 0])))
    assert np.isnan(run(simplex.exp, "float64", np.full(2, 0.5), np.array([1.0, -1]))).all()
    assert np.isnan(run(ro.PositiveDefinite(1, "bures").exp, "float64", np.eye(1), -3 * np.eye(1)))
    a = np.array([[0.9, 0.5, -3, 0.1], [0.1, 0.2, 0.3, 0.4]])
    assert_close(run(ro.Simplex(4).nearest_point, "float64", a), [[0.7, 0.3, 0, 0], a[1]], 1e-15)


def test_a_generalized_eigenproblem_and_a_constrained_one(rng, send):
    b, basis, a = METRICS["real"], BASES["real"], gaussian(rng, "real", 6, 6)
    a = a + a.T
    m = ro.GeneralizedGrassmann(scipy.sparse.csr_array(b), 2)
    result = ro.minimize(ro.Problem(m, lambda x, a: np.trace(x.T @ a @ x), shared=(send(a),)))
    assert_close(result.cost, scipy.linalg.eigvalsh(a, b)[:2].sum(), 1e-10)
    m, q = ro.SubspaceSphere(basis[:, [0, 1, 2, 0]], True), scipy.linalg.null_space(basis.T)
    result = ro.minimize(ro.Problem(m, lambda x, a: x @ a @ x, shared=(send(a),)))
    assert_close(result.cost, np.linalg.eigvalsh(q.T @ a @ q)[0], 1e-10)


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("solver", SOLVERS[1:], ids=name_of)
def test_fixed_rank_with_equal_singular_values(field, solver, rng, send):
    u, v = (svd_polar(gaussian(rng, field, 2, n, 3)) for n in (7, 5))
    m, a = ro.FixedRank(7, 5, 2, field), u * [2, 2, 0.5] @ adjoint(v)

    def cost(x, a):
        return np.sum(abs(seen(m, x) - a) ** 2) + 0.4 * np.sum(x[1])

    result = ro.minimize(ro.Problem(m, cost, data=(send(a),)), None, solver, gtol=1e-11, rng=0)
    assert result.converged.all()
    assert_close(seen(m, result.x), 1.8 * u[..., :2] @ adjoint(v[..., :2]), 1e-9)


@pytest.mark.parametrize("field", FIELDS)
def test_a_fixed_rank_cost_of_the_factors_themselves(field, rng):
    m, weights = ro.FixedRank(5, 4, 2, field), rng.random((3, 5, 2))
    problem = ro.Problem(m, lambda x, w: np.sum(w * abs(x[0]) ** 2) + x[1] @ x[1], data=(weights,))
    x = m.nearest_point(gaussian(rng, field, 3, 5, 4))
    assert ro.check_gradient(problem, x)


@pytest.mark.filterwarnings("ignore::riemopt.TracingWarning")
def test_completion_with_sparse_and_derived_gradients(rng):
    m, full = ro.FixedRank(40, 30, 2), gaussian(rng, "real", 40, 2) @ gaussian(rng, "real", 2, 30)
    i, j = np.nonzero(rng.random(full.shape) < 0.5)

    def misses(x):
        return np.sum((x[0] * x[1])[i] * x[2].T[j], axis=1) - full[i, j]

    def sparse(values):
        return scipy.sparse.csr_array((2 * values, (i, j)), full.shape)

    def ehess(x, v):
        u, vt = x[0], x[2].T
        return sparse(np.sum((u @ v[0] + v[1])[i] * vt[j] + u[i] * v[2][j], axis=1))

    x0 = m.nearest_point(sparse(full[i, j]).toarray())
    for given in ({}, {"egrad": lambda x: sparse(misses(x)), "ehess": ehess}):
        problem = ro.Problem(m, lambda x: np.sum(misses(x) ** 2), **given)
        assert ro.check_hessian(problem, x0)
        result = ro.minimize(problem, x0)
        assert result.iterations <= 15 and (result.evaluations.hessian > 0) == bool(given)
        assert_close(seen(m, result.x), full, 1e-6)


def test_tuples_go_through_starts_callbacks_slices_and_files(rng, send, tmp_path):
    m = COMPOSITE[4]
    best, shapes = m.random_point(5, rng=1), set()
    problem = fit_to(m, best, send)
    result = ro.minimize(
        problem, starts=2, rng=0, callback=lambda now: shapes.add(now.x[1][1].shape[1:])
    )
    assert shapes == {(2, 2)}
    result.save(tmp_path / "result.npz")
    loaded = ro.Result.load(tmp_path / "result.npz")
    assert_trees_close(loaded.x, best, 1e-6)
    again = ro.minimize(problem[1:3], loaded[1:3])
    assert_trees_close(again.x, to_host(result[1:3].x), 1e-7)
    assert [a.dtype.char for a in leaves(again.x)] == ["d", "D", "d"]


@pytest.mark.parametrize(
    "call, message",
    [
        (
            lambda: ro.SpecialEuclidean(2).contains(np.eye(2)),
            r"x is a ndarray; expected a tuple of 2",
        ),
        (lambda: ro.SpecialEuclidean(2).contains((np.eye(2), [1])), r"x\[1\] has shape \(1,\)"),
        (lambda: ro.Product(ro.Sphere(2), 3), "expected manifolds"),
        (lambda: ro.Power(ro.Sphere(2), 0), "count is 0"),
        (lambda: ro.PositiveDefinite(2, "flat"), "metric is 'flat'"),
        (lambda: ro.FixedRank(3, 2, 3), "k is 3"),
        (lambda: ro.GeneralizedStiefel(np.triu(np.ones((2, 2))), 1), "not symmetric"),
        (lambda: ro.GeneralizedStiefel(-np.eye(2), 1), "eigenvalue of 0 or below"),
        (lambda: ro.SubspaceSphere(np.eye(3), complement=True), "spans 3 of 3"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_the_manuals_table_of_maps_matches_the_code():
    page = (Path(__file__).parent.parent / "docs" / "manifolds.md").read_text("utf-8")
    header, _, *rows = (
        page.split("## Which manifold has which map")[1].split("\n\n")[2].splitlines()
    )
    names, scope = (
        re.findall(r"`(\w+)`", header),
        {**vars(ro), "b": METRICS["real"], "n": 4, "k": 2},
    )
    listed = set()
    for row in rows:
        first, *cells = (cell.strip() for cell in row.strip("|").split("|"))
        for text in re.findall(r"`(.*?)`", first):
            m = eval(text, {**scope, "m": 5, "basis": BASES["real"]})
            x = m.random_point(rng=0)
            v = 0 * m.random_tangent(x, rng=0)
            arguments = {"exp": (v,), "parallel_transport": (v, v)}
            listed.add(type(m))
            for name, cell in zip(names, cells, strict=True):
                try:
                    getattr(m, name)(x, *arguments.get(name, (x,)))
                except NotImplementedError:
                    assert not cell, (text, name)
                else:
                    assert cell == "yes", (text, name)
    families = {f for f in vars(ro).values() if isinstance(f, type) and issubclass(f, ro.Manifold)}
    assert families - listed == {ro.Manifold, ro.Product, ro.Power}


@pytest.mark.parametrize(
    "x, y", [(1.0, 1 + 2.0**-50), (3.0, 0.5), (1e-200, 1e200), (1e200, 1e-200)]
)
def test_log_ratios_of_positive_entries_at_any_scale(x, y, send):
    with mpmath.workdps(50):
        expected = float(mpmath.log(mpmath.mpf(y) / x))
    pair, m = send(np.array([x, 2]), np.array([y, 2])), ro.Positive(2)
    assert_close(to_host(m.log(*pair)), [x * expected, 0], 0, rtol=1e-15)
    assert_close(to_host(m.dist(*pair)), abs(expected), 0, rtol=1e-15)
