"""Maps at tiny distances, the cut locus, extreme scales and low rank, on arrays and as kernels."""

import numpy as np
import pytest
import scipy.linalg

import riemopt as ro
from riemopt._core.arrays import to_host

from .cases import adjoint, assert_close, frames, gaussian, projector, svd_polar

each_precision = pytest.mark.parametrize("dtype", ["float32", "float64"])


def check_shortest(run, m, dtype, x, y, length, view=lambda point: point):
    tolerance, v = 100 * np.finfo(dtype).eps, run(m.log, dtype, x, y)
    with ro.compiling(False):
        assert_close(m.project(x, v), v, tolerance)
        assert_close(m.norm(x, v), length, tolerance, tolerance)
        assert_close(view(m.exp(x, v)), view(y), 2 * tolerance)


@each_precision
@pytest.mark.parametrize("n, k", [(3, 3), (9, 5), (20, 2)])
def test_the_nearest_frame_at_any_scale_and_rank(n, k, dtype, rng, run):
    info, a = np.finfo(dtype), rng.standard_normal((8, n, k))
    a[1] = frames(rng, n, k) * np.geomspace(1, 1e-12, k) @ frames(rng, k, k)
    a[2, :, 1], a[3], a[4] = a[2, :, 0], 0, np.eye(n, k) * (np.arange(k) > 0)
    scales = np.array([1, 1, 1, 1, 1, info.max / 100, info.tiny * 1e3, np.nan])[:, None, None]
    x = run(ro.Stiefel(n, k).nearest_point, dtype, a * scales)
    assert x.dtype == dtype and np.isnan(x[7]).all()
    assert_close(x[:7].mT @ x[:7] - np.eye(k), 0, 20 * info.eps)
    nuclear = np.linalg.norm(a[:7], "nuc", axis=(1, 2))
    assert_close(np.sum(x[:7] * a[:7], axis=(1, 2)), nuclear, rtol=20 * info.eps)


@pytest.mark.parametrize("n, k", [(3, 1), (4, 2), (32, 30), (152, 150), (100, 7)])
def test_the_nearest_frame_for_any_spread_of_singular_values(n, k, rng, send):
    values = np.exp(rng.uniform(-1, 1, (24, 1, k)) * np.geomspace(1e-3, 6, 24)[:, None, None])
    u, v = frames(rng, 24, n, k), frames(rng, 24, k, k)
    x = to_host(ro.Stiefel(n, k).nearest_point(send(u * values @ v)))
    assert_close(x, u @ v, 1e-10)
    assert_close(x.mT @ x - np.eye(k), 0, 5e-15)


