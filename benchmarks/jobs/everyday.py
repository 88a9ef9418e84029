"""Sixteen costs that users bring, each with no derivatives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

import riemopt as ro

from ..peers.frames import h
from .quadratic import as_rotations


class Job(NamedTuple):
    manifold: ro.Manifold
    peer: tuple[str, ...]
    """The JAX solver's geometry for each part of a point, or the name of a classical iteration."""
    inputs: Callable[[Generator, int], tuple]
    """`inputs(rng, members)` is the start, followed by the data."""
    cost: Callable[..., Any]
    """`cost(xp, x, *data)` is that of one member, where `xp` is NumPy or `jax.numpy`."""


def _normal(rng: Generator, *shape: int, field: str = "real") -> np.ndarray:
    a = rng.standard_normal(shape)
    return a if field == "real" else (a + 1j * rng.standard_normal(shape)) / np.sqrt(2)


def _unit(a: np.ndarray, axis: int = -1) -> np.ndarray:
    return a / np.linalg.norm(a, axis=axis, keepdims=True)


def _polar(a: np.ndarray) -> np.ndarray:
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return u @ vh


def _frames(rng: Generator, m: int, n: int, k: int, field: str = "real") -> np.ndarray:
    return as_rotations(_polar(_normal(rng, m, n, k, field=field)))


def _near(rng: Generator, q: np.ndarray, size: float) -> np.ndarray:
    return _polar(q + size * _normal(rng, *q.shape) / np.sqrt(q.shape[-2]))


def _covariances(rng: Generator, *shape: int) -> np.ndarray:
    z = _normal(rng, *shape[:-1], 3 * shape[-1], shape[-1])
    return h(z) @ z / (3 * shape[-1])


def _smooth_lengths(xp: Any, rows: Any) -> Any:
    return xp.sqrt(1e-2 + xp.sum(rows**2, axis=1))


def camera(points: int) -> Job:
    """The pose that best explains where known points are seen."""

    def inputs(rng: Generator, m: int) -> tuple:
        r, t = _frames(rng, m, 3, 3), _normal(rng, m, 3) * 0.3 + [0, 0, 6]
        p = _normal(rng, m, points, 3)
        c = p @ h(r) + t[:, None]
        seen = c[..., :2] / c[..., 2:] + 0.002 * _normal(rng, m, points, 2)
        return (_near(rng, r, 0.1), t + 0.1 * _normal(rng, m, 3)), p, seen

    def cost(xp: Any, x: Any, p: Any, seen: Any) -> Any:
        c = p @ x[0].T + x[1]
        return xp.sum(_smooth_lengths(xp, c[:, :2] / c[:, 2:] - seen))

    return Job(ro.SpecialEuclidean(3), ("frames", "flat"), inputs, cost)


def thomson(n: int) -> Job:
    """The energy of n charges on a sphere."""
    i, j = np.triu_indices(n, 1)
    return Job(
        ro.Oblique(3, n),
        ("columns",),
        lambda rng, m: (_unit(_normal(rng, m, 3, n), 1),),
        lambda xp, x: xp.sum(1 / xp.linalg.norm(x[:, i] - x[:, j], axis=0)),
    )


