"""The maps of frames, subspaces and groups, written once for NumPy, CuPy, PyTorch and JAX.

These are the fast textbook forms. They make no checks, and lose digits near the cut locus.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import riemopt as ro

Formula = Callable[..., Any]


def h(a: Any) -> Any:
    return a.swapaxes(-1, -2).conj()


def total(a: Any) -> Any:
    return a.sum((-2, -1))


@dataclasses.dataclass
class Formulas:
    xp: Any
    eye: Formula
    """`eye(n, like)`."""
    right_divide: Formula
    """`right_divide(y, r)` is y r⁻¹ for an upper triangular r."""
    expm: Formula | None
    mm: Formula = lambda a, b: a @ b
    use_svd: bool = False

    def of(self, hermitian: Any, *functions: Formula) -> list[Any]:
        w, u = self.xp.linalg.eigh(hermitian)
        return [self.mm(u * f(w)[..., None, :], h(u)) for f in functions]

    def sinc(self, t: Any) -> Any:
        return self.xp.sinc(t / math.pi)

    def angle(self, cosine: Any) -> Any:
        return self.xp.arccos(self.xp.clip(cosine, -1, 1))

    def cos_sinc(self, g: Any) -> list[Any]:
        return self.of(g, lambda w: self.xp.cos(abs(w) ** 0.5), lambda w: self.sinc(abs(w) ** 0.5))

    def polar(self, y: Any) -> Any:
        if self.use_svd:
            u, _, vh = self.xp.linalg.svd(y, full_matrices=False)
            return u @ vh
        return self.mm(y, self.of(self.mm(h(y), y), lambda w: w**-0.5)[0])

    def qr(self, y: Any) -> Any:
        if self.use_svd:
            return self.polar(y)  # a different map, but the usual yardstick on the CPU
        return self.right_divide(y, h(self.xp.linalg.cholesky(self.mm(h(y), y))))

    def cayley(self, x: Any, v: Any) -> Any:
        a = self.mm(h(x), v)
        away = v - self.mm(x, a)
        core = self.eye(a.shape[-1], a) - a / 2 + self.mm(h(away), away) / 4
        return self.mm(2 * x + away, self.xp.linalg.inv(core)) - x

    def inverse_cayley(self, x: Any, y: Any) -> Any:
        f = self.xp.linalg.inv(self.eye(x.shape[-1], x) + self.mm(h(x), y))
        return 2 * (self.mm(y, f) + self.mm(x, h(f)) - x)

    def stiefel_project(self, x: Any, a: Any) -> Any:
        s = self.mm(h(x), a)
        return a - self.mm(x, (s + h(s)) / 2)

    def stiefel_inverse_polar(self, x: Any, y: Any) -> Any:
        """Five doublings of Smith's iteration, which is enough for the benchmark's steps."""
        eye = self.eye(x.shape[-1], x)
        b = self.xp.linalg.inv(self.mm(h(x), y) + eye)
        s, c = 4 * self.mm(b, h(b)), eye - 2 * b
        for _ in range(5):
            s, c = s + self.mm(self.mm(c, s), h(c)), self.mm(c, c)
        return self.mm(y, s) - x

    def stiefel_exp(self, x: Any, v: Any) -> Any:
        join, k, a = self.xp.concatenate, x.shape[-1], h(x) @ v
        block = join([join([a, -h(v) @ v], -1), join([0 * a + self.eye(k, a), a], -1)], -2)
        return join([x, v], -1) @ (self.expm(block)[..., :k] @ self.expm(-a))

    def grassmann_exp(self, x: Any, v: Any) -> Any:
        if self.use_svd:
            u, s, vh = self.xp.linalg.svd(v, full_matrices=False)
            s = s[..., None, :]
            return (x @ h(vh) * self.xp.cos(s) + u * self.xp.sin(s)) @ vh
        cos, sinc = self.cos_sinc(self.mm(h(v), v))
        return self.mm(x, cos) + self.mm(v, sinc)

    def grassmann_inverse(self, x: Any, y: Any) -> Any:
        return self.mm(y, self.xp.linalg.inv(self.mm(h(x), y))) - x

    def grassmann_log(self, x: Any, y: Any) -> Any:
        if self.use_svd:
            u, s, vh = self.xp.linalg.svd(self.grassmann_inverse(x, y), full_matrices=False)
            return u * self.xp.arctan(s)[..., None, :] @ vh
        m = self.mm(h(x), y)
        (f,) = self.of(
            self.mm(m, h(m)), lambda w: 1 / (abs(w) ** 0.5 * self.sinc(self.angle(abs(w) ** 0.5)))
        )
        return self.mm(y - self.mm(x, m), self.mm(h(m), f))

    def grassmann_dist(self, x: Any, y: Any) -> Any:
        m, linalg = self.mm(h(x), y), self.xp.linalg
        cosines = (
            linalg.svdvals(m) if self.use_svd else abs(linalg.eigvalsh(self.mm(m, h(m)))) ** 0.5
        )
        return (self.angle(cosines) ** 2).sum(-1) ** 0.5

    def grassmann_transport(self, x: Any, v: Any, w: Any) -> Any:
        middle = self.grassmann_exp(x, v / 2)
        return w - 2 * self.mm(middle, self.mm(h(middle), w))

    def turn(self, a: Any) -> Any:
        """expm of a skew-Hermitian matrix."""
        if a.shape[-1] == 3 and not self.use_svd:
            t = (total(a * a) / 2)[..., None, None] ** 0.5
            return self.eye(3, a) + self.sinc(t) * a + self.sinc(t / 2) ** 2 / 2 * self.mm(a, a)
        if self.use_svd:
            u, s, vh = self.xp.linalg.svd(a)
            return (h(vh) * self.xp.cos(s)[..., None, :] + u * self.xp.sin(s)[..., None, :]) @ vh
        if self.expm:
            return self.expm(a)
        cos, sinc = self.cos_sinc(h(a) @ a)
        return cos + a @ sinc

    def generator(self, x: Any, y: Any) -> Any:
        u = self.mm(h(x), y)
        if self.use_svd:
            left, s, vh = self.xp.linalg.svd(u + self.eye(x.shape[-1], x))
            root = left @ vh
            return (root - h(root)) @ (h(vh) / self.sinc(self.angle(s / 2))[..., None, :] @ vh)
        if x.shape[-1] == 3:
            return (u - h(u)) / 2 / self.sinc(self.angle((total(x * y) - 1) / 2))[..., None, None]
        return (u - h(u)) / 2 @ self.of((u + h(u)) / 2, lambda w: 1 / self.sinc(self.angle(w)))[0]

    def group_dist(self, x: Any, y: Any) -> Any:
        if self.use_svd:
            return 2 * (self.angle(self.xp.linalg.svdvals(x + y) / 2) ** 2).sum(-1) ** 0.5
        if x.shape[-1] == 3:
            return 2**0.5 * self.angle((total(x * y) - 1) / 2)
        u = h(x) @ y
        return (self.angle(self.xp.linalg.eigvalsh((u + h(u)) / 2)) ** 2).sum(-1) ** 0.5

    def group_transport(self, x: Any, v: Any, w: Any) -> Any:
        half = self.turn(self.mm(h(x), v) / 2)
        return self.mm(self.mm(x, half), self.mm(self.mm(h(x), w), half))

    def group_inverse_polar(self, x: Any, y: Any) -> Any:
        u = self.mm(h(x), y)
        return self.mm(x, self.xp.linalg.solve(u + h(u), u - h(u)))

    def nearest_rotation(self, a: Any) -> Any:
        w, v = self.xp.linalg.eigh(self.mm(h(a), a))
        flip = (
            1 + self.eye(a.shape[-1], a)[0] * (self.xp.sign(self.xp.linalg.det(a)) - 1)[..., None]
        )
        return self.mm(a, self.mm(v * (flip * w**-0.5)[..., None, :], h(v)))

    def contains(self, x: Any) -> Any:
        return total(abs(self.mm(h(x), x) - self.eye(x.shape[-1], x)) ** 2) < 1e-6

    def formula(self, m: Any, method: str) -> Formula | None:
        """None where the libraries have nothing to build the map from."""
        project = self.stiefel_project
        if isinstance(m, ro.Grassmann):
            project = lambda x, a: a - self.mm(x, self.mm(h(x), a))  # noqa: E731
            own = {
                "polar inverse_retract": self.grassmann_inverse,
                "exp": self.grassmann_exp,
                "log": self.grassmann_log,
                "dist": self.grassmann_dist,
                "parallel_transport": self.grassmann_transport,
            }
        elif isinstance(m, ro.Stiefel):
            own = {"polar inverse_retract": self.stiefel_inverse_polar}
            own.update({"exp": self.stiefel_exp} if self.expm else {})
        else:
            own = {
                "polar inverse_retract": self.group_inverse_polar,
                "exp": lambda x, v: self.mm(x, self.turn(self.mm(h(x), v))),
                "log": lambda x, y: self.mm(x, self.generator(x, y)),
                "dist": self.group_dist,
                "parallel_transport": self.group_transport,
            }
        if isinstance(m, ro.SpecialOrthogonal):
            own["nearest_point"] = self.nearest_rotation
            own["contains"] = lambda x: self.contains(x) & (self.xp.linalg.det(x) > 0)
        common = {
            "contains": self.contains,
            "nearest_point": self.polar,
            "project": project,
            "transport": lambda x, y, v: project(y, v),
            "inner": lambda x, u, v: total(u.conj() * v).real,
            "norm": lambda x, v: total(v.conj() * v).real ** 0.5,
            "polar retract": lambda x, v: self.polar(x + v),
            "qr retract": lambda x, v: self.qr(x + v),
            "cayley retract": self.cayley,
            "cayley inverse_retract": self.inverse_cayley,
        }
        return {**common, **own}.get(f"{m.retraction} {method}" if "retract" in method else method)


def numpy_formulas() -> Formulas:
    import numpy as np
    import scipy.linalg

    return Formulas(
        np,
        lambda n, a: np.eye(n, dtype=a.dtype),
        lambda y, r: y @ np.linalg.inv(r),
        scipy.linalg.expm,
        use_svd=True,
    )


def configure_jax() -> None:
    """Gives JAX float64, and float32 products as accurate as the others'."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")


def gpu_formulas(tiny: bool) -> dict[str, Formulas]:
    """For tiny matrices, JAX fuses a product best when it is written as a sum."""
    import cupy
    import jax
    import torch

    configure_jax()

    def summed(a: Any, b: Any) -> Any:
        return (a[..., None] * b[..., None, :, :]).sum(-2)

    return {
        "jax": Formulas(
            jax.numpy,
            lambda n, a: jax.numpy.eye(n, dtype=a.dtype),
            lambda y, r: jax.lax.linalg.triangular_solve(r, y),
            jax.scipy.linalg.expm if tiny else None,
            summed if tiny else jax.numpy.matmul,
        ),
        "torch": Formulas(
            torch,
            lambda n, a: torch.eye(n, dtype=a.dtype, device=a.device),
            lambda y, r: torch.linalg.solve_triangular(r, y, upper=True, left=False),
            lambda a: torch.linalg.matrix_exp(a.contiguous()),
        ),
        "cupy": Formulas(
            cupy, lambda n, a: cupy.eye(n, dtype=a.dtype), lambda y, r: y @ cupy.linalg.inv(r), None
        ),
    }
