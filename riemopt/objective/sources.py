"""Where a problem's objective comes from: a trace, or else real calls of its callbacks."""

from collections.abc import Container, Sequence

import numpy as np

from .._core.arrays import Array, device_of
from .._core.trees import Tree, count_of
from ..compiler import NoDerivative, Recording, Untraceable
from ..problem import Problem
from .calling import Caller
from .derivation import Callbacks, explain, warn_of_loop
from .programs import Objective


class Source:
    def __init__(
        self, problem: Problem, programs: Container[str], dtype: np.dtype, must_trace: bool = False
    ) -> None:
        self._callbacks, self._must_trace = Callbacks(problem, programs), must_trace
        self.recording: Recording | None = None
        self.refusal: str | None = None
        """Why callbacks that were meant to be traced are not."""
        self._is_rehearsed = False
        if not problem.batched:
            try:
                self.recording = self._callbacks.record(dtype)
            except Untraceable as error:
                self.refusal = explain(error)

    def traced(self, x: Tree, data: Sequence[Array]) -> Objective | None:
        """Its arguments lack the data. None if the recording fails its checks, or there is none."""
        if self.recording is None:
            return None
        try:
            return self._callbacks.traced(self.recording, x, data)
        except (NoDerivative, Untraceable) as error:
            self.refusal = explain(error) if isinstance(error, Untraceable) else str(error)
            self.recording = None
            return None

    def caller(self, x: Tree, data: Sequence[Array]) -> Caller:
        if self.refusal and not self._is_rehearsed:
            Caller(self._callbacks, count_of(x), device_of(x)).rehearse(x, data)
            if self._must_trace:
                raise ValueError(f"compile is True, but {self.refusal}")
            warn_of_loop(self.refusal, self._callbacks.has_gradient)
            self._callbacks, self._is_rehearsed = self._callbacks.with_gradient(), True
        return Caller(self._callbacks, count_of(x), device_of(x))
