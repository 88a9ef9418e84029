"""riemopt.linalg against SciPy, mpmath and planted answers, on arrays and as kernels."""

import mpmath
import numpy as np
import pytest
import scipy.linalg

import riemopt as ro
from riemopt import linalg
from riemopt._core import chunks
from riemopt._core.arrays import to_host
from riemopt.linalg.decompositions import eigen, libraries

from .cases import adjoint, assert_close, gaussian, svd_polar
from .test_derivatives import check_against_differences, derivatives

NAMES = "svd qr eigh polar expm logm sqrtm pinv cond cov corrcoef".split()
each_kind = pytest.mark.parametrize("field, dtype", [("real", "float32"), ("complex", "float64")])
each_shape = pytest.mark.parametrize("m, n", [(3, 3), (5, 1), (2, 7), (9, 9), (23, 7)])


def planted(rng, field, m, n, values):
    u, v = (svd_polar(gaussian(rng, field, side, len(values))) for side in (m, n))
    return u * values @ adjoint(v)


def hard_matrices(rng, field, m, n, dtype):
    """Members of unit size, and scales for them. The last is bad."""
    k, info = min(m, n), np.finfo(dtype)
    a = gaussian(rng, field, 9, m, n) / np.sqrt(m * n)
    a[1] = planted(rng, field, m, n, np.geomspace(1, 10 * info.eps, k))
    a[2] = planted(rng, field, m, n, np.arange(k) < k / 2)
    a[3], a[4] = 0, np.eye(m, n) * (np.arange(n) > 0)
    a[5, :, 1:2] = a[5, :, :1] + info.eps**0.5 * a[5, :, -1:]  # which Cholesky QR cannot take
    scales = np.array([1, 1, 1, 1, 1, 1, info.max / 100, info.tiny / info.eps**2, np.nan], float)
    return a, scales[:, None, None]


def assert_orthonormal(q, tolerance):
    q = q if q.shape[-2] >= q.shape[-1] else adjoint(q)
    assert_close(adjoint(q) @ q - np.eye(q.shape[-1]), 0, tolerance)


@each_kind
@each_shape
def test_factorizations_at_any_rank_and_scale(m, n, field, dtype, rng, run):
    (a, scales), tolerance = hard_matrices(rng, field, m, n, dtype), 30 * np.finfo(dtype).eps
    (u, s, vh), (q, r), (w, p) = (
        run(function, dtype, a * scales) for function in (linalg.svd, linalg.qr, linalg.polar)
    )
    assert all(np.isnan(part[-1]).any() for part in (u, s, vh, q, r, w, p))
    for frame, rest in [(u, s[..., None] * vh), (q, r), (w, p)]:
        assert_orthonormal(frame[:-1], tolerance)
        assert_close(frame[:-1] @ (rest / scales)[:-1], a[:-1], tolerance)
    assert_orthonormal(vh[:-1], tolerance)
    assert_close((s / scales[:, 0])[:-1], np.linalg.svdvals(a[:-1]), tolerance)
    pivots = np.diagonal(r[:-1], axis1=1, axis2=2)
    assert not np.tril(r[:-1], -1).any() and (pivots == abs(pivots)).all()
    assert np.linalg.eigvalsh((p / scales)[:-1]).min() > -tolerance


def test_qr_of_large_members_at_any_rank(rng, run):
    a, tolerance = hard_matrices(rng, "real", 50, 33, np.float64)[0][:3], 30 * np.finfo(float).eps
    q, r = run(linalg.qr, np.float64, a)
    assert_orthonormal(q, tolerance)
    assert_close(q @ np.triu(r), a, tolerance)


@each_kind
@pytest.mark.parametrize("m, n", [(3, 2), (4, 9)])
def test_full_matrices_pinv_and_cond(m, n, field, dtype, rng, run):
    values, tolerance = np.geomspace(1, 0.01, min(m, n)), 50 * np.finfo(dtype).eps
    a = np.array([planted(rng, field, m, n, w) for w in (values, values * (values > 0.02))])
    u, s, vh = run(lambda a: linalg.svd(a, full_matrices=True), dtype, a)
    assert (u.shape, vh.shape) == ((2, m, m), (2, n, n))
    assert_orthonormal(u, tolerance)
    assert_orthonormal(vh, tolerance)
    assert_close(u[..., : s.shape[1]] * s[:, None] @ vh[:, : s.shape[1]], a, tolerance)
    assert_close(run(linalg.pinv, dtype, a), np.linalg.pinv(a, 1e-9), 1e4 * tolerance)
    ratios = run(linalg.cond, dtype, np.concatenate([a, 0 * a[:1]]))
    assert_close(ratios[0], 100, 1e4 * tolerance)
    assert ratios[1] > 1 / tolerance and ratios[2] == np.inf


