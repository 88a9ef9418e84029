"""The solves of the sweep. A builder's peer is the closed form or the classical iteration."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import peers
from contest import DISTINCT_MEMBERS, Row
from map_peers import Formulas, h, total
from solvers import GPU_TOLERANCES, SOLVERS
from workloads import Workload

import riemopt as ro
from riemopt.problems import (
    completion,
    diagonalization,
    maxcut,
    means,
    procrustes,
    shapes,
    subspace,
    synchronization,
)


@dataclasses.dataclass(frozen=True)
class SolverRow(Row):
    workload: Workload

    most_entries_on_cpu = 0

    @property
    def _gtol(self) -> float:
        return GPU_TOLERANCES[np.finfo(self.dtype).dtype.name]

    def cells(self) -> tuple[str, ...]:
        return str(self.workload._replace(members=self.members)), self.dtype, self.method

    def arguments(self) -> list[np.ndarray]:
        return list(self.workload._replace(members=min(self.members, DISTINCT_MEMBERS)).arrays())

    def function(self, device: str) -> Callable[..., Any]:
        def solve(x0: Any, *data: Any) -> Any:
            problem, solver = self.workload.problem(*data), SOLVERS[self.method]
            with ro.compiling(device == "cuda"):  # as the peer is, whatever the batch
                return ro.minimize(problem, x0, solver, gtol=self._gtol, progress=False).x

        return solve

    def peer(self, formulas: Formulas) -> Callable[..., Any] | None:
        if formulas.xp is np:
            return peers.pymanopt_solver(self.workload, True, self._gtol)
        is_jax = formulas.xp.__name__ == "jax.numpy"
        return peers.jax_solver(self.workload, "newton-schulz", self._gtol) if is_jax else None

    def reference(self) -> Callable[..., Any]:
        return lambda x0, *data: ro.minimize(self.workload.problem(*data), x0, gtol=1e-11).x

    def comparable(self, *answer: np.ndarray) -> np.ndarray:
        return answer[0] @ h(answer[0]) if self.workload.kind == "subspace" else answer[0]


class Builder(NamedTuple):
    shapes: list[tuple[int, ...]]
    """Of the Gaussian arrays that `make` takes, for one member."""
    make: Callable[..., list[np.ndarray]]
    build: Callable[..., ro.Problem]
    peer: Callable[..., Any] | None
    """`peer(formulas, *arrays)` is the least cost."""
    many: int = 100_000


def _fitted(f: Formulas, a: Any, b: Any) -> Any:
    return total((f.mm(a, f.polar(f.mm(h(a), b))) - b) ** 2)


def _aligned(f: Formulas, p: Any, q: Any) -> Any:
    p, q = (a - a.mean(-2)[..., None, :] for a in (p, q))
    return total((f.mm(p, f.nearest_rotation(f.mm(h(p), q))) - q) ** 2) / p.shape[-2]


def _weighted(f: Formulas, a: Any, b: Any) -> Any:
    """The generalized power method."""
    g, c = f.mm(h(a), a), f.mm(h(a), b)
    x, top = f.polar(c), abs(g).sum(-1).mean(-1)[..., None, None]
    for _ in range(8):
        x = f.polar(top * x - f.mm(g, x) + c)
    return total((f.mm(a, x) - b) ** 2)


def _gower(f: Formulas, a: Any) -> Any:
    a = a - a.mean(-2)[..., None, :]
    mean = a[:, :1]
    for _ in range(3):
        turned = f.mm(a, f.nearest_rotation(f.mm(h(a), mean)))
        mean = turned.mean(1)[:, None]
    return total((turned - mean) ** 2).sum(-1)


def _dominant(f: Formulas, a: Any) -> Any:
    x = f.xp.linalg.eigh(a)[1][..., -3:]
    return -total(x * f.mm(a, x))


def _reweighted(f: Formulas, p: Any) -> Any:
    lengths = (p * p).sum(-1) ** 0.5
    width, sizes = 1e-3 * lengths.mean(-1)[:, None], lengths**2
    for _ in range(12):
        x = f.xp.linalg.eigh(f.mm(h(p), p / sizes[..., None]))[1][..., -2:]
        sizes = (((p - f.mm(f.mm(p, x), h(x))) ** 2).sum(-1) + width**2) ** 0.5
    return (sizes - width).sum(-1)


def _karcher(f: Formulas, points: Any) -> Any:
    x = points.mean(1)[:, None]
    for _ in range(4):
        root, inverse = f.of(x, lambda w: w**0.5, lambda w: w**-0.5)
        (logs,) = f.of(f.mm(f.mm(inverse, points), inverse), f.xp.log)
        x = f.mm(f.mm(root, f.of(logs.mean(1)[:, None], f.xp.exp)[0]), root)
    return total(logs**2).mean(-1)


def _symmetric(a: np.ndarray) -> list[np.ndarray]:
    return [a + h(a)]


_RING = np.array([(i, (i + step) % 9) for i in range(9) for step in (1, 2)])

BUILDERS = {
    "procrustes.orthogonal": Builder(
        [(13, 5), (13, 5)], lambda a, b: [a, a + b], procrustes.orthogonal, _fitted
    ),
    "procrustes.weighted": Builder(
        [(61, 7), (61, 3)], lambda a, b: [a, a[..., :3] + b], procrustes.weighted, _weighted
    ),
    "procrustes.generalized": Builder(
        [(1, 11, 3), (5, 11, 3)], lambda a, b: [a + 0.1 * b], procrustes.generalized, _gower, 10_000
    ),
    "shapes.alignment": Builder(
        [(23, 3), (23, 3)], lambda p, q: [p, p + q], shapes.alignment, _aligned
    ),
    "subspace.dominant": Builder(
        [(11, 11)], _symmetric, lambda a: subspace.dominant(a, 3), _dominant
    ),
    "subspace.robust": Builder(
        [(29, 5)],
        lambda p: [p * [3, 2, 0.2, 0.2, 0.2]],
        lambda p: subspace.robust(p, 2),
        _reweighted,
        10_000,
    ),
    "means.karcher": Builder(
        [(6, 25, 5)],
        lambda a: [h(a) @ a / 25],
        lambda points: means.karcher(ro.PositiveDefinite(5), points),
        _karcher,
        10_000,
    ),
    "diagonalization.joint": Builder(
        [(4, 5, 5), (4, 5, 1)],
        lambda a, d: _symmetric(0.03 * a + d * np.eye(5)),
        diagonalization.joint,
        None,
        10_000,
    ),
    "maxcut.relaxation": Builder([(13, 13)], _symmetric, maxcut.relaxation, None, 10_000),
    "completion.low_rank": Builder(
        [(17, 2), (2, 13), (17, 13), (17, 13)],
        lambda u, v, noise, gone: [np.where(gone > 0.7, np.nan, u @ v + 0.1 * noise)],
        lambda a: completion.low_rank(a, 2),
        None,
        1000,
    ),
    "synchronization.rotations": Builder(
        [(len(_RING), 3, 3)],
        lambda a: [ro.SpecialOrthogonal(3).nearest_point(np.eye(3) + 0.1 * a)],
        lambda relative: synchronization.rotations(_RING, relative),
        None,
        300,
    ),
}


@dataclasses.dataclass(frozen=True)
class BuilderRow(Row):
    most_entries_on_cpu = 2**17
    is_tiny = True

    def cells(self) -> tuple[str, ...]:
        return f"{self.members} members", self.dtype, self.method

    def arguments(self) -> list[np.ndarray]:
        rng, builder = np.random.default_rng(0), BUILDERS[self.method]
        count = min(self.members, DISTINCT_MEMBERS)
        return builder.make(*(rng.standard_normal((count, *shape)) for shape in builder.shapes))

    def function(self, device: str) -> Callable[..., Any]:
        def solve(*arrays: Any) -> Any:
            with ro.compiling(device == "cuda"):
                return ro.minimize(BUILDERS[self.method].build(*arrays), rng=0, progress=False).cost

        return solve

    def peer(self, formulas: Formulas) -> Callable[..., Any] | None:
        peer = BUILDERS[self.method].peer
        return peer and (lambda *arrays: peer(formulas, *arrays))

    def reference(self) -> Callable[..., Any]:
        return self.function("cpu")
