"""Random costs, built from the operations that the manual lists."""

import numpy as np
import scipy.special

from .cases import gaussian


def _gram(a):
    return a.conj().T @ a / a.size + np.eye(a.shape[1])


def _shifted(a):
    """Square, far from singular, and in need of row exchanges."""
    return (_gram(a) + 0.1 * a[:1] / (1 + abs(a[:1])))[::-1]


def _indices(n):
    return np.array([n - 1, 0, -1, n // 2])


def _overwritten(a, b):
    a = a + 0 * b[0, 0]
    a[::2, -1] = b[-1, 0]
    a[0] *= a[-1, 0]
    return a


# Each takes two matrices of any shapes, and gives a matrix.
ANY_FIELD = [
    lambda a, b: a * b[0, 0] - a.mean(0) / (2 + abs(b[-1, -1])),
    lambda a, b: a @ a.conj().T / a.size,
    lambda a, b: np.dot(a.T, a[:, -1])[:, None] + b[0],
    lambda a, b: np.outer(a.sum(1), np.diag(b)),
    lambda a, b: np.kron(a[:2, :2], b[:3]),
    lambda a, b: np.einsum("ij,kl,kj->il", a, np.ones((3, 2)), a[:1].conj() + np.eye(3, 1)),
    lambda a, b: np.einsum("...i,jj->...ij", a[0], _gram(b)).reshape(a.shape[1], -1),
    lambda a, b: a[::-1, ::2] * np.trace(b),
    lambda a, b: a[_indices(len(a))] + b[[0], [-1]],
    lambda a, b: a[_indices(len(a))[:, None], _indices(a.shape[1])[:3]],
    lambda a, b: a.reshape(a.shape[::-1]) - np.linalg.norm(b),
    lambda a, b: np.stack([a[0], a[-1] ** 2, np.roll(a[0], 1)], axis=1),
    lambda a, b: np.hstack([a, np.full_like(a[:, :1], 0.5) * b[0, 0]]),
    lambda a, b: np.where(a.real > 0.1, a, a * a) + np.vdot(b, b) / b.size,
    lambda a, b: abs(a) ** 3 + np.linalg.norm(a, axis=0) + np.linalg.norm(b[0], 1),
    lambda a, b: np.exp(-a * a.conj()) + np.log(2 + a * a.conj()) + np.sqrt(3 + a / (1 + abs(a))),
    lambda a, b: np.triu(a) + np.diag(a[0]).sum(0) + np.prod(b[0] / (1 + abs(b[0]))),
    lambda a, b: np.linalg.solve(_shifted(a), a.T),
    lambda a, b: np.linalg.inv(_shifted(a)) * np.linalg.slogdet(_shifted(b))[1],
    lambda a, b: a * np.linalg.det(_shifted(b)) / 2 ** b.shape[1],
    lambda a, b: a.imag - np.var(a.real, axis=0) + np.tensordot(b, b.conj()) / b.size,
    lambda a, b: np.cumsum(a, 0) / len(a) + np.tile(b[0], a.shape[1])[: a.shape[1]],
    lambda a, b: np.block([[np.pad(a, ((1, 0), (0, 0)), "edge"), np.resize(b, (len(a) + 1, 2))]]),
    lambda a, b: np.fft.fft(a, norm="ortho").real + np.convolve(a[0], b[0])[: a.shape[1]] / b.size,
    _overwritten,
]
REAL = [
    lambda a, b: np.tanh(a) + np.sin(a) * np.cos(b[0, 0]) + np.arctan(a) + np.arcsinh(a),
    lambda a, b: np.arcsin(np.tanh(a) / 2) * np.arccos(np.sin(a) / 2) + np.arctanh(np.cos(a) / 2),
    lambda a, b: (
        np.arccosh(2 + a * a) + np.tan(np.sin(a)) + np.sinh(np.cos(a)) * np.cosh(np.sin(a))
    ),
    lambda a, b: np.logaddexp(a, b[0, 0]) + np.log1p(a * a) + np.expm1(-abs(a)),
    lambda a, b: np.hypot(a, b[-1, 0]) + np.arctan2(a, 2 + np.sin(b[0, 0])) + np.floor(a / 99),
    lambda a, b: np.maximum(a, 0.3) * np.clip(a, -0.4, 0.7) + a.max(0) - np.min(b),
    lambda a, b: (1 + a * a) ** np.sin(b[0, 0]) + np.where(a > 0.1, np.sqrt(a) * np.log(a), 0.0),
    lambda a, b: np.sort(a, 0) + np.median(b) * scipy.special.erf(a),
]


def random_steps(rng, field):
    """A cost of two matrices of any shapes."""
    rules = ANY_FIELD + REAL * (field == "real")
    steps = [(rules[rng.integers(len(rules))], rng.integers(i + 2)) for i in range(3)]

    def cost(x, a):
        values = [a, x]
        for rule, other in steps:
            values.append(rule(values[-1], values[other]))
        angles = np.arcsinh(values[-1].real + 0.5 * values[-1].imag)  # large ones lose their digits
        return np.mean(np.cos(angles)) + values[-2][0, 0].real

    return cost


def random_cost(rng, field, sides=(1, 2, 3, 5, 7)):
    """A cost of x and one data matrix, and three members of each, in awkward shapes."""
    cost, sides = random_steps(rng, field), rng.choice(sides, (2, 2))
    return cost, *(0.7 * gaussian(rng, field, 3, *shape) for shape in sides)
