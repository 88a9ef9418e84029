"""What `minimize` returns."""

import dataclasses
import enum
import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from ._core import storage
from ._core.arrays import Array, members_of, to_host
from ._core.trees import Parts, map_arrays

Execution = Literal["compiled", "arrays", "loop"]

_MEMBERS_NAMED = 5
_ARRAYS = ("x", "cost", "grad_norm", "iterations", "status")
_SETTINGS = ("execution", "time", "compile_time")


class Status(enum.IntEnum):
    """Why a member stopped, judged at the point that it returns."""

    CONVERGED = 0
    ROUNDING_LIMIT = 1
    """The tolerance asked for is finer than the dtype allows."""
    STALLED = 2
    """No step lowers the cost, though the gradient is not small."""
    MAX_ITERATIONS = 3
    MAX_TIME = 4
    NONFINITE = 5
    """The start, or the cost or gradient there, holds NaN or inf."""
    STOPPED = 6
    """By the callback, or by Ctrl-C."""

    def __str__(self) -> str:
        return self.name


_WORDS = {
    Status.CONVERGED: "converged",
    Status.ROUNDING_LIMIT: "at the rounding limit",
    Status.STALLED: "stalled",
    Status.MAX_ITERATIONS: "out of iterations",
    Status.MAX_TIME: "out of time",
    Status.NONFINITE: "non-finite",
    Status.STOPPED: "stopped",
}
_CAUSES = {
    Status.STALLED: (
        "A stall comes from a kink in the cost (abs, max), a cost that depends on the basis of a "
        "subspace, or a wrong gradient: try check_gradient(problem)"
    ),
    Status.MAX_ITERATIONS: (
        "Iterations run out if the cost has a kink or no minimum, or is very ill-conditioned: "
        "minimize(problem, result) goes on"
    ),
    Status.ROUNDING_LIMIT: "The dtype has too few digits to show the accuracy asked for",
}
_EXECUTIONS = {
    "compiled": "as one kernel",
    "arrays": "with array operations",
    "loop": "with callbacks called member by member",
}


class Evaluations(NamedTuple):
    """How often each callback was evaluated, for each member."""

    cost: Array
    gradient: Array
    hessian: Array


