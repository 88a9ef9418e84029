"""The calls that the benchmark of riemopt.linalg times, their inputs, peers and errors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from map_peers import h

import riemopt as ro

DISTINCT_MEMBERS = 128
CHECKED_MEMBERS = 8

_SIZES = [(2**20, 3, 3), *((2048, *s) for s in ((32, 16), (32, 32), (33, 33), (64, 32), (128, 64)))]
ANY_SHAPE = ("svd", "qr", "polar", "pinv", "cond", "cov", "corrcoef")
SQUARE = ("eigh", "expm", "logm", "sqrtm", "logm definite", "sqrtm definite", "logm unitary")


class Row(NamedTuple):
    name: str
    members: int
    m: int
    n: int
    dtype: str

    def cells(self) -> tuple[str, ...]:
        return f"{self.members} x {self.m} x {self.n}", self.dtype, self.name

    @property
    def function(self) -> Callable[..., Any]:
        return getattr(ro.linalg, self.name.split()[0])

    def matrices(self) -> np.ndarray:
        """The distinct members. Definite ones have condition about 30."""
        count, field = min(self.members, DISTINCT_MEMBERS), self.dtype.rstrip("123468")
        space = ro.Euclidean(self.m, self.n, field="real" if field == "float" else field)
        g, other = space.random_point((2, count), rng=0) / np.sqrt(2 * self.m)
        if self.name == "eigh" or "definite" in self.name:
            g = h(g) @ g + h(other) @ other
            g = (g + h(g)) / 2
        elif self.name in ("logm", "sqrtm", "logm unitary"):
            g = scipy.linalg.expm(0.7 * (g - h(g)) if "unitary" in self.name else g)
        return g.astype(self.dtype)

    def error(self, answer: Any, a: np.ndarray) -> float:
        """The largest relative error among the first members, or for factors their residual."""
        a = a[:CHECKED_MEMBERS].astype(np.result_type(a, float))
        if self.name in ("svd", "qr", "eigh"):
            if self.name == "qr":
                frame, rest = answer
            else:
                frame, s, vh = answer if self.name == "svd" else (*answer[::-1], h(answer[1]))
                rest = s[..., None] * vh
            pairs = [(frame @ rest, a), (h(frame) @ frame, np.eye(frame.shape[-1])[None])]
        else:
            right = formula(np, self.name)(a)
            pairs = list(zip(answer, right)) if self.name == "polar" else [(answer[0], right)]
        sizes = [
            [np.linalg.norm(b.reshape(len(b), -1), axis=1) for b in (p - q, q)] for p, q in pairs
        ]
        return float(np.max([np.max(error / size) for error, size in sizes]))


def all_rows() -> list[Row]:
    return [
        Row(name, *size, dtype)
        for size in _SIZES
        for dtype in ("float32", "float64", "complex64", "complex128")
        for name in ANY_SHAPE + SQUARE * (size[1] == size[2])
    ]


def formula(xp: Any, name: str) -> Callable[..., Any] | None:
    """The function in NumPy and SciPy, CuPy, PyTorch or JAX, where they can give it."""
    la, library = xp.linalg, xp.__name__.partition(".")[0]

    def polar(a: Any) -> tuple:
        u, s, vh = la.svd(a, full_matrices=False)
        return u @ vh, h(vh) * s[..., None, :] @ vh

    def cond(a: Any) -> Any:
        s = la.svdvals(a) if library == "torch" else la.svd(a, compute_uv=False)
        return s[..., 0] / s[..., -1]

    def cov(a: Any) -> Any:
        centred = a - a.mean(-2)[..., None, :]
        return centred.mT @ centred.conj() / (a.shape[-2] - 1)

    def corrcoef(a: Any) -> Any:
        c = cov(a)
        scales = c.diagonal(0, -2, -1).real ** -0.5
        return c * scales[..., None] * scales[..., None, :]

    def definite(a: Any) -> Any:
        w, v = la.eigh(a)
        return v * scalar(w)[..., None, :] @ h(v)

    def unitary(a: Any) -> Any:
        w, v = la.eigh((a + h(a)) / 2)
        stretch = 1 / xp.sinc(xp.arccos(xp.clip(w, -1, 1)) / np.pi)
        return (a - h(a)) / 2 @ (v * stretch[..., None, :] @ h(v))

    def general(a: Any) -> Any:
        w, v = la.eig(a)
        f = la.solve(v, v * scalar(w)[..., None, :], left=False)
        return f if a.is_complex() else f.real

    scalar = xp.log if name.startswith("logm") else xp.sqrt
    formulas = {
        "svd": lambda a: la.svd(a, full_matrices=False),
        **{name: getattr(la, name) for name in ("qr", "eigh", "pinv")},
        **{f.__name__: f for f in (polar, cond, cov, corrcoef)},
        **{"logm definite": definite, "sqrtm definite": definite, "logm unitary": unitary},
    }
    if library == "numpy":
        formulas.update({name: getattr(scipy.linalg, name) for name in ("expm", "logm", "sqrtm")})
    elif library == "torch":
        formulas.update(expm=la.matrix_exp, logm=general, sqrtm=general)
    elif library == "jax":
        import jax.scipy.linalg

        formulas["expm"] = jax.scipy.linalg.expm
    return formulas.get(name)


def rough_formula(torch: Any, row: Row) -> tuple[str, Callable[..., Any]] | None:
    """A faster route in PyTorch that loses digits, with its name."""

    def cholesky_qr(a: Any) -> tuple:
        r = h(torch.linalg.cholesky_ex(h(a) @ a).L)
        return torch.linalg.solve_triangular(r, a, upper=True, left=False), r

    def gesvda(a: Any) -> tuple:
        return torch.linalg.svd(a, full_matrices=False, driver="gesvda")

    rough = {"qr": cholesky_qr, "svd": gesvda}.get(row.name) if row.m >= row.n else None
    return rough and (rough.__name__, rough)
