"""The ready-made problems against closed forms."""

import numpy as np
import pytest
import scipy.sparse

import riemopt as ro
from riemopt._core.arrays import to_host
from riemopt.problems import procrustes, subspace

from .cases import (
    adjoint,
    assert_close,
    frames,
    gaussian,
    planted_fit,
    projector,
    svd_polar,
    with_spectrum,
)


@pytest.mark.parametrize("m", [2, 6, 30])
@pytest.mark.parametrize("with_c", [False, True])
def test_the_procrustes_cost_and_derivatives_are_as_stated(m, with_c, rng, send):
    a, x, v = rng.standard_normal((3, m, 4)), frames(rng, 4, 2), rng.standard_normal((4, 2))
    a[1, :, 0] = 0
    c = rng.standard_normal((2, 5)) if with_c else np.eye(2)
    b = rng.standard_normal((3, m, c.shape[1]))
    problem = procrustes.weighted(*send(a, b), send(c) if with_c else None)
    for i in range(3):
        data, residual = [to_host(f[i]) for f in problem.data], a[i] @ x @ c - b[i]
        assert_close(problem.cost(x, *data), np.sum(residual**2), rtol=1e-12)
        assert_close(problem.egrad(x, *data), 2 * a[i].T @ residual @ c.T, 1e-11)
        assert_close(problem.ehess(x, v, *data), 2 * a[i].T @ a[i] @ v @ c @ c.T, 1e-11)


def test_weighted_procrustes_finds_the_planted_minimum(rng, send):
    a, b, _, best = planted_fit(rng, 30, 8, 3, condition=5)
    a[4, 0, 0] = np.nan
    result = ro.minimize(procrustes.weighted(*send(a, b)))
    assert "29 converged, 1 non-finite (member 4)" in str(result)
    assert_close(np.delete(to_host(result.x), 4, 0), np.delete(best, 4, 0), 1e-5)
    assert_close(ro.minimize(procrustes.weighted(*send(a[0], b[0]))).x, best[0], 1e-5)


def test_the_square_problem_starts_at_its_answer_in_either_component(rng, send):
    a, b = rng.standard_normal((40, 3)), rng.standard_normal((20, 40, 3))
    result = ro.minimize(procrustes.weighted(*send(a, b)))
    assert result.iterations.max() == 0
    assert_close(result.x, svd_polar(a.T @ b), 1e-12)


def test_an_exact_fit_keeps_the_digits_of_its_residual(rng, send):
    a, best = 100 * rng.standard_normal((5, 50, 3)), frames(rng, 5, 3, 3)
    c = frames(rng, 5, 3, 3) * [1, 3, 9]
    result = ro.minimize(procrustes.weighted(*send(a, a @ best @ c, c)), rtol=1e-14)
    assert_close(result.x, best, 1e-12)
    assert_close(result.cost, 0, 1e-18)


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array, scipy.sparse.dia_matrix])
def test_the_dominant_subspace_has_the_largest_eigenvalues(form, rng, send):
    a, q = with_spectrum(rng, np.array([3.0, 2, 1, 0, -9]))
    result = ro.minimize(subspace.dominant(send(form(a)), 2), rng=0)
    assert result.converged and (result.iterations == 0) == (form is np.array)
    assert_close(result.cost, -5.0, 1e-12)
    assert_close(projector(result.x), projector(q[:, :2]), 1e-6)


def test_a_nan_matrix_harms_no_other(rng, send):
    a, _ = with_spectrum(rng, np.array([3.0, 2, 1]), 3)
    a[1, 0, 2] = np.nan
    result = ro.minimize(subspace.dominant(send(a), 1))
    assert to_host(result.status).tolist() == [0, ro.Status.NONFINITE, 0]
    assert_close(result.cost[::2], -3.0, 1e-12)


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: procrustes.weighted(np.ones((5, 3)), np.ones((4, 2))), "b has 4 rows"),
        (lambda: procrustes.weighted(np.ones((5, 3)), np.ones((5, 4))), "b has 4 columns"),
        (lambda: procrustes.weighted(np.eye(3), np.eye(3), np.eye(2)), "c has 2 columns"),
        (lambda: procrustes.weighted(np.ones((2, 3, 3)), np.ones((4, 3, 3))), "b has 4 members"),
        (lambda: procrustes.weighted(np.ones(3), np.eye(3)), r"a has shape \(3,\)"),
        (lambda: subspace.dominant(np.ones((3, 4)), 1), "a is 3 x 4"),
        (lambda: subspace.dominant([np.eye(3), np.tri(3)], 1), r"not symmetric \(member 1\)"),
        (lambda: subspace.dominant(scipy.sparse.csr_array(np.tri(3)), 1), "not symmetric"),
        (lambda: subspace.dominant(np.eye(3), 4), "k is 4"),
    ],
)
def test_impossible_data_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_complex_builders(rng, send):
    a, c = gaussian(rng, "complex", 4, 12, 4), gaussian(rng, "complex", 2, 3)
    best = svd_polar(gaussian(rng, "complex", 4, 4, 2))
    problem, x = procrustes.weighted(*send(a, a @ best @ c, c)), svd_polar(best + 0.1)
    assert_close(ro.minimize(problem, send(x), gtol=1e-10).x, best, 1e-9)
    assert_close(ro.minimize(problem, gtol=1e-10).x, best, 1e-9)
    h = adjoint(a) @ a
    result = ro.minimize(subspace.dominant(send(h), 2), send(x))
    assert_close(-result.cost, np.linalg.eigvalsh(h)[:, 2:].sum(axis=1), 1e-10)
