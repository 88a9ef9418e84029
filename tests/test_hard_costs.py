"""Costs with padding, with thousands of steps, with lengths of 0, and with much shared data."""

import tracemalloc

import numpy as np
import pytest

import riemopt as ro

from .cases import assert_close
from .test_derivatives import derivatives, objective_of


def huber(r):
    return np.where(abs(r) < 1, r * r / 2, abs(r) - 0.5)


def projected(c):
    return c[:, :2] / (3 + np.tanh(c[:, 2:]))


# One term for each row of p and q, which have 3 columns as x has.
TERMS = {
    "sum": lambda x, p, q: np.sum((p @ x - q) ** 2, axis=1),
    "norm": lambda x, p, q: np.linalg.norm(np.tanh(p @ x) - q, axis=1),
    "transposed": lambda x, p, q: np.mean(np.cos(x @ p.T - q.T), axis=0),
    "vector": lambda x, p, q: np.logaddexp(0, q[:, 0] * (p @ x[0])),
    "layers": lambda x, p, q: np.sum(np.tanh(np.tanh(p @ x) @ x.T) * q, 1) ** 2,
    "root": lambda x, p, q: np.sum(np.sqrt((p * p) @ (1 + x * x)) @ x * q, 1) ** 2,
    "einsum": lambda x, p, q: np.sin(np.einsum("ni,ij,nj->n", p, x, q)),
    "nested": lambda x, p, q: huber(p @ x - q).sum(1),
    "slices": lambda x, p, q: np.sum((projected(p @ x) - q[:, :2]) ** 2, 1),
    "reversed": lambda x, p, q: np.sin((p[::-1] @ x)[::-1] * q).sum(1),
    "joined": lambda x, p, q: np.concatenate([np.sin(p[:2] @ x), np.cos(q[2:] @ x)]).prod(1),
    "flat": lambda x, p, q: np.exp((p @ x).ravel() / 9 - q.ravel() / 9).reshape(-1, 3).max(1),
    "gathered": lambda x, p, q: np.sin(np.tanh(p @ x)[np.arange(len(p))] + q).sum(1),
    "broadcast": lambda x, p, q: np.sin(np.exp(p @ x[:, :1] / 9) * q + x[0]).sum(1),
    "stack": lambda x, p, q: np.linalg.slogdet(9 * np.eye(3) + (p @ x)[:, None] * q[..., None])[1],
    "rows": lambda x, p, q: np.stack([np.sin(a @ x @ b) for a, b in zip(p, q)]),
}


@pytest.mark.parametrize("padding", [np.nan, np.inf, 0])
@pytest.mark.parametrize("name", TERMS)
def test_where_keeps_padding_out_of_derivatives(name, padding, rng, send):
    (x, v), (p, q) = rng.standard_normal((2, 3, 3, 3)), rng.standard_normal((2, 3, 6, 3))
    term, counts = TERMS[name], [6, 4, 3]
    seen = np.arange(6) < np.array(counts)[:, None]
    p[~seen] = q[~seen] = padding

    def cost(x, p, q, seen):
        terms = term(x, p, q)
        return np.sum(np.where(seen, terms, 0)) + np.where(~seen | (q[:, 0] > 0), 0, terms).sum()

    def unpadded(x, p, q):
        return np.sum(term(x, p, q) * (2 - (q[:, 0] > 0)))

    answers = derivatives(cost, *send(x, v, p, q, seen))
    for i, n in enumerate(counts):
        expected = derivatives(unpadded, x[i, None], v[i, None], p[i, None, :n], q[i, None, :n])
        for answer, right in zip(answers, expected):
            assert np.isfinite(answer[i]).all()
            assert_close(answer[i], right[0], 1e-12, 1e-12)


def test_a_padded_batch_compiles(rng, send, built):
    (p, q), seen = rng.standard_normal((2, 2, 7, 2)), np.arange(7) < np.array([[7], [4]])
    best = [np.linalg.lstsq(a[rows], b[rows])[0] for a, b, rows in zip(p, q, seen)]
    p[~seen] = np.nan
    cost = lambda x, p, q, seen: np.where(seen, TERMS["sum"](x, p, q), 0).sum()  # noqa: E731
    result = ro.minimize(ro.Problem(ro.Euclidean(2, 2), cost, data=send(p, q, seen)), compile=True)
    assert built
    assert_close(result.x, best, 1e-7)


def test_a_cost_without_where_has_no_guards(rng):
    def cost(x, a):
        return np.sum(np.maximum(a @ x, 0) ** 2) + np.diag(np.tril(a @ x)).max() ** 2

    x, a = rng.standard_normal((2, 2, 3, 3))
    objective = objective_of(ro.Problem(ro.Euclidean(3, 3), cost, data=(a,)), x)
    graphs = [
        objective.programs.value_and_gradient,
        objective.programs.hessian,
        objective.prelude.graph,
    ]
    assert "isfinite" not in {node.op for graph in graphs for node in graph.nodes}


