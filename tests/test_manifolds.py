"""Every manifold obeys the laws, and its maps agree with the SVD, SciPy and closed forms."""

import dataclasses

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.stats

import riemopt as ro
from riemopt._core import chunks
from riemopt._core.arrays import to_host

from .cases import SOLVERS, adjoint, assert_close, gaussian, name_of, projector, svd_polar

FIELDS = ("real", "complex")
GROUPS = (ro.Orthogonal, ro.SpecialOrthogonal, ro.Unitary, ro.SpecialUnitary)
MANIFOLDS = [
    *(ro.Euclidean(2, 3, field=field) for field in FIELDS),
    *(ro.Sphere(n, field) for n in (1, 5) for field in FIELDS),
    *(ro.Stiefel(n, k, field) for n, k in ((4, 1), (3, 3), (5, 3), (17, 2)) for field in FIELDS),
    *(ro.Grassmann(n, k, field) for n, k in ((3, 3), (5, 3), (17, 2)) for field in FIELDS),
    *(group(n) for group in GROUPS for n in (1, 2, 3, 6)),
]
RETRACTING = [
    dataclasses.replace(m, retraction=retraction)
    for m in (
        ro.Stiefel(5, 3),
        ro.Stiefel(17, 2, "complex"),
        ro.Grassmann(5, 2, "complex"),
        ro.SpecialOrthogonal(4),
        ro.SpecialUnitary(3),
    )
    for retraction in ("qr", "exp", "cayley")
]
each_precision = pytest.mark.parametrize("dtype", ["float32", "float64"])


@each_precision
@pytest.mark.parametrize("m", MANIFOLDS + RETRACTING, ids=str)
def test_the_laws_hold(m, dtype, device):
    with ro.compiling(False):
        report = ro.check_manifold(m, dtype=dtype, device=device)
    assert report, report
    assert all(law.error is not None for law in report.laws)


def test_the_laws_catch_faults_and_skip_missing_maps():
    class Faulty(ro.Sphere):
        _exp = ro.Sphere._step  # a retraction, but no geodesic
        _parallel_transport = ro.Manifold._parallel_transport

        def _hessian(self, x, weingarten, ehess, v):
            return self._project(x, ehess)

    report = ro.check_manifold(Faulty(4))
    failed = {law.statement.split()[0] for law in report.laws if not law.ok}
    assert not report.ok and failed == {"exp", "log", "dist", "the"}
    assert "skipped parallel_transport" in str(report)


def calls(m, x, v, w):
    """Each map with arguments on which it is well conditioned."""
    y = m.retract(x, v)
    return {
        "nearest_point": (x + 0.2 * y,),
        "contains": (x,),
        "project": (x, y),
        "inner": (x, v, w),
        "norm": (x, v),
        "retract": (x, v),
        "inverse_retract": (x, y),
        "exp": (x, 5 * v),
        "log": (x, y),
        "dist": (x, y),
        "transport": (x, y, w),
        "parallel_transport": (x, v, w),
    }


@pytest.mark.parametrize(
    "m, dtype",
    [
        (ro.Euclidean(3, 5, 4, field="complex"), "float32"),
        (ro.Sphere(3, "complex"), "float64"),
        (ro.Sphere(300), "float32"),
        (ro.Stiefel(3, 2, "complex", "qr"), "float32"),
        (ro.Stiefel(13, 5, retraction="cayley"), "float64"),
        (ro.Stiefel(150, 9, retraction="qr"), "float32"),
        (ro.Grassmann(20, 9, "complex"), "float32"),
        (ro.Stiefel(15, 8, retraction="qr"), "float64"),
        (ro.Grassmann(150, 3, "complex"), "float64"),
        (ro.SpecialOrthogonal(3), "float32"),
        (ro.SpecialOrthogonal(9, "qr"), "float64"),
        (ro.SpecialUnitary(5), "float64"),
    ],
    ids=str,
)
def test_each_map_is_one_kernel_that_equals_the_arrays(m, dtype, send, built):
    x = m.random_point(3, rng=0, dtype=dtype)
    v, w = (m.random_tangent(x, rng=seed) for seed in (1, 2))
    v[0] *= 0.5
    v[1] = np.nan
    with ro.compiling(False):
        expected = {
            name: (args, getattr(m, name)(*args)) for name, args in calls(m, x, v, w).items()
        }
    for name, (args, right) in expected.items():
        built.clear()
        with ro.compiling(True):
            answer = to_host(getattr(m, name)(*map(send, args)))
        assert answer.dtype == right.dtype, name
        np.testing.assert_allclose(answer, right, 0, 200 * np.finfo(dtype).eps, err_msg=name)
        assert len(built) == 1 or (type(m), name) == (ro.SpecialUnitary, "nearest_point"), name


