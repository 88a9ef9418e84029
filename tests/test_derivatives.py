"""Gradients and Hessians that are derived from the cost alone."""

import numpy as np
import pytest
import scipy.sparse

import riemopt as ro
from riemopt._core.arrays import to_host
from riemopt.compiler import run_as_kernel
from riemopt.compiler.ir.elementwise import ELEMENTWISE
from riemopt.compiler.ir.operations import OPERATIONS
from riemopt.driver.plan import Plan

from .cases import assert_close, frames, gaussian, planted_fit, projector, svd_polar, with_spectrum
from .expressions import random_cost


def objective_of(problem, x):
    with ro.compiling(False):
        plan = Plan(problem, x, seed=0, programs=["hessian"])
        return plan.job(plan.whole).objective


def evaluated(objective, x, v):
    objective = objective.prepared(x)
    return *objective.cost_and_egrad(x), objective.given_hessian(x, v)


def derivatives(cost, x, v, *data, **options):
    """The cost, gradient and Hessian product on flat space, on the host."""
    m = ro.Euclidean(*x.shape[1:], field="complex" if x.dtype.kind == "c" else "real")
    with np.errstate(all="ignore"), ro.compiling(False):
        answers = evaluated(objective_of(ro.Problem(m, cost, data=data, **options), x), x, v)
    return [to_host(a) for a in answers]


def check_against_differences(cost, x, v, *data, send=np.array):
    def at(t):
        return derivatives(cost, *(send(a) for a in (x + t * v, v, *data)))

    h, (value, gradient, hessian) = 1e-6, at(0)
    with np.errstate(all="ignore"):
        assert_close(value, [cost(*member) for member in zip(x, *data)], 1e-12, 1e-12)
    rate, weingarten = ((a - b) / (2 * h) for a, b in list(zip(at(h), at(-h)))[:2])
    slopes = (gradient.conj() * v).real.reshape(len(x), -1).sum(1)
    assert_close(slopes, rate, 1e-7, 1e-6)
    assert_close(hessian, weingarten, 1e-6 * (1 + abs(weingarten).max()))
    return value, gradient, hessian


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("field", ["real", "complex"])
def test_random_costs_agree_in_every_way_of_running(field, seed, send, built):
    rng = np.random.default_rng(seed)
    cost, x, a = random_cost(rng, field)
    v = gaussian(rng, field, *x.shape)
    expected = check_against_differences(cost, x, v, a, send=send)
    x, v, a = send(x, v, a)
    objective = objective_of(
        ro.Problem(ro.Euclidean(*x.shape[1:], field=field), cost, data=(a,)), x
    )
    with ro.compiling(True):
        answers = run_as_kernel(evaluated, objective, x, v).tree
    for answer, right in zip(answers, expected):
        assert_close(answer, right, 1e-11 * (1 + abs(right).max()))


def test_every_smooth_operation_has_a_rule():
    flags = {name for name in ELEMENTWISE if name.startswith(("is", "less", "greater", "logical"))}
    rest = (
        {name for name, record in OPERATIONS.items() if not record.reverse}
        - flags
        - {"floor", "ceil", "take", "add_at"}
    )
    assert rest == {"equal", "not_equal", "complex", "sparse_form"}


STACKS = [
    lambda x, a: np.sum(np.linalg.inv(x + 3 * np.eye(4)) * a),
    lambda x, a: np.sum(np.linalg.det(x + a) ** 2).real,
    lambda x, a: np.sum(abs(np.linalg.solve(x + 3 * np.eye(4), a[0, 0])) ** 2),
    lambda x, a: np.sum(np.exp(np.linalg.eigvalsh(x + a) / 3)),
    lambda x, a: np.linalg.eigvalsh(x[0], "U")[-2:].sum() + np.linalg.eigh(x[1]).eigenvalues[0],
    lambda x, a: np.trace(x @ a, axis1=1, axis2=2) @ np.diagonal(x[0], 1)[:2] + np.sign(x).sum(),
    lambda x, a: np.cross(x[..., :3], a[..., 1:]).std() + np.linalg.matrix_power(x[0], 3)[0, 1],
    lambda x, a: np.sum(np.angle(x) * np.diff(x, axis=0)[:, [1, 0, 3, 3]] * np.flip(x, 1)),
    lambda x, a: np.sum(x[1, :, [0, 2]] ** 2) + np.sum(x[:, np.eye(4, dtype=bool)] ** 3),
    lambda x, a: np.sum(x[[0, 1], None, ..., [2, 1]] * np.take(x[0], [1, 2], axis=1).T[:, None]),
    lambda x, a: sum(np.linalg.norm(x[0], p) + np.linalg.norm(x[1, 0], p) for p in (1, np.inf)),
    lambda x, a: np.linalg.vector_norm(x, ord=3) + np.vecdot(x, a).sum() ** 2,
]


@pytest.mark.parametrize("field", ["real", "complex"])
@pytest.mark.parametrize("cost", STACKS)
def test_stacks_eigenvalues_and_indices(cost, field, rng, send):
    x, v, a = 0.5 * gaussian(rng, field, 3, 3, 2, 4, 4)
    check_against_differences(lambda x, a: np.real(cost(x, a)), x, v, a, send=send)


