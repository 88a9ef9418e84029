"""`check_gradient` and `check_hessian`: whether a problem's derivatives are those of its cost.

With the right derivatives, the error of a Taylor model of order p falls as the power p + 1 of the
step, until rounding takes over (Boumal, An Introduction to Optimization on Smooth Manifolds, 2023,
sections 4.8 and 6.8). The verdict compares the model's last coefficient with the most accurate
central difference, which also works in single precision.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.arrays import Array, device_of, epsilon, to_host, working_on
from .._core.trees import copied
from ..compiler import compiling
from ..driver.plan import Job, Plan, given_start
from ..driver.starts import draw_seed
from ..linalg.basics import norm, scaled
from ..objective.hessian import Hessian, times
from ..plotting import plot_taylor_errors
from ..problem import Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclasses.dataclass(frozen=True, repr=False)
class DerivativeReport:
    """NumPy arrays with one entry for each member. It is true if all members are `ok`."""

    order: int
    """1 for a gradient, 2 for a Hessian."""
    matches: np.ndarray
    """Whether the derivative agrees with differences of the cost."""
    tangent: np.ndarray
    """Whether a Riemannian `grad` or `hess` returns a tangent vector."""
    symmetric: np.ndarray
    """Whether ⟨Hess[u], v⟩ = ⟨u, Hess[v]⟩."""
    slope: np.ndarray
    """Of the model's error against the step, on log scales: `order + 1` or more if right."""
    steps: np.ndarray
    errors: np.ndarray
    """The model's error at each of the `steps`, along the last axis."""

    @property
    def ok(self) -> np.ndarray:
        return self.matches & self.tangent & self.symmetric

    def __bool__(self) -> bool:
        return bool(self.ok.all())

    def __repr__(self) -> str:
        name, wrong = ("gradient", "Hessian")[self.order - 1], np.flatnonzero(~self.ok)
        if not wrong.size:
            return f"the {name} is right"
        faults = {
            "does not match the cost": self.matches,
            "is not tangent": self.tangent,
            "is not symmetric": self.symmetric,
        }
        why = " and ".join(fault for fault, fine in faults.items() if not fine.flat[wrong[0]])
        count = f"{wrong.size} of {self.ok.size} member(s)"
        return f"the {name} is wrong for {count}; member {wrong[0]} is the first, where it {why}"

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the model's error against the step, beside the right slope, and return the axes."""
        errors = np.atleast_2d(self.errors)
        return plot_taylor_errors(self.steps, errors, np.ravel(self.ok), self.order, ax)


def check_gradient(problem: Problem, x: Array | None = None, *, rng: Any = 0) -> DerivativeReport:
    """Compare the cost along a random curve from x with its first-order model.

    By default x is a random point.

    >>> ro.check_gradient(ro.Problem(ro.Sphere(3), lambda x: x[0] ** 2, lambda x: x)).ok
    np.False_
    """
    with _curve(problem, x, rng, order=1) as curve:
        given = curve.egrad if problem.grad and problem.manifold._is_embedded else curve.grad
        return curve.report([curve.rate], curve.is_tangent(given, epsilon(given) ** 0.4))


def check_hessian(problem: Problem, x: Array | None = None, *, rng: Any = 0) -> DerivativeReport:
    """Compare the cost along a random geodesic from x with its second-order model.

    It checks the Hessian that `TrustRegion` uses, which relies on the gradient being right. By
    default x is a random point.

    >>> ro.check_hessian(ro.Problem(ro.Sphere(3), lambda x: x[0] ** 2))
    the Hessian is right
    """
    with _curve(problem, x, rng, order=2) as curve:
        m, x, v, u = problem.manifold, curve.x, curve.v, curve.random_step()
        hu, hv = curve.hessian(u), curve.hessian(v)
        inexact = curve.objective.hessian_source == "differences"
        tolerance = epsilon(x) ** (0.25 if inexact else 0.4)
        size = (m._norm(x, hu) + m._norm(x, hv) + m._gradient_size(x, curve.egrad)) * m._norm(x, v)
        asymmetry = abs(m._inner(x, hu, v) - m._inner(x, u, hv))
        return curve.report(
            [curve.rate, 0.5 * m._inner(x, v, hv)],
            curve.is_tangent(hv, tolerance),
            to_host(asymmetry <= tolerance * size),
            to_host(tolerance * size) * inexact,
        )


