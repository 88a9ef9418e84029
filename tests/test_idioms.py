"""Costs as people write them give NumPy's values, and slopes that match their differences."""

import math
import threading

import mpmath as mp
import numpy as np
import pytest
import scipy.linalg
import scipy.spatial.distance
import scipy.special

import riemopt as ro
from riemopt._core.arrays import to_host
from riemopt.compiler import run_as_kernel

from .cases import assert_close, gaussian
from .test_derivatives import check_against_differences, derivatives, evaluated, objective_of

FIXED = np.arange(12.0).reshape(3, 4) / 7


def assigned(x, a):
    b = x.copy()
    row, corner = b[1], b[2:, 1:]
    b[0] = a[1]
    b[::2, -1] *= x[1, 1]
    row += b[0]
    corner[...] = corner.T
    b[[3, 0], [0, 1]] = x[2, :2]
    b[b < -0.5] = 0.25
    np.fill_diagonal(b, x[3, 0])
    np.add.at(b, ([0, 0, 2], [1, 1, 0]), x[0])
    return b, row, corner


def built(x, a):
    c, s = math.cos(x[0, 0]), np.sin(x[0, 0])
    frame = np.eye(3)
    frame[:2, :2] = np.array([[c, -s], [s, c]])
    totals = np.zeros(3)
    for i in range(3):
        totals[i] = np.sum([x[i, 1], a[i, 0], 2.0])
    return frame, totals, FIXED.dot(x), max(x[0, 1], x[1, 0], 0.1), float(x[2, 2])


def vectors(x, a):
    _, v = np.linalg.eigh(x.conj().T @ x + a[:3])
    u, _, vh = np.linalg.svd(x, full_matrices=False)
    return np.outer(v[:, 0], v[:, 0].conj()), np.outer(u[:, 1], vh[1]), u[:, :2] @ u[:, :2].conj().T


# Functions of x and a, both 4 x 3.
ANY_FIELD = {
    "copies": lambda x, a: (np.tile(x, (2, 1)), np.repeat(x * a, [1, 0, 2], 1), np.resize(x, 14)),
    "joins": lambda x, a: (np.append(x, a), np.block([[x, a], [a, x]]), np.insert(x, 1, a[0], 0)),
    "pads": lambda x, a: (np.pad(x, 1), np.pad(x, (2, 0), "reflect"), np.delete(x, 1, 0)),
    "splits": lambda x, a: (*np.array_split(x, 3), *np.meshgrid(x[0], a[:, 0]), np.rot90(x, 3)),
    "running": lambda x, a: (np.cumsum(x * a), x.cumprod(0), np.cumsum(a, 1), x.trace()),
    "fourier": lambda x, a: (np.fft.fft2(x * a), np.fft.ifft(x, 5, 0, "ortho"), np.fft.fft(a)),
    "long fourier": lambda x, a: (np.fft.fft(np.tile(x.ravel(), 3) * np.arange(36), 40) / 99,),
    "filters": lambda x, a: (
        *(np.convolve(x[0], x[:, 1], mode) for mode in ("full", "same", "valid")),
        *(np.correlate(x[0, :2], x[:, 1], mode) for mode in ("full", "same", "valid")),
        np.polyval(a[0], x),
        np.gradient(x, 0.5, axis=0),
    ),
    "least squares": lambda x, a: (np.linalg.pinv(x), np.linalg.lstsq(x, a[:, 0])[0]),
    "qr": lambda x, a: ((qr := np.linalg.qr(x))[0] @ qr[0].conj().T, abs(qr[1]) ** 2),
    "vectors": vectors,
    "covariance": lambda x, a: (np.cov(x, a), np.corrcoef(x, rowvar=False)),
}
REAL = {
    "assignment": assigned,
    "own view": built,
    "orderings": lambda x, a: (
        np.sort(x + a, 0),
        np.take_along_axis(x, np.argsort(a, 0, kind="stable"), 0),
        x[np.argmax(a[:, 0]), x[0].argmin()],
        np.median(x),
        np.quantile(x, [0.1, 0.8], axis=1, keepdims=True),
    ),
    "averages": lambda x, a: (
        np.average(x, 0, 1 + a[:, 0] ** 2),
        np.nanmean(np.where(x > x.mean(), np.nan, x)),
        np.logaddexp.reduce(x),
        np.subtract.outer(x[0], a[1]),
        np.count_nonzero(a),
    ),
    "samples": lambda x, a: (
        np.interp(x, [-1, 0.2, 0.5, 1], a[:, 0]),
        np.trapezoid(x, a),
        np.fft.irfft(np.fft.rfft(x, axis=0) ** 2, 5, 0),
    ),
    "scipy": lambda x, a: (
        scipy.special.logsumexp(x, 0),
        scipy.special.softmax(x * a, 1),
        scipy.linalg.expm(x[:3] / 2),
        scipy.linalg.block_diag(x, a[0]),
        scipy.spatial.distance.cdist(x, a),
        scipy.spatial.distance.pdist(x, "sqeuclidean"),
    ),
}
CASES = [
    *((name, "real", kind) for name in ANY_FIELD | REAL for kind in ("float64", "int8", "bool")),
    *((name, "complex", "float64") for name in ANY_FIELD if name != "qr"),
]