@pytest.mark.parametrize(
    "cost, curvature",
    [
        (lambda r: np.linalg.norm(r) ** 2, 2),
        (lambda r: np.sum(np.sqrt(np.sum(abs(r) ** 2, 0)) ** 2), 2),
        (lambda r: ro.Euclidean(3, 2, field="complex").dist(r, 0 * r) ** 2, 2),
        (lambda r: np.linalg.norm(r) ** 3 + np.sum(abs(r) ** 2.5), 0),
        (lambda r: np.linalg.norm(r) + np.sqrt(np.mean(abs(r) ** 2)) + np.sum(abs(r) ** 1.5), 0),
    ],
)
@pytest.mark.parametrize("field", ["real", "complex"])
def test_a_zero_residual(cost, curvature, field, rng):
    x, v = gaussian(rng, field, 2, 1, 3, 2)
    _, gradient, hessian = derivatives(lambda x, t: cost(x - t), x, v, x)
    assert_close(gradient, 0)
    assert_close(hessian, curvature * v, 1e-14)


def test_softplus_at_zero_and_a_branch_not_taken():
    x, v = np.array([[0.0, -1, 2]]), np.ones((1, 3))
    logistic = 1 / (1 + np.exp(-x))
    _, gradient, hessian = derivatives(lambda x: np.logaddexp(0, x).sum(), x, v)
    assert_close(np.array([gradient, hessian]), [logistic, logistic * (1 - logistic)], 1e-15)
    stable = derivatives(lambda x: np.sum(np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))), x, v)
    assert_close(stable[1], logistic, 1e-15)
    entropy = derivatives(lambda x: np.where(x > 0, x * np.log(x), 0).sum(), x, v)
    assert_close(np.array(entropy[1:]), [[[0, 0, 1 + np.log(2)]], [[0, 0, 0.5]]], 1e-15)


@pytest.mark.parametrize("values", [[2.0, 2, 2], [1, 1 + 1e-12, 3], [0, 0, 1e-3]])
def test_repeated_eigenvalues(values, rng, send):
    x, _ = with_spectrum(rng, np.array(values), 2)
    v, _ = with_spectrum(rng, np.array([1.0, -2, 0.5]), 2)
    answers = derivatives(
        lambda x: np.sum(np.linalg.eigvalsh((x + x.T) / 2) ** 3) ** 2, *send(x, v)
    )
    expected = derivatives(lambda x: np.trace(x @ x @ x) ** 2, x, v)
    for answer, right in zip(answers, expected):
        assert_close(answer, right, 1e-10 * abs(right).max())


def test_a_singular_member_harms_no_other(rng, send, built):
    a = gaussian(rng, "real", 3, 5, 5)
    a[0, :, 2] = 0
    cost = lambda x, a: np.sum((np.linalg.solve(a, x) - 1) ** 2)  # noqa: E731
    for compile in (False, True):
        result = ro.minimize(ro.Problem(ro.Euclidean(5), cost, data=(send(a),)), compile=compile)
        assert result.status.tolist() == [ro.Status.NONFINITE, 0, 0]
        assert_close(result.x[1:], a[1:].sum(2), 1e-6)


def test_indices_from_data(rng, send):
    index, t = np.array([[2, 0, -2], [0, 1, 3], [1, 2, 0]]), gaussian(rng, "real", 3, 3)
    problem = ro.Problem(
        ro.Euclidean(3), lambda x, i, t: np.sum((x[i] - t) ** 2), data=send(index, t)
    )
    result = ro.minimize(problem)
    assert result.status.tolist() == [0, ro.Status.NONFINITE, 0]
    assert_close(np.take_along_axis(to_host(result.x)[::2], index[::2], 1), t[::2], 1e-7)
    with pytest.raises(IndexError, match="3"):
        ro.minimize(ro.Problem(ro.Euclidean(3), lambda x: x[[0, 3]].sum()))


QUADRATICS = [
    lambda x, a: -np.trace(x.conj().T @ a @ x).real,
    lambda x, a: -np.trace(x.conj().T @ (a @ x)).real,
    lambda x, a: -np.sum(x.conj() * (a @ x)).real,
    lambda x, a: -np.vdot(x, a @ x).real,
    lambda x, a: -np.einsum("ik,ij,jk", x.conj(), a, x).real,
]


@pytest.mark.parametrize("field", ["real", "complex"])
@pytest.mark.parametrize("cost", QUADRATICS)
def test_a_quadratic_form_takes_one_product(cost, field, rng):
    (x, v), a = gaussian(rng, field, 2, 3, 5, 2), gaussian(rng, field, 3, 5, 5)
    check_against_differences(cost, x, v, a)
    objective = objective_of(ro.Problem(ro.Euclidean(5, 2, field=field), cost, data=(a,)), x)
    for graph in (objective.programs.value_and_gradient, objective.programs.hessian):
        assert [node.op for node in graph.nodes].count("matmul") == 1


