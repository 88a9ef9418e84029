"""A direct NumPy call, the batched interpreter and both kinds of kernel must agree."""

import numpy as np
import pytest

from riemopt._core.arrays import device_of, to_host
from riemopt.compiler.backends.triton import emitter
from riemopt.compiler.passes.simplify import Simplifier
from riemopt.compiler.runtime.interpreter import run_graph
from riemopt.compiler.runtime.jit import run_as_kernel
from riemopt.compiler.runtime.policy import compiling
from riemopt.compiler.tracing.validation import record
from riemopt.linalg.basics import rough_product

from .cases import gaussian


def in_place(x, a, w):
    r = a @ x
    same = r
    r -= x
    r *= 2
    total = 0
    total += same.sum()
    return same, total


# Functions of x (n x k), a (n x n) and w (n).
FUNCTIONS = {
    "arithmetic": lambda x, a, w: (1 - x / 3 + 2 * x**2, 2 / (2 + x * x), -(x**3), abs(x) ** 1.7),
    "padding": lambda x, a, w: (np.sum(1 / x), np.exp(x).T @ np.cos(x), np.sum(np.log(x * x), 0)),
    "functions": lambda x, a, w: (
        np.tanh(x) + np.arctan2(x, w[:, None]) + np.log1p(x * x) * np.sign(x),
        np.hypot(w, 2) + np.arcsinh(w) + np.expm1(w) + np.sin(w) + np.sqrt(abs(w)),
    ),
    "products": lambda x, a, w: (a @ x, x.T @ a @ x, w @ x, a @ w, w @ w, x @ x.T, np.dot(a, w)),
    "scalar factors": lambda x, a, w: (-2 * a @ x, (a / 3).T @ (-x), (w[0] * a) @ (x * w[1])),
    "reductions": lambda x, a, w: (x.sum(0), x.mean(1, keepdims=True), x.max(), np.min(x, axis=0)),
    "norms": lambda x, a, w: (np.linalg.norm(x), np.linalg.norm(x, axis=0), np.vdot(x, a @ x)),
    "diagonals": lambda x, a, w: (np.trace(a), np.trace(x.T @ x), np.diag(x), np.diag(w)),
    "conditions": lambda x, a, w: (
        np.where((x > 0) & ~(x > 1), x, 0.5),
        np.clip(x, -0.3, 0.4) + np.maximum(x, w[:, None]),
        np.sum(x > 0) + (x > 9).any() + np.all(x < 9),
    ),
    "slices": lambda x, a, w: (x[1:], x[::-1, -1], a[0, 1], a[..., ::2], w[None, 1:] * x[:2, :1]),
    "joins": lambda x, a, w: (
        np.concatenate([x, a, w[:, None]], axis=1),
        np.stack([w, w * w]),
        np.concatenate([w[:1], w]),
    ),
    "reshapes": lambda x, a, w: (x.ravel(), x.reshape(x.shape[::-1]), np.outer(w, x[0])),
    "einsum": lambda x, a, w: (
        np.einsum("ij,jk->ki", a, x),
        np.einsum("ik,ij,jk", x, a, x),
        np.einsum("ik,i->ik", x, w),
    ),
    "constants": lambda x, a, w: (np.zeros_like(x), x * np.arange(x.shape[1], dtype=x.dtype), w),
    "stacks": lambda x, a, w: ((np.stack([x, -x * x]).transpose(0, 2, 1) @ x).sum(0),),
    "in place": in_place,
}


def traced(function, arrays):
    recording = record(function, [(a.shape[1:], a.dtype) for a in arrays], ())
    trace = Simplifier()
    graph = trace.finish(trace.adopt(recording.graph)[1])
    return graph.pruned(graph.outputs), *arrays, *recording.arguments(device_of(arrays[0]))


def check(answers, function, arrays, tolerance):
    expected = [np.array(part) for part in zip(*[function(*one) for one in zip(*arrays)])]
    for answer, right in zip(answers, expected, strict=True):
        assert (answer.shape, answer.dtype) == (right.shape, right.dtype)
        size = np.abs(right[np.isfinite(right)]).max(initial=1)
        np.testing.assert_allclose(to_host(answer), right, rtol=0, atol=tolerance * size)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    "n, k, dtype", [(3, 2, "float64"), (7, 3, "float32"), (11, 9, "float64"), (16, 16, "float32")]
)
def test_all_ways_of_running_agree(name, n, k, dtype, rng, send, either):
    arrays = [rng.standard_normal((3, *shape)).astype(dtype) for shape in ((n, k), (n, n), (n,))]
    function, tolerance = FUNCTIONS[name], 50 * np.finfo(dtype).eps
    call = traced(function, send(*arrays))
    with compiling(False):
        check(run_graph(*call), function, arrays, tolerance)
    with compiling(True):
        check(run_as_kernel(run_graph, *call).tree, function, arrays, tolerance)
    assert len(either) == 1


COMPLEX = {
    "arithmetic": lambda x, a: ((2 - 1j) * x / (1 + a[:, :1] ** 2) - 0.5, -x.conj() * x.real + 1j),
    "functions": lambda x, a: (
        abs(x),
        np.exp(x) + np.log(x),
        np.sqrt(x),
        np.isfinite(x) & (x != 1),
    ),
    "products": lambda x, a: (x.conj().T @ a @ x, a.imag @ x, np.vdot(x, a @ x), np.trace(a)),
    "shapes": lambda x, a: (np.concatenate([x[1:], x.real]), np.where(x.real > 0, x, 0).sum(0)),
}