@each_kind
@pytest.mark.parametrize("n", [1, 2, 3, 4, 6, 9, 12])
def test_eigh_with_ties_at_any_scale(n, field, dtype, rng, run, tune):
    tune(most_eigenvalues=(12, 12))
    info = np.finfo(dtype)
    values = np.sort([rng.normal(size=n), np.ones(n), np.arange(n) // 2, 0 * np.ones(n)] * 2)
    q = svd_polar(gaussian(rng, field, 8, n, n))
    q = q @ (1.5 * np.eye(n) - 0.5 * adjoint(q) @ q)  # or the values of a are off by its rounding
    a = q * values[:, None] @ adjoint(q)
    scales = np.array([1, 1, 1, 1, info.max / 100, 1e3 * info.tiny, 1, np.inf], float)[:, None]
    with np.errstate(invalid="ignore"):
        w, v = run(linalg.eigh, dtype, np.tril(a) * scales[..., None])
    assert np.isnan(w[-1]).all() and np.isnan(v[-1]).all()
    w, v = w[:-1] / scales[:-1], v[:-1]
    assert_close(w, values[:-1], 40 * info.eps)
    assert_close(v * w[:, None] @ adjoint(v), a[:-1], 40 * info.eps)
    assert_orthonormal(v, 20 * info.eps)


@each_kind
@pytest.mark.parametrize("n", [2, 3, 7])
def test_each_route_to_logm_and_sqrtm(n, field, dtype, rng, run):
    g = gaussian(rng, field, 5, n, n)
    logs = np.array([g[0] + adjoint(g[0]), g[1] - adjoint(g[1]), g[2], np.triu(g[3], 1), g[4]])
    logs *= np.array([3, 3.1, 2.5, 2, 1e-3])[:, None, None] / np.linalg.norm(
        logs, 2, (1, 2), keepdims=True
    )
    a, tolerance = scipy.linalg.expm(logs), 1000 * np.finfo(dtype).eps
    assert_close(run(linalg.expm, dtype, logs), a, tolerance / 3)
    assert_close(run(linalg.logm, dtype, a), logs, tolerance)
    assert_close(run(linalg.sqrtm, dtype, a), scipy.linalg.expm(logs / 2), tolerance / 5)
    scaled = run(linalg.logm, dtype, a * np.array([1e-25, 1e25, 1e-25, 1e25, 1])[:, None, None])
    assert_close(scaled[1], logs[1] + np.log(1e25) * np.eye(n), 3 * tolerance)
    assert_close(scaled[2], logs[2] - np.log(1e25) * np.eye(n), tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_roots_of_singular_and_negative_matrices(dtype, rng, run):
    x, eps = gaussian(rng, "real", 4, 2), np.finfo(dtype).eps
    skewed = np.diag([-1.0, 2, 3, 4]) + np.eye(4, k=1)
    a = np.array(
        [x @ x.T, np.diag([4.0, 0, 9, 0]), np.zeros((4, 4)), np.diag([1, -1, 2, -3]), skewed]
    )
    root = run(linalg.sqrtm, dtype, a)
    assert_close(root[:3] @ root[:3], a[:3], 30 * eps * abs(a[0]).max())
    assert_close(root[1:3], np.sqrt(a[1:3]), 30 * eps)
    assert np.isnan(root[3:]).all() and np.isnan(run(linalg.logm, dtype, a[1:])).all()
    for function, right in ((linalg.sqrtm, scipy.linalg.sqrtm), (linalg.logm, scipy.linalg.logm)):
        assert_close(run(function, dtype, a[3:] + 0j), right(a[3:] + 0j), 30 * eps**0.75)


@pytest.mark.parametrize("field", ["real", "complex"])
def test_eigh_of_values_that_single_precision_cannot_part(field, rng, run, monkeypatch, tune):
    monkeypatch.setattr(eigen, "prefers_library", lambda *_: False)
    tune(most_eigenvalues=(0, 0))  # so that they take the route of a GPU's larger matrices
    gaps = np.array([1, 1e-4, 1e-7, 1e-11, 0])[:, None]
    values = np.sort(np.hstack([1 + gaps * np.arange(3), rng.normal(size=(5, 6))]))
    q = svd_polar(gaussian(rng, field, 5, 9, 9))
    a = q * values[:, None] @ adjoint(q)
    w, v = run(linalg.eigh, "float64", a)
    assert (np.diff(w) >= 0).all()
    assert_close(w, values, 1e-14)
    assert_close(a @ v, v * w[:, None], 2e-14)
    assert_orthonormal(v, 1e-14)


def test_an_ill_conditioned_definite_matrix(rng, run):
    q = svd_polar(gaussian(rng, "real", 5, 5))
    a = q * np.geomspace(1e-10, 1, 5) @ q.T
    a = (a + a.T) / 2
    with mpmath.workdps(50):
        w, v = mpmath.eigsy(mpmath.matrix(a.tolist()))
        log, root = (
            np.array((v * mpmath.diag([f(x) for x in w]) * v.T).tolist(), float)
            for f in (mpmath.log, mpmath.sqrt)
        )
    assert_close(run(linalg.logm, "float64", a), log, 3e-6)
    assert_close(run(linalg.sqrtm, "float64", a), root, 1e-10)


def test_expm_of_stiff_and_lopsided_matrices(run):
    a = np.array([[[-1e7, 0], [0, -1e7]], [[1, 1e8], [0, -1]], [[-3e5, 3e5], [0, 0]]])
    right = [np.zeros((2, 2)), [[np.e, 1e8 * np.sinh(1)], [0, 1 / np.e]], [[0, 1], [0, 1]]]
    assert_close(run(linalg.expm, "float32", a), right, 1e-30, 3e-6)


@each_kind
@pytest.mark.parametrize("m, n", [(5, 3), (40, 6), (700, 9)])
def test_statistics_far_from_zero_and_at_any_scale(m, n, field, dtype, rng, run):
    info = np.finfo(dtype)
    a = np.round(8 * gaussian(rng, field, 3, m, n)) / 8 + 2.0**14
    a[..., 1] = 0.1
    right = np.array([np.cov(member.T) for member in a - a[:, :1]])
    assert_close(run(linalg.cov, dtype, a), right, 50 * info.eps)
    near_overflow = 2.0 ** (info.maxexp // 2 - 2)
    wide = run(linalg.cov, dtype, a * near_overflow)
    assert_close(wide / near_overflow**2, right, 50 * info.eps)
    sizes = np.sqrt(np.diagonal(right, axis1=1, axis2=2).real + (np.arange(n) == 1))
    scales = 2.0 ** (np.array([0, 0.8, -0.8])[:, None, None] * info.maxexp // 1)
    r = run(linalg.corrcoef, dtype, a * scales)
    assert_close(r, right / sizes[:, None] / sizes[..., None], 30 * info.eps)
    assert not r[:, 1].any() and (field == "complex" or abs(r).max() <= 1)


@pytest.mark.parametrize("name", NAMES)
def test_batch_axes_chunks_and_narrow_floats(name, rng, send, monkeypatch):
    def answers(a):
        parts = getattr(linalg, name)(send(a))
        return [abs(to_host(part)) for part in (parts if isinstance(parts, tuple) else [parts])]

    g = gaussian(rng, "real", 2, 3, 5, 5)
    a = (g @ g.mT / 5 + np.diag(np.arange(1, 10, 2))).astype(np.float16)
    whole = answers(a.astype(float))
    monkeypatch.setattr(chunks, "_CACHE_BYTES", 100)
    monkeypatch.setattr(libraries, "_MOST_MEMBERS", 4)
    for part, alone, narrow, empty, right in zip(
        *map(answers, (a.astype(float), a[1, 2].astype(float), a, a[:, :0])), whole
    ):
        assert_close(part, right, 1e-12, 1e-12)
        assert_close(alone, right[1, 2], 1e-12, 1e-12)
        assert narrow.dtype == empty.dtype == np.float16 and empty.shape == (2, 0, *right.shape[2:])
        assert_close(np.minimum(narrow, 6e4), np.minimum(right, 6e4), 1e-3, 1e-3)


def test_bfloat16():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    answer = linalg.pinv(np.diag([4, 0.01]).astype(bfloat16))  # 0.01 / 4 is under 2 eps
    assert answer.dtype == bfloat16 and answer.astype(float).tolist() == [[0.25, 0], [0, 0]]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: linalg.logm(np.ones((2, 3))), r"\(2, 3\); expected \(..., n, n\)"),
        (lambda: linalg.svd([["a"]]), "dtype"),
        (lambda: linalg.pinv(np.eye(2), rcond=-1), "rcond is -1"),
        (lambda: linalg.cov(np.eye(2), ddof=0.5), "ddof is 0.5"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


COSTS = [
    lambda x, a: np.sum(abs(linalg.expm(x) - a) ** 2),
    lambda x, a: np.sum(abs(linalg.logm(x + 2 * np.eye(3)) - a) ** 2),
    lambda x, a: np.sum(abs(linalg.sqrtm(x @ x.conj().T + np.eye(3)) - a) ** 2),
    lambda x, a: np.sum(linalg.polar(x + np.eye(3))[0] * a).real,
    lambda x, a: sum(np.sum(p[:2, :2] * a[1:, 1:]).real for p in linalg.polar(x[:, :2])),
    lambda x, a: np.sum(linalg.polar(x[:2])[0] * a[:2]).real,
    lambda x, a: np.linalg.norm(x + a, "nuc") + np.linalg.norm(x[:2], 2) + linalg.cond(x[:, :2]),
    lambda x, a: np.sum(np.sin(linalg.svd(np.stack([x, a * x])[..., :2], compute_uv=False))),
    lambda x, a: np.sum(linalg.eigh(x)[0] ** 3) + np.sum(linalg.cov(x) * a).real,
]


@pytest.mark.parametrize("field", ["real", "complex"])
@pytest.mark.parametrize("cost", COSTS)
def test_derivatives(cost, field, rng, send):
    x, v, a = 0.4 * gaussian(rng, field, 3, 2, 3, 3)
    check_against_differences(cost, x, v, a, send=send)


@pytest.mark.parametrize("values", [[2.0, 2, 2], [1.0, 0, 0], [0.0, 0, 0]])
def test_derivatives_at_repeated_singular_values(values, rng):
    x, v = planted(rng, "complex", 4, 3, values)[None], gaussian(rng, "complex", 1, 4, 3)
    answers = derivatives(lambda x: np.sum((1 + np.linalg.svdvals(x) ** 2) ** 2), x, v)
    expected = derivatives(lambda x: np.sum(abs(np.eye(3) + x.conj().T @ x) ** 2), x, v)
    for answer, right in zip(answers, expected):
        assert_close(answer, right, 1e-12)


def test_matrix_functions_have_derivatives_at_the_identity(rng):
    x, v = np.eye(3)[None], gaussian(rng, "real", 1, 3, 3)
    for cost, curvature in [
        (lambda x: np.sum(linalg.logm(x) ** 2), 2),
        (lambda x: np.sum((linalg.sqrtm(x) - np.eye(3)) ** 2), 0.5),
        (lambda x: np.sum((linalg.expm(x - np.eye(3)) - np.eye(3)) ** 2), 2),
    ]:
        _, gradient, hessian = derivatives(cost, x, v)
        assert_close(gradient, 0, 1e-14)
        assert_close(hessian, curvature * v, 1e-13)


def test_a_cost_with_a_matrix_function_is_one_kernel(rng, send, built):
    t = 0.3 * gaussian(rng, "real", 2, 2, 2)

    def cost(x, t):
        return np.sum((linalg.expm(x) - t) ** 2) + 0 * np.linalg.eigvalsh(x).sum()

    problem = ro.Problem(ro.Euclidean(2, 2), cost, data=(send(scipy.linalg.expm(t)),))
    result = ro.minimize(problem, send(0 * t), ro.ConjugateGradient(), compile=True)
    assert_close(result.x, t, 1e-6)