W = np.array([0.5, 3.0])
norm = np.linalg.norm

# Each is the sum of the squares of a 2 x 2 matrix.
SQUARES = [
    lambda x: (2 * norm(x)) ** 2 / 4,
    lambda x: 2 * (0.5 * norm(x) * norm(x)),
    lambda x: norm(x) / 3 * (norm(x) * 3),
    lambda x: np.sum((-norm(x, axis=1) / W) ** 2 * W**2),
    lambda x: np.sum(np.hypot(x[0], x[1]) ** 2),
    lambda x: np.sum(abs(x) ** np.float64(2)) + np.sum(abs(x) ** np.int32(3)),
    lambda x: np.sum(abs(x) ** np.array([2.0, 2])),
    lambda x: norm(norm(x, axis=0)) ** 2,
    lambda x: norm(x, axis=0) @ norm(x, axis=0),
    lambda x: sum(np.square(n) for n in norm(x, axis=0)),
    lambda x: np.sum(np.stack([norm(x[0]), 1.0 * norm(x[1])]) ** 2),
    lambda x: np.sum(np.where(W > 0, norm(x, axis=0), 0) ** 2),
    lambda x: np.sqrt(np.where(W > 0, x * x, 0).T.sum()) ** 2,
]


@pytest.mark.parametrize("cost", SQUARES)
def test_a_squared_length_is_smooth_at_zero(cost, rng, send):
    x, v = rng.standard_normal((2, 2, 2, 2))
    x[0] = 0
    _, gradient, hessian = derivatives(cost, *send(x, v))
    assert_close(gradient[0], 0)
    assert_close(hessian[0], 2 * v[0], 1e-14)


def repeated(step, x, count=1100):
    for _ in range(count):
        x = step(x)
    return x


# Each is the sum of the squares of a vector, or a constant more.
LONG = [
    lambda x: np.sum(repeated(lambda y: (y + 1) - 1, x) ** 2),
    lambda x: np.sum((np.eye(2) @ repeated(lambda y: -y / 1.0, x)) ** 2),
    lambda x: np.sqrt(sum(x @ x for _ in range(1100))) ** 2 / 1100,
    lambda x: x @ repeated(lambda y: (y + y[::-1][::-1]) / 2, x),
    lambda x: np.sum(x * repeated(lambda y: 1.0 * y, x)),
    lambda x: (
        repeated(lambda n: n / 1.0, np.hypot(x[0], x[1]), 5) ** 2 + repeated(np.sin, 0 * x[0])
    ),
]


@pytest.mark.parametrize("cost", LONG)
def test_a_long_cost(cost, rng):
    x, v = rng.standard_normal((2, 1, 2))
    _, gradient, hessian = derivatives(cost, x, v)
    assert_close(np.array([gradient, hessian]), [2 * x, 2 * v], 1e-11)


def test_the_imaginary_part_of_a_sum_of_an_adjoint():
    x = np.ones((1, 2, 2), complex)
    assert_close(derivatives(lambda x: np.sum(x.conj().T).imag, x, x)[1], -1j * x)


SWEEPS = [
    lambda x, s, a: np.mean((a @ x - 1) ** 2) + s * x @ x,
    lambda x, s, a: np.mean(np.exp(-s * a * a) @ x),
    lambda x, s, a: np.mean(np.exp(-s * a * a), axis=0) @ x,
    lambda x, s, a: np.mean(np.where(a[:, 0] > s, (a @ x) ** 2, 0)),
]


@pytest.mark.parametrize("cost", SWEEPS)
def test_a_sweep_does_not_hold_shared_data_for_each_member(cost, rng):
    a, s, x = rng.standard_normal((20_000, 2)), rng.random(500), rng.standard_normal((500, 2))
    problem = ro.Problem(ro.Euclidean(2), cost, data=(s,), shared=(a,))
    tracemalloc.start()
    try:
        objective = objective_of(problem, x).prepared(x)
        costs = objective.cost_and_egrad(x)[0]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(s) * len(a) * 8 / 2
    assert_close(costs[::50], [cost(*member, a) for member in zip(x[::50], s[::50])], 1e-13)


@pytest.mark.parametrize("name", TERMS)
def test_parts_of_a_batch_give_what_the_whole_does(name, rng, send, tune):
    def cost(x, p, q):
        return np.sum(TERMS[name](x, p * np.linalg.inv(q.T @ q)[0], q))

    x, v, p = rng.standard_normal((3, 5, 3, 3))
    arrays, shared = send(x, v, p), (send(rng.standard_normal((3, 3))),)
    whole = derivatives(cost, *arrays, shared=shared)
    tune(value_bytes=(150, 2**20))
    for answer, right in zip(derivatives(cost, *arrays, shared=shared), whole):
        assert_close(answer, right, 1e-11, 1e-11)