@contextlib.contextmanager
def _curve(problem: Problem, x: Array | None, rng: Any, order: int) -> Iterator["_Curve"]:
    rng = np.random.default_rng(rng)
    with compiling(False), np.errstate(all="ignore"):
        start = None if x is None else given_start(problem, x)
        plan = Plan(problem, start, seed=draw_seed(rng), programs=["hessian"] * (order == 2))
        job = plan.job(plan.whole)
        with working_on(device_of(job.x0)):
            yield _Curve(job, rng)


class _Curve:
    """The cost along a curve that leaves x with a random velocity v and no acceleration."""

    def __init__(self, job: Job, rng: np.random.Generator) -> None:
        self.x, self._single, self._rng = job.x0, job.single, rng
        self.objective, self._manifold = job.objective.prepared(job.x0), job.objective.manifold
        self._cost, self.egrad = copied(self.objective.cost_and_egrad(self.x))
        self.grad, self._weingarten = self._manifold._gradient(self.x, self.egrad)
        self.v, m = self.random_step(), self._manifold
        self.rate = self._manifold._inner(self.x, self.grad, self.v)
        terms = abs(self._cost) + m._gradient_size(self.x, self.egrad) * m._size(self.x)
        self._noise = to_host(10 * epsilon(self.x) * terms)
        self._steps = 0.3 * 0.5 ** np.arange(int(-np.log2(epsilon(self.x))))[:, None]
        self._ahead, self._behind = (
            np.array([self._change(t) for t in lengths.ravel().tolist()])
            for lengths in (self._steps, -self._steps)
        )

    def random_step(self) -> Array:
        length = np.zeros_like(self._cost) + self._manifold._length(self.x)
        length = np.minimum(length, self._manifold._boundary_distance(self.x))
        return scaled(length, self._manifold.random_tangent(self.x, rng=self._rng))

    def _change(self, t: float) -> np.ndarray:
        y = self._manifold._second_order_step(self.x, t * self.v)
        return to_host(self.objective.cost_and_egrad(y)[0] - self._cost)

    def hessian(self, v: Array) -> Array:
        source, unit = self.objective.hessian_source, np.ones_like(self._cost)
        if source == "hess":  # not projected, so that it can be seen not to be tangent
            return copied(self.objective.given_hessian(self.x, v))
        hessian = Hessian(self._manifold, source, self.x, self.grad, self._weingarten, unit)
        return copied(times(hessian, self.objective, v))

    def is_tangent(self, w: Array, tolerance: float) -> np.ndarray:
        """At a critical point w is all rounding, which is measured by how the cost varies."""
        rounding = self._noise + 1000 * epsilon(w) * abs(self._ahead[0] + self._behind[0])
        normal = to_host(norm(self._manifold._project(self.x, w) - w))
        return normal <= tolerance * to_host(norm(w)) + rounding

    def report(
        self, terms: list[Array], tangent: np.ndarray, symmetric: Any = True, slack: Any = 0
    ) -> DerivativeReport:
        """`terms` are the model's coefficients of t, t², ..."""
        terms, t, order = [to_host(a) for a in terms], self._steps, len(terms)
        differences = (self._ahead + (-1) ** order * self._behind) / (2 * t**order)
        matches = _matches(terms[-1], differences, order * self._noise / t**order + slack)
        errors = abs(self._ahead - sum(term * t**power for power, term in enumerate(terms, 1)))
        verdicts = np.broadcast_arrays(matches, tangent, symmetric)
        fields = [*verdicts, _slope(errors, 2 * self._noise), errors.T]
        *fields, errors = (a[0, ...] if self._single else a for a in fields)
        return DerivativeReport(order, *fields, t.ravel(), errors)  # type: ignore[call-arg]


def _matches(term: np.ndarray, differences: np.ndarray, rounding: np.ndarray) -> np.ndarray:
    """A difference is off by its rounding, and by less than it moved since the step before."""
    bounds = abs(np.diff(differences, axis=0)) + rounding[1:]
    best, members = np.where(np.isnan(bounds), np.inf, bounds).argmin(axis=0), np.arange(len(term))
    return abs(differences[best + 1, members] - term) <= 2 * bounds[best, members]


def _slope(errors: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Over the two or three shortest steps whose errors stand clear of rounding, or else inf."""
    clear, members = errors > noise, np.arange(len(noise))
    last = len(errors) - 1 - clear[::-1].argmax(axis=0)
    span = np.minimum(last, 2)
    slope = np.log2(errors[last - span, members] / errors[last, members]) / span
    slope = np.where(clear.any(axis=0) & (span > 0), slope, np.inf)
    return np.where(np.isfinite(errors[-1]), slope, np.nan)
