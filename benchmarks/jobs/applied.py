"""Ten costs from robotics, statistics and signal processing."""

from typing import Any

import numpy as np
from numpy.random import Generator

import riemopt as ro

from ..peers.frames import h
from .everyday import Job, _covariances, _frames, _near, _normal, _unit
from .quadratic import as_rotations


def hand_eye(motions: int) -> Job:
    """The rotation x with a x = x b for pairs of motions, under Cauchy's loss."""

    def inputs(rng: Generator, m: int) -> tuple:
        truth, b = _frames(rng, m, 3, 3), _frames(rng, m * motions, 3, 3).reshape(m, -1, 3, 3)
        a = truth[:, None] @ b @ h(truth)[:, None] + 0.05 * _normal(rng, m, motions, 3, 3)
        return as_rotations(_near(rng, truth, 0.4)), a, b

    def cost(xp: Any, x: Any, a: Any, b: Any) -> Any:
        return xp.mean(xp.log1p(xp.sum((a @ x - x @ b) ** 2, axis=(1, 2))))

    return Job(ro.SpecialOrthogonal(3), ("frames",), inputs, cost)


def softmax(n: int, classes: int, samples: int) -> Job:
    """Multinomial regression with a ridge."""

    def inputs(rng: Generator, m: int) -> tuple:
        a = _normal(rng, m, samples, n)
        scores = a @ _normal(rng, m, n, classes) / n**0.5 + rng.gumbel(size=(m, samples, classes))
        return np.zeros((m, n, classes)), a, np.eye(classes)[scores.argmax(2)]

    def cost(xp: Any, x: Any, a: Any, y: Any) -> Any:
        z = a @ x
        losses = xp.log(xp.sum(xp.exp(z), axis=1)) - xp.sum(y * z, axis=1)
        return xp.mean(losses) + 0.01 * xp.sum(x**2)

    return Job(ro.Euclidean(n, classes), ("flat",), inputs, cost)


def completion(rows: int, columns: int, rank: int) -> Job:
    """An orthonormal basis and its weights, from half of a matrix's entries."""

    def inputs(rng: Generator, m: int) -> tuple:
        u, w = _frames(rng, m, rows, rank), _normal(rng, m, rank, columns) / columns**0.5
        a, seen = u @ w + 0.002 * _normal(rng, m, rows, columns), rng.random((m, rows, columns))
        return (_near(rng, u, 0.3), 0.8 * w), a, seen < 0.5

    def cost(xp: Any, x: Any, a: Any, seen: Any) -> Any:
        return xp.sum(seen * (x[0] @ x[1] - a) ** 2)

    manifold = ro.Product(ro.Stiefel(rows, rank), ro.Euclidean(rank, columns))
    return Job(manifold, ("frames", "flat"), inputs, cost)


def beam_pattern(n: int, angles: int) -> Job:
    """The phases of an array's elements that give a wanted power in each direction."""
    steering = np.exp(1j * np.pi * np.outer(np.linspace(-1, 1, angles), np.arange(n))) / n**0.5

    def inputs(rng: Generator, m: int) -> tuple:
        phases, a = rng.uniform(0, 7, (m, n)), np.tile(steering, (m, 1, 1))
        wanted = abs(np.exp(1j * phases) @ steering.T) ** 2
        return np.exp(1j * (phases + 0.2 * _normal(rng, m, n))), a, wanted

    def cost(xp: Any, x: Any, a: Any, wanted: Any) -> Any:
        return xp.mean((xp.abs(a @ x) ** 2 - wanted) ** 2)

    return Job(ro.ComplexCircle(n), ("circle",), inputs, cost)


def trilateration(anchors: int) -> Job:
    """A position from its distances to known points."""

    def inputs(rng: Generator, m: int) -> tuple:
        places, truth = 3 * _normal(rng, m, anchors, 3), _normal(rng, m, 1, 3)
        ranges = np.linalg.norm(places - truth, axis=2) + 0.05 * _normal(rng, m, anchors)
        return np.zeros((m, 3)), places, ranges

    def cost(xp: Any, x: Any, places: Any, ranges: Any) -> Any:
        return xp.mean((xp.linalg.norm(places - x, axis=1) - ranges) ** 2)

    return Job(ro.Euclidean(3), ("flat",), inputs, cost)


