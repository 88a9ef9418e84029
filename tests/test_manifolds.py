"""Stiefel and Grassmann against the SVD and closed forms."""

import numpy as np
import pytest
import scipy.stats

import riemopt as ro
from riemopt.arrays import to_host
from riemopt.compiler import compiling

from .cases import assert_close, frames, svd_polar

each_manifold = pytest.mark.parametrize("m", [ro.Stiefel(6, 3), ro.Grassmann(6, 3)], ids=str)


@pytest.fixture(params=["arrays", "kernels"])
def either_way(request):
    if request.param == "kernels":
        request.getfixturevalue("built")
    with compiling(request.param == "kernels"):
        yield


@each_manifold
def test_the_projection_is_orthogonal_onto_dim_dimensions(m, rng, send):
    x = frames(rng, 6, 3)
    matrix = to_host(m.project(*send(x, np.eye(18).reshape(18, 6, 3)))).reshape(18, 18)
    assert_close(matrix, matrix.T, 1e-15)
    assert_close(matrix @ matrix, matrix, 1e-14)
    assert round(np.trace(matrix)) == m.dim
    s = x.T @ matrix.reshape(18, 6, 3)
    assert_close(s + s.mT if isinstance(m, ro.Stiefel) else s, 0, 1e-14)


@each_manifold
@pytest.mark.usefixtures("either_way")
def test_the_retraction_is_the_polar_factor(m, rng, send):
    x = send(frames(rng, 6, 3))
    v = m.random_tangent(x, rng=0) * send(np.array([0, 1e-9, 1e-3, 1, 30, 1e200])[:, None, None])
    assert_close(m.norm(x, v), [0, 1e-9, 1e-3, 1, 30, 1e200], rtol=1e-14)
    assert_close(m.retract(x, v)[:5], svd_polar(to_host(x + v))[:5], 1e-13)
    assert m.contains(m.retract(x, v)).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n, k", [(3, 3), (9, 5)])
@pytest.mark.usefixtures("either_way")
def test_the_nearest_point_at_any_scale_and_rank(dtype, n, k, rng, send):
    info, a = np.finfo(dtype), rng.standard_normal((8, n, k))
    a[1] = frames(rng, n, k) * np.geomspace(1, 1e-12, k) @ frames(rng, k, k)
    a[2, :, 1], a[3], a[4] = a[2, :, 0], 0, np.eye(n, k) * (np.arange(k) > 0)
    scales = np.array([1, 1, 1, 1, 1, info.max / 100, info.tiny * 1e3, np.nan])[:, None, None]
    x = to_host(ro.Stiefel(n, k).nearest_point(send((a * scales).astype(dtype))))
    assert x.dtype == dtype and np.isnan(x[7]).all()
    assert_close(x[:7].mT @ x[:7] - np.eye(k), 0, 20 * info.eps)
    nuclear = np.linalg.norm(a[:7], "nuc", axis=(1, 2))
    assert_close(np.sum(x[:7] * a[:7], axis=(1, 2)), nuclear, rtol=20 * info.eps)


@pytest.mark.parametrize("k", [1, 2, 30, 150])
def test_the_nearest_point_for_any_spread_of_singular_values(k, rng, send):
    values = np.exp(rng.uniform(-1, 1, (12, 1, k)) * np.geomspace(1e-3, 6, 12)[:, None, None])
    u, v = frames(rng, 12, k + 2, k), frames(rng, 12, k, k)
    assert_close(ro.Stiefel(k + 2, k).nearest_point(send(u * values @ v)), u @ v, 1e-10)


def test_random_points_are_uniform_and_seeded(device):
    m = ro.Stiefel(5, 2)
    x = to_host(m.random_point((40, 100), rng=0, device=device))
    assert_close(m.random_point((40, 100), rng=0, device=device), x)
    assert m.contains(x).shape == (40, 100) and m.contains(x).all()
    law = scipy.stats.beta(1 / 2, 2)  # of a squared entry of a uniform unit vector
    assert scipy.stats.kstest(x[..., 3, 1].ravel() ** 2, law.cdf).pvalue > 1e-4
    assert m.random_point(dtype="float32").dtype == np.float32


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: ro.Stiefel(3, 5), "k is 5; expected at most n, which is 3"),
        (lambda: ro.Grassmann(3.0, 1), "n is 3.0"),
        (lambda: ro.Stiefel(3, 2).retract(np.eye(3, 2), np.eye(3)), r"v has shape \(3, 3\)"),
        (lambda: ro.Stiefel(3, 2).project(np.ones((2, 3, 2)), np.ones((4, 3, 2))), "broadcast"),
        (lambda: ro.Stiefel(3, 2).random_point(dtype=int), "dtype is int64"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