def test_work_on_data_alone_leaves_the_loop(rng):
    def cost(x, a, b):
        return np.sum((np.linalg.inv(a.T @ a) @ x - np.exp(b)) ** 2)

    a, b, x = gaussian(rng, "real", 3, 2, 4, 4)
    objective = objective_of(ro.Problem(ro.Euclidean(4, 4), cost, data=(a, b)), x)
    steps = [node.op for node in objective.programs.value_and_gradient.nodes]
    assert steps.count("matmul") == 2 and not {"call", "exp"} & set(steps)
    assert objective.prepared(x).arguments[:2] == (None, None)


@pytest.mark.parametrize("field", ["real", "complex"])
def test_a_sparse_matrix_that_is_not_symmetric(field, rng, send):
    a = gaussian(rng, field, 9, 9) * (rng.random((9, 9)) < 0.4)
    shared, m = (send(scipy.sparse.csr_array(a)),), ro.Grassmann(9, 2, field)
    for cost, hermitian in [
        (lambda x, a: -np.trace(x.conj().T @ (a @ x)).real, a + a.conj().T),
        (lambda x, a: -(np.linalg.norm(x.conj().T @ a) ** 2), a @ a.conj().T),
    ]:
        result = ro.minimize(ro.Problem(m, cost, shared=shared), rng=0)
        assert_close(projector(result.x), projector(np.linalg.eigh(hermitian)[1][:, -2:]), 1e-6)


@pytest.mark.parametrize("n, k", [(3, 2), (12, 9)])
def test_the_cost_alone_is_one_kernel(n, k, rng, send, built):
    a, b, x0, best = send(*planted_fit(rng, 2, n, k))
    cost = lambda x, a, b: np.linalg.norm(a @ x - b) ** 2  # noqa: E731
    result = ro.minimize(ro.Problem(ro.Stiefel(n, k), cost, data=(a, b)), x0, compile=True)
    assert result.execution == "compiled" and len(built) == 1
    assert (result.evaluations.hessian > 0).all()
    assert_close(result.x, best, 1e-7)


def test_a_missing_hessian_follows_the_given_gradient(rng):
    """The gradient is that of another cost, which agrees on the manifold alone."""
    t, m = gaussian(rng, "real", 4, 5, 2), ro.Stiefel(5, 2)
    for gradient in ({"egrad": lambda x, t: -2 * t}, {"grad": lambda x, t: m.project(x, -2 * t)}):
        problem = ro.Problem(m, lambda x, t: np.sum((x - t) ** 2), data=(t,), **gradient)
        result = ro.minimize(problem, rng=0)
        assert ro.check_hessian(problem) and (result.evaluations.hessian > 0).all()
        assert_close(result.x, svd_polar(t), 1e-7)


@pytest.mark.parametrize(
    "m", [ro.Sphere(4), ro.Grassmann(5, 2, "complex"), ro.SpecialOrthogonal(3)], ids=str
)
def test_the_mean_of_points_from_their_distances(m, rng, send):
    centre = m.random_point(3, rng=rng)
    steps = 0.5 * m.random_tangent(np.stack([centre] * 2), rng=rng)
    points = np.stack([centre, *m.exp(centre, steps), *m.exp(centre, -steps)], axis=1)
    for cost in (
        lambda x, p: np.mean(m.dist(x, p) ** 2),
        lambda x, p: sum(m.dist(one, x) ** 2 for one in p),
    ):
        problem = ro.Problem(m, cost, data=(send(points),))
        assert ro.check_gradient(problem, send(points[:, 1]))
        for start in (points[:, 0], points[:, 1]):
            result = ro.minimize(problem, send(start))
            assert result.converged.all()
            assert_close(m.dist(to_host(result.x), centre), 0, 1e-6)


def test_a_distance_compiles(rng, send, built):
    m, (x, y) = ro.Grassmann(4, 2), send(*frames(rng, 2, 2, 4, 2))
    problem = ro.Problem(m, lambda x, y: m.dist(x, y) ** 2, data=(y,))
    result = ro.minimize(problem, x, ro.GradientDescent(), compile=True)
    assert_close(projector(result.x), projector(y), 1e-7)


@pytest.mark.parametrize(
    "cost, cause",
    [
        (lambda x: np.unique(x)[0], "calls unique"),
        (lambda x: ro.Stiefel(3, 2).exp(x, x * 0)[0, 0], "no derivative of Stiefel.exp"),
    ],
)
def test_a_warning_names_the_operation_the_line_and_the_ways_out(cost, cause):
    with pytest.warns(ro.TracingWarning, match=cause) as warned:
        ro.minimize(ro.Problem(ro.Stiefel(3, 2), cost), rng=0, max_iterations=0)
    (message,) = (str(warning.message) for warning in warned)
    assert f"test_derivatives.py:{cost.__code__.co_firstlineno} ((lambda x:" in message
    assert "give egrad" in message and "from_jax" in message


def test_batched_callbacks_need_a_gradient():
    with pytest.raises(ValueError, match="none is derived with batched=True"):
        ro.Problem(ro.Sphere(2), lambda x: x.sum(1), batched=True)
