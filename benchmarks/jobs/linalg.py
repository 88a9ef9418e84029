"""Calls of `riemopt.linalg`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

import riemopt as ro

from ..peers.frames import Formulas, h
from ..peers.linalg import formula, rough_formulas
from .call import Call

_SIZES = [(2**20, 3, 3), *((2048, *s) for s in ((32, 16), (32, 32), (33, 33), (64, 32), (128, 64)))]
_FACTORIZATIONS = ("svd", "qr", "eigh")
ANY_SHAPE = ("svd", "qr", "polar", "pinv", "cond", "cov", "corrcoef")
SQUARE = ("eigh", "expm", "logm", "sqrtm", "logm definite", "sqrtm definite", "logm unitary")


@dataclasses.dataclass(frozen=True)
class LinalgCall(Call):
    m: int
    n: int

    def cells(self) -> tuple[str, ...]:
        return f"{self.members} x {self.m} x {self.n}", self.dtype, self.method

    @property
    def groups(self) -> list[str]:
        return [self.method]

    @property
    def most_entries_on_cpu(self) -> int:
        return 2**12 if self.method == "logm" else 2**19  # SciPy's takes a millisecond a member

    @property
    def peer_batches(self) -> list[int]:
        """Many peers loop over the members, and would take minutes for them all."""
        sizes = [self.members // 16**i for i in (3, 2, 1)]
        return [*(size for size in sizes if size >= (8 if self.m > 32 else 128)), self.members]

    def arguments(self) -> list[np.ndarray]:
        """Definite matrices have condition about 30. All are exact in the call's dtype."""
        field = "complex" if "complex" in self.dtype else "real"
        space = ro.Euclidean(self.m, self.n, field=field)
        g, other = space.random_point((2, self.distinct), rng=0) / np.sqrt(2 * self.m)
        if self.method == "eigh" or "definite" in self.method:
            g = h(g) @ g + h(other) @ other
            g = (g + h(g)) / 2
        elif self.method in ("logm", "sqrtm", "logm unitary"):
            g = scipy.linalg.expm(0.7 * (g - h(g)) if "unitary" in self.method else g)
        return [g.astype(self.dtype).astype(g.dtype)]

    def function(self, device: str) -> Callable[..., Any]:
        return getattr(ro.linalg, self.method.split()[0])

    def peer(self, formulas: Formulas) -> Callable[..., Any] | None:
        return formula(formulas.xp, self.method)

    def torch_peers(self) -> dict[str, Callable[..., Any]]:
        return rough_formulas(self.method) if self.m >= self.n else {}

    def comparable(self, *answer: np.ndarray) -> tuple[np.ndarray, ...]:
        """Factors are not unique: their product and the frame's Gram matrix are, and the values."""
        if self.method not in _FACTORIZATIONS:
            return answer
        if self.method == "qr":
            q, r = answer
            return q @ r, h(q) @ q
        u, values, vh = answer if self.method == "svd" else (*answer[::-1], h(answer[1]))
        return u * values[..., None, :] @ vh, h(u) @ u, values


def linalg_calls() -> list[Call]:
    return [
        LinalgCall(name, members, dtype, m, n)
        for members, m, n in _SIZES
        for dtype in ("float32", "float64", "complex64", "complex128")
        for name in ANY_SHAPE + SQUARE * (m == n)
    ]
