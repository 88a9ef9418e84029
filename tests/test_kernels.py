"""Whole solves as kernels: simulated on the CPU, and for real with `--device cuda`."""

import numpy as np
import pytest

import riemopt as ro
from riemopt._core.arrays import to_host
from riemopt.compiler.backends import cuda
from riemopt.compiler.runtime import policy

from .cases import SOLVERS, adjoint, assert_close, fit, frames, gaussian, name_of, planted_fit

each_solver = pytest.mark.parametrize("solver", SOLVERS, ids=name_of)
pytestmark = pytest.mark.usefixtures("built")


def assert_same(result, expected):
    assert_close(result.status, expected.status)
    assert_close(result.iterations, expected.iterations)
    # The first step comes from a difference of gradients, which has half the digits.
    for a, b in zip((result.x, *result.history), (expected.x, *expected.history)):
        np.testing.assert_allclose(to_host(a), to_host(b), rtol=1e-7, atol=1e-7)


@each_solver
@pytest.mark.parametrize("members, n, k", [(35, 2, 1), (3, 8, 3), (3, 11, 9), (3, 13, 8)])
def test_one_kernel_equals_the_arrays(solver, members, n, k, rng, send, built):
    a, b, x0, best = planted_fit(rng, members, n, k)
    a[1, 0, 0], x0[2] = np.nan, best[2]
    a, b, x0 = send(a, b, x0)
    result, expected = (
        ro.minimize(fit(a, b), x0, solver, rtol=1e-5, compile=c) for c in (True, False)
    )
    assert (result.execution, expected.execution) == ("compiled", "arrays")
    assert [hasattr(source, "warps") for source in built] == [
        k == 8 and solver != SOLVERS[3]
    ]  # tiles
    assert_same(result, expected)
    for counts, right in zip(result.evaluations, expected.evaluations):
        assert_close(counts, right)


@pytest.mark.parametrize("n, k", [(3, 2), (6, 1), (12, 8), (17, 16)])
def test_single_precision(n, k, rng, send):
    a, b, x0, best = send(*(f.astype(np.float32) for f in planted_fit(rng, 2, n, k)))
    result = ro.minimize(fit(a, b, hessian=False), x0, compile=True)
    assert result.converged.all() and result.x.dtype == np.float32
    assert_close(result.x, best, 1e-4)
    assert_close(result.x.mT @ result.x, np.tile(np.eye(k), (2, 1, 1)), 2e-6)


def test_new_values_and_batch_sizes_compile_nothing(rng, send, built):
    for members, scale, options in [
        (2, 1.0, {"rtol": 1e-8}),
        (1, 2.0, {"rtol": 1e-7, "history": False}),
        (3, 1e-3, {"rtol": 1e-9, "max_iterations": 5000}),
    ]:
        a, b, x0, best = send(*planted_fit(rng, members, 3, 2))
        assert_close(ro.minimize(fit(a, b, scale), x0, compile=True, **options).x, best, 1e-6)
    assert len(built) == 1


def test_rounds_and_chunks_resume_in_the_same_kernel(rng, send, built, tune):
    a, b, x0, _ = send(*planted_fit(rng, 5, 3, 2))
    whole = ro.minimize(fit(a, b), x0, compile=True)
    tune(round_lengths=(2, 2))
    assert_same(ro.minimize(fit(a, b), x0, compile=True), whole)
    tune(chunk_bytes=800)
    assert_same(ro.minimize(fit(a, b), x0, compile=True), whole)
    assert len(built) == 1


