"""An objective that calls a problem's callbacks as they are, where they are not traced."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.arrays import CPU, Array, is_dense, is_sparse, namespace, to_device
from .._core.chunks import in_chunks
from .._core.specs import ArraySpec
from .._core.trees import Tree, count_of, leaves, map_leaves, put, take
from ..compiler import (
    Opaque,
    floating,
    protected,
    same_values,
)
from .derivation import Callbacks
from .programs import Objective, Programs

_WATCHED_CALLS = 2
_COPIED_BYTES, _MOST_PARTS = 2**24, 4
"""A call on larger copies is made in parts."""

_COUNTED = {"cost": 0, "egrad": 1, "grad": 1, "ehess": 2, "hess": 2}


class Caller:
    """Calls the callbacks for real, and counts the calls that each member was part of."""

    def __init__(self, callbacks: Callbacks, members: int, device: int) -> None:
        self._callbacks, self._device = callbacks, device
        self.is_batched = callbacks.problem.batched
        self._shared: list[Any] | None = None
        self._counts = namespace(device).zeros((3, members), np.int32)
        # Calls are tallied on the host, and booked to members only when the live set changes.
        self._live: Array = None
        self._pending = [0, 0, 0]

    def objective(self, members: Array, data: Sequence[Array]) -> Objective:
        callbacks = self._callbacks
        programs = (
            names and Opaque(functools.partial(self._run, names)) for names in callbacks.programs
        )
        arguments = (members, *(map(_private, data) if self.is_batched else data))
        manifold, source = callbacks.problem.manifold, callbacks.hessian_source
        return Objective(manifold, source, Programs(*(p or None for p in programs)), arguments)

    def rehearse(self, x: Array, data: Sequence[Array]) -> None:
        """Call each callback on one member, so that a fault in it is raised as its own error."""
        try:
            for name in self._callbacks.names:
                self._loop(name, take(x, slice(1)), self._filled("grad", x, 0), data)
        except (ValueError, IndexError, TypeError) as error:
            if data:
                shapes = ", ".join(str(a.shape[1:]) for a in data)
                error.add_note(
                    f"Axis 0 of `data` is the batch axis, so the callback got shapes {shapes}. "
                    "To pass an array whole, put it in `shared`."
                )
            raise

    def counts(self) -> Array:
        """Cost, gradient and Hessian calls, of shape (3, members)."""
        self._book(None)
        return self._counts

    def _book(self, live: Array) -> None:
        for counts, calls in zip(self._counts, self._pending):
            if calls:
                counts[slice(None) if len(self._live) == len(counts) else self._live] += calls
        self._live, self._pending = live, [0, 0, 0]

    def _run(self, names: tuple, x: Array, v: Array, members: Array, *data: Array) -> tuple:
        if members is not self._live:
            self._book(members)
        call = self._batch if self.is_batched else self._loop
        answers = []
        for name in names:
            if name in _COUNTED:
                self._pending[_COUNTED[name]] += 1
            if name == "ehess" and self._callbacks.form.ehess_needs_egrad:
                self._pending[_COUNTED["egrad"]] += 1
            answers.append(call(name, x, v, data))
        return tuple(answers)

    def _batch(self, name: str, x: Array, v: Array, data: Sequence[Array]) -> Array:
        """The first calls get copies, and so do all calls of a callback that writes to them."""
        harmless = self._callbacks.harmless_calls
        if harmless[name] >= _WATCHED_CALLS:
            return self._call(name, x, v, *data)
        given = (x, () if name in ("cost", "egrad", "grad") else v, *data)
        is_watched, unchanged = harmless[name] >= 0, []

        def on_copies(*arrays: Tree) -> Tree:
            answer = self._call(name, *(own := map_leaves(lambda a: a.copy(), arrays)))
            unchanged.append(is_watched and all(map(same_values, leaves(own), leaves(arrays))))
            return answer

        parts = min(_MOST_PARTS, 1 + sum(a.nbytes for a in leaves(given)) // _COPIED_BYTES)
        answer = in_chunks(on_copies, given, -(-count_of(x) // parts), threaded=False)
        harmless[name] += 1 if all(unchanged) else -np.inf
        return answer

    def _call(self, name: str, x: Tree, v: Tree, *data: Array) -> Tree:
        if self._shared is None:
            self._shared = [self._sent(a, x.dtype) for a in self._callbacks.problem.shared]
        return self._callbacks.call(name, x, v, (*data, *self._shared))

    def _sent(self, a: Any, dtype: np.dtype) -> Any:
        if not (is_dense(a) or is_sparse(a)):
            return a
        moved = to_device(a if self._device == CPU else floating(a, dtype), self._device)
        return protected(a) if moved is a else moved

    def _filled(self, name: str, x: Tree, value: float) -> Tree:
        """Arrays for all members' answers to this callback."""
        form = (
            ArraySpec((), "real")
            if name == "cost"
            else self._callbacks.problem.manifold._tangent_specs
        )
        xp, members = namespace(self._device), count_of(x)
        return map_leaves(
            lambda s: xp.full((members, *s.shape), value, s.dtype_like(x.dtype)), form
        )

    def _loop(self, name: str, x: Tree, v: Tree, data: Sequence[Array]) -> Tree:
        answers, given = self._filled(name, x, np.nan), (x, v, *data)
        for i in range(count_of(x)):
            # Copies, since the callback may write to its arguments.
            own = map_leaves(lambda a, i=i: a[i].copy(), given)
            try:
                put(answers, i, self._call(name, *own))
            except (ValueError, ArithmeticError):
                if all(np.isfinite(a[i]).all() for a in leaves(given)):
                    raise  # otherwise it only refused a bad member, which must not stop the rest
        return answers


def _private(a: Array) -> Array:
    """A batch through which no write reaches the caller's array."""
    if isinstance(a, np.ndarray) and not a.flags.writeable:
        return a
    return a.copy("K") if a.strides[0] else np.broadcast_to(a[:1].copy(), a.shape)
