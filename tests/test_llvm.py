"""The CPU's kernels against NumPy and mpmath, in both layouts; their cache, threads and Ctrl-C."""

import os
import signal
import subprocess
import sys
import time

import mpmath
import numpy as np
import pytest
import threadpoolctl

import riemopt as ro
from riemopt._core import threads
from riemopt._core.arrays import to_host
from riemopt.compiler import run_as_kernel
from riemopt.compiler.backends.llvm import building, elementary
from riemopt.compiler.backends.llvm.cpu import backend
from riemopt.compiler.backends.llvm.cpu.machine import Machine
from riemopt.compiler.runtime import launch_cache, policy

from .cases import SOLVERS, assert_close, fit, gaussian, planted_fit
from .expressions import random_cost
from .test_derivatives import derivatives, evaluated, objective_of
from .test_linalg import assert_orthonormal


def compiled(function, *arrays):
    with ro.compiling(True):
        return run_as_kernel(function, *arrays)


@pytest.mark.parametrize("seed", range(18))
def test_random_costs_of_random_shapes_agree_with_numpy(seed, native):
    rng = np.random.default_rng(seed)
    field, real = ("real", "complex")[seed % 3 == 0], (np.float64, np.float32)[seed % 4 == 1]
    cost, x, a = random_cost(rng, field, sides=[1, 2, 3, 4, 7, 8, 13, 17, 24, 33])
    x, v, a = (
        b.astype(np.result_type(real, 1j if field == "complex" else 1.0))
        for b in (x, gaussian(rng, field, *x.shape), a)
    )
    objective = objective_of(
        ro.Problem(ro.Euclidean(*x.shape[1:], field=field), cost, data=(a,)), x
    )
    with ro.compiling(True):
        answers = run_as_kernel(evaluated, objective, x, v).tree
    for answer, right in zip(answers, derivatives(cost, x, v, a)):
        assert_close(answer, right, np.finfo(real).eps ** 0.6 * (1 + abs(right).max()))


SPECIAL = [
    0,
    1,
    0.5,
    1e-310,
    1e-40,
    1e-9,
    40.5,
    88.5,
    89.2,
    709.5,
    710.3,
    745,
    1e6,
    1e30,
    1e300,
    np.inf,
    np.nan,
]
EXACT = {
    "expm1": mpmath.expm1,
    "log1p": mpmath.log1p,
    "arctan2": mpmath.atan2,
    "power": mpmath.power,
}
EXACT["logaddexp"] = lambda a, b: max(a, b) + mpmath.log1p(mpmath.exp(-abs(a - b)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", elementary.FUNCTIONS)
def test_elementary_functions_are_right_to_four_roundings(name, dtype, rng, native):
    check_elementary(name, dtype, rng, np.array)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", elementary.FUNCTIONS)
def test_elementary_functions_of_a_gpu(name, dtype, rng, send, built):
    check_elementary(name, dtype, rng, send)


def test_powers_and_huge_angles_at_their_hardest(rng, native):
    base = np.r_[rng.uniform(0.7, 1.42, 200), 1 + 1e-9 * rng.standard_normal(50)]
    exponent = rng.uniform(-700, 700, 250) / np.log(base)
    angles = np.r_[10 ** rng.uniform(5, 308, 249), 6381956970095103 * 2.0**797]
    with mpmath.workdps(40):
        powers = [float(mpmath.power(*pair)) for pair in zip(base, exponent)]
        cosines = [float(mpmath.cos(angle)) for angle in angles]
    eps = np.finfo(float).eps
    assert_close(compiled(np.power, base[None], exponent[None])[0], powers, 0, 4 * eps)
    assert_close(compiled(np.cos, -angles[None])[0], cosines, 0, 4 * eps)
    edges = np.array([0, 1, 2, 3, 0.5, 10, np.inf, np.nan])
    x, y = (a.reshape(1, -1) for a in np.meshgrid(*[np.r_[edges, -edges]] * 2))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compiled(np.power, x, y), np.power(x, y), eps)
    whole = np.arange(23.0)[None]
    assert_close(compiled(np.power, 0 * whole + 10, whole), [[float(10**n) for n in range(23)]])


def check_elementary(name, dtype, rng, send):
    ufunc, sizes = getattr(np, name), np.r_[10 ** rng.uniform(-8, 3, 100), rng.uniform(0, 2, 100)]
    with np.errstate(all="ignore"):
        x = np.r_[sizes, -sizes, SPECIAL, np.negative(SPECIAL)].astype(dtype)
        given = [x, rng.permutation(x)][: ufunc.nin]
        right = ufunc(*given)
    answer = to_host(compiled(ufunc, *(send(a[None]) for a in given)))[0]
    regular = (
        np.isfinite(right) & np.isfinite(given).all(axis=0) & np.not_equal(given, 0).all(axis=0)
    )
    np.testing.assert_allclose(answer[~regular], right[~regular], 4 * np.finfo(dtype).eps)
    exact = EXACT.get(name) or getattr(mpmath, name.replace("arc", "a"))
    with mpmath.workdps(40):
        exact = [
            float(mpmath.re(exact(*map(mpmath.mpf, map(float, a)))))
            for a in zip(*(b[regular] for b in given))
        ]
    # The two terms of logaddexp may cancel.
    size = np.maximum(np.abs(exact), np.finfo(dtype).tiny if name != "logaddexp" else 1)
    assert (abs(answer[regular] - exact) <= 4 * np.finfo(dtype).eps * size).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(2, 2), (3, 3), (4, 2)], ids=str)