def sparse_components(n: int, k: int) -> Job:
    """Principal components with a smoothed penalty on their entries' sizes."""

    def inputs(rng: Generator, m: int) -> tuple:
        blocks = _unit(np.eye(k)[np.arange(n) % k] * rng.uniform(0.5, 1, (m, n, 1)), 1)
        return _near(rng, blocks, 0.4), 0.3 * _covariances(rng, m, n) + 2 * blocks @ h(blocks)

    def cost(xp: Any, x: Any, c: Any) -> Any:
        return 0.2 * xp.sum(xp.sqrt(1e-2 + x**2)) - xp.trace(x.T @ c @ x)

    return Job(ro.Stiefel(n, k), ("frames",), inputs, cost)


def common_components(n: int, groups: int) -> Job:
    """Flury's common principal axes of several covariances."""

    def inputs(rng: Generator, m: int) -> tuple:
        q, variances = _frames(rng, m, n, n), np.exp(_normal(rng, m, groups, 1, n) / 2)
        c = q[:, None] * variances @ h(q)[:, None] + 0.1 * _covariances(rng, m, groups, n)
        return _near(rng, q, 0.3), c

    def cost(xp: Any, x: Any, c: Any) -> Any:
        return xp.sum(xp.log(xp.sum(x * (c @ x), axis=1)))

    return Job(ro.SpecialOrthogonal(n), ("frames",), inputs, cost)


def mixture(centres: int, samples: int) -> Job:
    """The centres of a mixture of Gaussians in the plane."""

    def inputs(rng: Generator, m: int) -> tuple:
        angles = 2 * np.pi * np.arange(centres) / centres
        truth = 2.5 * np.stack([np.cos(angles), np.sin(angles)], 1)
        points = truth[np.arange(samples) % centres] + _normal(rng, m, samples, 2)
        return truth + 0.5 * _normal(rng, m, centres, 2), points

    def cost(xp: Any, x: Any, p: Any) -> Any:
        squares = xp.sum((p[:, None] - x) ** 2, axis=2)
        return -xp.mean(xp.log(xp.sum(xp.exp(-squares / 2), axis=1)))

    return Job(ro.Euclidean(centres, 2), ("flat",), inputs, cost)


def smooth_path(steps: int) -> Job:
    """A path of directions that is near noisy ones, with a smoothed total variation."""

    def inputs(rng: Generator, m: int) -> tuple:
        walk = _unit(_normal(rng, m, 3, 1) + 0.1 * _normal(rng, m, 3, steps).cumsum(2), 1)
        seen = _unit(walk + 0.15 * _normal(rng, m, 3, steps), 1)
        return seen, seen

    def cost(xp: Any, x: Any, seen: Any) -> Any:
        turns = xp.sum((x[:, 1:] - x[:, :-1]) ** 2, axis=0)
        return xp.sum((x - seen) ** 2) + xp.sum(xp.sqrt(1e-2 + turns))

    return Job(ro.Oblique(3, steps), ("columns",), inputs, cost)


def paired_directions(rows: int, columns: int, k: int) -> Job:
    """The leading singular vectors of a cross-covariance, in order."""

    def inputs(rng: Generator, m: int) -> tuple:
        u, v, weights = _frames(rng, m, rows, k), _frames(rng, m, columns, k), np.arange(k, 0, -1)
        c = u * weights @ h(v) + 0.05 * _normal(rng, m, rows, columns)
        return (_near(rng, u, 0.6), _near(rng, v, 0.6)), c, np.tile(weights, (m, 1))

    def cost(xp: Any, x: Any, c: Any, weights: Any) -> Any:
        return -xp.sum(x[0] * (c @ x[1]) * weights)

    manifold = ro.Product(ro.Stiefel(rows, k), ro.Stiefel(columns, k))
    return Job(manifold, ("frames", "frames"), inputs, cost)


JOBS = {  # with the members that a GPU gets
    "hand-eye calibration, 25 motions": (hand_eye(25), 16384),
    "softmax regression, 300 x 12 x 5": (softmax(12, 5, 300), 4096),
    "completion, 40 x 30 of rank 3": (completion(40, 30, 3), 4096),
    "beam pattern, 24 x 90": (beam_pattern(24, 90), 4096),
    "trilateration, 40 anchors": (trilateration(40), 65536),
    "sparse components, 30 x 4": (sparse_components(30, 4), 8192),
    "common components, 6 of 5 x 5": (common_components(5, 6), 16384),
    "mixture, 4 centres of 400 points": (mixture(4, 400), 8192),
    "smooth path, 100 directions": (smooth_path(100), 8192),
    "paired directions, 24 x 18 x 3": (paired_directions(24, 18, 3), 8192),
}
