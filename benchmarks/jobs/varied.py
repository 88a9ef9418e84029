"""Ten more costs, of other kinds and sizes than the everyday ones."""

from typing import Any

import numpy as np
from numpy.random import Generator

import riemopt as ro

from ..peers.frames import h
from .everyday import Job, _covariances, _frames, _near, _normal, _unit


def logistic(n: int, samples: int) -> Job:
    """Logistic regression with a ridge."""

    def inputs(rng: Generator, m: int) -> tuple:
        a = _normal(rng, m, samples, n)
        labels = np.sign(a @ _normal(rng, m, n, 1) / n**0.5 + _normal(rng, m, samples, 1))
        return np.zeros((m, n)), labels * a

    def cost(xp: Any, x: Any, a: Any) -> Any:
        return xp.mean(xp.logaddexp(0, -(a @ x))) + 0.01 * x @ x

    return Job(ro.Euclidean(n), ("flat",), inputs, cost)


def oscillation(samples: int) -> Job:
    """The fit of a damped sine wave."""
    t = np.linspace(0, 3, samples)

    def wave(xp: Any, x: Any, t: Any) -> Any:
        return x[0] * xp.exp(-x[1] * t) * xp.sin(x[2] * t + x[3])

    def inputs(rng: Generator, m: int) -> tuple:
        truth = [1, 0.5, 3, 0.4] * (1 + 0.1 * _normal(rng, m, 4))
        y = wave(np, truth.T[..., None], t) + 0.02 * _normal(rng, m, samples)
        return truth * (1 + 0.05 * _normal(rng, m, 4)), y, np.tile(t, (m, 1))

    return Job(
        ro.Euclidean(4), ("flat",), inputs, lambda xp, x, y, t: xp.mean((wave(xp, x, t) - y) ** 2)
    )


def phase_retrieval(n: int, samples: int) -> Job:
    """A complex unit vector from the intensities of its projections."""

    def inputs(rng: Generator, m: int) -> tuple:
        a, truth = _normal(rng, m, samples, n, field="complex"), _frames(rng, m, n, 1, "complex")
        return _near(rng, truth, 0.4), a, abs(a @ truth) ** 2

    def cost(xp: Any, x: Any, a: Any, y: Any) -> Any:
        return xp.mean((xp.abs(a @ x) ** 2 - y) ** 2)

    return Job(ro.Stiefel(n, 1, "complex"), ("frames",), inputs, cost)


def stress(points: int) -> Job:
    """Points in the plane with given distances."""

    def distances(xp: Any, x: Any) -> Any:
        return xp.sqrt(0.01 + xp.sum((x[..., None, :] - x[..., None, :, :]) ** 2, axis=-1))

    def inputs(rng: Generator, m: int) -> tuple:
        truth = _normal(rng, m, points, 2)
        return truth + 0.2 * _normal(rng, m, points, 2), distances(np, truth)

    def cost(xp: Any, x: Any, d: Any) -> Any:
        return xp.sum((distances(xp, x) - d) ** 2) / points

    return Job(ro.Euclidean(points, 2), ("flat",), inputs, cost)


def varimax(n: int, k: int) -> Job:
    """The rotation that makes loadings simplest."""

    def inputs(rng: Generator, m: int) -> tuple:
        simple = np.eye(k)[rng.integers(k, size=(m, n))] + 0.2 * _normal(rng, m, n, k)
        return _frames(rng, m, k, k), simple @ _frames(rng, m, k, k)

    return Job(
        ro.SpecialOrthogonal(k),
        ("frames",),
        inputs,
        lambda xp, x, a: -xp.sum(xp.var((a @ x) ** 2, axis=0)),
    )


