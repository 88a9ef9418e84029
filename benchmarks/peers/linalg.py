"""The functions of `riemopt.linalg` in the other libraries."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from .frames import h

warnings.filterwarnings("ignore", "logm result may be inaccurate")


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


def rough_formulas(name: str) -> dict[str, Callable[..., Any]]:
    """Faster routes in PyTorch for tall matrices, which lose digits."""
    import torch

    def cholesky_qr(a: Any) -> tuple:
        r = h(torch.linalg.cholesky_ex(h(a) @ a).L)
        return torch.linalg.solve_triangular(r, a, upper=True, left=False), r

    def gesvda(a: Any) -> tuple:
        return torch.linalg.svd(a, full_matrices=False, driver="gesvda")

    return {"qr": {"rough Cholesky QR": cholesky_qr}, "svd": {"rough gesvda": gesvda}}.get(name, {})