class History(NamedTuple):
    """Arrays of shape (members, longest run + 1). Column 0 is the start; NaN follows a stop."""

    cost: Array
    grad_norm: Array
    evaluations: Array
    """Of all callbacks together, so far."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What `minimize` returns. Each array has one entry for each member of the batch, or no batch
    axis for a single problem.

    >>> ro.minimize(ro.Problem(ro.Sphere(2), lambda x: x[0]), np.eye(2)).converged
    array([ True,  True])
    """

    x: Array
    cost: Array
    grad_norm: Array
    """The norm of the Riemannian gradient at x."""
    iterations: Array
    status: Array
    """Integers that compare equal to members of `Status`."""
    evaluations: Evaluations
    """Counts of calls: `cost`, `gradient` and `hessian`."""
    history: History | None
    """`cost`, `grad_norm` and `evaluations`, of shape (members, longest run + 1), if kept."""
    execution: Execution
    """Whether it ran as one kernel ("compiled"), as NumPy or CuPy calls on the whole batch
    ("arrays"), or with callbacks called member by member ("loop")."""
    time: float
    """Seconds of wall time for the whole batch, compiling included."""
    compile_time: float

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED.value

    def with_fields(self, **changes: Any) -> "Result":
        return dataclasses.replace(self, **changes)

    def mapped(self, function: Callable[[Array], Array]) -> "Result":
        """The result with `function` applied to each array."""
        arrays = {name: getattr(self, name) for name in (*_ARRAYS, "evaluations", "history")}
        return self.with_fields(**{name: map_arrays(function, a) for name, a in arrays.items()})

    def __getitem__(self, members: Any) -> "Result":
        """The result of one member, or of a slice, indices or a mask of them."""
        if not np.ndim(self.cost):
            raise TypeError("the result is that of a single problem, and has no members to choose")
        part = self.mapped(lambda a: members_of(a, members))
        if part.history is None:
            return part
        length = int(np.max(to_host(part.iterations), initial=0)) + 1
        return part.with_fields(history=History(*(a[..., :length] for a in part.history)))

    def __len__(self) -> int:
        if not np.ndim(self.cost):
            raise TypeError("the result is that of a single problem, and has no members to count")
        return len(self.cost)

    def __bool__(self) -> bool:
        return True  # as for any object, whatever its length

    def save(self, path: str | os.PathLike) -> None:
        """Write one `.npz` file at exactly this path, replacing any older one atomically."""
        arrays = {name: getattr(self, name) for name in (*_ARRAYS[1:], *_SETTINGS)}
        arrays.update(_by_path("x", self.x))
        for group in ("evaluations", "history"):
            if (parts := getattr(self, group)) is not None:
                arrays.update({f"{group}.{name}": a for name, a in parts._asdict().items()})
        version = 1 if "x" in arrays else 2  # the oldest that holds it
        storage.write(path, {name: np.asarray(to_host(a)) for name, a in arrays.items()}, version)

    @classmethod
    def load(cls, path: str | os.PathLike) -> "Result":
        """A saved result, as NumPy arrays. Raises `ValueError` for a damaged or newer file."""
        arrays = storage.read(path)
        try:
            fields: dict[str, Any] = {name: arrays[name][()] for name in _ARRAYS[1:]}
            fields["x"] = _from_paths("x", arrays)
            fields.update({name: arrays[name].item() for name in _SETTINGS})
            counts = Evaluations(
                *(arrays[f"evaluations.{name}"][()] for name in Evaluations._fields)
            )
            names = [f"history.{name}" for name in History._fields]
            history = History(*(arrays[name] for name in names)) if arrays.keys() & names else None
        except KeyError as error:
            raise ValueError(f"{path} is damaged: it lacks the array {error}") from None
        return cls(**fields, evaluations=counts, history=history)

    def __repr__(self) -> str:
        statuses, iterations = np.ravel(to_host(self.status)), np.ravel(to_host(self.iterations))
        if not statuses.size:
            return "no members"
        outcomes = ", ".join(_outcome(Status(code), statuses) for code in np.unique(statuses))
        least, most = iterations.min(), iterations.max()
        span = f"{least} to {most} iterations (median {np.median(iterations):g})"
        span = span if least < most else f"{most} iteration{'s' * int(most != 1)}"
        seconds = f"{self.time:.2f} s" if self.time >= 1 else f"{1000 * self.time:.3g} ms"
        costs, norms = np.ravel(to_host(self.cost)), np.ravel(to_host(self.grad_norm))
        values = f"cost {_span(costs, 7)}, gradient norm {_span(norms, 2)}"
        text = f"{outcomes}; {values}; {span} in {seconds}, {_EXECUTIONS[self.execution]}"
        return ". ".join([text, *_likely_causes(statuses, costs)])


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `minimize`. `result` has the progress so far; live members are `STOPPED`."""

    def __init__(self, result: Result) -> None:
        super().__init__(f"{result}. This exception's .result has the progress so far")
        self.result = result


def _by_path(name: str, x: Any) -> dict[str, Array]:
    """Part i of a tuple is `name.i`, and `name.parts` is their number."""
    if not isinstance(x, tuple):
        return {name: x}
    paths = [_by_path(f"{name}.{i}", part) for i, part in enumerate(x)]
    return {f"{name}.parts": len(x), **{key: a for path in paths for key, a in path.items()}}


def _from_paths(name: str, arrays: dict[str, np.ndarray]) -> Any:
    if f"{name}.parts" not in arrays:
        return arrays[name]
    return Parts(_from_paths(f"{name}.{i}", arrays) for i in range(arrays[f"{name}.parts"]))


def _outcome(status: Status, statuses: np.ndarray) -> str:
    members = np.flatnonzero(statuses == status)
    text = f"{len(members)} {_WORDS[status]}"
    if status == Status.CONVERGED or len(members) == len(statuses):
        return text
    named = ", ".join(map(str, members[:_MEMBERS_NAMED])) + ", ..." * (
        len(members) > _MEMBERS_NAMED
    )
    return f"{text} (member{'s' * (len(members) > 1)} {named})"


def _span(values: np.ndarray, digits: int) -> str:
    ends = (f"{end.reduce(values):.{digits}g}" for end in (np.fmin, np.fmax))
    return " to ".join(dict.fromkeys(ends))


def _likely_causes(statuses: np.ndarray, costs: np.ndarray) -> list[str]:
    failed = np.isin(statuses, [Status.STALLED, Status.MAX_ITERATIONS, Status.ROUNDING_LIMIT])
    runaway = failed & (costs < -(np.finfo(costs.dtype).max ** 0.25))
    causes = [_CAUSES[code] for code in _CAUSES if (statuses[~runaway] == code).any()]
    return ["A cost this far below 0 is likely to have no minimum"] * bool(runaway.any()) + causes
