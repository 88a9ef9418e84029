"""Calls of the maps of frames, subspaces and groups."""

import dataclasses
from typing import Any

import numpy as np

import riemopt as ro

from .call import Call

_SIZES = [
    (2048, 32, 16),
    (2048, 64, 32),
    (2048, 7, 3),
    (2048, 33, 17),
    (2048, 128, 64),
    (2048, 1000, 20),
    (1, 32, 16),
]
GEODESIC = ("project", "retract", "inverse_retract", "exp", "log", "dist", "parallel_transport")
OTHER = (
    "random_point",
    "random_tangent",
    "contains",
    "nearest_point",
    "inner",
    "norm",
    "transport",
)


@dataclasses.dataclass(frozen=True)
class FrameMap(Call):
    manifold: Any

    def cells(self) -> tuple[str, ...]:
        m = self.manifold
        method = f"{m.retraction} {self.method}" if "retract" in self.method else self.method
        return (
            f"{type(m).__name__} {self.members} x {m.shape[0]} x {m.shape[1]}",
            self.dtype,
            method,
        )

    @property
    def groups(self) -> list[str]:
        return [self.cells()[0], self.kind, *["headline rows"] * self.is_headline]

    @property
    def kind(self) -> str:
        """Whether a peer's formula needs an SVD or `eigh`, apart from single members."""
        method = self.cells()[2]
        spectral = method in ("nearest_point", "polar retract", "qr retract", *GEODESIC[3:])
        return "one member" if self.members == 1 else "spectral maps" if spectral else "other maps"

    @property
    def is_headline(self) -> bool:
        """Real retract, exp and log on Grassmann (32, 16) and (64, 32), and log on SO(32)."""
        m = self.manifold
        maps = {ro.Grassmann: ("retract", "exp", "log"), ro.SpecialOrthogonal: ("log",)}
        mid_size = m.shape in ((32, 16), (64, 32), (32, 32)) and self.members > 1
        return mid_size and m.field == "real" and self.method in maps.get(type(m), ())

    def arguments(self) -> list[np.ndarray]:
        """For the distinct members, in double precision. Steps have spectral norm 1 to 3."""
        m, rng, count = self.manifold, np.random.default_rng(0), self.distinct
        x, far = m.random_point((2, count), rng=rng)
        a = ro.Euclidean(*m.shape, field=m.field).random_point((2, count), rng=rng)
        a /= np.sqrt(m.n * (2 if m.field == "complex" else 1))
        v, w = m.project(x, a) * (2 if m.shape[0] == m.shape[1] else 1)
        if self.method == "inverse_retract":
            return [x, m.retract(x, v)]
        if self.method in ("log", "dist"):  # Stiefel's log is local
            return [x, m.exp(x, v) if isinstance(m, ro.Stiefel) else far]
        return {
            "random_point": [],
            "random_tangent": [x],
            "contains": [x],
            "nearest_point": [a[0]],
            "project": [x, a[0]],
            "transport": [x, far, w],
            "inner": [x, v, w],
            "parallel_transport": [x, v, w],
        }.get(self.method, [x, v])

    @property
    def is_tiny(self) -> bool:
        return self.manifold.n <= 8

    def peer(self, formulas: Any) -> Any:
        return formulas.formula(self.manifold, self.method)

    def reference(self) -> Any:
        if self.method.startswith("random"):
            return None
        return self.function("cpu") if self.cells()[2] == "qr retract" else super().reference()

    def function(self, device: str) -> Any:
        if self.method == "random_point":
            return lambda: self.manifold.random_point(self.members, dtype=self.dtype, device=device)
        return getattr(self.manifold, self.method)


def frame_maps() -> list[Call]:
    """Grassmann has the same formulas as Stiefel for the maps that it leaves out."""
    spaces = [
        (family(n, k, field), members)
        for members, n, k in _SIZES
        for family in (ro.Grassmann, ro.Stiefel)
        for field in ("real", "complex")
    ]
    spaces += [
        (ro.SpecialOrthogonal(32), 2048),
        (ro.Unitary(32), 2048),
        (ro.SpecialOrthogonal(3), 2**20),
    ]
    maps = []
    for m, members in spaces:
        calls = [(m, method) for method in GEODESIC]
        if not isinstance(m, ro.Grassmann):
            others = [dataclasses.replace(m, retraction=name) for name in ("qr", "cayley")]
            calls += [(other, name) for other in others for name in ("retract", "inverse_retract")]
            calls += [(m, method) for method in OTHER]
        dtypes = ("float32", "float64") if m.field == "real" else ("complex64", "complex128")
        maps += [FrameMap(name, members, dtype, m) for dtype in dtypes for m, name in calls]
    return maps
