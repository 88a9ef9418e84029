"""Calls of `minimize`, on the quadratic jobs and on the builders' problems."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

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

from ..peers import classical
from ..peers.frames import Formulas, h
from .call import Call
from .quadratic import GPU_TOLERANCES, SOLVERS, Quadratic


@dataclasses.dataclass(frozen=True)
class Solve(Call):
    job: Quadratic

    most_entries_on_cpu = 0

    @property
    def _gtol(self) -> float:
        return GPU_TOLERANCES[np.finfo(self.dtype).dtype.name]

    def cells(self) -> tuple[str, ...]:
        return str(self.job._replace(members=self.members)), self.dtype, self.method

    def arguments(self) -> list[np.ndarray]:
        return list(self.job._replace(members=self.distinct).arrays())

    def function(self, device: str) -> Callable[..., Any]:
        def solve(x0: Any, *data: Any) -> Any:
            problem, solver = self.job.problem(*data), SOLVERS[self.method]
            with ro.compiling(device == "cuda"):  # as the peer is, whatever the batch
                return ro.minimize(problem, x0, solver, gtol=self._gtol, progress=False).x

        return solve

    def peer(self, formulas: Formulas) -> Callable[..., Any] | None:
        if formulas.xp is np:
            from ..peers import pymanopt_solvers

            return pymanopt_solvers.quadratic_solver(self.job, True, self._gtol)
        if formulas.xp.__name__ == "jax.numpy":
            from ..peers import jax_solvers

            return jax_solvers.quadratic_solver(self.job, jax_solvers.newton_schulz, self._gtol)
        return None

    def reference(self) -> Callable[..., Any]:
        return lambda x0, *data: ro.minimize(self.job.problem(*data), x0, gtol=1e-11).x

    def comparable(self, *answer: np.ndarray) -> tuple[np.ndarray, ...]:
        return (answer[0] @ h(answer[0]),) if self.job.kind == "subspace" else answer


class Builder(NamedTuple):
    shapes: list[tuple[int, ...]]
    """Of the Gaussian arrays that `make` takes, for one member."""
    make: Callable[..., list[np.ndarray]]
    build: Callable[..., ro.Problem]
    peer: Callable[..., Any] | None
    """`peer(formulas, *arrays)` is the least cost."""
    many: int = 100_000


def _symmetric(a: np.ndarray) -> list[np.ndarray]:
    return [a + h(a)]


_RING = np.array([(i, (i + step) % 9) for i in range(9) for step in (1, 2)])

BUILDERS = {
    "procrustes.orthogonal": Builder(
        [(13, 5), (13, 5)],
        lambda a, b: [a, a + b],
        procrustes.orthogonal,
        classical.orthogonal_procrustes,
    ),
    "procrustes.weighted": Builder(
        [(61, 7), (61, 3)],
        lambda a, b: [a, a[..., :3] + b],
        procrustes.weighted,
        classical.weighted_procrustes,
    ),
    "procrustes.generalized": Builder(
        [(1, 11, 3), (5, 11, 3)],
        lambda a, b: [a + 0.1 * b],
        procrustes.generalized,
        classical.generalized_procrustes,
        10_000,
    ),
    "shapes.alignment": Builder(
        [(23, 3), (23, 3)], lambda p, q: [p, p + q], shapes.alignment, classical.alignment
    ),
    "subspace.dominant": Builder(
        [(11, 11)], _symmetric, lambda a: subspace.dominant(a, 3), classical.dominant_subspace
    ),
    "subspace.robust": Builder(
        [(29, 5)],
        lambda p: [p * [3, 2, 0.2, 0.2, 0.2]],
        lambda p: subspace.robust(p, 2),
        classical.robust_subspace,
        10_000,
    ),
    "means.karcher": Builder(
        [(6, 25, 5)],
        lambda a: [h(a) @ a / 25],
        lambda points: means.karcher(ro.PositiveDefinite(5), points),
        classical.karcher_mean,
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
class BuilderSolve(Call):
    most_entries_on_cpu = 2**17
    is_tiny = True

    def cells(self) -> tuple[str, ...]:
        return f"{self.members} members", self.dtype, self.method

    def arguments(self) -> list[np.ndarray]:
        rng, builder = np.random.default_rng(0), BUILDERS[self.method]
        return builder.make(
            *(rng.standard_normal((self.distinct, *shape)) for shape in builder.shapes)
        )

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
