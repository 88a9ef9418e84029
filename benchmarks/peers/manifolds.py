"""The maps of the other manifolds, written once for NumPy, CuPy, PyTorch and JAX."""

import importlib.util
from collections.abc import Callable
from typing import Any

from .frames import Formulas, h, total


def _affine(f: Formulas) -> dict:
    def whitened(x: Any, a: Any) -> tuple[Any, Any]:
        r = h(f.xp.linalg.cholesky(x))
        return r, f.right_divide(h(f.right_divide(a, r)), r)

    def through(x: Any, a: Any, function: Callable) -> Any:
        r, white = whitened(x, a)
        return h(r) @ function(white) @ r

    expm = f.expm or (lambda a: f.of(a, f.xp.exp)[0])
    return {
        "exp": lambda x, v: through(x, v, expm),
        "log": lambda x, y: through(x, y, lambda a: f.of(a, f.xp.log)[0]),
        "dist": lambda x, y: (
            (f.xp.log(f.xp.linalg.eigvalsh(whitened(x, y)[1])) ** 2).sum(-1) ** 0.5
        ),
    }


def _log_euclidean(f: Formulas) -> dict:
    xp = f.xp

    def chart(x: Any) -> tuple[Any, Any, Any]:
        w, u = xp.linalg.eigh(x)
        logs = xp.log(w)
        gaps = logs[..., None] - logs[..., None, :] + 1e-20
        return u, u * logs[..., None, :] @ h(u), w[..., None, :] * xp.expm1(gaps) / gaps

    def exp(x: Any, v: Any) -> Any:
        u, log_x, slopes = chart(x)
        moved = log_x + u @ (h(u) @ v @ u / slopes) @ h(u)
        return f.expm(moved) if f.expm else f.of(moved, xp.exp)[0]

    def log(x: Any, y: Any) -> Any:
        u, log_x, slopes = chart(x)
        return u @ (h(u) @ (f.of(y, xp.log)[0] - log_x) @ u * slopes) @ h(u)

    def dist(x: Any, y: Any) -> Any:
        return total((f.of(x, xp.log)[0] - f.of(y, xp.log)[0]) ** 2) ** 0.5

    return {"exp": exp, "log": log, "dist": dist}


def _lyapunov(f: Formulas, x: Any, e: Any) -> Any:
    w, u = f.xp.linalg.eigh(x)
    return u @ (h(u) @ e @ u / (w[..., None] + w[..., None, :])) @ h(u)


def _bures(f: Formulas) -> dict:
    def exp(x: Any, v: Any) -> Any:
        stretch = _lyapunov(f, x, v)
        return x + v + stretch @ x @ stretch

    def log(x: Any, y: Any) -> Any:
        r = h(f.xp.linalg.cholesky(x))
        root = y @ h(r) @ f.of(r @ y @ h(r), lambda w: w**-0.5)[0] @ r
        return root + h(root) - 2 * x

    def dist(x: Any, y: Any) -> Any:
        r = h(f.xp.linalg.cholesky(x))
        roots = f.xp.linalg.eigvalsh(r @ y @ h(r)) ** 0.5
        return ((x + y).diagonal(0, -2, -1) - 2 * roots).sum(-1) ** 0.5

    return {"exp": exp, "log": log, "dist": dist}


def _dot(u: Any, v: Any) -> Any:
    return (u * v).sum(-1)[..., None]


def _ball(f: Formulas) -> dict:
    xp = f.xp

    def add(x: Any, y: Any) -> Any:
        xy, xx, yy = _dot(x, y), _dot(x, x), _dot(y, y)
        return ((1 + 2 * xy + yy) * x + (1 - xx) * y) / (1 + 2 * xy + xx * yy)

    def exp(x: Any, v: Any) -> Any:
        length = _dot(v, v) ** 0.5
        return add(x, xp.tanh(length / (1 - _dot(x, x))) / length * v)

    def log(x: Any, y: Any) -> Any:
        z = add(-x, y)
        length = _dot(z, z) ** 0.5
        return (1 - _dot(x, x)) * xp.arctanh(length) / length * z

    def dist(x: Any, y: Any) -> Any:
        return xp.arccosh(1 + 2 * _dot(x - y, x - y) / (1 - _dot(x, x)) / (1 - _dot(y, y)))[..., 0]

    def carry(x: Any, v: Any, w: Any) -> Any:
        y = exp(x, v)
        xx, yy, xy, xw, yw = _dot(x, x), _dot(y, y), _dot(x, y), _dot(x, w), _dot(y, w)
        turn = ((2 * xy - 1) * xw - yw * xx) * y + (yw - xw * yy) * x
        return (w + 2 * turn / (1 - 2 * xy + xx * yy)) * (1 - yy) / (1 - xx)

    return {"exp": exp, "log": log, "dist": dist, "parallel_transport": carry}


def _hyperboloid(f: Formulas) -> dict:
    xp = f.xp

    def dot(u: Any, v: Any) -> Any:
        return _dot(u, v) - 2 * u[..., :1] * v[..., :1]

    def exp(x: Any, v: Any) -> Any:
        length = dot(v, v) ** 0.5
        return xp.cosh(length) * x + xp.sinh(length) / length * v

    def log(x: Any, y: Any) -> Any:
        cosh = -dot(x, y)
        return xp.arccosh(cosh) / (cosh * cosh - 1) ** 0.5 * (y - cosh * x)

    def carry(x: Any, v: Any, w: Any) -> Any:
        y = exp(x, v)
        return w + dot(y, w) / (1 - dot(x, y)) * (x + y)

    def dist(x: Any, y: Any) -> Any:
        return xp.arccosh(-dot(x, y))[..., 0]

    return {"exp": exp, "log": log, "dist": dist, "parallel_transport": carry}


