"""Settles what a call of `minimize` works on: the members, dtype, device, start and objective."""

import functools
from typing import Any, NamedTuple

import numpy as np

from . import slots
from .arrays import (
    CPU,
    Array,
    common_device,
    device_of,
    is_cupy,
    is_dense,
    namespace,
    parse_device,
    real_dtype,
    to_device,
    working_on,
)
from .callbacks import Callbacks, Caller, explain, missing_gradient, warn_of_loop
from .compiler.checked import Recording
from .compiler.derivatives import NoDerivative
from .compiler.tracer import Untraceable
from .objective import Objective
from .problem import Problem
from .result import Result
from .starts import repeated, starting_points
from .trees import Tree, count_of, leaves, map_leaves


class Job(NamedTuple):
    objective: Objective
    x0: Array
    """Of shape (members, *point), on the device that does the work."""
    indices: Array
    """0, 1, ..., members - 1, on that device."""
    caller: Caller | None
    """Set if the callbacks are called rather than traced."""
    home: int
    """The device that results go to."""
    copies: int
    """Of the batch, one for each start."""
    single: bool
    """Whether results have no batch axis."""


def count_members(problem: Problem, x0: Array | None) -> int | None:
    """The length of the batch axis, or None for a single problem. `x0` is checked against it."""
    members = len(problem.data[0]) if problem.data else None
    batches = set() if x0 is None else set(slots.batch_shapes(problem.manifold._point_slots, x0))
    if not (batches := batches - {()}):
        return members
    if len(batches) > 1 or len(batch := batches.pop()) > 1 or members not in (None, batch[0]):
        form, first = problem.manifold._point_slots, "members" if members is None else members
        single = isinstance(form, slots.Slot)
        batched = (
            f"({', '.join(map(str, [first, *form.shape]))})" if single else f"{first} of those"
        )
        shape = map_leaves(lambda a: slots.Slot(a.shape, ""), x0)
        raise ValueError(
            f"x0 has shape {slots.shapes_of(shape)}; expected {problem.manifold.shape} or {batched}"
        )
    return batch[0]


def given_start(problem: Problem, x0: object) -> Tree:
    """`x0`, else the problem's start, as arrays. A list or a result goes where the data is."""
    name, start = ("x0", x0) if x0 is not None else ("start", problem.start)
    if start is None:
        return None
    form, given = problem.manifold._point_slots, start.x if isinstance(start, Result) else start
    x = slots.checked(problem.manifold, form, name, given)
    x = slots.in_precision(form, x, slots.finest(x))
    if problem.arrays and (isinstance(start, Result) or not any(map(is_dense, leaves(given)))):
        with working_on(device := device_of(problem.arrays[0][1])):
            return to_device(x, device)
    return x


def prepare(
    problem: Problem,
    x0: Array | None,
    *,
    rng: Any,
    copies: int = 1,
    second_order: bool = False,
    device: str | None = None,
    must_trace: bool = False,
) -> Job:
    callbacks, named = Callbacks(problem, second_order), list(problem.arrays)
    dtype = _working_dtype(named) if x0 is None else real_dtype(x0.dtype)
    recording: Recording | None = None
    refusal: Untraceable | None = None
    if not problem.batched:
        try:
            recording = callbacks.record(dtype)
        except Untraceable as error:
            refusal = error
    # A closed-over NumPy array is sent wherever it is needed; a CuPy one settles the device.
    closed_over = [a for a in recording.extras if is_cupy(a)] if recording else []
    named += [("x0", a) for a in leaves(x0) if a is not None] + [
        ("a closed-over array", a) for a in closed_over
    ]
    found = common_device(named)
    home = CPU if found is None else found
    worker = home if device is None else parse_device(device)
    if home not in (CPU, worker) and device == "cuda":
        worker = home
    members = count_members(problem, x0)
    count = 1 if members is None else members

    def placed(where: int) -> tuple[Array, list[Array], Array]:
        start = None if x0 is None else to_device(x0, where)
        x = starting_points(problem.manifold, start, count, copies, rng, dtype, where)
        data = [repeated(to_device(a, where), copies) for a in problem.data]
        return x, data, _indices(count_of(x), where)

    if recording is not None:
        with working_on(worker):
            x, data, indices = placed(worker)
            try:
                objective = callbacks.traced(recording, x, data)
                return Job(objective, x, indices, None, home, copies, members is None)
            except Untraceable as error:
                refusal = error
            except NoDerivative as error:
                raise missing_gradient(str(error)) from None
    if refusal is not None:
        worker = home  # one member at a time gains nothing from another device
    with working_on(worker):
        x, data, indices = placed(worker)
        caller = Caller(callbacks, count_of(x), worker)
        objective = caller.objective(indices, data)
        if refusal is not None:
            caller.rehearse(x, data)
            if not callbacks.has_gradient:
                raise missing_gradient(explain(refusal))
            if must_trace:
                raise ValueError(f"compile is True, but {explain(refusal)}")
            warn_of_loop(refusal)
        return Job(objective, x, indices, caller, home, copies, members is None)


def _indices(count: int, device: int) -> Array:
    return _kept_indices(count, device) if count <= 2**18 else namespace(device).arange(count)


@functools.lru_cache(maxsize=8)
def _kept_indices(count: int, device: int) -> Array:
    return to_device(np.arange(count), device)


def _working_dtype(named: list[tuple[str, Array]]) -> np.dtype:
    """Without a start: single precision if all the floating data is, else double."""
    chars = {a.dtype.char for _, a in named if a.dtype.kind in "fc"}
    return np.dtype(np.float32 if chars and chars <= set("efF") else np.float64)