@pytest.mark.parametrize("solver", SOLVERS, ids=name_of)
@pytest.mark.parametrize("m", MANIFOLDS + RETRACTING, ids=str)
def test_every_solver_finds_the_nearest_point(m, solver, send):
    best = m.random_point(3, rng=0)
    x0 = m.exp(best, 0.7 * m.random_tangent(best, rng=1))
    if isinstance(m, ro.Grassmann):
        cost, egrad = (
            lambda x, t: -np.sum(abs(t.conj().T @ x) ** 2),
            lambda x, t: -2 * t @ (t.conj().T @ x),
        )
    else:
        cost, egrad = lambda x, t: np.sum(abs(x - t) ** 2), lambda x, t: 2 * (x - t)
    result = ro.minimize(ro.Problem(m, cost, egrad, data=(send(best),)), send(x0), solver)
    assert result.converged.all()
    assert_close(m.dist(to_host(result.x), best), 0, 1e-6)


@pytest.mark.parametrize(
    "m", [ro.Sphere(3, "complex"), ro.SpecialUnitary(3), ro.Stiefel(9, 3, "complex", "qr")], ids=str
)
def test_complex_solves_are_one_kernel(m, rng, send, built):
    target, phase = m.random_point(2, rng=0), np.exp(0.1j)
    problem = ro.Problem(
        m,
        lambda x, t: -np.vdot(phase * t, x).real,
        lambda x, t: -phase * t,
        lambda x, v, t: 0 * v,
        data=(send(target / phase),),
    )
    x0 = send(m.exp(target, m.random_tangent(target, rng=1)))
    assert_close(ro.minimize(problem, x0, compile=True).x, target, 1e-7)
    assert len(built) == 1


@pytest.mark.parametrize("solver", SOLVERS, ids=name_of)
@pytest.mark.parametrize("distance", [1e-3, 1e9])
def test_flat_space_has_no_scale_of_its_own(solver, distance, send):
    weights, target = send(np.array([1.0, 2, 5]), distance * np.array([1.0, -2, 3]))
    problem = ro.Problem(
        ro.Euclidean(3),
        lambda x: np.sum(weights * (x - target) ** 2),
        lambda x: 2 * weights * (x - target),
    )
    result = ro.minimize(problem, send(np.zeros(3)), solver)
    assert result.converged
    assert_close(result.x, target, 2e-7 * max(distance, 1))


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("n, k", [(4, 4), (5, 3), (40, 3)])
def test_retractions_are_what_they_are_called(field, n, k, send):
    x = ro.Stiefel(n, k, field).random_point(5, rng=0)
    v = ro.Stiefel(n, k, field).random_tangent(x, rng=1) * np.geomspace(1e-9, 30, 5)[:, None, None]
    q, r = np.linalg.qr(x + v)
    half = (np.eye(n) - x @ adjoint(x) / 2) @ v @ adjoint(x) / 2
    half = half - adjoint(half)
    for name, y in {
        "polar": svd_polar(x + v),
        "qr": q * np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None],
        "cayley": np.linalg.solve(np.eye(n) - half, x + half @ x),
    }.items():
        m = ro.Stiefel(n, k, field, name)
        assert_close(m.retract(*send(x, v)), y, 1e-12)
        errors = np.linalg.norm(to_host(m.inverse_retract(*send(x, y))) - v, axis=(1, 2))
        assert (errors < [1e-14, 1e-14, 1e-14, 1e-14, 1e-9]).all(), name


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("n, k", [(5, 3), (9, 2)])
def test_stiefel_geodesics_and_transport_solve_their_equations(field, n, k, send):
    m = ro.Stiefel(n, k, field)
    x = m.random_point(rng=0)
    v, w = 4 * m.random_tangent(x, rng=1), m.random_tangent(x, rng=2)

    def rates(_, state):
        y, speed, carried = state.reshape(3, n, k)
        twist = adjoint(speed) @ carried
        return np.ravel([speed, -y @ adjoint(speed) @ speed, -y @ (twist + adjoint(twist)) / 2])

    path = scipy.integrate.solve_ivp(
        rates, (0, 1), np.ravel([x, v, w]), "DOP853", rtol=1e-13, atol=1e-13
    )
    y, _, carried = path.y[:, -1].reshape(3, n, k)
    assert_close(m.exp(*send(x, v)), y, 1e-11)
    assert_close(m.parallel_transport(*send(x, v, w)), carried, 1e-11)


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("n, k", [(3, 2), (8, 4), (12, 3)])
def test_the_stiefel_log_is_the_shortest_vector_or_nan(field, n, k, send):
    m = ro.Stiefel(n, k, field)
    x = m.random_point((5, 20), rng=0)
    v = m.random_tangent(x, rng=1)
    v *= np.array([1e-9, 1, 2, 3, 7])[:, None, None, None] / np.linalg.norm(v, 2, (2, 3), True)
    y = m.exp(x, v)
    log = to_host(m.log(*send(x, y)))
    assert_close(log[:3], v[:3], 1e-12)
    found = np.isfinite(log).all(axis=(2, 3))
    assert np.isnan(log[~found]).all()
    assert_close(log[3][found[3]], v[3][found[3]], 1e-9)
    assert_close(m.exp(x, log)[found], y[found], 1e-12)
    assert (m.norm(x, log) <= m.norm(x, v) + 1e-9)[found].all()


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("n", [2, 3, 8, 33])
def test_group_distances_between_any_two_points(group, n, send):
    m = group(n)
    x, y = m.random_point((2, 40), rng=0)
    angles = np.sort(np.angle(np.linalg.eigvals(adjoint(x) @ y)))
    if group is ro.SpecialUnitary:
        turns = np.rint(angles.sum(1, keepdims=True) / (2 * np.pi))
        angles += 2 * np.pi * (1 * (np.arange(n) < -turns) - (np.arange(n)[::-1] < turns))
    joined = np.linalg.det(adjoint(x) @ y).real > (0 if m.field == "real" else -2)
    log, dist = (to_host(f(*send(x, y))) for f in (m.log, m.dist))
    assert np.isnan(log[~joined]).all() and np.isnan(dist[~joined]).all()
    assert_close(dist[joined], np.linalg.norm(angles, axis=1)[joined], 1e-11)
    assert_close((x @ scipy.linalg.expm(adjoint(x) @ np.nan_to_num(log)))[joined], y[joined], 1e-11)


