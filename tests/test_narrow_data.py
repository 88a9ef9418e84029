"""Integers, booleans and half precision mean in a trace what they mean in NumPy."""

import numpy as np
import pytest
import scipy.sparse

import riemopt as ro
from riemopt._core.arrays import to_host
from riemopt.compiler.ir.elementwise import UFUNCS
from riemopt.compiler.runtime.interpreter import run_graph

from .cases import assert_close
from .test_operations import traced

DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32".split()

_UNARY = """
    square reciprocal fabs log2 log10 exp2 angle real imag sum prod mean var std max min any all
    trace diag diagonal tril triu diff flip zeros_like ones_like
""".split()
_BINARY = "inner vdot vecdot dot outer kron cross tensordot matmul".split()


def called(name, count, **options):
    return lambda *arrays: getattr(np, name)(*arrays[:count], **options)


# Functions of two 3 x 3 matrices.
FUNCTIONS = {
    **{name: called(name, getattr(np, name).nin) for name in UFUNCS},
    **{name: called(name, 1) for name in _UNARY},
    **{name: called(name, 2) for name in _BINARY},
    **{
        f"{name} along an axis": called(name, 1, axis=0)
        for name in "sum prod mean var min max".split()
    },
    **{
        f"{name} of vectors": lambda a, b, name=name: getattr(np, name)(a[0], b[1])
        for name in _BINARY
        if name != "tensordot"
    },
    **{
        f"einsum {text}": lambda a, b, text=text: np.einsum(text, *(a, b, b)[: text.count(",") + 1])
        for text in (
            "ij->",
            "ii",
            "ij->j",
            "ij,ij",
            "ij,jk",
            "ij,kl->i",
            "ij,jk,kl->il",
            "ij,ij->i",
        )
    },
    **{f"norm {p}": lambda a, b, p=p: np.linalg.norm(a, p) for p in (None, 1, np.inf)},
    **{
        f"power {p!r}": lambda a, b, p=p: a**p
        for p in (1, 2, 3, 0.5, 2.0, np.float64(2), np.int8(2))
    },
    "norm of a vector": lambda a, b: np.linalg.norm(a[0], 1),
    "sum with a dtype": lambda a, b: a[:2].sum(0, dtype=np.float32) + a.mean(dtype=float),
    "scalars": lambda a, b: a[0, 0] * b[0, 0] + a[1, 1] ** 2,
    "dot with a number": lambda a, b: np.dot(a, 3) + np.inner(3, b),
    "large numbers": lambda a, b: np.stack([a > 300, a == -1, a >= 2**40, a != -300]),
    "clip": lambda a, b: np.clip(a, -1, 300),
    "clip to fractions": lambda a, b: np.clip(a, 1, 2.5),
    "where": lambda a, b: np.where(b, a, 1),
    "trace of a product": lambda a, b: np.trace(a @ b),
    "diag of a vector": lambda a, b: np.diag(a[0]),
    "factor of a product": lambda a, b: (a * b[0, 0]) @ b,
    "divisor of a product": lambda a, b: (a / 7) @ (a / 7),
    "sum of a product": lambda a, b: np.sum(a * b),
    "like terms": lambda a, b: 3 * a + a * 2 + 2 * (3 * a),
    "square of abs": lambda a, b: abs(a) * abs(a),
    "matrix_power": lambda a, b: np.linalg.matrix_power(a, 3),
    "stack": lambda a, b: np.stack([a, b]).sum(0),
    "take": lambda a, b: np.take(a, [True, False, True], 1),
    "whole logarithms": lambda a, b: np.floor(np.log10(np.full_like(a, 1000, np.int32))),
}


def drawn(rng, dtype):
    """Members whose entries are small, and others that reach the ends of the dtype's range."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random((6, 3, 3)) < 0.6
    if dtype.kind == "f":
        return (rng.uniform(0.5, 1, (6, 3, 3)) * np.geomspace(1, 30, 6)[:, None, None]).astype(
            dtype
        )
    a = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (6, 3, 3), dtype, endpoint=True)
    a[:2] = rng.integers(1, 12, (2, 3, 3))
    if dtype.kind == "i":  # one sign for each member, since terms that cancel show the sum's order
        a[2:] = np.where((a[2:] < 0) == (np.arange(4) % 2 == 0)[:, None, None], a[2:], ~a[2:])
    return np.where(a == 0, 1, a)  # NumPy leaves its reciprocal undefined


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_dtypes_are_numpys(name, rng, send):
    function, compared = FUNCTIONS[name], 0
    for dtypes in [*zip(DTYPES, DTYPES), *rng.choice(DTYPES, (12, 2))]:
        arrays = [drawn(rng, dtype) for dtype in dtypes]
        with np.errstate(all="ignore"), ro.compiling(False):
            try:
                expected = np.array([function(*member) for member in zip(*arrays)])
            except (TypeError, ValueError, OverflowError):
                continue
            (answer,) = run_graph(*traced(lambda a, b: (function(a, b),), send(*arrays)))
        assert answer.dtype == expected.dtype, dtypes
        compared += 1
        for got, right in zip(to_host(answer), expected):
            if right.dtype.kind != "f":
                np.testing.assert_array_equal(got, right, str(dtypes))
            else:
                size = float(np.abs(right[np.isfinite(right)]).max(initial=0))
                tolerance = max(16 * float(np.finfo(right.dtype).eps), 1e-13) * size
                np.testing.assert_allclose(got, right, 0, tolerance, err_msg=str(dtypes))
    assert compared > 5


def test_half_precision_is_scaled_and_summed_as_in_numpy(send):
    def function(a):
        return a.mean(), (a / 1000) @ np.stack([a, a], 1) / 1000

    a = np.full((2, 1000), 200, np.float16)
    with ro.compiling(False):
        answers = run_graph(*traced(function, [send(a)]))
    for answer, right in zip(answers, function(a[0])):
        assert_close(answer[0], right, 0, 2e-3)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
@pytest.mark.parametrize("way", ["shared", "closed over", "batched"])
def test_a_narrow_sparse_matrix_keeps_every_digit(dtype, way, rng, device):
    dense = (rng.uniform(130, 250, (12, 12)) * (rng.random((12, 12)) < 0.5)).astype(dtype)
    a, m = scipy.sparse.csr_array(dense), ro.Sphere(12)
    problem = {
        "shared": ro.Problem(m, lambda x, a: -(x @ (a @ x)), shared=(a,)),
        "closed over": ro.Problem(m, lambda x: -(x @ a.dot(x) + (x @ a) @ x) / 2),
        "batched": ro.Problem(
            m,
            lambda x, a: -(x * (a @ x.T).T).sum(1),
            lambda x, a: -(a @ x.T + a.T @ x.T).T,
            shared=(a,),
            batched=True,
        ),
    }[way]
    result = ro.minimize(problem, m.random_point(rng=0), device=device)
    wide = dense.astype(float)
    assert_close(result.cost, -np.linalg.eigvalsh(wide + wide.T)[-1] / 2, 0, 1e-12)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32])
def test_a_narrow_sparse_matrix_times_narrow_data(dtype, rng, device):
    a, k = scipy.sparse.csr_array(drawn(rng, "uint8")[3].astype(dtype)), drawn(rng, "uint8")[:, 0]
    k = k.astype(dtype)
    problem = ro.Problem(
        ro.Euclidean(3), lambda x, k, a: np.sum((x - a @ k) ** 2), data=(k,), shared=(a,)
    )
    assert_close(ro.minimize(problem, device=device).x, [a @ one for one in k], 1e-6, 1e-7)