def cost_of(name):
    function = (ANY_FIELD | REAL)[name]

    def cost(x, a):
        entries = np.concatenate([np.ravel(part) for part in function(x, a)])
        return np.sum(np.sin(np.arange(entries.size) + entries.real + entries.imag / 2))

    return cost


def members(rng, field, kind):
    x, v, a = *gaussian(rng, field, 2, 3, 4, 3), 2 * rng.standard_normal((3, 4, 3))
    return x, v, a > 0 if kind == "bool" else a.astype(kind)


@pytest.mark.parametrize("name, field, kind", CASES)
def test_values_and_derivatives(name, field, kind, rng, send):
    check_against_differences(cost_of(name), *members(rng, field, kind), send=send)


@pytest.mark.parametrize("name", ANY_FIELD | REAL)
def test_kernels_agree_with_arrays(name, rng, send, either):
    x, v, a = send(*members(rng, "real", "int8"))
    objective = objective_of(ro.Problem(ro.Euclidean(4, 3), cost_of(name), data=[a]), x)
    with ro.compiling(True):
        answers = run_as_kernel(evaluated, objective, x, v).tree
    for answer, right in zip(answers, derivatives(cost_of(name), x, v, a)):
        assert_close(answer, right, 1e-11 * (1 + abs(right).max()))


@pytest.mark.parametrize("n", [257, 2 * 263, 100_003])
def test_long_transforms_and_tables(n, rng, send):
    x, weights = rng.standard_normal((2, n))
    grid = np.sort(rng.standard_normal(n))

    def cost(x):
        return np.fft.fft(x).imag @ weights + np.searchsorted(grid, x) @ weights / n

    problem = ro.Problem(ro.Euclidean(n), cost)
    assert_close(problem.value(send(x)), cost(x), 1e-13 * n)
    assert_close(problem.gradient(send(x)), np.fft.fft(weights).imag, 1e-13 * n)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("width", [0.1, -0.3, 0.25, 7e-3])
def test_a_quotient_that_rounds_up_to_a_whole_number(width, dtype, send, native):
    a = np.r_[0.123, np.arange(-40, 40) * width, 0.123].astype(dtype)
    x = np.ones((len(a), 1), dtype)
    problem = ro.Problem(ro.Euclidean(1), lambda x, a: x[0] * (a // width), data=[send(a)])
    assert_close(problem.value(send(x)), a // width)
    objective = objective_of(ro.Problem(problem.manifold, problem.cost, data=[a]), x)
    with ro.compiling(True):
        assert_close(run_as_kernel(evaluated, objective, x, x).tree[0], a // width)


def test_other_threads_keep_their_numpy_during_a_trace():
    seen = []

    class Witness:
        def __call__(self):
            thread = threading.Thread(target=self.look)
            thread.start()
            thread.join()

        def look(self):
            seen.append(type(np.zeros(2)))

    def cost(x, witness):
        witness()
        return np.array([x[0], 2 * x[1]]).sum()

    assert ro.Problem(ro.Euclidean(2), cost, shared=[Witness()]).value([1, 1]) == 3
    assert set(seen) == {np.ndarray}


WIDE, POSITIVE = np.linspace(-3, 3, 41) ** 3, np.geomspace(1e-9, 1e9, 30)
SPECIAL = {
    "expit": (mp.sigmoid, 3 * WIDE),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), 3 * WIDE),
    "erf": (mp.erf, WIDE / 3),
    "erfc": (mp.erfc, WIDE / 3),
    "ndtr": (mp.ncdf, WIDE / 3),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)), 9 * WIDE - 235),
    "i0": (lambda x: mp.besseli(0, x), 3 * WIDE),
    "i1": (lambda x: mp.besseli(1, x), 3 * WIDE),
    "gammaln": (lambda x: mp.log(abs(mp.gamma(x))), np.r_[POSITIVE, -np.arange(9) - 0.3]),
    "psi": (mp.digamma, np.r_[POSITIVE, -np.arange(9) - 0.3]),
    "logit": (lambda p: mp.log(p / (1 - p)), np.linspace(0.001, 0.999, 20)),
    "entr": (lambda p: -p * mp.log(p), POSITIVE),
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions_and_their_slopes_agree_with_mpmath(name, dtype, send):
    (exact, x), function = SPECIAL[name], getattr(scipy.special, name)
    x, problem = x.astype(dtype), ro.Problem(ro.Euclidean(1), lambda x: function(x[0]))
    with mp.workdps(70):
        right = np.array([mp.chop([*mp.diffs(exact, mp.mpf(float(a)), 2)]) for a in x], float).T
    found = problem.value(send(x[:, None])), problem.gradient(send(x[:, None]))[:, 0]
    for order in (0, 1):
        scale = abs(right[order]) + abs(x * right[order + 1])  # for the rounding of x itself
        assert np.all(
            abs(to_host(found[order]) - right[order]) <= 100 * np.finfo(dtype).eps * scale
        )