def _oblique(f: Formulas) -> dict:
    def dots(u: Any, v: Any) -> Any:
        return (u * v).sum(-2)[..., None, :]

    return {
        "exp": lambda x, v: f.xp.cos(t := dots(v, v) ** 0.5) * x + f.sinc(t) * v,
        "log": lambda x, y: (y - (c := dots(x, y)) * x) / f.sinc(f.angle(c)),
        "dist": lambda x, y: total(f.angle(dots(x, y)) ** 2) ** 0.5,
    }


def _horizontal(f: Formulas, x: Any, a: Any) -> Any:
    s = h(x) @ a
    return a - x @ _lyapunov(f, h(x) @ x, s - h(s))


def _generalized(f: Formulas) -> dict:
    def retract(x: Any, v: Any) -> Any:
        y = x + v
        return y @ f.of(h(y) @ ((f.eye(64, x) + 1 / 64) @ y), lambda w: w**-0.5)[0]

    return {"retract": retract}


def _subspace_sphere(f: Formulas) -> dict:
    def project(x: Any, a: Any) -> Any:
        basis = (f.eye(64, x) + 1 / 64)[:, :8]
        inverse = f.eye(8, x) - 3 / 88  # of the basis's Gram matrix
        a = a @ basis @ (inverse @ basis.T)
        return a - _dot(x, a) * x

    return {"project": project}


def _fixed_rank(f: Formulas) -> dict:
    def retract(u: Any, s: Any, vh: Any, core: Any, u_perp: Any, v_perp: Any) -> Any:
        join, k = f.xp.concatenate, s.shape[-1]
        (left, p), (right, q) = f.xp.linalg.qr(u_perp), f.xp.linalg.qr(v_perp)
        top = join([core + f.eye(k, s) * s[..., None], h(q)], -1)
        a, values, bh = f.xp.linalg.svd(join([top, join([p, 0 * p], -1)], -2))
        point = (
            join([u, left], -1) @ a[..., :k],
            values[..., :k],
            bh[:, :k] @ join([vh, h(right)], -2),
        )
        return point[1] + 0 * (point[0][:, 0] + point[2][..., 0])  # so that none of it is skipped

    return {"retract": retract}


def _turned(f: Formulas, x: Any, v: Any) -> Any:
    return f.mm(x, f.turn(f.mm(h(x), v)))


FORMULAS: dict[str, Callable[[Formulas], dict]] = {
    "Affine": _affine,
    "UnitDeterminant": _affine,
    "LogEuclidean": _log_euclidean,
    "Bures": _bures,
    "Ball": _ball,
    "Hyperboloid": _hyperboloid,
    "Oblique": _oblique,
    "Circle": lambda f: {
        "exp": lambda x, v: x * f.xp.exp(1j * (x.conj() * v).imag),
        "dist": lambda x, y: (f.xp.angle(x.conj() * y) ** 2).sum(-1) ** 0.5,
    },
    "SubspaceSphere": _subspace_sphere,
    "Positive": lambda f: {
        "exp": lambda x, v: x * f.xp.exp(v / x),
        "dist": lambda x, y: (f.xp.log(y / x) ** 2).sum(-1) ** 0.5,
    },
    "Simplex": lambda f: {
        "retract": lambda x, v: (y := x * f.xp.exp(v / x)) / y.sum(-1)[..., None],
        "dist": lambda x, y: 2 * f.angle(((x * y) ** 0.5).sum(-1)),
    },
    "Symmetric": lambda f: {"project": lambda x, a: (a + h(a)) / 2},
    "Skew": lambda f: {"project": lambda x, a: (a - h(a)) / 2},
    "Semidefinite": lambda f: {
        "project": lambda x, a: _horizontal(f, x, a),
        "log": lambda x, y: y @ f.polar(h(y) @ x) - x,
    },
    "Elliptope": lambda f: {"project": lambda x, a: _horizontal(f, x, a - _dot(x, a) * x)},
    "Generalized": _generalized,
    "FixedRank": _fixed_rank,
    "SE": lambda f: {"exp": lambda r, t, v, w: t + w + 0 * _turned(f, r, v).sum(-1)},
    "Power": lambda f: {"exp": lambda x, v: _turned(f, x, v)},
}


def geoopt_map(family: str, method: str, dtype: str) -> Callable[..., Any] | None:
    """The map on a GPU, if Geoopt has the manifold."""
    names = {
        "Affine": "SymmetricPositiveDefinite",
        "Ball": "PoincareBall",
        "Hyperboloid": "Lorentz",
    }
    if family not in names or not importlib.util.find_spec("geoopt"):
        return None
    import geoopt
    import torch

    m = getattr(geoopt, names[family])().to("cuda", getattr(torch, dtype))
    maps = {"exp": m.expmap, "log": m.logmap, "dist": m.dist}
    return maps.get(method, lambda x, v, w: m.transp(x, m.expmap(x, v), w))