@each_precision
@pytest.mark.parametrize("n", [3, 6])
def test_the_nearest_rotation_with_ties_and_low_rank(n, dtype, rng, run):
    values = np.array([np.arange(n, 0.0, -1), np.ones(n), np.arange(n) < 1, np.zeros(n)])
    values[:, -1] *= -1
    p, q = ro.SpecialOrthogonal(n).random_point((2, 4), rng=0)
    p[1] = q[1] = np.eye(n)
    a, m = p * values[:, None] @ q, ro.SpecialOrthogonal(n)
    x = run(m.nearest_point, dtype, a)
    assert m.contains(x).all()
    assert_close(np.sum(x * a, axis=(1, 2)), values.sum(1), 200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("n", [1, 3, 5])
def test_the_nearest_special_unitary_to_a_multiple_of_one(n, run):
    m = ro.SpecialUnitary(n)
    with ro.compiling(False):
        x = m.random_point(2, rng=0)
    assert_close(run(m.nearest_point, "float64", 3 * np.exp(0.4j) * x), x, 1e-13)


@each_precision
def test_norms_and_unit_vectors_at_any_scale(dtype, run):
    scales = np.array([0, np.finfo(dtype).tiny * 16, 1, np.finfo(dtype).max / 16], float)
    v = scales[:, None] * [3j, 4]
    assert_close(run(ro.Euclidean(2, field="complex").norm, dtype, v, v), 5 * scales, rtol=1e-6)
    x = run(ro.Sphere(2, "complex").nearest_point, dtype, v)
    assert_close(x[1:], np.tile([0.6j, 0.8], (3, 1)), 1e-6)
    assert_close(np.linalg.norm(x[0]), 1, 1e-6)


@each_precision
@pytest.mark.parametrize(
    "m",
    [
        ro.Sphere(4),
        ro.Grassmann(4, 2),
        ro.Stiefel(4, 2),
        *map(ro.SpecialOrthogonal, (3, 4)),
        ro.SpecialUnitary(2),
    ],
    ids=str,
)
def test_distances_far_below_eps(m, dtype, run):
    x, turn = np.eye(m.n), np.zeros((m.n, m.n))
    turn[-1, 0], turn[0, -1] = 1, -1
    x, v = (a[:, 0] if len(m.shape) == 1 else a[:, : m.shape[1]] for a in (x, turn))
    sizes = np.array([0, 1e-25, 1e-12, 1e-8])
    y = x + np.multiply.outer(sizes, v)
    assert_close(run(m.dist, dtype, x, y), sizes * np.linalg.norm(v), rtol=1e-5)


@each_precision
@pytest.mark.parametrize("field", ["real", "complex"])
def test_antipodes(field, dtype, run):
    m = ro.Sphere(3, field)
    x = m.random_point(4, rng=0)
    x[0] = [1, 0, 0]
    angles = np.pi - np.array([0, 0, 1e-9, 1e-4])
    y = m.exp(x, angles[:, None] * m.random_tangent(x, rng=1))
    y[:2] = -x[:2]
    check_shortest(run, m, dtype, x, y, angles)
    check_shortest(run, ro.Stiefel(3, 1, field), dtype, x[..., None], y[..., None], angles)


@each_precision
@pytest.mark.parametrize("field", ["real", "complex"])
def test_right_angles(field, dtype, rng, run):
    angles = np.pi / 2 - np.array([[0, 0], [0, 0], [0, 1.2], [1e-9, 1e-4], [0, np.pi / 2]])
    q = svd_polar(gaussian(rng, field, 5, 5, 4))
    x = q[..., :2].copy()
    y = (x * np.cos(angles)[:, None] + q[..., 2:] * np.sin(angles)[:, None]) @ frames(rng, 2, 2)
    x[0], y[0] = np.eye(5, 2), np.eye(5, 2, -2)
    m = ro.Grassmann(5, 2, field)
    check_shortest(run, m, dtype, x, y, np.linalg.norm(angles, axis=1), projector)
    assert np.isnan(run(m.inverse_retract, dtype, x, y)[[0, 1, 2, 4]]).all()


@each_precision
@pytest.mark.parametrize("n", [2, 3, 5])
def test_half_turns(n, dtype, rng, run):
    shortfalls = np.array([0, 0, 1e-12, 1e-7, 1e-3, 1.5, 1.6])
    angles = np.pi - shortfalls[:, None] * [1, 3][: n // 2]
    generators = np.zeros((7, n, n))
    for j in range(n // 2):
        generators[:, 2 * j + 1, 2 * j] = angles[:, j]
    x, q = ro.SpecialOrthogonal(n).random_point((2, 7), rng=0)
    y = x @ q @ scipy.linalg.expm(generators - generators.mT) @ q.mT
    x[0], y[0] = np.eye(n), np.diag(np.where(np.arange(n) < n // 2 * 2, -1, 1))
    check_shortest(
        run, ro.SpecialOrthogonal(n), dtype, x, y, np.linalg.norm(angles, axis=1) * 2**0.5
    )


@each_precision
def test_unitary_half_turns_and_the_centre_of_the_special_group(dtype, rng, run):
    q = svd_polar(gaussian(rng, "complex", 4, 3, 3))
    q[0] = np.eye(3)
    third = 2 * np.pi / 3
    angles = np.array([[third] * 3, [-third] * 3, [np.pi, np.pi, 0], [2, 2.5, 2 * np.pi - 4.5]])
    x, y = np.eye(3, dtype=complex), q * np.exp(1j * angles)[:, None] @ adjoint(q)
    check_shortest(run, ro.Unitary(3), dtype, x, y, np.linalg.norm(angles, axis=1))
    angles[[0, 1, 2, 3], [0, 0, 0, 1]] -= 2 * np.pi * np.array([1, -1, 1, 1])
    check_shortest(run, ro.SpecialUnitary(3), dtype, x, y, np.linalg.norm(angles, axis=1))


@each_precision
@pytest.mark.parametrize("retraction", ["polar", "qr", "exp", "cayley"])
@pytest.mark.parametrize(
    "m", [ro.SpecialOrthogonal(3), ro.Orthogonal(4), ro.SpecialUnitary(2)], ids=str
)
def test_no_vector_leads_to_another_determinant(m, retraction, dtype, run):
    m = type(m)(m.n, retraction)
    x = m.random_point(4, rng=0)
    y = m.retract(x, m.random_tangent(x, rng=1))
    y[1, :, 0] *= -1
    y[2] = x[2] * np.where(np.arange(m.n), 1, -1)
    y[3, 0, 0] = np.nan
    v = run(m.inverse_retract, dtype, x, y)
    assert np.isfinite(v[0]).all() and np.isnan(v[1:]).all()


@pytest.mark.parametrize("n", [3, 5])
def test_a_reflection_given_as_a_rotation(n, run):
    m = ro.SpecialOrthogonal(n)
    x = m.random_point(2, rng=0)
    x[1, 0] *= -1
    v = m.random_tangent(x, rng=1)
    y = ro.Orthogonal(n).exp(x, v)
    for method, *rest in [
        (m.exp, v),
        (m.retract, v),
        (m.log, y),
        (m.dist, y),
        (m.inverse_retract, y),
        (m.parallel_transport, v, v),
    ]:
        answer = run(method, "float64", x, *rest)
        assert np.isfinite(answer[0]).all() and np.isnan(answer[1]).all()


@pytest.mark.parametrize(
    "m", [ro.Sphere(2), ro.Stiefel(2, 1), ro.SpecialOrthogonal(2), ro.Orthogonal(2, "qr")], ids=str
)
def test_a_retraction_has_no_inverse_past_a_quarter_turn(m, run):
    x = m.random_point(rng=0)
    v = m.random_tangent(x, rng=1) * np.sqrt(x.size / 2)
    back = run(m.inverse_retract, "float64", x, m.exp(x, np.multiply.outer([1.5, 1.6, 3], v)))
    assert_close(back[0], np.tan(1.5) * v, 1e-12)
    assert np.isnan(back[1:]).all()


@pytest.mark.parametrize(
    "m", [ro.Sphere(3), ro.Grassmann(3, 1), ro.Stiefel(5, 2), ro.SpecialOrthogonal(3)], ids=str
)
def test_long_steps_keep_their_digits_or_give_nan(m, run):
    x, turn = np.eye(m.n), np.zeros((m.n, m.n))
    turn[-1, 0], turn[0, -1] = 1, -1
    ends = [scipy.linalg.expm(np.fmod(1000, 2 * np.pi) * turn)]
    x, v, y = (a[:, 0] if len(m.shape) == 1 else a[:, : m.shape[1]] for a in (x, turn, *ends))
    reached = run(
        m.exp, "float64", x, np.multiply.outer([1000, 1e20, np.inf], np.where(v, v, 1e-300))
    )
    assert_close(reached[0], y, 2e-12)
    assert np.isnan(reached[1:]).all()


@pytest.mark.parametrize(
    "m, step",
    [
        (ro.Sphere(5), "exp"),
        (ro.Stiefel(40, 4), "retract"),
        (ro.Grassmann(6, 3), "exp"),
        (ro.SpecialUnitary(3), "exp"),
        (ro.SpecialUnitary(3, "cayley"), "retract"),
    ],
    ids=str,
)
def test_ten_thousand_steps_do_not_drift(m, step, device):
    x = m.random_point(rng=0, dtype="float32", device=device)
    v = 0.1 * m.random_tangent(x, rng=1)
    for _ in range(10_000):
        x = getattr(m, step)(x, v)
        v = m.project(x, v)
    x = to_host(x).reshape(m.n, -1).astype(complex)
    assert_close(adjoint(x) @ x, np.eye(x.shape[1]), 2e-6)
    assert_close(np.linalg.det(x) if isinstance(m, ro.SpecialUnitary) else 1, 1, 2e-6)


@pytest.mark.parametrize(
    "n, k, field",
    [(100, 40, "real"), (32, 16, "complex"), (33, 17, "complex"), (300, 20, "complex")],
)
def test_padded_single_precision_products_keep_all_their_digits(n, k, field, rng, run):
    m = ro.Stiefel(n, k, field, "qr")
    with ro.compiling(False):
        x = m.random_point(2, rng=rng)
        v = m.project(x, gaussian(rng, field, 2, n, k)) / np.sqrt(2 * n)
    q, r = np.linalg.qr(x + v)
    q *= np.sign(np.diagonal(r, axis1=1, axis2=2))[:, None]
    polar = ro.Stiefel(n, k, field).retract
    for method, right in ((m.retract, q), (polar, svd_polar(x + v))):
        assert np.linalg.norm(run(method, "float32", x, v) - right) < 3e-6 * np.linalg.norm(right)
    assert np.linalg.norm(run(m.inverse_retract, "float32", x, q) - v) < 1e-5 * np.linalg.norm(v)
