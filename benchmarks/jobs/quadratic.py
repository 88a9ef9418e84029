"""Batches of quadratic costs with hand-written derivatives, for riemopt and its peers alike.

Each has the cost ⟨x, a x⟩ / 2 + ⟨b, x⟩: a spiked covariance on Grassmann, with no b, or a noisy
weighted Procrustes fit on Stiefel.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import riemopt as ro

from ..peers.frames import h

SOLVERS = {
    "CG": ro.ConjugateGradient(),
    "TR": ro.TrustRegion(),
    "GD": ro.GradientDescent(),
    "L-BFGS": ro.LBFGS(),
}
GPU_TOLERANCES = {"float32": 1e-4, "float64": 1e-8}


class Quadratic(NamedTuple):
    kind: str
    """"subspace" or "procrustes"."""
    members: int
    n: int
    k: int
    hard: bool = False
    """Whether member 0's design matrix has condition 100."""
    condition: float | None = None
    """If set, that of every member's a, or for a subspace about that of the Hessian."""
    field: str = "real"

    def __str__(self) -> str:
        return (
            f"{self.kind} {self.members} x {self.n} x {self.k}"
            + " (one hard)" * self.hard
            + f", condition {self.condition}" * bool(self.condition)
        )

    def arrays(self, seed: int = 0) -> tuple[np.ndarray, ...]:
        """The start, a and perhaps b."""
        rng, (kind, members, n, k, hard, condition, field) = np.random.default_rng(seed), self
        start, truth = _frames(rng, members, n, k), _frames(rng, members, n, k)
        z = rng.standard_normal((members, 4 * n, n)) / np.sqrt(4 * n)
        if field == "complex":  # the real problem, with a phase on each coordinate
            phases = np.exp(2j * np.pi * rng.random((members, n, 1)))
            start, a, *b = self._replace(field="real").arrays(seed)
            return (
                np.exp(2j * truth[..., :1]) * start,
                phases * a * h(phases),
                *(phases * c for c in b),
            )
        if condition and kind == "subspace":
            q, spread = _frames(rng, members, n, n), np.geomspace(1 / condition, 1, n) / 2
            values = np.concatenate(
                [-spread[:: n // k][:k], spread[np.linspace(0, n - 1, n - k, dtype=int)]]
            )
            return start, q * values @ q.mT
        if condition:
            z = _frames(rng, members, 4 * n, n) * np.geomspace(1, condition**-0.5, n)
        if kind == "subspace":
            return start, -(z.mT @ z + truth @ truth.mT)
        if hard:
            z[0] = _frames(rng, 1, 4 * n, n)[0] * np.geomspace(1, 0.01, n)
        noise = 0.05 * rng.standard_normal((members, 4 * n, k)) / np.sqrt(4 * n)
        return start, z.mT @ z, -z.mT @ (z @ truth + noise)

    def problem(self, *data: Any, batched: bool = False) -> ro.Problem:
        axis = (1, 2) if batched else None
        if self.kind == "subspace":
            return ro.Problem(
                ro.Grassmann(self.n, self.k, self.field),
                lambda x, a: 0.5 * (x.conj() * (a @ x)).sum(axis).real,
                lambda x, a: a @ x,
                lambda x, v, a: a @ v,
                data=data,
                batched=batched,
            )
        return ro.Problem(
            ro.Stiefel(self.n, self.k, self.field),
            lambda x, a, b: (x.conj() * (0.5 * (a @ x) + b)).sum(axis).real,
            lambda x, a, b: a @ x + b,
            lambda x, v, a, b: a @ v,
            data=data,
            batched=batched,
        )

    def tangent(self, x: Any, v: Any) -> Any:
        s = h(x) @ v
        return v - x @ (s if self.kind == "subspace" else 0.5 * (s + h(s)))

    def gradient_norms(self, x: np.ndarray, data: Sequence[np.ndarray]) -> np.ndarray:
        """Each member's, in float64. It is inf where x is not orthonormal."""
        slack, x = 1000 * np.finfo(x.dtype).eps, x.astype(float)
        norms = np.linalg.norm(self.tangent(x, sum(data[1:], data[0] @ x)), axis=(1, 2))
        defects = np.linalg.norm(x.mT @ x - np.eye(self.k), axis=(1, 2))
        return np.where(defects < slack, norms, np.inf)


def solved_share(gradient_norms: np.ndarray, gtol: float) -> float:
    """Rounding x and the data to float32 moves the gradient, so 1.5 times `gtol` passes."""
    return float(np.mean(gradient_norms < 1.5 * gtol))


def as_rotations(q: np.ndarray) -> np.ndarray:
    """Flips a column of each real square frame that is a reflection, in place."""
    if q.shape[-2] == q.shape[-1] and q.dtype.kind == "f":
        q[np.linalg.det(q) < 0, :, 0] *= -1
    return q


def _frames(rng: np.random.Generator, members: int, n: int, k: int) -> np.ndarray:
    return as_rotations(np.linalg.qr(rng.standard_normal((members, n, k)))[0])
