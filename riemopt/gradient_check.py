"""`check_gradient`: whether a problem's gradient is that of its cost."""

import dataclasses
from typing import Any

import numpy as np

from .arrays import Array, device_of, epsilon, to_host, working_on
from .compiler import compiling
from .inputs import given_start, prepare
from .linalg.basics import scaled
from .problem import Problem


@dataclasses.dataclass(frozen=True, repr=False)
class DerivativeReport:
    """NumPy arrays with one entry for each member."""

    ok: np.ndarray
    slope: np.ndarray
    """Of the model's error against the step, on log scales: 2 or more if right, and 1 if wrong."""

    def __repr__(self) -> str:
        wrong = np.flatnonzero(~self.ok)
        if not wrong.size:
            return "the gradient is right"
        count = f"{wrong.size} of {self.ok.size} member(s)"
        return f"the gradient is wrong for {count}; member {wrong[0]} is the first"


def check_gradient(problem: Problem, x: Array | None = None, *, rng: Any = 0) -> DerivativeReport:
    """Compare the cost along a random curve from x with its first-order model.

    With the right gradient the model's error falls as the square of the step, until rounding takes
    over (Boumal, An Introduction to Optimization on Smooth Manifolds, 2023, section 4.8). The
    verdict compares the gradient's rate with the most accurate central difference, which also
    works in single precision. By default x is a random point.
    """
    rng, manifold = np.random.default_rng(rng), problem.manifold
    with compiling(False):
        job = prepare(problem, None if x is None else given_start(problem, x), rng=rng)
        with working_on(device_of(x := job.x0)):
            cost, egrad = (a.copy() for a in job.objective.cost_and_egrad(x))
            v = scaled(
                np.zeros_like(cost) + manifold._length(x), manifold.random_tangent(x, rng=rng)
            )
            rate = manifold._inner(x, manifold._gradient(x, egrad)[0], v)
            noise = 10 * epsilon(x) * (abs(cost) + manifold._norm(x, egrad) * manifold._norm(x, x))
            steps = 0.3 * 0.5 ** np.arange(int(-np.log2(epsilon(x))))[:, None]
            ahead, behind = (
                np.array(
                    [
                        to_host(job.objective.cost_and_egrad(manifold._retract(x, t * v))[0].copy())
                        for t in lengths.ravel().tolist()
                    ]
                )
                for lengths in (steps, -steps)
            )
    cost, rate, noise = map(to_host, (cost, rate, noise))
    with np.errstate(all="ignore"):
        ok = _matches(rate, (ahead - behind) / (2 * steps), noise / steps)
        slope = _slope(abs(ahead - cost - steps * rate), 10 * noise)
    return DerivativeReport(*(a[0, ...] if job.single else a for a in (ok, slope)))


def _matches(rate: np.ndarray, differences: np.ndarray, rounding: np.ndarray) -> np.ndarray:
    """A difference is off by its rounding, and by less than it moved since the step before."""
    bounds = abs(np.diff(differences, axis=0)) + rounding[1:]
    best, members = np.where(np.isnan(bounds), np.inf, bounds).argmin(axis=0), np.arange(len(rate))
    return abs(differences[best + 1, members] - rate) <= 2 * bounds[best, members]


def _slope(errors: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Over the three shortest steps whose errors stand clear of rounding; inf if none do."""
    clear, members = errors > noise, np.arange(len(noise))
    last = len(errors) - 1 - clear[::-1].argmax(axis=0)
    slope = np.log2(errors[np.maximum(last - 2, 0), members] / errors[last, members]) / 2
    slope = np.where(clear.any(axis=0) & (last >= 2), slope, np.inf)
    return np.where(np.isfinite(errors[-1]), slope, np.nan)
