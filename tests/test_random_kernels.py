"""Kernels of random manifolds, costs, shapes and dtypes against NumPy, by the worst entry.

`pytest tests/test_random_kernels.py --device cuda --cases 500` is the long form.
"""

import numpy as np

import riemopt as ro
from riemopt._core.arrays import to_host
from riemopt._core.trees import leaves, map_arrays
from riemopt.compiler import run_as_kernel
from riemopt.compiler.backends.llvm.gpu import sizing

from .cases import SOLVERS, assert_close, gaussian
from .expressions import random_steps
from .test_derivatives import objective_of

SIDES = [1, 2, 3, 4, 5, 7, 8, 12, 16, 19, 32, 45]
FAMILIES = [
    lambda n, k, field: ro.Euclidean(k, n, field=field),
    lambda n, k, field: ro.Stiefel(n + 1, k, field),
    lambda n, k, field: ro.Stiefel(n + 1, k, field, "qr"),
    lambda n, k, field: ro.Stiefel(n + 1, k, field, "cayley"),
    lambda n, k, field: ro.Grassmann(5 * n, k, field),
    lambda n, k, field: ro.Oblique(k + 1, n, field),
    lambda n, k, field: ro.PositiveDefinite(k, field=field),
    lambda n, k, field: ro.PositiveDefinite(k, "bures", field),
    lambda n, k, field: ro.Unitary(k) if field == "complex" else ro.SpecialOrthogonal(k + 1),
    lambda n, k, field: ro.Power(ro.Sphere(k + 1, field), n),
    lambda n, k, field: ro.Power(ro.Stiefel(k + 1, k, field), min(n, 7)),
    lambda n, k, field: ro.Product(ro.Sphere(n + 1, field), ro.Symmetric(k, field)),
    lambda n, k, field: ro.Power(ro.PoincareBall(k), n),
]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--cases")))


def geometry(objective, x, v):
    """The cost, the gradient, a Hessian product and a step."""
    objective, m = objective.prepared(x), objective.manifold
    cost, egrad = objective.cost_and_egrad(x)
    grad, weingarten = m._gradient(x, egrad)
    return cost, grad, m._hessian(x, weingarten, objective.given_hessian(x, v), v), m._retract(x, v)


def test_a_random_kernel_agrees_with_numpy(seed, send, built, monkeypatch):
    rng = np.random.default_rng([18, seed])
    field, real = rng.choice(["real", "real", "complex"]), rng.choice(["float64", "float32"])
    k, n = sorted(map(int, rng.choice(SIDES, 2)))
    m, members = FAMILIES[seed % len(FAMILIES)](n, k, str(field)), int(rng.choice([1, 3, 5]))
    if seed % 2:  # any size of group, and any share of the chip
        threads = 2 ** int(rng.integers(8))
        layout = (threads, max(threads, int(rng.choice([64, 1024]))))
        monkeypatch.setattr(sizing, "layout_for", lambda *of: sizing.layout_with(*of, *layout))
    with ro.compiling(False):
        x = m.random_point(members, rng=rng, dtype=str(real))
        v = 0.3 * m.random_tangent(x, rng=rng)
    a = 0.7 * gaussian(rng, field, members, *rng.choice(SIDES[:9], 2))
    a = a.astype(np.result_type(str(real), 1j if field == "complex" else 1.0))
    of_matrix = random_steps(rng, field)

    def cost(x, a):
        return sum(of_matrix(part.reshape(-1, part.shape[-1])[:24, :24], a) for part in leaves(x))

    def double(b):
        return b.astype(np.result_type(b, np.float64))

    def on_host(x, v, a):
        with ro.compiling(False), np.errstate(all="ignore"):
            return leaves(geometry(objective_of(ro.Problem(m, cost, data=(a,)), x), x, v))

    exact, plain = on_host(*map_arrays(double, (x, v, a))), on_host(x, v, a)
    there, along, data = map_arrays(send, (x, v, a))
    problem = ro.Problem(m, cost, data=(data,))
    with ro.compiling(True):
        answers = run_as_kernel(geometry, objective_of(problem, there), there, along).tree
    for answer, right, rough in zip(leaves(answers), exact, plain, strict=True):
        allowed = np.finfo(real).eps ** 0.7 * (1 + abs(right).max()) + 10 * abs(rough - right).max()
        assert_close(answer, right, allowed)
    if seed % 5 == 0 and real == "float64":
        options = {"solver": SOLVERS[seed // 5 % 4], "gtol": 0, "max_iterations": 1}
        result = ro.minimize(problem, there, compile=True, **options)
        expected = ro.minimize(ro.Problem(m, cost, data=(a,)), x, compile=False, **options)
        assert_close(to_host(result.cost), expected.cost, 1e-5, 1e-5)