def gates(d: int) -> Job:
    """A target on two systems of d levels, as local gates on both sides of a fixed coupling."""
    coupling = _frames(np.random.default_rng(1), 1, d * d, d * d, "complex")[0]

    def kron(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("mij,mkl->mikjl", a, b).reshape(-1, d * d, d * d)

    def inputs(rng: Generator, m: int) -> tuple:
        truth = [_frames(rng, m, d, d, "complex") for _ in range(4)]
        target = kron(*truth[:2]) @ coupling @ kron(*truth[2:])
        return tuple(_near(rng, u, 0.3) for u in truth), target

    def cost(xp: Any, x: Any, target: Any) -> Any:
        made = xp.kron(x[0], x[1]) @ coupling @ xp.kron(x[2], x[3])
        return 1 - xp.abs(xp.trace(target.conj().T @ made)) ** 2 / d**4

    return Job(ro.Product(*[ro.Unitary(d)] * 4), ("frames",) * 4, inputs, cost)


def phases(n: int, antennas: int) -> Job:
    """The capacity of a channel through a reflecting surface."""

    def inputs(rng: Generator, m: int) -> tuple:
        start = np.exp(1j * _normal(rng, m, n))
        shapes = [(antennas, n), (n, antennas), (antennas, antennas)]
        f, g, direct = (_normal(rng, m, *shape, field="complex") for shape in shapes)
        return start, f / n**0.5, g, direct

    def cost(xp: Any, x: Any, f: Any, g: Any, direct: Any) -> Any:
        channel = direct + (f * x) @ g
        return -xp.linalg.slogdet(xp.eye(antennas) + channel @ channel.conj().T)[1]

    return Job(ro.ComplexCircle(n), ("circle",), inputs, cost)


def ica(n: int, samples: int) -> Job:
    """Independent components of whitened signals."""

    def inputs(rng: Generator, m: int) -> tuple:
        start, sources = _frames(rng, m, n, n), rng.laplace(size=(m, samples, n))
        return start, sources @ _frames(rng, m, n, n) / 2**0.5

    def cost(xp: Any, x: Any, s: Any) -> Any:
        return xp.sum(xp.log(xp.cosh(s @ x))) / samples

    return Job(ro.SpecialOrthogonal(n), ("frames",), inputs, cost)


def joint_diagonalization(n: int, count: int) -> Job:
    def inputs(rng: Generator, m: int) -> tuple:
        q, noise = _frames(rng, m, n, n)[:, None], 0.02 * _normal(rng, m, count, n, n)
        return _frames(rng, m, n, n), q * _normal(rng, m, count, 1, n) @ h(q) + noise + h(noise)

    def cost(xp: Any, x: Any, a: Any) -> Any:
        return -xp.sum(xp.einsum("ia,kij,ja->ka", x, a, x) ** 2) / count

    return Job(ro.SpecialOrthogonal(n), ("frames",), inputs, cost)


def robust_subspace(n: int, k: int, points: int) -> Job:
    def inputs(rng: Generator, m: int) -> tuple:
        q = _frames(rng, m, n, k)
        clean, noise = _normal(rng, m, points, k) @ h(q), _normal(rng, m, points, n)
        p = clean + noise * np.where(rng.random((m, points, 1)) < 0.2, 0.5, 0.02)
        return _near(rng, q, 0.5), p

    def cost(xp: Any, x: Any, p: Any) -> Any:
        return xp.mean(_smooth_lengths(xp, p - p @ x @ x.T))

    return Job(ro.Grassmann(n, k), ("subspaces",), inputs, cost)


def max_cut(n: int, rank: int) -> Job:
    def inputs(rng: Generator, m: int) -> tuple:
        a = np.triu(rng.random((m, n, n)) < 0.3, 1) * 1.0
        return _unit(_normal(rng, m, rank, n), 1), a + h(a)

    return Job(ro.Oblique(rank, n), ("columns",), inputs, lambda xp, x, a: xp.sum(x * (x @ a)) / 4)


def dominant_subspace(n: int, k: int, field: str = "real") -> Job:
    def inputs(rng: Generator, m: int) -> tuple:
        z, q = _normal(rng, m, n, n, field=field) / n**0.5, _frames(rng, m, n, k, field)
        return _frames(rng, m, n, k, field), 0.2 * (z + h(z)) + 2 * q @ h(q)

    def cost(xp: Any, x: Any, a: Any) -> Any:
        return -xp.trace(x.conj().T @ a @ x).real

    return Job(ro.Grassmann(n, k, field=field), ("subspaces",), inputs, cost)


def discriminant(n: int, k: int) -> Job:
    """The trace ratio of two scatter matrices."""

    def inputs(rng: Generator, m: int) -> tuple:
        q, start = _frames(rng, m, n, k), _frames(rng, m, n, k)
        return start, _covariances(rng, m, n) + 3 * q @ h(q), _covariances(rng, m, n) + np.eye(n)

    def cost(xp: Any, x: Any, between: Any, within: Any) -> Any:
        return -xp.trace(x.T @ between @ x) / xp.trace(x.T @ within @ x)

    return Job(ro.Grassmann(n, k), ("subspaces",), inputs, cost)


def karcher_mean(n: int, count: int) -> Job:
    manifold = ro.PositiveDefinite(n)

    def inputs(rng: Generator, m: int) -> tuple:
        c = _covariances(rng, m, count, n)
        return c.mean(1), c

    return Job(
        manifold, ("karcher",), inputs, lambda xp, x, c: xp.mean(manifold.dist(x, c) ** 2) / 2
    )


def student_scatter(n: int, samples: int) -> Job:
    """The scatter matrix of a Student distribution with 4 degrees of freedom."""

    def inputs(rng: Generator, m: int) -> tuple:
        s = _normal(rng, m, samples, n) @ _covariances(rng, m, n)
        return np.tile(np.eye(n), (m, 1, 1)), s / np.sqrt(rng.chisquare(4, (m, samples, 1)) / 4)

    def cost(xp: Any, x: Any, s: Any) -> Any:
        squares = xp.sum(s.T * xp.linalg.solve(x, s.T), axis=0)
        return xp.linalg.slogdet(x)[1] + (4 + n) * xp.mean(xp.log1p(squares / 4))

    return Job(ro.PositiveDefinite(n), ("student",), inputs, cost)


def median_direction(n: int, points: int) -> Job:
    def inputs(rng: Generator, m: int) -> tuple:
        centre = _unit(_normal(rng, m, n))
        start = _unit(centre + 0.3 * _normal(rng, m, n))
        return start, _unit(centre[:, None] + 0.4 * _normal(rng, m, points, n))

    def cost(xp: Any, x: Any, p: Any) -> Any:
        return xp.mean(_smooth_lengths(xp, p - x))

    return Job(ro.Sphere(n), ("columns",), inputs, cost)


JOBS = {  # with the members that a GPU gets
    "camera pose, 50 points": (camera(50), 32768),
    "Thomson, 24 charges": (thomson(24), 4096),
    "gate synthesis, 4 x U(2)": (gates(2), 16384),
    "surface phases, 64 x 4": (phases(64, 4), 4096),
    "ICA, 8 x 1000 samples": (ica(8, 1000), 2048),
    "joint diagonalization, 10 of 12 x 12": (joint_diagonalization(12, 10), 4096),
    "robust subspace, 200 x 20 x 3": (robust_subspace(20, 3, 200), 4096),
    "max-cut, 60 nodes": (max_cut(60, 11), 2048),
    "subspace 200 x 5": (dominant_subspace(200, 5), 1024),
    "subspace 128 x 64": (dominant_subspace(128, 64), 1024),
    "complex subspace 40 x 6": (dominant_subspace(40, 6, "complex"), 2048),
    "discriminant 50 x 4": (discriminant(50, 4), 2048),
    "Karcher mean, 8 of 3 x 3": (karcher_mean(3, 8), 65536),
    "Karcher mean, 30 of 16 x 16": (karcher_mean(16, 30), 512),
    "Student scatter, 100 x 6": (student_scatter(6, 100), 8192),
    "median direction, 100 x 3": (median_direction(3, 100), 65536),
}
