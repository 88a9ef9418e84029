"""Convergence plots."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import to_host
from .result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LINES = 10


def plot_convergence(results: Result | Mapping[Any, Result], ax: "Axes | None" = None) -> "Axes":
    """Plot gradient norms against iterations, in one colour for each result, and return the axes.

    Up to 10 members get a line each. More get their median and a band from the 10th to the 90th
    percentile, in which a member that has stopped keeps its last value, and a dotted line for the
    largest norm among those still running.

    Args:
        results: a result with its history, or a mapping from labels to such results.
        ax: where to draw. By default, a new figure.
    """
    from matplotlib import pyplot, ticker

    labelled = results if isinstance(results, Mapping) else {None: results}
    norms = {label: _norms(result) for label, result in labelled.items()}
    if ax is None:
        ax = pyplot.subplots(layout="constrained")[1]
    handles = [_draw(ax, values) for values in norms.values()]
    ax.set(xlabel="Iteration", ylabel="Gradient norm")
    if any((values > 0).any() for values in norms.values()):
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.grid(alpha=0.25)
    key = "median, 10% to 90%, and worst (dotted)"
    title = key if any(len(values) > _MOST_LINES for values in norms.values()) else None
    labels = [f"{len(v)} member(s)" if label is None else str(label) for label, v in norms.items()]
    if title or isinstance(results, Mapping):
        legend = ax.legend(handles, [""] * len(handles), title=title, title_fontsize="small")
        for text, label in zip(legend.get_texts(), labels):
            text.set(text=label, parse_math=False, usetex=False)  # a label is text, not markup
    return ax


def _norms(result: Result) -> np.ndarray:
    """The histories of the members that have one, as rows."""
    if not isinstance(result, Result):
        raise TypeError(f"results holds a {type(result).__name__}; expected a Result")
    if result.history is None:
        raise ValueError("the result has no history; expected one from minimize(..., history=True)")
    norms = np.atleast_2d(to_host(result.history.grad_norm)).astype(float)
    return norms[np.isfinite(norms[:, 0])]


def _draw(ax: "Axes", norms: np.ndarray) -> Any:
    """Draw one result, and return the line that stands for it in the legend."""
    (line,) = ax.plot([], [])
    colour, iterations = line.get_color(), np.arange(norms.shape[1])
    last = np.isfinite(norms).sum(axis=1) - 1
    if len(norms) <= _MOST_LINES:
        for row, end in zip(norms, last):
            ax.plot(iterations, row, color=colour, marker="o", markersize=3, markevery=[end])
        return line
    held = np.take_along_axis(norms, np.minimum(iterations, last[:, None]), axis=1)
    low, median, high = np.percentile(held, [10, 50, 90], axis=0)
    bulk = iterations <= np.percentile(last, 90, method="higher")
    ax.fill_between(iterations[bulk], low[bulk], high[bulk], color=colour, alpha=0.25, linewidth=0)
    ax.plot(iterations, np.fmax.reduce(norms), color=colour, linestyle=":", linewidth=1)
    half = iterations <= np.percentile(last, 50, method="higher")
    line.set_data(iterations[half], median[half])
    return line