def test_polar_factors_of_small_integers_of_rank_one(shape, dtype, rng, native):
    """Rounding keeps their rows exact multiples of each other."""
    left, right = (rng.choice([0, 1, -1, 2, 4, 3], (5000, n, 1)) for n in shape)
    a, eps = (left @ right.mT).astype(dtype), np.finfo(dtype).eps
    with ro.compiling(True):
        u, p = ro.linalg.polar(a)
    assert_orthonormal(u, 30 * eps)
    assert_close(u @ p, a, 30 * eps * 16)


@pytest.mark.parametrize("solver, n, k", list(zip(SOLVERS, (3, 21, 12, 21), (2, 3, 9, 3))), ids=str)
def test_a_solve_is_one_kernel_and_bad_members_harm_no_other(n, k, solver, rng, native):
    a, b, x0, best = planted_fit(rng, 19, n, k)
    a[4, 0, 0] = np.nan
    result = ro.minimize(fit(a, b), x0, solver, compile=True)
    assert result.execution == "compiled" and result.status[4] == ro.Status.NONFINITE
    assert_close(np.delete(result.x, 4, 0), np.delete(best, 4, 0), 1e-6)
    good = result[result.converged]
    assert_close(good.history.cost[range(18), good.iterations], good.cost)


def test_stacks_powers_and_indices_from_data_are_one_kernel(rng, native):
    """Each of 40 unit vectors is drawn to the mean of the points that name it."""
    index, points = (
        rng.permuted(np.tile(np.arange(80) % 40, (9, 1)), axis=1),
        rng.standard_normal((9, 80, 3)),
    )
    m = ro.Power(ro.Sphere(3), 40)
    problem = ro.Problem(m, lambda x, i, p: np.sum((x[i] - p) ** 2), data=(index, points))
    sums = np.einsum("mpi,mpj->mij", np.eye(40)[index], points)
    assert_close(
        ro.minimize(problem, rng=0, compile=True).x,
        sums / np.linalg.norm(sums, axis=2, keepdims=True),
        1e-6,
    )
    m, values = ro.PositiveDefinite(3), rng.uniform(0.5, 2, (9, 5, 3))
    problem = ro.Problem(
        m, lambda x, c: np.sum(m.dist(x, c) ** 2), data=(values[..., None] * np.eye(3),)
    )
    means = np.exp(np.log(values).mean(axis=1))[..., None] * np.eye(3)
    assert_close(ro.minimize(problem, np.eye(3), gtol=1e-8, compile=True).x, means, 1e-7)


@pytest.mark.parametrize(
    "target",
    [
        ("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma"),
        ("x86_64-pc-windows-msvc", "x86-64", ""),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", ""),
        ("arm64-apple-darwin", "apple-m1", ""),
    ],
    ids=lambda target: target[1],
)
def test_kernels_build_for_other_processors(target, rng, native, monkeypatch):
    """The code for their vectors runs here too."""
    other, (a, b, x0, best) = Machine(*target), planted_fit(rng, 5, 21, 3)
    monkeypatch.setattr(native.machine, "vectors", other.vectors)
    assert_close(ro.minimize(fit(a, b), x0, compile=True).x, best, 1e-6)
    assert all(len(other.object_code(text)) > 1000 for text in native.texts)


SOLVE = """
import numpy as np, riemopt as ro
from riemopt.compiler.backends.llvm.cpu.machine import Machine
build, builds = Machine.object_code, []
Machine.object_code = lambda *given: builds.append(1) or build(*given)
result = ro.minimize(ro.Problem(ro.Sphere(30), lambda x: x[0]), np.eye(30)[1], compile=True)
print(round(float(result.cost), 9), len(builds))
"""


