"""`check_manifold`: the laws that every manifold must obey."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, device_of, epsilon, to_host, working_on
from .manifolds import Manifold

_MEMBERS = 8


class Law(NamedTuple):
    statement: str
    error: float | None
    """The largest among the members, or None if the manifold lacks a map that the law needs."""
    tolerance: float

    @property
    def ok(self) -> bool:
        return self.error is None or self.error <= self.tolerance


@dataclasses.dataclass(frozen=True, repr=False)
class ManifoldReport:
    """True if every law holds. Printing it gives a line for each."""

    manifold: Manifold
    laws: tuple[Law, ...]

    @property
    def ok(self) -> bool:
        return all(law.ok for law in self.laws)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        failed = sum(not law.ok for law in self.laws)
        lines = [f"{self.manifold}: {f'{failed} law(s) fail' if failed else 'all laws hold'}"]
        for law in self.laws:
            verdict = "skipped" if law.error is None else "ok" if law.ok else "FAILS"
            figures = "" if law.error is None else f" ({law.error:.0e}, of {law.tolerance:.0e})"
            lines.append(f"  {verdict:8}{law.statement}{figures}")
        return "\n".join(lines)


class _Sample:
    """Random points x and unit tangents u and v there, and the ways to compare results."""

    def __init__(self, m: Manifold, rng: Any, dtype: Any, device: str) -> None:
        self.m, self.rng = m, np.random.default_rng(rng)
        self.x = m.random_point(_MEMBERS, rng=self.rng, dtype=dtype, device=device)
        self.u, self.v = (m.random_tangent(self.x, rng=self.rng) for _ in range(2))
        self.length = float(m.dim > 0)
        self.ambient = self.x + m.random_point(_MEMBERS, rng=self.rng, dtype=dtype, device=device)
        self.h = epsilon(self.x) ** (1 / 3)

    def velocity(self, curve: Callable[[float], Array], at: float = 0.0) -> Array:
        return (curve(at + self.h) - curve(at - self.h)) / (2 * self.h)

    def off(self, y: Array) -> Array:
        return ~self.m.contains(y)

    def normal(self, y: Array, w: Array) -> Array:
        return self.m.project(y, w) - w


_Errors = Callable[[Manifold, _Sample], list[Array]]
_LAWS: list[tuple[str, bool, _Errors]] = []


def _law(statement: str, differences: bool = False) -> Callable[[_Errors], None]:
    """Register a function that returns arrays which should be 0."""
    return lambda errors: _LAWS.append((statement, differences, errors))


@_law("random points are on the manifold, and are their own nearest points")
def _points(m: Manifold, s: _Sample) -> list[Array]:
    return [s.off(s.x), m.nearest_point(s.x) - s.x, s.off(m.nearest_point(s.x + 0.1 * s.ambient))]


@_law("project is linear, fixes tangent vectors and is orthogonal")
def _projection(m: Manifold, s: _Sample) -> list[Array]:
    w = m.project(s.x, s.ambient)
    linear = m.project(s.x, s.ambient - 2 * s.v) - (w - 2 * s.v)
    return [s.normal(s.x, w), s.normal(s.x, s.v), linear, m.inner(s.x, s.ambient - w, s.u)]


@_law("tangent vectors span dim dimensions")
def _dimension(m: Manifold, s: _Sample) -> list[Array]:
    if m.dim > 1000:
        raise NotImplementedError  # the rank would take too long
    x = np.broadcast_to(s.x[0], (m.dim + 10, *m.shape))
    rows = to_host(m.random_tangent(x, rng=s.rng)).reshape(len(x), -1)
    rank = np.linalg.matrix_rank(np.hstack([rows.real, rows.imag]), tol=s.h / (1 + m.dim) ** 0.5)
    return [np.array(rank - m.dim)]


@_law("inner is symmetric and bilinear, and norm is its root")
def _metric(m: Manifold, s: _Sample) -> list[Array]:
    uv = m.inner(s.x, s.u, s.v)
    bilinear = m.inner(s.x, 2 * s.v + s.u, s.u) - 2 * uv - s.length
    return [bilinear, m.norm(s.x, 3 * s.v) - 3 * s.length, m.inner(s.x, s.v, s.v) - s.length]


def _first_order(move: Callable[[Array, Array], Array], s: _Sample) -> list[Array]:
    return [move(s.x, 0 * s.v) - s.x, s.velocity(lambda t: move(s.x, t * s.v)) - s.v]


@_law("retract stays on the manifold, and leaves x with velocity v", differences=True)
def _retraction(m: Manifold, s: _Sample) -> list[Array]:
    return [*_first_order(m.retract, s), s.off(m.retract(s.x, 3 * s.v))]


@_law("inverse_retract undoes retract")
def _inverse_retraction(m: Manifold, s: _Sample) -> list[Array]:
    return [m.inverse_retract(s.x, m.retract(s.x, t * s.v)) - t * s.v for t in (0, 1e-3, 0.5)]


@_law("exp leaves x with velocity v, and is a geodesic", differences=True)
def _geodesic(m: Manifold, s: _Sample) -> list[Array]:
    middle, later = m.exp(s.x, 0.5 * s.v), s.velocity(lambda t: m.exp(s.x, t * s.v), 0.5)
    onward = m.exp(middle, m.project(middle, later)) - m.exp(s.x, 1.5 * s.v)
    speed = m.norm(middle, later) - s.length
    return [*_first_order(m.exp, s), s.off(m.exp(s.x, 3 * s.v)), speed, onward]


@_law("log undoes exp, near and far")
def _logarithm(m: Manifold, s: _Sample) -> list[Array]:
    return [m.log(s.x, m.exp(s.x, t * s.v)) - t * s.v for t in (0, s.h**2, 0.1, 0.9)]


@_law("dist is symmetric, is the length of a short geodesic and obeys the triangle inequality")
def _distance(m: Manifold, s: _Sample) -> list[Array]:
    y, z, near = (m.exp(s.x, w) for w in (0.7 * s.v, 0.4 * s.u, s.h**2 * s.v))
    detour = np.maximum(m.dist(y, z) - 1.1 * s.length, 0)
    lengths = [m.dist(s.x, y), m.dist(y, s.x), m.dist(s.x, near)]
    return [
        m.dist(s.x, s.x),
        detour,
        *(d - t * s.length for d, t in zip(lengths, (0.7, 0.7, s.h**2))),
    ]


@_law("transport is linear, gives tangent vectors and does nothing from x to x")
def _transport(m: Manifold, s: _Sample) -> list[Array]:
    y = m.retract(s.x, 0.5 * s.v)
    u, v, both = (m.transport(s.x, y, w) for w in (s.u, s.v, s.u - 2 * s.v))
    return [s.normal(y, u), both - (u - 2 * v), m.transport(s.x, s.x, s.u) - s.u]


@_law("parallel_transport keeps angles, carries the velocity and does not twist", differences=True)
def _parallel(m: Manifold, s: _Sample) -> list[Array]:
    y = m.exp(s.x, s.v)
    u, v = (m.parallel_transport(s.x, s.v, w) for w in (s.u, s.v))
    twist = m.project(y, s.velocity(lambda t: m.parallel_transport(s.x, t * s.v, s.u), 1.0))
    angles = [m.inner(y, u, v) - m.inner(s.x, s.u, s.v), m.norm(y, u) - s.length]
    return [s.normal(y, u), *angles, v - s.velocity(lambda t: m.exp(s.x, t * s.v), 1.0), twist]


@_law("the Hessian is the derivative of the gradient", differences=True)
def _hessian(m: Manifold, s: _Sample) -> list[Array]:
    """For the cost whose Euclidean gradient is x along the curve, plus a constant normal part."""
    normal = s.ambient - m.project(s.x, s.ambient)
    bend = m._gradient(s.x, s.x + normal)[1]

    def gradient(t: float) -> Array:
        y = m.retract(s.x, t * s.v)
        return m._gradient(y, y + normal)[0]

    return [m._hessian(s.x, bend, s.v, s.v) - m.project(s.x, s.velocity(gradient))]


@_law("a batch equals its members alone, keeps its dtype and is not harmed by a NaN member")
def _batches(m: Manifold, s: _Sample) -> list[Array]:
    spoiled = s.v.copy()
    spoiled[0] = np.nan
    y, clean = m.retract(s.x, spoiled), m.retract(s.x, s.v)
    flags = [y.dtype != s.x.dtype, not np.isnan(y[0]).any(), bool(m.contains(y)[0])]
    crossed = m.retract(s.x[:, None], s.v[:2])[1, 1]
    return [
        np.array(flags),
        y[1:] - clean[1:],
        m.retract(s.x[1], s.v[1]) - clean[1],
        crossed - clean[1],
    ]


def check_manifold(
    manifold: Manifold, *, rng: Any = 0, dtype: Any = None, device: str = "cpu"
) -> ManifoldReport:
    """Test a manifold's maps against each other and against differences, at random points.

    An exact law must hold to 200 eps sqrt(entries of a point), and one that takes a difference to
    100 eps^(2/3) times the same root. A law that needs a missing map is skipped.
    """
    sample, laws = _Sample(manifold, rng, dtype, device), []
    eps, root = epsilon(sample.x), sample.x[0].size ** 0.5
    for statement, differences, errors in _LAWS:
        try:
            with working_on(device_of(sample.x)):
                sizes = [np.abs(to_host(a) * 1.0).max() for a in errors(manifold, sample)]
            error = float(np.max(sizes))
        except NotImplementedError:
            error = None
        laws.append(
            Law(statement, error, root * (100 * eps ** (2 / 3) if differences else 200 * eps))
        )
    return ManifoldReport(manifold, tuple(laws))
