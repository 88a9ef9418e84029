"""A problem's values at given points, gradients from differences, and tangent coordinates."""

import numpy as np
import pytest

import riemopt as ro
from riemopt._core.trees import leaves, map_arrays

MANIFOLDS = [
    ro.Euclidean(2, 3, field="complex"),
    ro.Sphere(4),
    ro.Stiefel(5, 2),
    ro.Grassmann(4, 2, field="complex"),
    ro.SpecialOrthogonal(3),
    ro.PositiveDefinite(3),
    ro.Simplex(4),
    ro.Hyperboloid(3),
    ro.FixedRank(4, 3, 2),
    ro.Product(ro.Sphere(3), ro.Positive(2)),
]


def test_the_rayleigh_quotient_has_its_closed_forms(rng):
    sphere, a = ro.Sphere(4), rng.standard_normal((5, 4, 4))
    a, x = a + a.mT, sphere.random_point(5, rng=rng)
    problem = ro.Problem(sphere, lambda x, a: x @ a @ x, data=[a])
    v, ax = sphere.random_tangent(x, rng=rng), np.einsum("bij,bj->bi", a, x)
    value = np.sum(x * ax, 1, keepdims=True)
    np.testing.assert_allclose(problem.value(x), value[:, 0])
    np.testing.assert_allclose(problem.gradient(x), 2 * (ax - value * x))
    right = 2 * (sphere.project(x, np.einsum("bij,bj->bi", a, v)) - value * v)
    np.testing.assert_allclose(problem.hessian(x, v), right)
    np.testing.assert_allclose(problem.value(x[0]), a @ x[0] @ x[0])
    with pytest.raises(ValueError, match="batch axes"):
        problem.value(x[:3])


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("offset", [0, 100])
def test_a_cost_that_branches_is_solved_by_differences_in_any_units(scale, offset):
    def cost(x):
        a, b = x / scale - offset
        return (1 - a) ** 2 + 10 * (b - a * a) ** 2 if a < 1e30 else np.inf

    with pytest.warns(ro.TracingWarning, match="differences") as caught:
        result = ro.minimize(ro.Problem(ro.Euclidean(2), cost), scale * (offset + np.r_[-1, 0.5]))
    assert len(caught) == 1 and result.status == ro.Status.CONVERGED
    np.testing.assert_allclose(result.x / scale - offset, 1, atol=1e-4)


@pytest.mark.parametrize("manifold", MANIFOLDS, ids=str)
def test_differences_match_the_derived_gradient(manifold):
    def cost(x):
        return sum(np.sin(np.arange(a.size) + abs(a.ravel() - 9)).sum() for a in leaves(x))

    x = manifold.random_point(2, rng=0)
    if isinstance(manifold, ro.FixedRank | ro.Grassmann):  # which need a cost with their symmetry

        def cost(x):
            a = (x[0] * x[1]) @ x[2] if isinstance(x, tuple) else x @ x.conj().T
            return np.sin(np.arange(a.size) + a.real.ravel()).sum()

    right = ro.Problem(manifold, cost).gradient(x)
    with pytest.warns(ro.TracingWarning):
        found = ro.Problem(manifold, lambda x: cost(x) if cost(x) < 1e9 else 0.0).gradient(x)
    for a, b in zip(leaves(found), leaves(right), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-8)


@pytest.mark.parametrize("manifold", MANIFOLDS, ids=str)
def test_coordinates_are_an_isometry(manifold, rng):
    x, c = manifold.random_point(3, rng=rng), rng.standard_normal((2, 3, manifold.dim))
    u, v = (manifold.from_coordinates(x, part) for part in c)
    np.testing.assert_allclose(manifold.inner(x, u, v), np.sum(c[0] * c[1], 1), atol=1e-11)
    np.testing.assert_allclose(manifold.to_coordinates(x, u), c[0], atol=1e-11)
    for a, b in zip(leaves(manifold.project(x, u)), leaves(u), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-11)


@pytest.mark.parametrize("length", [0, 0.7])
@pytest.mark.parametrize(
    "manifold", [ro.Sphere(4), ro.SpecialOrthogonal(3), ro.PositiveDefinite(3)], ids=str
)
def test_log_undoes_exp_in_its_derivative_too(manifold, length, rng):
    x, w = manifold.random_point(rng=rng), rng.standard_normal(manifold.shape)
    v = map_arrays(lambda a: length * a, manifold.random_tangent(x, rng=rng))

    def cost(v):
        return np.sum(w * manifold.log(x, manifold.exp(x, manifold.project(x, v))))

    flat = ro.Euclidean(*manifold.shape)
    right = ro.Problem(flat, lambda v: np.sum(w * manifold.project(x, v))).gradient(v)
    np.testing.assert_allclose(ro.Problem(flat, cost).gradient(v), right, atol=1e-9)
