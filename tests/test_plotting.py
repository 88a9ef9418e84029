import io

import numpy as np
import pytest
from matplotlib import pyplot

import riemopt as ro
from riemopt._core.arrays import to_host

from .cases import assert_close, fit, planted_fit


@pytest.fixture
def solve(rng, send):
    def run(members, **options):
        a, b, x0, _ = planted_fit(rng, members, 6, 2)
        a[0, 0, 0] = np.nan
        return ro.minimize(fit(*send(a, b)), send(x0), **options)

    yield run
    pyplot.close("all")


def texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_few_members_get_a_line_each(solve):
    result = solve(4)
    ax = ro.plot_convergence(result)
    drawn = [line.get_ydata() for line in ax.lines if len(line.get_ydata())]
    np.testing.assert_equal(
        drawn, [row[np.isfinite(row)] for row in to_host(result.history.grad_norm)[1:]]
    )
    assert ax.get_yscale() == "log" and texts(ax) == ["members (1 of 4 unconverged)"]
    assert ro.plot_convergence(result[1:]).get_legend() is None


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
    assert ro.plot_convergence(dict(zip(labels, (solve(n)[1:] for n in (2, 3, 20)))), ax=ax) is ax
    assert texts(ax)[:3] == labels
    figure.savefig(io.BytesIO(), format="png")


def test_a_result_without_history_is_refused(solve):
    with pytest.raises(ValueError, match="history=True"):
        ro.plot_convergence(solve(2, history=False))


def test_failures_are_crossed_and_counted(solve):
    result = solve(30, max_iterations=2)
    ax = ro.plot_convergence({"short": result})
    assert_close(ax.lines[-1].get_ydata(), result.grad_norm[1:])
    assert texts(ax)[0] == "short (30 of 30 unconverged)" and texts(ax)[-1] == "stopped unconverged"
    assert texts(ro.plot_convergence(result[:1])) == ["members (1 of 1 unconverged)"]


def test_other_axes(solve):
    result = solve(2, solver=ro.ConjugateGradient())[1]
    costs, _, counts = map(to_host, result.history)
    line = ro.plot_convergence(result, x="evaluations", y="cost_gap").lines[-1]
    assert_close(line.get_xdata(), counts)
    assert_close(line.get_ydata(), costs - costs.min(), 1e-14)
    assert (line.get_ydata() > 0).all()
    line = ro.plot_convergence(result, x="time", y="cost_gap", minimum=-1).lines[-1]
    assert_close(line.get_xdata()[-1], result.time - result.compile_time, rtol=1e-12)
    assert_close(line.get_ydata(), costs + 1)
    with pytest.raises(ValueError, match="x is 'steps'"):
        ro.plot_convergence(result, x="steps")
