"""What `Problem` takes besides plain arrays: masks, pandas objects, tensors and sparse integers."""

import pickle

import numpy as np
import pytest
import scipy.sparse

import riemopt as ro
from riemopt._core.arrays import parse_device, to_device

from .cases import assert_close

ROWS = [np.ma.masked_greater(row, 100) for row in ([1.0, 999], [3.0, 4])]


def gap(x, target):
    return np.sum((x - target) ** 2)


@pytest.mark.parametrize("rows", [ROWS, tuple(ROWS), [[1.0, np.ma.masked], [3.0, 4]]])
def test_masks_are_never_lost(rows):
    m = ro.Euclidean(2)
    for name, call in {
        r"data\[0\]": lambda: ro.Problem(m, gap, data=([rows, rows],)),
        r"shared\[0\]": lambda: ro.Problem(m, gap, shared=(rows,)),
        "x0": lambda: ro.minimize(ro.Problem(m, gap, shared=(1.0,)), rows),
        "y": lambda: m.dist(np.ones(2), rows),
    }.items():
        with pytest.raises(TypeError, match=f"{name} is a masked array"):
            call()


def test_a_list_with_nothing_masked_is_plain_data():
    result = ro.minimize(ro.Problem(ro.Euclidean(2), gap, data=(ROWS[1:],)), rng=0)
    assert_close(result.x, [[3, 4]], 1e-7)


def test_a_masked_dask_array_is_refused():
    da = pytest.importorskip("dask.array")
    with pytest.raises(TypeError, match="masked"):
        ro.Problem(ro.Euclidean(2), gap, data=(da.ma.masked_greater(da.ones((3, 2)), 0),))


@pytest.fixture
def table(rng):
    """A DataFrame, a Series, and the least-squares fit of one to the other."""
    pandas = pytest.importorskip("pandas")
    a, y = rng.standard_normal((9, 2)), rng.standard_normal(9)
    return pandas.DataFrame(a, columns=["u", "v"]), pandas.Series(y), np.linalg.lstsq(a, y)[0]


def as_matrix(x, scale, a, y):
    return gap(a @ x, scale * y)


def by_name(x, scale, a, y):
    return gap(x[0] * a["u"].to_numpy() + x[1] * a.v.values, scale * np.asarray(y))


@pytest.mark.parametrize("cost", [as_matrix, by_name, lambda x, s, a, y: gap(x @ a.T, y * s)])
def test_pandas_objects_serve_as_arrays_or_as_themselves(cost, table, send):
    *shared, best = table
    problem = ro.Problem(ro.Euclidean(2), cost, data=(send(np.arange(3.0)),), shared=shared)
    problem = (
        problem[1:] if cost.__name__ == "<lambda>" else pickle.loads(pickle.dumps(problem[1:]))
    )
    result = ro.minimize(problem, rng=0)
    assert result.execution != "loop"
    assert_close(result.x, [best, 2 * best], 1e-6)


def test_a_pandas_method_keeps_its_meaning(table):
    y = table[1]
    problem = ro.Problem(ro.Euclidean(9), lambda x, y: gap(x * y.std(), y), shared=(y,))
    with pytest.raises(ValueError, match="another result"):
        ro.minimize(problem, compile=True)
    problem = ro.Problem(ro.Euclidean(1), lambda x, y: gap(x, y.std()), shared=(y,))
    assert_close(ro.minimize(problem, rng=0).x, [np.std(y.to_numpy(), ddof=1)], 1e-7)


def test_a_column_that_meets_x_is_told_to_become_an_array(table):
    problem = ro.Problem(ro.Euclidean(9), lambda x, a: a["u"] @ x, shared=table[:1])
    with pytest.raises(ValueError, match=r"test_problem_input.py.*to_numpy"):
        ro.minimize(problem, compile=True)


def test_torch_parameters_as_the_start_and_the_data(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    x0, target = (
        torch.nn.Parameter(torch.tensor(a, device=device)) for a in ([1.0, 0], [[3.0, 4]])
    )
    for start, given in ((None, x0), (x0, None)):
        problem = ro.Problem(ro.Sphere(2), gap, data=(target,), start=start)
        assert_close(ro.minimize(problem[:1], given).x, [[0.6, 0.8]], 1e-4)
    assert x0.tolist() == [1, 0]


@pytest.mark.parametrize("dtype, sent", [(bool, "f4"), ("u1", "f4"), ("i8", "f8"), ("c8", "c8")])
def test_sparse_integers_reach_a_gpu_as_floats(dtype, sent, cupy):
    a = scipy.sparse.coo_array((200 * np.tri(3)).astype(dtype))
    moved = to_device(a, parse_device("cuda"))
    assert moved.dtype == sent
    assert_close(moved.toarray(), a.toarray().astype(sent))


def test_a_forgotten_batch_axis_gets_a_hint():
    problem = ro.Problem(ro.Sphere(4), lambda x, a: x @ a @ x, data=(np.eye(4),))
    with pytest.raises(ValueError, match=r"batch axis.*shapes \(4,\).*`shared`"):
        ro.minimize(problem)
