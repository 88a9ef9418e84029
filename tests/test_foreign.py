"""Costs written in PyTorch and JAX."""

import numpy as np
import pytest

import riemopt as ro

from .cases import adjoint, assert_close, gaussian, svd_polar


@pytest.fixture(params=["torch", "jax"])
def library(request):
    """Its array namespace, and the builder of problems."""
    module = pytest.importorskip(request.param)
    return getattr(module, "numpy", module), getattr(ro.Problem, f"from_{request.param}")


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_a_fit_has_the_right_derivatives_and_answer(dtype, library, rng, send):
    (xp, build), field = library, "complex" if "complex" in dtype else "real"
    a, b = gaussian(rng, field, 2, 7, 6, 3).astype(dtype)
    b[3] = np.nan
    problem = build(
        ro.Stiefel(3, 3, field), lambda x, a, b: xp.sum(abs(a @ x - b) ** 2), data=send(a, b)
    )
    good = np.arange(7) != 3
    assert ro.check_gradient(problem[good]) and ro.check_hessian(problem[good])
    result = ro.minimize(problem, rng=0)
    assert result.converged.tolist() == good.tolist() and result.x.dtype == dtype
    assert_close(result[good].x, svd_polar(adjoint(a[good]) @ b[good]), np.finfo(dtype).eps ** 0.4)


def test_data_may_be_the_librarys_own_or_broadcast(library, rng, send):
    (xp, build), t = library, send(rng.standard_normal((5, 3)).astype(np.float32))
    theirs, weights = xp.from_dlpack(t), np.broadcast_to(t[0] ** 2 + 1, t.shape)
    problem = build(ro.Euclidean(3), lambda x, t, w: xp.sum(w * (x - t) ** 2), (theirs, weights))
    assert type(problem.data[0]) is type(t)
    assert_close(ro.minimize(problem).x, t, 1e-4)


def test_a_single_problem(library):
    xp, build = library
    result = ro.minimize(build(ro.Sphere(3), lambda x: xp.sum(x) + 0 * x[0]), rng=0)
    assert_close(result.x, -np.ones(3) / 3**0.5, 1e-8)


def test_points_that_are_tuples(library, rng, send):
    (xp, build), a = library, rng.standard_normal((3, 5, 4))
    m = ro.Product(ro.FixedRank(5, 4, 2), ro.Euclidean(2))

    def cost(x, a):
        (u, s, vh), t = x
        return xp.sum(((u * s) @ vh - a) ** 2) + xp.sum((t - 1) ** 2)

    result = ro.minimize(build(m, cost, data=(send(a),)), rng=0)
    assert_close(result.cost, np.sum(np.linalg.svdvals(a)[:, 2:] ** 2, axis=1), 1e-10)
