"""The builders' least costs, by a closed form or a few steps of the classical iteration."""

from typing import Any

from .frames import Formulas, h, total


def orthogonal_procrustes(f: Formulas, a: Any, b: Any) -> Any:
    return total((f.mm(a, f.polar(f.mm(h(a), b))) - b) ** 2)


def alignment(f: Formulas, p: Any, q: Any) -> Any:
    p, q = (a - a.mean(-2)[..., None, :] for a in (p, q))
    return total((f.mm(p, f.nearest_rotation(f.mm(h(p), q))) - q) ** 2) / p.shape[-2]


def weighted_procrustes(f: Formulas, a: Any, b: Any) -> Any:
    """The generalized power method."""
    g, c = f.mm(h(a), a), f.mm(h(a), b)
    x, top = f.polar(c), abs(g).sum(-1).mean(-1)[..., None, None]
    for _ in range(8):
        x = f.polar(top * x - f.mm(g, x) + c)
    return total((f.mm(a, x) - b) ** 2)


def generalized_procrustes(f: Formulas, a: Any) -> Any:
    a = a - a.mean(-2)[..., None, :]
    mean = a[:, :1]
    for _ in range(3):
        turned = f.mm(a, f.nearest_rotation(f.mm(h(a), mean)))
        mean = turned.mean(1)[:, None]
    return total((turned - mean) ** 2).sum(-1)


def dominant_subspace(f: Formulas, a: Any) -> Any:
    x = f.xp.linalg.eigh(a)[1][..., -3:]
    return -total(x * f.mm(a, x))


def robust_subspace(f: Formulas, p: Any) -> Any:
    lengths = (p * p).sum(-1) ** 0.5
    width, sizes = 1e-3 * lengths.mean(-1)[:, None], lengths**2
    for _ in range(12):
        x = f.xp.linalg.eigh(f.mm(h(p), p / sizes[..., None]))[1][..., -2:]
        sizes = (((p - f.mm(f.mm(p, x), h(x))) ** 2).sum(-1) + width**2) ** 0.5
    return (sizes - width).sum(-1)


def karcher_mean(f: Formulas, points: Any) -> Any:
    x = points.mean(1)[:, None]
    for _ in range(4):
        root, inverse = f.of(x, lambda w: w**0.5, lambda w: w**-0.5)
        (logs,) = f.of(f.mm(f.mm(inverse, points), inverse), f.xp.log)
        x = f.mm(f.mm(root, f.of(logs.mean(1)[:, None], f.xp.exp)[0]), root)
    return total(logs**2).mean(-1)