@pytest.mark.parametrize("n", [3, 8])
def test_strided_broadcast_and_unaligned_inputs(n, rng, send, built):
    a, b, x0, _ = send(*planted_fit(rng, 2, n, 2))
    a = np.broadcast_to(a[:1], a.shape)
    shifted = np.concatenate([x0.ravel()[:1], x0.ravel()])[1:].reshape(x0.shape)
    views = np.asfortranarray(b) if isinstance(b, np.ndarray) else b.copy(order="F"), shifted
    expected = ro.minimize(fit(a.copy(), b), x0, rtol=1e-4, compile=True)
    assert_same(ro.minimize(fit(a, views[0]), views[1], rtol=1e-4, compile=True), expected)
    backwards = ro.minimize(fit(a[::-1], b[::-1]), x0[::-1], rtol=1e-4, compile=True)
    assert_close(backwards.x[::-1], expected.x, 1e-12)
    spaced = np.repeat(b, 3, axis=0)[1::3], np.concatenate([x0, x0[:, :1]], axis=1)[:, :-1]
    assert_same(ro.minimize(fit(a, spaced[0]), spaced[1], rtol=1e-4, compile=True), expected)
    assert len(built) == 2  # one is for data that all members share


@each_solver
def test_batched_callbacks_run_between_kernels(solver, rng, send, built):
    a, b, x0, best = planted_fit(rng, 4, 3, 2)
    x0[:3] = best[:3]
    a, b, x0 = send(a, b, x0)
    result = ro.minimize(fit(a, b, batched=True), x0, solver, rtol=1e-5, compile=True)
    assert result.execution == "arrays" and built
    assert_same(result, ro.minimize(fit(a, b), x0, solver, rtol=1e-5, compile=False))


@each_solver
@pytest.mark.parametrize("limit", [1024, 256], ids=["data too large", "point too large"])
def test_what_does_not_fit_is_compiled_in_parts(solver, limit, rng, send, built, monkeypatch):
    monkeypatch.setattr(cuda, "_LARGEST_BYTES", limit)
    monkeypatch.setattr(policy, "LARGE_BATCH", 2)
    a, b, x0, _ = send(*planted_fit(rng, 2, 16, 3))
    result = ro.minimize(fit(a, b), x0, solver, max_iterations=3)
    assert result.execution == "arrays" and built
    assert_same(result, ro.minimize(fit(a, b), x0, solver, max_iterations=3, compile=False))
    with pytest.raises(ValueError, match="compile is True.*so large"):
        ro.minimize(fit(a, b), x0, solver, compile=True)


@pytest.mark.parametrize("n", [30, 170])
def test_what_does_not_fit_on_the_chip_lies_in_main_memory(n, rng, send, built, monkeypatch):
    """There is room for one block, whose groups must claim the other members."""
    monkeypatch.setattr(cuda, "_MOST_SCRATCH_BYTES", 1)
    layout_for = cuda.sizing.layout_for
    monkeypatch.setattr(cuda.sizing, "layout_for", lambda *of: layout_for(*of)._replace(budget=900))
    t, x0 = send(rng.standard_normal((11, n, 2)), frames(rng, 11, n, 2))
    problem = ro.Problem(ro.Stiefel(n, 2), lambda x, t: -np.sum(x * t), data=(t,))
    result, expected = (
        ro.minimize(problem, x0, max_iterations=3, compile=c) for c in (True, False)
    )
    assert built[0].scratch_bytes
    assert_same(result, expected)


def test_sums_by_index_are_the_same_in_every_run(rng, send):
    """Each of 12 unit vectors is drawn to the mean of the points that name it."""
    index = rng.permuted(np.tile(np.arange(80) % 12, (3, 1)), axis=1)
    points, m = rng.standard_normal((3, 80, 3)), ro.Power(ro.Sphere(3), 12)
    problem = ro.Problem(m, lambda x, i, p: np.sum((x[i] - p) ** 2), data=send(index, points))
    first, second = (ro.minimize(problem, rng=0, gtol=1e-8, compile=True) for _ in range(2))
    assert_close(first.x, m.nearest_point(np.eye(12)[index].mT @ points), 1e-7)
    assert_close(first.x, second.x)


@pytest.mark.parametrize("n, count", [(3, 5), (7, 5), (12, 3)])
def test_a_stack_of_distances_is_one_kernel(n, count, rng, send):
    m, values = ro.PositiveDefinite(n), rng.uniform(0.5, 2, (2, count, n))
    stacks = send(values[..., None] * np.eye(n))
    problem = ro.Problem(m, lambda x, c: np.sum(m.dist(x, c) ** 2), data=(stacks,))
    result = ro.minimize(problem, send(np.eye(n)), gtol=1e-7, compile=True)
    assert_close(result.x, np.exp(np.log(values).mean(axis=1))[..., None] * np.eye(n), 1e-7)


