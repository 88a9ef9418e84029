"""`minimize`, and the checks of its options."""

import contextlib
import numbers
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.arrays import Array, is_dask, whole_number
from .._core.trees import leaves
from ..compiler import compiling, wanted
from ..problem import Problem
from ..result import Result
from ..solvers import Solver, TrustRegion
from .batches import solve
from .jobs import Options
from .plan import count_members, given_start
from .scaling.distributed import solve_on_dask
from .starts import count_copies, draw_seed
from .watch import Progress

HISTORY_UP_TO_MEMBERS = 4096
_MOST_ITERATIONS = 2**31 - 1


def minimize(
    problem: Problem,
    x0: Array | Result | None = None,
    solver: Solver = TrustRegion(),  # noqa: B008  (frozen)
    *,
    gtol: float | None = None,
    rtol: float | None = None,
    escape_saddles: bool | None = None,
    max_iterations: int = 1000,
    max_time: float | None = None,
    starts: int = 1,
    rng: Any = None,
    callback: Callable[[Progress], Any] | None = None,
    history: bool | None = None,
    progress: bool | None = None,
    device: str | None = None,
    compile: bool | None = None,
) -> Result:
    """Find a local minimum for each member of a problem.

    Args:
        problem: the manifold, callbacks and data.
        x0: one start for each member, one for all, or a result to go on from. By default the
            problem's `start`, else random points. Its dtype is the result's.
        solver: `GradientDescent()`, `ConjugateGradient()`, `LBFGS()` or `TrustRegion()`.
        gtol: stop at this gradient norm.
        rtol: stop when the estimated distance to the minimizer is this share of the size of x.
            Given both, either suffices. Given neither, a member stops at a local minimum, as
            closely as its dtype allows and whatever its units.
        escape_saddles: whether a member that seems done looks for negative curvature, and goes on
            along it. By default it does unless `gtol` is given.
        max_iterations: for each member.
        max_time: seconds for the whole batch, not counting compiling.
        starts: solve each member from its start and `starts - 1` random ones, and keep the lowest
            finite cost.
        rng: a seed or a NumPy `Generator`, for random starts.
        callback: called with a `Progress` once an iteration. Returning True, or a bool for each
            live member, stops them.
        history: whether to keep each iteration's cost and gradient norm. By default it is kept
            for up to 4,096 members.
        progress: whether to show a bar. By default one appears after two seconds.
        device: "cuda" streams host arrays through the GPU, and returns host arrays.
        compile: False builds no kernel. True raises if the solve cannot be one kernel, or, with
            `batched=True`, if there can be no kernels. By default a large job is compiled as far
            as it can be, and so is a small one once solves like it have taken a few seconds.

    Raises:
        Interrupted: on Ctrl-C, with the progress so far as its `result`.
        MemoryError: at once, if the results or a single member cannot fit.

    Example:
        >>> ro.minimize(ro.Problem(ro.Sphere(2), lambda x: x[0])).cost.round(9)
        np.float64(-1.0)
    """
    began = time.perf_counter()
    _check_options(
        problem,
        solver,
        callback,
        {"gtol": gtol, "rtol": rtol, "max_time": max_time},
        {
            "history": history,
            "progress": progress,
            "compile": compile,
            "escape_saddles": escape_saddles,
        },
    )
    max_iterations = min(whole_number("max_iterations", max_iterations, 0), _MOST_ITERATIONS)
    with contextlib.nullcontext() if compile is None else compiling(bool(compile)):
        x0 = given_start(problem, x0)
    members = count_members(problem, x0)
    members = 1 if members is None else members
    copies = count_copies(problem.manifold, whole_number("starts", starts, 1), x0 is not None)
    options = Options(
        solver=solver,
        gtol=gtol,
        rtol=rtol,
        escape_saddles=bool(
            gtol is None and not solver._has_own_stop if escape_saddles is None else escape_saddles
        ),
        max_iterations=max_iterations,
        max_time=max_time,
        copies=copies,
        seed=draw_seed(rng) if x0 is None or copies > 1 else 0,
        callback=callback,
        history=members <= HISTORY_UP_TO_MEMBERS if history is None else bool(history),
        progress=progress,
        device=device,
        compile=compile,
        choice=wanted() if compile is None else bool(compile),
        members=copies * members,
    )
    if not any(map(is_dask, leaves((x0, problem.data)))):
        return solve(problem, x0, options, began)
    return solve_on_dask(problem, x0, options, began)


def _check_options(problem: Any, solver: Any, callback: Any, amounts: dict, switches: dict) -> None:
    if not isinstance(problem, Problem):
        raise TypeError(f"problem is a {type(problem).__name__}; expected a Problem")
    if not isinstance(solver, Solver):
        raise TypeError(f"solver is {solver!r}; expected an instance, such as TrustRegion()")
    if not getattr(getattr(solver, "__dataclass_params__", None), "frozen", False):
        raise TypeError(f"solver is {solver!r}; expected its class to be a frozen dataclass")
    if callback is not None and not callable(callback):
        raise TypeError(f"callback is {callback!r}; expected a function")
    for name, value in amounts.items():
        if value is not None and not isinstance(value, numbers.Real):
            raise TypeError(f"{name} is {value!r}; expected a number")
        if value is not None and not float(value) >= 0:
            raise ValueError(f"{name} is {value}; expected at least 0")
    for name, value in switches.items():
        if value is not None and not isinstance(value, (bool, np.bool_)):
            raise TypeError(f"{name} is {value!r}; expected True, False or None")