@pytest.mark.parametrize("n", [2, 3, 5])
def test_the_nearest_special_unitary_matrix_is_a_minimum(n, rng, send):
    m, a = ro.SpecialUnitary(n), gaussian(rng, "complex", 30, n, n)
    x = to_host(m.nearest_point(send(a)))
    assert m.contains(x).all()
    assert_close(m.project(x, a), 0, 1e-11)
    problem = ro.Problem(
        m, lambda x, a: -np.vdot(a, x).real, lambda x, a: -a, data=(a.repeat(6, 0),)
    )
    lowest = ro.minimize(problem, rng=0).cost.reshape(30, 6).min(axis=1)
    assert_close(-np.sum(a.conj() * x, axis=(1, 2)).real, lowest, 1e-10)


@pytest.mark.parametrize("m", [m for m in MANIFOLDS if m.shape[0] in (5, 6)], ids=str)
def test_random_points_are_uniform_and_seeded(m, device):
    x = to_host(m.random_point((30, 100), rng=0, device=device))
    assert_close(m.random_point((30, 100), rng=0, device=device), x)
    assert m.contains(x).shape == (30, 100) and m.contains(x).all()
    reals = 2 if m.field == "complex" else 1
    law = scipy.stats.beta(reals / 2, reals * (m.shape[0] - 1) / 2)  # of a unit vector's entry
    assert scipy.stats.kstest(abs(x.reshape(3000, -1)[:, 0]) ** 2, law.cdf).pvalue > 1e-4
    if m.shape == (6, 6):  # the trace of a Haar matrix has mean 0 and variance 1
        traces = np.trace(x, axis1=2, axis2=3)
        assert_close([abs(traces.mean()), np.var(traces)], [0, 1], 0.1)


def test_chunks_of_a_batch_join_up(rng, monkeypatch):
    m, a = ro.Grassmann(5, 2), rng.standard_normal((27, 3, 5, 2))
    monkeypatch.setattr(chunks, "_CACHE_BYTES", 400)
    assert_close(projector(m.nearest_point(a)), projector(svd_polar(a)), 1e-13)


@pytest.mark.parametrize("m", [m for m in MANIFOLDS if m.shape[0] in (2, 5, 17)], ids=str)
def test_empty_batches_and_fresh_results(m, send):
    x = m.random_point(2, rng=0)
    for name, args in calls(m, x, 0 * x, 0 * x).items():
        assert len(getattr(m, name)(*(send(a[:0]) for a in args))) == 0, name
        assert not any(np.shares_memory(getattr(m, name)(*args), a) for a in args), name


def test_real_arrays_serve_on_complex_manifolds_and_precisions_mix():
    m, x = ro.Unitary(2), np.eye(2, dtype=np.float32)
    assert m.exp(x, 0 * x).dtype == np.complex64 and m.dist(x, 1j * np.eye(2)).dtype == np.float64


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: ro.Stiefel(3, 5), "k is 5; expected at most n, which is 3"),
        (lambda: ro.Grassmann(3.0, 1), "n is 3.0"),
        (lambda: ro.Sphere(3, "rational"), "field is 'rational'"),
        (lambda: ro.Unitary(3, "shortest"), "retraction is 'shortest'"),
        (lambda: ro.Euclidean(), "shape is empty"),
        (lambda: ro.Stiefel(3, 2).retract(np.eye(3, 2), np.eye(3)), r"v has shape \(3, 3\)"),
        (lambda: ro.Sphere(2).project(np.ones((2, 2)), np.ones((4, 2))), "broadcast"),
        (lambda: ro.Sphere(2).contains([1j, 0]), "x has dtype complex128"),
        (lambda: ro.Sphere(2).random_point(dtype=complex), "dtype is complex128"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
