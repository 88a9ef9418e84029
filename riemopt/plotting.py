"""Plots of convergence, and of the checks of derivatives."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ._core.arrays import Array, check_choice, to_host
from .result import Result, Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LINES = 10
_BAND_POINTS = 2000
_X_LABELS = {"iterations": "Iteration", "evaluations": "Callback evaluations", "time": "Time (s)"}
_Y_LABELS = {"grad_norm": "Gradient norm", "cost_gap": "Cost above the lowest found"}
_FAILURE = {"marker": "x", "markersize": 6, "markeredgewidth": 1.3, "linestyle": "none"}


class _Curves(NamedTuple):
    """One row for each member that has a history. Each row holds its last value from `last` on."""

    x: np.ndarray
    y: np.ndarray
    last: np.ndarray
    failed: np.ndarray


def plot_convergence(
    results: Result | Mapping[Any, Result],
    ax: "Axes | None" = None,
    *,
    x: str = "iterations",
    y: str = "grad_norm",
    minimum: Array | None = None,
) -> "Axes":
    """Plot histories, in one colour for each result, and return the axes.

    Up to 10 members get a line each. More get their median and a band from the 10th to the 90th
    percentile, in which a member that has stopped keeps its last value, and a dotted line for the
    worst of those still running. A cross marks where a member stopped without converging, and the
    legend counts those.

    Args:
        results: a result with its history, or a mapping from labels to such results.
        ax: where to draw. By default, a new figure.
        x: "iterations", "evaluations" (of all callbacks) or "time". Members share the clock, so
            the batch's time without compiling is spread over the iterations by their evaluations.
        y: "grad_norm", or "cost_gap" for the cost above `minimum`.
        minimum: one cost for each member, or one for all. By default, the lowest that any of the
            results reached for that member.

    Example:
        >>> ax = ro.plot_convergence(ro.minimize(ro.Problem(ro.Sphere(2), lambda x: x[0])))
    """
    from matplotlib import lines, pyplot, ticker

    check_choice("x", x, _X_LABELS)
    check_choice("y", y, _Y_LABELS)
    labelled = dict(results) if isinstance(results, Mapping) else {None: results}
    tables = [_table(result, "cost" if y == "cost_gap" else y) for result in labelled.values()]
    if y == "cost_gap":
        tables = _gaps(tables, minimum)
    curves = [_curves(result, table, x) for result, table in zip(labelled.values(), tables)]
    if ax is None:
        ax = pyplot.subplots(layout="constrained")[1]
    entries = [(_draw(ax, one), _label(*item)) for one, item in zip(curves, labelled.items())]
    ax.set(
        xlabel=_X_LABELS[x], ylabel=_Y_LABELS[y] if minimum is None else "Cost above the minimum"
    )
    if any((one.y > 0).any() for one in curves):
        ax.set_yscale("log")
    if x != "time":
        ax.xaxis.set_major_locator(
            ticker.MaxNLocator(integer=True, nbins="auto", steps=[1, 2, 5, 10])
        )
    _quieten(ax)

    def key(**style: Any) -> Any:
        return lines.Line2D([], [], color="0.4", **style)

    if any(len(one.y) > _MOST_LINES for one in curves):
        entries.append(
            (key(linewidth=7, alpha=0.25, solid_capstyle="butt"), "10% to 90% of members")
        )
        entries.append((key(linestyle=":", linewidth=1), "worst still running"))
    if any(one.failed.any() for one in curves):
        entries.append((key(**_FAILURE), "stopped unconverged"))
    if len(entries) > 1 or isinstance(results, Mapping) or not results.converged.all():
        legend = ax.legend([line for line, _ in entries], [""] * len(entries), fontsize="small")
        for text, (_, label) in zip(legend.get_texts(), entries):
            text.set(text=label, parse_math=False, usetex=False)  # a label is text, not markup
    return ax


def plot_taylor_errors(
    steps: np.ndarray, errors: np.ndarray, ok: np.ndarray, order: int, ax: "Axes | None"
) -> "Axes":
    """A line for each of the first few right and wrong members, and one of the right slope."""
    from matplotlib import pyplot

    if ax is None:
        ax = pyplot.subplots(layout="constrained")[1]
    errors = np.where(errors > 0, errors, np.nan)
    for chosen, word, colour in ((ok, "right", "C0"), (~ok, "wrong", "C3")):
        for i, row in enumerate(errors[chosen][:_MOST_LINES]):
            label = None if i else f"{word} ({chosen.sum()} of {len(ok)})"
            ax.plot(steps, row, color=colour, linewidth=1.1, label=label)
    sizes = errors[np.isfinite(errors)]
    top, bottom = (sizes.max(), sizes.min()) if sizes.size else (1.0, 1e-16)
    guide = top * (steps / steps[0]) ** (order + 1)
    shown = guide >= 0.1 * bottom
    ax.plot(steps[shown], guide[shown], color="0.4", linestyle="--", label=f"slope {order + 1}")
    ax.set(xscale="log", yscale="log", xlabel="Step", ylabel=f"Error of the model of order {order}")
    ax.legend(fontsize="small")
    _quieten(ax)
    return ax


def _quieten(ax: "Axes") -> None:
    ax.grid(alpha=0.25, linewidth=0.6)
    ax.spines[["top", "right"]].set_visible(False)


def _label(label: Any, result: Result) -> str:
    statuses = np.ravel(to_host(result.status))
    failed = np.count_nonzero(statuses != Status.CONVERGED)
    name = (
        str(label) if label is not None else "median" if len(statuses) > _MOST_LINES else "members"
    )
    return f"{name} ({failed} of {len(statuses)} unconverged)" if failed else name


def _table(result: Result, name: str) -> np.ndarray:
    if not isinstance(result, Result):
        raise TypeError(f"results holds a {type(result).__name__}; expected a Result")
    if result.history is None:
        raise ValueError("the result has no history; expected one from minimize(..., history=True)")
    return np.atleast_2d(to_host(getattr(result.history, name)))


def _gaps(costs: list[np.ndarray], minimum: Array | None) -> list[np.ndarray]:
    """A gap within the rounding of the cost is drawn at the size of that rounding."""
    counts = {len(table) for table in costs}
    if minimum is None:
        if len(counts) > 1:
            raise ValueError(
                f"the results have {sorted(counts)} members; expected the same problems"
            )
        minimum = np.fmin.reduce([np.fmin.reduce(table, axis=1) for table in costs])
    minimum = np.asarray(to_host(minimum), float)
    if minimum.ndim and counts != {minimum.size}:
        raise ValueError(f"minimum has shape {minimum.shape}; expected one number for each member")
    lowest, gaps = minimum.reshape(-1, 1), []
    for table in costs:
        eps = np.finfo(table.dtype).eps
        rounding = eps * np.maximum(abs(lowest), eps * abs(table[:, :1]))
        gaps.append(np.maximum(table - lowest, rounding))
    return gaps


def _curves(result: Result, table: np.ndarray, x: str) -> _Curves:
    counts = _table(result, "evaluations").astype(float)
    shown = np.isfinite(table[:, 0])
    last = np.isfinite(table[shown]).sum(axis=1) - 1
    columns = np.minimum(np.arange(table.shape[1]), last[:, None])
    values, counts = (np.take_along_axis(a[shown], columns, axis=1) for a in (table, counts))
    places = columns if x == "iterations" else counts
    if x == "time" and shown.any():
        work = counts.sum(axis=0)
        places = ((result.time - result.compile_time) * work / work[-1])[columns]
    return _Curves(places, values, last, ~np.ravel(to_host(result.converged))[shown])


def _draw(ax: "Axes", curves: _Curves) -> Any:
    """Draw one result, and return the line that stands for it in the legend."""
    (line,) = ax.plot([], [])
    colour, (x, y, last, failed) = line.get_color(), curves
    if len(y) <= _MOST_LINES:
        for xs, ys, end in zip(x, y, last):
            ax.plot(
                xs[: end + 1],
                ys[: end + 1],
                color=colour,
                linewidth=1.1,
                marker="o",
                markersize=2.5,
                markevery=[-1],
            )
    else:
        grid = np.unique(x)
        grid = grid[np.unique(np.linspace(0, len(grid) - 1, _BAND_POINTS).round().astype(int))]
        held = np.array(
            [ys[np.maximum(np.searchsorted(xs, grid, "right") - 1, 0)] for xs, ys in zip(x, y)]
        )
        low, median, high = np.percentile(held, [10, 50, 90], axis=0)
        half, bulk = (grid <= np.percentile(x[:, -1], q, method="higher") for q in (50, 90))
        ax.fill_between(grid[bulk], low[bulk], high[bulk], color=colour, alpha=0.16, linewidth=0)
        worst = np.where(grid <= x[:, -1:], held, -np.inf).max(axis=0)
        ax.plot(grid, worst, color=colour, linestyle=":", linewidth=1)
        line.set_data(grid[half], median[half])
    if failed.any():
        ax.plot(x[failed, -1], y[failed, -1], color=colour, **_FAILURE)  # type: ignore[arg-type]
    return line
