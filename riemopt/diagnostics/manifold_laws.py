"""`check_manifold`: the laws that every manifold must obey."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Array, device_of, epsilon, to_host, working_on
from .._core.trees import Tree, copied, leaves, map_arrays
from ..linalg.basics import inner, largest, norm, scaled
from ..manifolds import Manifold
from ..manifolds.machinery.batching import gaussian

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
    """Random points x and tangents u and v there, and the ways to compare results.

    The tangents have length 1, or less where the manifold ends nearby.
    """

    def __init__(self, m: Manifold, rng: Any, dtype: Any, device: str) -> None:
        self.m, self.rng = m, np.random.default_rng(rng)
        self.x = x = m.random_point(_MEMBERS, rng=self.rng, dtype=dtype, device=device)
        with working_on(device_of(x)):
            scale = np.minimum(np.ones_like(largest(x)), 0.25 * m._boundary_distance(x))
            self.u, self.v = (scaled(scale, m.random_tangent(x, rng=self.rng)) for _ in range(2))
            self.length = scale * (m.dim > 0)
            noise = gaussian(m._ambient_specs, (_MEMBERS,), x.dtype, device_of(x), self.rng)
            self.ambient = m._as_ambient(x) + scaled(1 / norm(noise), noise)
        self.h = epsilon(x) ** (1 / 3)

    def velocity(self, curve: Callable[[float], Tree], at: float = 0.0) -> Tree:
        return (curve(at + self.h) - curve(at - self.h)) / (2 * self.h)

    def off(self, y: Tree) -> Array:
        return ~self.m.contains(y)

    def apart(self, y: Tree, z: Tree) -> Tree:
        return self.m._as_ambient(y) - self.m._as_ambient(z)

    def normal(self, y: Tree, w: Tree) -> Tree:
        return self.m.project(y, self.m._as_ambient(y, w)) - w


def _at(tree: Tree, key: Any) -> Tree:
    return map_arrays(lambda a: a[key], tree)


_Errors = Callable[[Manifold, _Sample], list[Array]]
_LAWS: list[tuple[str, bool, _Errors]] = []


def _law(statement: str, differences: bool = False) -> Callable[[_Errors], None]:
    """Register a function that returns arrays which should be 0."""
    return lambda errors: _LAWS.append((statement, differences, errors))


@_law("random points are on the manifold, and are their own nearest points")
def _points(m: Manifold, s: _Sample) -> list[Array]:
    again, other = (m.nearest_point(m._as_ambient(s.x) + t * s.ambient) for t in (0, 0.1))
    return [s.off(s.x), s.apart(again, s.x), s.off(other)]


@_law("project is linear, fixes tangent vectors and is orthogonal")
def _projection(m: Manifold, s: _Sample) -> list[Array]:
    w = m.project(s.x, s.ambient)
    linear = m.project(s.x, s.ambient - 2 * m._as_ambient(s.x, s.v)) - (w - 2 * s.v)
    rest = s.ambient - m._as_ambient(s.x, w)
    is_compact = m._tangent_specs != m._ambient_specs
    across = inner(rest, m._as_ambient(s.x, s.u)) if is_compact else m.inner(s.x, rest, s.u)
    return [s.normal(s.x, w), s.normal(s.x, s.v), linear, across]


@_law("tangent vectors span dim dimensions")
def _dimension(m: Manifold, s: _Sample) -> list[Array]:
    if m.dim > 1000:
        raise NotImplementedError  # the rank would take too long
    x = map_arrays(lambda a: np.broadcast_to(a[0], (m.dim + 10, *a.shape[1:])), s.x)
    parts = leaves(to_host(m.random_tangent(x, rng=s.rng)))
    rows = np.hstack([a.reshape(len(a), -1) for a in parts])
    rank = np.linalg.matrix_rank(np.hstack([rows.real, rows.imag]), tol=s.h / (1 + m.dim) ** 0.5)
    return [np.array(rank - m.dim)]


@_law("inner is symmetric and bilinear, and norm is its root")
def _metric(m: Manifold, s: _Sample) -> list[Array]:
    uv = m.inner(s.x, s.u, s.v)
    bilinear = m.inner(s.x, 2 * s.v + s.u, s.u) - 2 * uv - s.length**2
    return [bilinear, m.norm(s.x, 3 * s.v) - 3 * s.length, m.inner(s.x, s.v, s.v) - s.length**2]


def _first_order(move: Callable[[Array, Array], Array], s: _Sample) -> list[Array]:
    velocity = s.velocity(lambda t: s.m._as_ambient(move(s.x, t * s.v)))
    return [s.apart(move(s.x, 0 * s.v), s.x), velocity - s.m._as_ambient(s.x, s.v)]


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
    twist = s.velocity(
        lambda t: m.transport(m.exp(s.x, t * s.v), y, m.parallel_transport(s.x, t * s.v, s.u)), 1.0
    )
    angles = [m.inner(y, u, v) - m.inner(s.x, s.u, s.v), m.norm(y, u) - s.length]
    return [s.normal(y, u), *angles, v - s.velocity(lambda t: m.exp(s.x, t * s.v), 1.0), twist]


@_law("the Hessian is the derivative of the gradient", differences=True)
def _hessian(m: Manifold, s: _Sample) -> list[Array]:
    """For the cost whose Euclidean gradient is the point plus a constant."""
    weingarten = m._gradient(s.x, m._as_ambient(s.x) + s.ambient)[1]

    def gradient(t: float) -> Tree:
        y = m.retract(s.x, t * s.v)
        return m.transport(y, s.x, m._gradient(y, m._as_ambient(y) + s.ambient)[0])

    size = 1 + m.norm(s.x, gradient(0))
    return [
        scaled(
            1 / size,
            m._hessian(s.x, weingarten, m._as_ambient(s.x, s.v), s.v) - s.velocity(gradient),
        )
    ]


@_law("a batch equals its members alone, keeps its dtype and is not harmed by a NaN member")
def _batches(m: Manifold, s: _Sample) -> list[Array]:
    spoiled = copied(s.v)
    map_arrays(lambda a: a[:1].fill(np.nan), spoiled)
    y, clean = m.retract(s.x, spoiled), m.retract(s.x, s.v)
    flags = [y.dtype != s.x.dtype, not np.isnan(largest(y)[0]), bool(m.contains(y)[0])]
    crossed = m.retract(_at(s.x, np.s_[:, None]), _at(s.v, np.s_[:2]))
    alone = m.retract(_at(s.x, 1), _at(s.v, 1))
    return [
        np.array(flags),
        _at(s.apart(y, clean), np.s_[1:]),
        s.apart(_at(alone, None), _at(clean, np.s_[1:2])),
        s.apart(_at(crossed, np.s_[1, 1:]), _at(clean, np.s_[1:2])),
    ]


def check_manifold(
    manifold: Manifold, *, rng: Any = 0, dtype: Any = None, device: str = "cpu"
) -> ManifoldReport:
    """Test a manifold's maps against each other and against differences, at random points.

    An exact law must hold to 200 eps sqrt(entries of a point), and one that takes a difference to
    100 eps^(2/3) times the same root. A law that needs a missing map is skipped.

    >>> bool(ro.check_manifold(ro.Sphere(3)))
    True
    """
    sample, laws = _Sample(manifold, rng, dtype, device), []
    eps, root = epsilon(sample.x), sum(a[0].size for a in leaves(sample.x)) ** 0.5
    for statement, differences, errors in _LAWS:
        try:
            with working_on(device_of(sample.x)):
                sizes = [
                    np.abs(to_host(a) * 1.0).max() for a in leaves((*errors(manifold, sample),))
                ]
            error = float(np.max(sizes))
        except NotImplementedError:
            error = None
        laws.append(
            Law(statement, error, root * (100 * eps ** (2 / 3) if differences else 200 * eps))
        )
    return ManifoldReport(manifold, tuple(laws))
