import io

import numpy as np
import pytest
from matplotlib import pyplot

import riemopt as ro
from riemopt.arrays import to_host

from .cases import assert_close, fit, planted_fit


@pytest.fixture
def solve(rng, send):
    def run(members, **options):
        a, b, x0, _ = planted_fit(rng, members, 6, 2)
        a[0, 0, 0] = np.nan
        return ro.minimize(fit(*send(a, b)), send(x0), **options)

    yield run
    pyplot.close("all")


def test_a_few_members_get_a_line_each(solve):
    result = solve(4)
    ax = ro.plot_convergence(result)
    drawn = [line.get_ydata() for line in ax.lines if len(line.get_ydata())]
    np.testing.assert_equal(drawn, to_host(result.history.grad_norm)[1:])
    assert ax.get_yscale() == "log" and ax.get_legend() is None


def test_many_members_get_a_median_a_band_and_their_worst(solve):
    result = solve(50)
    ax, norms = ro.plot_convergence(result), to_host(result.history.grad_norm)[1:]
    median, worst = (line.get_ydata() for line in ax.lines)
    assert_close(median[:3], np.median(norms[:, :3], axis=0), rtol=1e-14)
    assert_close(worst, np.nanmax(norms, axis=0))
    assert len(ax.collections) == 1


def test_labels_stay_text(solve):
    labels = ["_hidden", r"$\nonsense{$", "from $1 to $2"]
    figure, ax = pyplot.subplots()
    assert ro.plot_convergence(dict(zip(labels, map(solve, (1, 3, 20)))), ax=ax) is ax
    assert [text.get_text() for text in ax.get_legend().get_texts()] == labels
    figure.savefig(io.BytesIO(), format="png")


def test_a_result_without_history_is_refused(solve):
    with pytest.raises(ValueError, match="history=True"):
        ro.plot_convergence(solve(2, history=False))
