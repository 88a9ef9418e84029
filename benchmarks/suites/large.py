"""One large problem at a time, in float64, with the builder's time included."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

import riemopt as ro
from riemopt._core.arrays import to_device
from riemopt.problems import maxcut, subspace, synchronization

from ..jobs.graphs import pose_graph, random_graph, torus
from ..options import Options
from ..tables import print_header, print_row

Solves = tuple[Callable[[], float], Callable[[], float]]
"""riemopt's and its peer's, each of which gives the cost."""


def _best_of_five(solve: Callable[[], float]) -> tuple[float, str]:
    """The least time in seconds, and the cost."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 3:
        began = time.perf_counter()
        cost = solve()
        times.append(time.perf_counter() - began)
    return min(times), f"{cost:.7g}"


def _solved(problem: ro.Problem, x0: Any, gtol: float) -> float:
    result = ro.minimize(problem, x0, gtol=gtol, progress=False)
    assert result.converged, result
    return float(result.cost)


def _pymanopt() -> Any:
    from ..peers import pymanopt_solvers

    return pymanopt_solvers


def _max_cut(a: Any, gtol: float) -> Solves:
    x0 = maxcut.relaxation(a).manifold.random_point(rng=0)
    return lambda: _solved(maxcut.relaxation(a), x0, gtol), lambda: _pymanopt().max_cut(a, x0, gtol)


def _rotations(graph: tuple, gtol: float) -> Solves:
    return (
        lambda: _solved(synchronization.rotations(*graph), None, gtol),
        lambda: _pymanopt().rotations(*graph, gtol),
    )


def _on_both_devices(build: Callable, a: Any, gtol: float) -> Solves:
    x0 = build(a).manifold.random_point(rng=0)
    sent, start = to_device((a, x0), 0)
    ro.minimize(build(sent), start, max_iterations=2)  # CuPy compiles its own kernels
    return lambda: _solved(build(sent), start, gtol), lambda: _solved(build(a), x0, gtol)


def _jobs(options: Options) -> dict[str, tuple]:
    """For each name, a function that gives the solves, and its arguments."""
    rng, size = np.random.default_rng(0), options.size
    if options.device == "cpu":
        return {
            "max-cut, 800 nodes, 19,000 random edges": (
                _max_cut,
                random_graph(rng, size(800), size(19800)),
                1e-6,
            ),
            "max-cut, 800 nodes on a torus": (_max_cut, torus(rng, size(100), 8), 1e-3),
            "2,500 rotations": (_rotations, pose_graph(rng, size(50), 0.06), 1e-6),
            "400 noisy rotations": (_rotations, pose_graph(rng, size(20), 0.3), 1e-6),
        }
    nodes = size(100_000)
    graph = random_graph(rng, nodes, 5 * nodes)
    spiked = graph + scipy.sparse.diags_array(np.where(np.arange(nodes) < 32, 20.0, 0))
    dominant = lambda a: subspace.dominant(a, 32)  # noqa: E731
    return {
        "max-cut, 100,000 nodes": (_on_both_devices, maxcut.relaxation, graph, 10.0),
        "Grassmann(100000, 32)": (_on_both_devices, dominant, spiked, 1e-6),
    }


def run(options: Options) -> None:
    """One large problem: on a CPU beside Pymanopt, and on a GPU beside riemopt on the CPU."""
    peer = "Pymanopt, s" if options.device == "cpu" else "One CPU thread, s"
    print_header("Problem", "s", "Cost", *[peer, "Its cost", "Ratio"] * options.peers)
    for name, (make, *arguments) in _jobs(options).items():
        if options.selects(name):
            mine, theirs = make(*arguments)
            cells = _best_of_five(mine)
            if options.peers:
                seconds, cost = _best_of_five(theirs)
                cells += (seconds, cost, seconds / cells[0])
            print_row(name, *cells)
