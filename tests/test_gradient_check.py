import numpy as np
import pytest

import riemopt as ro

from .cases import gaussian


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "m", [ro.Stiefel(5, 2), ro.Unitary(3), ro.Euclidean(4, field="complex")], ids=str
)
def test_wrong_members_are_told_from_right_ones(m, dtype, rng, send):
    factors = np.tile([1, 0.5, -1, 1], 10)
    t = gaussian(rng, m.field, 40, *m.shape)
    problem = ro.Problem(
        m,
        lambda x, t, f: np.sum(abs(x - t) ** 4),
        lambda x, t, f: f * 4 * abs(x - t) ** 2 * (x - t),
        data=send(t.astype(np.result_type(dtype, t.dtype.type(0).item())), factors.astype(dtype)),
    )
    report = ro.check_gradient(problem)
    assert report.ok.tolist() == (factors == 1).tolist()
    assert abs(np.median(report.slope.reshape(10, 4), axis=0) - [2, 1, 1, 2]).max() < 0.2
    assert "wrong for 20 of 40 member(s); member 1" in str(report)


def test_a_linear_cost_is_right_and_a_nan_one_is_not():
    for level, ok in ((0.0, True), (np.nan, False)):
        problem = ro.Problem(
            ro.Euclidean(3), lambda x, c: np.sum(x) + c, lambda x, c: np.ones(3), shared=(level,)
        )
        assert ro.check_gradient(problem, [1, 2, 3]).ok == ok