def tensor_approximation(n: int) -> Job:
    """The best rank-one part of a tensor of order three."""

    def inputs(rng: Generator, m: int) -> tuple:
        truth = _unit(_normal(rng, 3, m, n))
        tensor = np.einsum("mi,mj,mk->mijk", *truth) + 0.1 * _normal(rng, m, n, n, n) / n**0.5
        return tuple(_unit(truth + 0.5 * _normal(rng, 3, m, n) / n**0.5)), tensor

    def cost(xp: Any, x: Any, tensor: Any) -> Any:
        return -xp.einsum("i,j,k,ijk", *x, tensor, optimize=True)

    return Job(ro.Product(*[ro.Sphere(n)] * 3), ("columns",) * 3, inputs, cost)


def nearest_correlation(n: int, k: int) -> Job:
    """The nearest correlation matrix of low rank."""

    def inputs(rng: Generator, m: int) -> tuple:
        truth, noise = _unit(_normal(rng, m, k, n), 1), 0.1 * _normal(rng, m, n, n)
        return _unit(truth + 0.3 * _normal(rng, m, k, n), 1), h(truth) @ truth + noise + h(noise)

    return Job(
        ro.Oblique(k, n), ("columns",), inputs, lambda xp, x, c: xp.sum((x.T @ x - c) ** 2) / n
    )


def volume_ratio(n: int, k: int) -> Job:
    """The subspace in which one covariance has the most volume beside another."""

    def inputs(rng: Generator, m: int) -> tuple:
        q = _frames(rng, m, n, k)
        return (
            _frames(rng, m, n, k),
            _covariances(rng, m, n) + 6 * q @ h(q),
            _covariances(rng, m, n) + np.eye(n),
        )

    def cost(xp: Any, x: Any, a: Any, b: Any) -> Any:
        return xp.linalg.slogdet(x.T @ b @ x)[1] - xp.linalg.slogdet(x.T @ a @ x)[1]

    return Job(ro.Grassmann(n, k), ("subspaces",), inputs, cost)


def synchronization(n: int, count: int) -> Job:
    """Phases from their noisy differences along the edges of a graph."""
    rng = np.random.default_rng(2)
    i = np.r_[np.arange(n), rng.integers(n, size=count - n)]
    j = (i + np.r_[np.ones(n, int), rng.integers(2, n - 1, size=count - n)]) % n

    def inputs(rng: Generator, m: int) -> tuple:
        angles = 3 * _normal(rng, m, n)
        seen = np.exp(1j * (angles[:, i] - angles[:, j] + 0.2 * _normal(rng, m, count)))
        return np.exp(1j * (angles + 0.5 * _normal(rng, m, n))), seen

    return Job(
        ro.ComplexCircle(n),
        ("circle",),
        inputs,
        lambda xp, x, seen: xp.sum(xp.abs(x[i] - seen * x[j]) ** 2),
    )


def autoencoder(n: int, k: int, samples: int) -> Job:
    """Orthonormal weights that reconstruct samples through a tanh."""

    def inputs(rng: Generator, m: int) -> tuple:
        q = _frames(rng, m, n, k)
        z = _normal(rng, m, samples, k) * np.linspace(0.5, 2, k)
        return _near(rng, q, 0.3), z @ h(q) + 0.05 * _normal(rng, m, samples, n)

    def cost(xp: Any, x: Any, z: Any) -> Any:
        return xp.sum((xp.tanh(z @ x) @ x.T - z) ** 2) / samples

    return Job(ro.Stiefel(n, k), ("frames",), inputs, cost)


JOBS = {  # with the members that a GPU gets
    "logistic regression, 500 x 30": (logistic(30, 500), 4096),
    "damped sine, 120 samples": (oscillation(120), 16384),
    "phase retrieval, 160 x 20": (phase_retrieval(20, 160), 4096),
    "stress, 35 points": (stress(35), 4096),
    "varimax, 70 x 7": (varimax(70, 7), 8192),
    "rank-one tensor, 14 x 14 x 14": (tensor_approximation(14), 8192),
    "nearest correlation, 45 of rank 5": (nearest_correlation(45, 5), 4096),
    "volume ratio, 25 x 3": (volume_ratio(25, 3), 8192),
    "phase synchronization, 80 nodes": (synchronization(80, 300), 4096),
    "autoencoder, 256 x 48 x 10": (autoencoder(48, 10, 256), 512),
}
