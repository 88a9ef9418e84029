"""What `minimize` returns."""

import dataclasses
import enum
from typing import Literal, NamedTuple

import numpy as np

from .arrays import Array, to_host

Execution = Literal["compiled", "arrays", "loop"]

_MEMBERS_NAMED = 5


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


_WORDS = {
    Status.CONVERGED: "converged",
    Status.ROUNDING_LIMIT: "at the rounding limit",
    Status.STALLED: "stalled",
    Status.MAX_ITERATIONS: "out of iterations",
    Status.MAX_TIME: "out of time",
    Status.NONFINITE: "non-finite",
    Status.STOPPED: "stopped",
}
_EXECUTIONS = {
    "compiled": "as one kernel",
    "arrays": "on arrays",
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


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Each array has one entry for each member, or no batch axis for a single problem."""

    x: Array
    cost: Array
    grad_norm: Array
    """The norm of the Riemannian gradient at x."""
    iterations: Array
    status: Array
    """Integers that compare equal to members of `Status`."""
    evaluations: Evaluations
    history: History | None
    execution: Execution
    time: float
    """Seconds of wall time for the whole batch, compiling included."""

    @property
    def converged(self) -> Array:
        return self.status == Status.CONVERGED.value

    def __repr__(self) -> str:
        statuses, iterations = np.ravel(to_host(self.status)), np.ravel(to_host(self.iterations))
        if not statuses.size:
            return "no members"
        outcomes = ", ".join(_outcome(Status(code), statuses) for code in np.unique(statuses))
        least, most = iterations.min(), iterations.max()
        span = f"{least} to {most} iterations (median {np.median(iterations):g})"
        span = span if least < most else f"{most} iteration{'s' * int(most != 1)}"
        seconds = f"{self.time:.2f} s" if self.time >= 1 else f"{1000 * self.time:.3g} ms"
        advice = ". A stall often means that the gradient is not that of the cost"
        text = f"{outcomes}; {span} in {seconds}, {_EXECUTIONS[self.execution]}"
        return text + advice * (Status.STALLED in statuses)


def _outcome(status: Status, statuses: np.ndarray) -> str:
    members = np.flatnonzero(statuses == status)
    text = f"{len(members)} {_WORDS[status]}"
    if status == Status.CONVERGED or len(members) == len(statuses):
        return text
    named = ", ".join(map(str, members[:_MEMBERS_NAMED])) + ", ..." * (
        len(members) > _MEMBERS_NAMED
    )
    return f"{text} (member{'s' * (len(members) > 1)} {named})"