@pytest.mark.parametrize(
    "m, count", [(ro.Sphere(3), 2), (ro.Stiefel(3, 2), 9), (ro.Sphere(3), 70)], ids=str
)
def test_the_copies_of_a_power_are_one_kernel(m, count, rng, send, built):
    m, targets = ro.Power(m, count), rng.standard_normal((2, count, *m.shape))
    problem = ro.Problem(m, lambda x, t: -np.sum(x * t), data=(send(targets),))
    x0 = send(m.nearest_point(targets + 0.1))
    with ro.compiling(True):
        result = ro.minimize(problem, x0)
    assert built and result.converged.all() and result.execution == "compiled"
    assert_close(result.x, m.nearest_point(targets), 1e-7)


def test_a_power_of_tuples_within_a_product_is_one_kernel(rng, send, built):
    m = ro.Product(ro.Power(ro.Product(ro.PoincareBall(2), ro.Sphere(2)), 3), ro.Euclidean(2))

    def cost(x, t):
        return np.sum((x[0][0] - 0.1 * t) ** 2 + x[0][1] * t) + x[1] @ x[1]

    problem = ro.Problem(m, cost, data=(send(rng.standard_normal((2, 3, 2))),))
    result, expected = (
        ro.minimize(problem, rng=0, max_iterations=3, compile=c) for c in (True, False)
    )
    assert_close(result.history.cost, expected.history.cost, 1e-7)


def test_only_large_batches_compile_by_default(rng, send, built):
    a, b, x0, best = send(*planted_fit(rng, 256, 2, 1))
    assert ro.minimize(fit(a[:200], b[:200])).execution == "arrays"
    assert ro.minimize(fit(a, b), compile=False).execution == "arrays" and not built
    result = ro.minimize(fit(a, b), x0)
    assert result.execution == "compiled"
    assert_close(result.x, best, 1e-6)


@pytest.mark.parametrize("field", ["real", "complex"])
def test_a_cost_of_eigenvalues_is_one_kernel(field, rng, send):
    """The gradient of tr(exp(a + x) - x) is 0 at x = -a."""
    m, a = ro.Symmetric(11, field), 0.2 * gaussian(rng, field, 2, 11, 11)
    a = a + adjoint(a)

    def cost(x, a):
        return np.sum(np.exp(np.linalg.eigvalsh(a + x))) - np.trace(x).real

    result = ro.minimize(ro.Problem(m, cost, data=(send(a),)), send(0 * a), gtol=1e-8, compile=True)
    assert_close(result.x, -a, 1e-7)


def test_a_few_huge_members_are_left_to_the_library(send, built):
    with ro.compiling(True):
        for n in (2**20, 2**10):
            x = send(np.eye(2, n))
            assert_close(ro.Sphere(n).project(x, x + 1), 1 - np.eye(2, n))
            assert len(built) == (n == 2**10)


def test_small_solves_compile_once_they_have_taken_long_enough(rng, send, built, monkeypatch):
    monkeypatch.setattr(policy, "_GPU_SECONDS", 1e-9)
    monkeypatch.setattr(policy, "_LARGEST_SHARE", 2)
    a, b, x0, best = send(*planted_fit(rng, 2, 2, 1))
    results = [ro.minimize(fit(a, b), x0, compile=c) for c in (None, None, False)]
    assert [result.execution for result in results] == ["arrays", "compiled", "arrays"]
    assert ro.minimize(fit(a, b), x0, ro.LBFGS()).execution == "arrays"
    assert_close(results[1].x, best, 1e-6)


def test_a_start_off_the_manifold_raises(rng, send):
    a, b, x0, _ = send(*planted_fit(rng, 3, 2, 1))
    x0[1] *= 1.01
    with pytest.raises(ValueError, match="1 member.*the first 1"):
        ro.minimize(fit(a, b), x0, compile=True)