def test_the_cache_serves_other_processes_and_its_faults_cost_only_time(tmp_path):
    def builds(folder):
        environment = {**os.environ, "RIEMOPT_CACHE_DIR": str(folder)}
        output = subprocess.check_output([sys.executable, "-c", SOLVE], env=environment, text=True)
        assert output.split()[0] == "-1.0"
        return int(output.split()[1])

    assert (builds(tmp_path), builds(tmp_path)) == (1, 0)
    (saved,) = tmp_path.iterdir()
    saved.write_bytes(saved.read_bytes()[:-100])
    assert (builds(tmp_path), builds(tmp_path), builds(saved / "under a file")) == (1, 0, 1)


def test_the_cache_drops_its_oldest_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("RIEMOPT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(building, "_MOST_CACHED_BYTES", 15_000)
    monkeypatch.setattr(building, "_BUILDS_FOR_A_TRIM", 1)
    for age, name in enumerate(["new.kernel", "old.kernel", "not ours"]):
        (tmp_path / name).write_bytes(bytes(10_000))
        os.utime(tmp_path / name, (0, 1000 - age))
    Machine().code("define void @kernel() { ret void }")
    names = {path.name for path in tmp_path.iterdir()}
    assert len(names) == 3 and names > {"new.kernel", "not ours"} and "old.kernel" not in names


def test_threads_give_the_answers_of_one(rng, monkeypatch):
    (a, b, x0, _), counts, on_threads = planted_fit(rng, 300, 6, 2), [], backend.on_threads
    alone = ro.minimize(fit(a, b), x0, compile=True)
    monkeypatch.setattr(threads, "usable_cores", lambda: 3)
    monkeypatch.setattr(
        backend, "on_threads", lambda *given: counts.append(given[1]) or on_threads(*given)
    )
    with threadpoolctl.threadpool_limits(3):
        shared = ro.minimize(fit(a, b), x0, compile=True)
    assert counts == [3]
    np.testing.assert_array_equal(shared.x, alone.x)
    np.testing.assert_array_equal(shared.history.cost, alone.history.cost)


def endless(members, **options):
    """Each iteration takes tens of thousands of Hessian products."""
    weights = np.tile(np.geomspace(1, 1e14, 50_000), (members, 1))
    problem = ro.Problem(ro.Euclidean(50_000), lambda x, w: np.sum(w * x * x - x), data=(weights,))
    solver = ro.TrustRegion(max_inner=10**6)
    return ro.minimize(problem, np.zeros(50_000), solver, gtol=0, compile=True, **options)


def test_max_time_is_heard_within_a_kernel():
    result = endless(3, max_time=0.3)
    assert (result.status == ro.Status.MAX_TIME).all() and result.time - result.compile_time < 5


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_is_heard_within_a_kernel_and_keeps_its_progress():
    endless(3, max_iterations=0)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(1)
    began = time.perf_counter()
    try:
        with pytest.raises(ro.Interrupted) as stop:
            endless(3)
    finally:
        signal.signal(signal.SIGALRM, previous)
    result = stop.value.result
    assert time.perf_counter() - began < 6 and (result.status == ro.Status.STOPPED).all()
    assert_close(
        result.cost, np.sum(np.geomspace(1, 1e14, 50_000) * result.x**2 - result.x, axis=1), 0, 1e-9
    )
    assert result.cost.min() < 0


def test_a_repeated_map_is_compiled_and_follows_its_arrays(rng, monkeypatch):
    monkeypatch.setattr(policy, "_CPU_MAP_SECONDS", 1e-9)
    m = ro.Sphere(4)
    for i in range(8):
        x, a = m.random_point(3, rng=rng), rng.standard_normal((3, 4))
        shifted = np.append(0, a)[1:].reshape(a.shape)
        for b in (a, shifted, np.asfortranarray(a), a[::-1], a[i % 3], a.astype(">f8")):
            assert_close(m.project(x, b), b - x * np.sum(x * b, axis=1, keepdims=True), 1e-14)
    key = launch_cache.layout((m, "_project"), [x, a])
    assert_close(launch_cache.repeat(key, [x, a]), m.project(x, a))
    with pytest.raises((TypeError, ValueError), match="mask"):
        m.project(x, np.ma.array(a, mask=a > 0))


def test_a_job_is_compiled_if_it_is_large_or_comes_again(rng):
    def executions(members, calls):
        a, b, x0, _ = planted_fit(rng, members, 4, 2)
        return [ro.minimize(fit(a, b), x0, gtol=1e-3).execution for _ in range(calls)]

    assert executions(20, 3) == ["arrays"] * 3
    assert executions(20_000, 1) == ["compiled"]
    assert executions(1000, 2) == ["arrays", "compiled"]
