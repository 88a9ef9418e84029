"""Times one large problem at a time, builder included, and checks each answer in the same run.

python benchmarks/problems.py cpu   one thread, beside Pymanopt's trust region
python benchmarks/problems.py gpu   beside riemopt on one CPU thread
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits
from timing import print_header, print_row, processor

import riemopt as ro
from riemopt.arrays import to_device, to_host
from riemopt.problems import maxcut, subspace, synchronization

_rng = np.random.default_rng(0)


def symmetric_graph(nodes: int, edges: np.ndarray, weights: Any) -> Any:
    edges = np.unique(np.sort(edges[edges[:, 0] != edges[:, 1]]), axis=0)
    values = np.resize(weights, len(edges)).astype(float)
    half = scipy.sparse.csr_array((values, tuple(edges.T)), shape=(nodes, nodes))
    return half + half.T


def random_graph(nodes: int, edges: int) -> Any:
    return symmetric_graph(nodes, _rng.integers(nodes, size=(edges, 2)), 1)


def torus(rows: int, columns: int) -> Any:
    """A grid with weights of ±1, whose relaxation is ill-conditioned."""
    grid = np.arange(rows * columns).reshape(rows, columns)
    edges = [np.stack([grid, np.roll(grid, 1, axis)], -1).reshape(-1, 2) for axis in (0, 1)]
    return symmetric_graph(grid.size, np.vstack(edges), _rng.choice([-1, 1], 2 * grid.size))


def pose_graph(side: int, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """A spiral of side² poses, each tied to the next and to the one a turn later."""
    m, nodes = ro.SpecialOrthogonal(3), side * side
    edges = np.array([(i, i + step) for step in (1, side) for i in range(nodes - step)])
    truth = m.random_point(nodes, rng=_rng)
    exact = truth[edges[:, 0]].mT @ truth[edges[:, 1]]
    return edges, m.exp(exact, noise * m.random_tangent(exact, rng=_rng))


def best_of(runs: int, function: Callable[[], float]) -> tuple[float, float]:
    """The least time in seconds, and the cost."""
    times = []
    while len(times) < runs and sum(times) < 3:
        began = time.perf_counter()
        cost = function()
        times.append(time.perf_counter() - began)
    return min(times), cost


def solved(problem: ro.Problem, x0: Any, gtol: float) -> float:
    result = ro.minimize(problem, x0, gtol=gtol, progress=False)
    assert result.converged, result
    return float(result.cost)


def by_pymanopt(manifold: Any, callbacks: tuple, x0: np.ndarray, gtol: float) -> float:
    import pymanopt

    cost, egrad, ehess = map(pymanopt.function.numpy(manifold), callbacks)
    problem = pymanopt.Problem(manifold, cost, euclidean_gradient=egrad, euclidean_hessian=ehess)
    solver = pymanopt.optimizers.TrustRegions(verbosity=0, min_gradient_norm=gtol)
    result = solver.run(problem, initial_point=x0)
    assert result.gradient_norm <= gtol
    return result.cost


def cut_contest(a: Any, gtol: float) -> tuple[Callable, Callable]:
    """Both start from one random point."""
    import pymanopt

    x0 = maxcut.relaxation(a).manifold.random_point(rng=0)

    def peer() -> float:
        half, total = a / 2, a.sum() / 4
        callbacks = (
            lambda x: np.vdot(x.T, half @ x.T) / 2 - total,
            lambda x: (half @ x.T).T,
            lambda x, v: (half @ v.T).T,
        )
        return by_pymanopt(pymanopt.manifolds.Oblique(*x0.shape), callbacks, x0, gtol)

    return lambda: solved(maxcut.relaxation(a), x0, gtol), peer


def rotation_contest(edges: np.ndarray, relative: np.ndarray, gtol: float) -> tuple:
    """Both pay for the chordal start. The peer multiplies by the cost's sparse matrix."""
    import pymanopt

    def peer() -> float:
        graph = synchronization._Graph(edges, relative)
        q, x0 = 2 * graph.connection(relative).tocsr(), graph.chordal_start()

        def times(v: np.ndarray) -> np.ndarray:
            return (q @ v.mT.reshape(-1, 3)).reshape(v.shape).mT

        callbacks = (lambda x: np.vdot(x, times(x)) / 2, lambda x: times(x), lambda x, v: times(v))
        group = pymanopt.manifolds.SpecialOrthogonalGroup(3, k=len(x0), retraction="polar")
        return by_pymanopt(group, callbacks, x0, gtol)

    return lambda: solved(synchronization.rotations(edges, relative), None, gtol), peer


def print_contests(peer: str, contests: dict[str, tuple]) -> None:
    print_header("Problem", "s", "Cost", peer, "Its cost", "Ratio")
    for name, pair in contests.items():
        (mine, cost), (theirs, other) = (best_of(5, function) for function in pair)
        print_row(name, mine, f"{cost:.7g}", theirs, f"{other:.7g}", theirs / mine)


def device_contest(build: Callable, a: Any, gtol: float) -> tuple[Callable, Callable]:
    x0 = build(a).manifold.random_point(rng=0)
    sent, start = to_device((a, x0), 0)
    ro.minimize(build(sent), start, max_iterations=2)  # CuPy compiles its own kernels
    return lambda: solved(build(sent), start, gtol), lambda: solved(build(to_host(a)), x0, gtol)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=("cpu", "gpu"))
    what = parser.parse_args().what
    threadpool_limits(1)
    print(f"{processor()}, one thread; float64")
    if what == "cpu":
        contests = {
            "max-cut, 800 nodes, 19,000 random edges": cut_contest(random_graph(800, 19800), 1e-6),
            "max-cut, 800 nodes on a torus": cut_contest(torus(100, 8), 1e-3),
            "2,500 rotations": rotation_contest(*pose_graph(50, 0.06), 1e-6),
            "400 noisy rotations": rotation_contest(*pose_graph(20, 0.3), 1e-6),
        }
        return print_contests("Pymanopt, s", contests)
    nodes = 100_000
    graph = random_graph(nodes, 5 * nodes)
    spiked = graph + scipy.sparse.diags_array(np.where(np.arange(nodes) < 32, 20.0, 0))
    contests = {
        "max-cut, 100,000 nodes": device_contest(maxcut.relaxation, graph, 10.0),
        "Grassmann(100000, 32)": device_contest(lambda a: subspace.dominant(a, 32), spiked, 1e-6),
    }
    print_contests("One CPU thread, s", contests)


if __name__ == "__main__":
    main()
