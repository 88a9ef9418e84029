"""Solvers that users write."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest

import riemopt as ro
from riemopt._core.arrays import to_host

from .cases import assert_close


@dataclasses.dataclass(frozen=True)
class FixedStep(ro.Solver):
    rate: float

    def step(self, manifold, point, memory):
        return -self.rate * point.grad


class ThreeSteps(FixedStep):
    def stop(self, manifold, point, memory):
        return point.iteration >= 3


def bowls(send):
    return ro.Problem(
        ro.Euclidean(2), lambda x, w: w * (x @ x) / 2, data=(send(np.array([1e3, 3e3])),)
    )


@pytest.mark.parametrize("kernel", [False, True])
def test_the_gradient_is_in_the_users_units_and_stop_decides(kernel, built, send):
    result = ro.minimize(bowls(send), send(np.array([8.0, 16])), ThreeSteps(5e-4), compile=kernel)
    assert result.converged.all() and to_host(result.iterations).tolist() == [3, 3]
    assert_close(result.x, np.array([[1.0, 2], [-1, -2]]), 1e-12)


def test_a_step_to_infinity_harms_no_other_member(send):
    result = ro.minimize(bowls(send), send(np.ones(2)), FixedStep(1e-3), gtol=1e-9)
    assert to_host(result.converged).tolist() == [True, False]
    assert np.isfinite(to_host(result.cost)).all()


def test_a_built_in_solver_takes_another_stop(send):
    class Impatient(ro.GradientDescent):
        def stop(self, manifold, point, memory):
            return point.cost < 2000

    result = ro.minimize(bowls(send), send(np.ones(2)), Impatient())
    assert result.converged.all() and to_host(result.iterations).tolist() == [0, 1]


def test_the_manuals_solver_is_one_kernel(built, send):
    page, names = (Path(__file__).parent.parent / "docs" / "new-solver.md").read_text("utf-8"), {}
    exec(re.search(r"```python\n(.*?)\nz = ", page, re.DOTALL)[1], names)
    weights = send(np.array([[1.0, 2, 3], [5, 4, 6]]))
    problem = ro.Problem(ro.Sphere(3), lambda x, w: np.sum(w * x * x), data=(weights,))
    result = ro.minimize(problem, solver=names["Momentum"](), gtol=1e-4, rng=0, compile=True)
    assert_close(result.cost, np.array([1.0, 4]), 1e-7)


def test_mistakes_are_named():
    class Loose(ro.Solver):
        pass

    class Counting(FixedStep):
        def start(self, manifold, point):
            return 0

    for solver, message in [(Loose(), "frozen dataclass"), (Counting(1), "expected arrays")]:
        with pytest.raises(TypeError, match=message):
            ro.minimize(bowls(lambda a: a), solver=solver)
