"""Costs written in PyTorch and JAX."""

import os
import pickle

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


def test_closed_over_values_are_read_for_each_solve(library):
    (xp, build), target = library, np.array([1.0, 2])
    problem = build(ro.Euclidean(2), lambda x: xp.sum((x - xp.asarray(target)) ** 2 + ridge * x**2))
    for ridge in (0.0, 3.0, 3.0):
        target += 1
        assert_close(ro.minimize(problem, rng=0).x, target / (1 + ridge), 1e-7)


def test_jax_sees_a_changed_constant_of_a_nested_function():
    jax = pytest.importorskip("jax")

    def cost(x):
        return jax.jit(lambda y: ((y - target) ** 2).sum())(x)

    problem = ro.Problem.from_jax(ro.Euclidean(2), cost)
    for target in np.array([[1.0, 2], [3, 4]]):
        assert_close(ro.minimize(problem, rng=0).x, target, 1e-7)


def test_jax_compiles_nothing_for_new_values_of_a_closed_over_array(caplog):
    jax, target = pytest.importorskip("jax"), np.array([1.0, 2])
    problem = ro.Problem.from_jax(ro.Euclidean(2), lambda x: ((x - target) ** 2).sum())
    for compiles in (True, False):
        caplog.clear()
        target += 1
        with jax.log_compiles():
            assert_close(ro.minimize(problem, rng=0).x, target, 1e-7)
        assert ("Finished XLA compilation" in caplog.text) == compiles


def test_a_solve_traces_its_jax_cost_once_for_each_derivative():
    pytest.importorskip("jax")
    calls = []
    problem = ro.Problem.from_jax(ro.Euclidean(2), lambda x: calls.append(1) or (x**4 - x).sum())
    assert ro.minimize(problem, np.array([3.0, 5])).iterations > 5 and len(calls) == 3


def gap(x, target):
    return ((x - target) ** 2).sum()


def test_a_slice_that_is_not_aligned_and_its_pickle(library, rng, send):
    targets = rng.standard_normal((5, 3)).astype(np.float32)
    problem = library[1](ro.Euclidean(3), gap, data=(send(targets),))[1:]
    for one in (problem, pickle.loads(pickle.dumps(problem))):
        assert_close(ro.minimize(one, rng=0).x, targets[1:], 1e-4)


def test_running_out_of_memory_is_a_memory_error(library):
    xp, build = library

    def cost(x):  # of a petabyte, which is more than any machine can address
        return xp.sort(x[0] * xp.arange(2**47, dtype=x.dtype))[0][None].sum()

    with pytest.raises(MemoryError):
        build(ro.Euclidean(1), cost).cost(np.ones((1, 1)))


@pytest.mark.parametrize(
    "given, expected",
    [
        ({}, "false"),
        ({"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, "true"),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": ".5"}, None),
    ],
)
def test_xla_takes_memory_as_needed_unless_the_user_chose(given, expected, monkeypatch):
    pytest.importorskip("jax")
    monkeypatch.setattr(os, "environ", dict(given))
    ro.Problem.from_jax(ro.Euclidean(1), gap)
    assert os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") == expected


def test_shared_arrays_and_objects_reach_the_cost_whole(library, rng, send):
    (xp, build), t, w = library, rng.standard_normal((5, 3)), 1 + rng.random(3)

    def cost(x, t, w, options):
        return xp.sum((w * x - options["scale"] * t) ** 2)

    problem = build(ro.Euclidean(3), cost, [send(t)], shared=[send(w), {"scale": 2}])
    assert_close(ro.minimize(problem).x, 2 * t / w, 1e-6)


def test_a_torch_cost_with_no_second_derivative(rng, send):
    torch, anchors = pytest.importorskip("torch"), rng.standard_normal((5, 7, 2))
    truth = 0.3 * rng.standard_normal((5, 1, 2))
    ranges = np.linalg.norm(anchors - truth, axis=2)
    problem = ro.Problem.from_torch(
        ro.Euclidean(1, 2),
        lambda x, a, r: torch.sum((torch.cdist(x, a)[0] - r) ** 2),
        send(anchors, ranges),
    )
    assert ro.check_gradient(problem) and ro.check_hessian(problem)
    result = ro.minimize(problem, send(0 * truth))
    assert result.converged.all()
    assert_close(result.x, truth, 1e-7)


def test_a_torch_cost_that_branches_is_looped_with_one_warning(rng, send):
    pytest.importorskip("torch")
    t = rng.standard_normal((4, 3))

    def cost(x, t):
        return ((x - t) ** 2).sum() if t[0] > 0 else ((x + t) ** 2).sum()

    with pytest.warns(ro.TracingWarning, match="member by member") as warned:
        result = ro.minimize(ro.Problem.from_torch(ro.Euclidean(3), cost, [send(t)]))
    assert len(warned) == 1
    assert_close(result.x, t * np.sign(t[:, :1]), 1e-7)
