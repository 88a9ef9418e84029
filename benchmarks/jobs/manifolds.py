"""Calls of the maps of the other manifolds."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

import riemopt as ro
from riemopt._core.trees import leaves, rebuilt

from ..peers.frames import Formulas
from ..peers.manifolds import FORMULAS, geoopt_map
from .call import Call

_GEODESIC = ("exp", "log", "dist")


@dataclasses.dataclass(frozen=True)
class ManifoldMap(Call):
    label: str
    manifold: Any

    def cells(self) -> tuple[str, ...]:
        return f"{self.label} x {self.members}", self.dtype, self.method

    @property
    def groups(self) -> list[str]:
        return [self.cells()[0], "all of " + self.family]

    @property
    def family(self) -> str:
        return self.label.partition(" ")[0]

    @property
    def is_tiny(self) -> bool:
        return self.label.startswith(("SE", "Power"))

    def _trees(self, count: int) -> list[Any]:
        m, rng = self.manifold, np.random.default_rng(0)
        x, y = (m.random_point(count, rng=rng) for _ in range(2))
        v, w = (m.random_tangent(x, rng=rng) for _ in range(2))
        step = (0.02 if self.label.startswith("Simplex") else 0.5) * v
        given = {"log": [x, y], "dist": [x, y], "parallel_transport": [x, step, w]}
        return given.get(self.method, [x, step])

    def arguments(self) -> list[np.ndarray]:
        return leaves(tuple(self._trees(self.distinct)))

    def function(self, device: str) -> Callable[..., Any]:
        """Of a tuple it gives the second part, which on fixed rank is the one that is unique."""
        method, like = getattr(self.manifold, self.method), tuple(self._trees(1))
        if not isinstance(like[0], tuple):
            return method
        return lambda *arrays: method(*rebuilt(like, arrays))[1]

    def peer(self, formulas: Formulas) -> Callable[..., Any] | None:
        return FORMULAS[self.family](formulas).get(self.method)

    def torch_peers(self) -> dict[str, Any]:
        return {"geoopt": geoopt_map(self.family, self.method, self.dtype)}


def manifold_maps() -> list[ManifoldMap]:
    b = np.eye(64) + np.ones((64, 64)) / 64
    carried = (*_GEODESIC, "parallel_transport")
    spaces = [
        *((f"Affine {n}", ro.PositiveDefinite(n), 2048, _GEODESIC) for n in (16, 32)),
        ("Affine 3", ro.PositiveDefinite(3), 2**15, _GEODESIC),
        ("LogEuclidean 16", ro.PositiveDefinite(16, "log-euclidean"), 2048, _GEODESIC),
        ("Bures 16", ro.PositiveDefinite(16, "bures"), 2048, _GEODESIC),
        ("UnitDeterminant 16", ro.SpecialPositiveDefinite(16), 2048, ("exp",)),
        *(
            (f"{name} {n}", family(n), members, carried)
            for name, family in (("Ball", ro.PoincareBall), ("Hyperboloid", ro.Hyperboloid))
            for n, members in ((2, 2**20), (64, 2**16))
        ),
        ("Oblique 32 x 16", ro.Oblique(32, 16), 2**14, _GEODESIC),
        ("Circle 100", ro.ComplexCircle(100), 2**16, ("exp", "dist")),
        ("SubspaceSphere 64", ro.SubspaceSphere(b[:, :8]), 2**16, ("project",)),
        ("Positive 100", ro.Positive(100), 2**16, ("exp", "dist")),
        ("Simplex 100", ro.Simplex(100), 2**16, ("retract", "dist")),
        ("Symmetric 32", ro.Symmetric(32), 2**14, ("project",)),
        ("Skew 32", ro.SkewSymmetric(32), 2**14, ("project",)),
        ("Semidefinite 64 x 8", ro.PositiveSemidefinite(64, 8), 2048, ("project", "log")),
        ("Elliptope 64 x 8", ro.Elliptope(64, 8), 2048, ("project",)),
        ("Generalized Stiefel 64 x 8", ro.GeneralizedStiefel(b, 8), 2048, ("retract",)),
        ("Generalized Grassmann 64 x 8", ro.GeneralizedGrassmann(b, 8), 2048, ("retract",)),
        ("FixedRank 64 x 48 x 4", ro.FixedRank(64, 48, 4), 2048, ("retract",)),
        ("SE 3", ro.SpecialEuclidean(3), 2**20, ("exp",)),
        ("Power 20 of SO(3)", ro.Power(ro.SpecialOrthogonal(3), 20), 2**15, ("exp",)),
    ]
    return [
        ManifoldMap(method, members, dtype, label, m)
        for label, m, members, methods in spaces
        for dtype in (("float32", "float64") if m.field == "real" else ("complex64", "complex128"))
        for method in methods
    ]