@pytest.mark.parametrize("name", COMPLEX)
@pytest.mark.parametrize(
    "n, k, dtype", [(2, 1, "complex128"), (7, 3, "complex64"), (11, 9, "complex128")]
)
def test_complex_numbers_agree_too(name, n, k, dtype, rng, send, either):
    arrays = [gaussian(rng, "complex", 3, n, side).astype(dtype) for side in (k, n)]
    call, tolerance = traced(COMPLEX[name], send(*arrays)), 50 * np.finfo(dtype).eps
    with compiling(False):
        check(run_graph(*call), COMPLEX[name], arrays, tolerance)
    with compiling(True):
        check(run_as_kernel(run_graph, *call).tree, COMPLEX[name], arrays, tolerance)


def products_and_sums(x, a, w):
    hollow = a - a * np.eye(len(a), dtype=a.dtype)
    sums = x.sum(0), abs(x).max(), abs(a).max(1), np.vdot(x, a @ x), np.trace(a)
    return x.conj().T @ hollow @ x, w[:, None] * x + w[-1] * x[0], a[2:5, -1], w @ a, *sums


@pytest.mark.parametrize(
    "n, k, dtype",
    [(33, 17, "float32"), (35, 5, "float64"), (33, 20, "complex64"), (17, 17, "complex128")],
)
def test_sides_just_above_a_power_of_two(n, k, dtype, rng, send, built):
    field = "complex" if "complex" in dtype else "real"
    arrays = [gaussian(rng, field, 2, *shape).astype(dtype) for shape in ((n, k), (n, n), (n,))]
    with compiling(True):
        answers = run_as_kernel(run_graph, *traced(products_and_sums, send(*arrays))).tree
    check(answers, products_and_sums, arrays, 50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("k", [3, 20])
def test_a_long_side_is_streamed(k, rng, send, built):
    def function(x, w):
        return x @ (x.T @ np.tanh(x)), (x.T * w).max(1), np.sum(1 / w), w[:, None] - x.mean(0)

    arrays = [rng.standard_normal((2, 2100, k)), 1 + rng.random((2, 2100))]
    with compiling(True):
        check(
            run_as_kernel(run_graph, *traced(function, send(*arrays))).tree, function, arrays, 1e-13
        )


@pytest.mark.parametrize("n", [2, 9])
def test_nan_spreads_as_in_numpy(n, rng, send, either):
    def function(x):
        return x.max(), x.min(0), np.maximum(0, x), np.minimum(x, 0), np.sign(x), x @ x, np.isnan(x)

    x = rng.standard_normal((3, n, n)).astype(np.float32)
    x[1, 1, 0] = np.nan
    with compiling(True):
        check(run_as_kernel(run_graph, *traced(function, [send(x)])).tree, function, [x], 1e-5)


@pytest.mark.parametrize("n, dtype", [(16, "float32"), (64, "float32"), (32, "complex64")])
@pytest.mark.parametrize("product", [np.matmul, rough_product])
def test_products_keep_the_nan_that_a_gpu_makes(product, n, dtype, send, either):
    a = np.ones((2, n, n), dtype)
    a.view(np.int32)[1, 0, 0] = 2**31 - 1
    with compiling(True):
        answer = to_host(run_as_kernel(product, *send(a, a)))
    assert (answer[0] == n).all() and np.isnan([answer[1, 0], answer[1, :, 0]]).all()


@pytest.mark.parametrize("n", [2, 40])
def test_integer_and_boolean_data_keep_their_types(n, rng, send, either):
    def function(x, labels, mask):
        return x * labels, labels * 2 + mask, np.where(mask, x, labels), labels / 2, mask.sum()

    arrays = [rng.random((3, n), np.float32), rng.integers(9, size=(3, n), dtype=np.int32)]
    arrays.append(rng.random((3, n)) < 0.5)
    with compiling(True):
        check(
            run_as_kernel(run_graph, *traced(function, send(*arrays))).tree, function, arrays, 1e-6
        )


def test_a_scalar_factor_does_not_hide_a_shared_product():
    arrays = [np.zeros((1, 5, 2)), np.zeros((1, 5, 5))]
    graph = traced(lambda x, a: (np.sum(x * (a @ x)), -2 * a @ x), arrays)[0]
    assert [node.op for node in graph.pruned(graph.outputs).nodes].count("matmul") == 1


def test_log1p_keeps_its_digits(send, either):
    x = np.append(np.geomspace(1e-300, 1e300, 61), [-1, -0.999, -0.6, -0.3, -1e-17, 0.7, np.inf])
    x = np.append(x, np.geomspace(1e-17, 2, 60))[None]
    with compiling(True):
        (answer,) = run_as_kernel(run_graph, *traced(lambda x: (np.log1p(x),), [send(x)])).tree
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(to_host(answer), np.log1p(x), 5e-16)


def test_a_few_programs_share_many_small_members(rng, send, built, monkeypatch):
    monkeypatch.setattr(emitter, "_MOST_BRIEF_PROGRAMS", 3)
    x = rng.standard_normal((10, 8, 8))
    with compiling(True):
        (fifth,) = run_as_kernel(run_graph, *traced(lambda x: (x @ x @ x @ x @ x,), [send(x)])).tree
    np.testing.assert_allclose(to_host(fifth), np.linalg.matrix_power(x, 5), atol=1e-11)
    assert built[0].most_programs == 3
