"""From a problem's callbacks to an objective: traced where they can be, and else called."""

import contextlib
import functools
import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._core.arrays import CPU, Array, device_of, is_dense, is_sparse, namespace, to_device, to_host
from .._core.specs import ArraySpec, Named, structured
from .._core.trees import Tree, count_of, leaves, map_leaves, put, rebuilt, take
from ..compiler import (
    Graph,
    NoDerivative,
    Opaque,
    Prelude,
    Recording,
    Simplifier,
    Tracer,
    Untraceable,
    checked,
    describe_place,
    floating,
    hoisted,
    protected,
    pull_back,
    push_forward,
    record,
    run_graph,
    same_values,
    users_stack_level,
)
from ..problem import Problem
from .programs import HessianSource, Objective

Programs = tuple[HessianSource, list[Graph | None], Prelude | None]

_SAMPLED_MEMBERS = 4
_HOISTED_BYTES = 2**28  # of a shard, for work that combines data with shared arrays
_WATCHED_CALLS = 2
_COUNTED = {"cost": 0, "egrad": 1, "grad": 1, "ehess": 2, "hess": 2}


class TracingWarning(UserWarning):
    """A callback cannot be traced, so it is called member by member, which is slow."""


class Callbacks:
    """The callbacks that one solve needs."""

    def __init__(self, problem: Problem, second_order: bool) -> None:
        self.problem = problem._for_one_solve()
        self.second_order = second_order
        gradient, hessian = (
            tuple(name for name in names if getattr(problem, name) is not None)
            for names in (("egrad", "grad"), ("ehess", "hess") * second_order)
        )
        self.has_gradient = bool(gradient)
        source = "hess" if hessian and problem.manifold._is_factored else "".join(hessian)
        self.hessian_source: Any = source or "differences"
        self.programs = [
            ("cost", *gradient),
            gradient,
            hessian,
            ("precondition",) * (problem.precondition is not None),
        ]
        """The given callbacks that each of the objective's programs calls."""
        self.names = [*self.programs[0], *self.programs[2], *self.programs[3]]
        self.harmless_calls = dict.fromkeys(self.names, 0.0)
        """How often each was seen not to write to its arguments, or -inf once it has."""

    def call(self, name: str, x: Tree, v: Tree, rest: Sequence[Any]) -> Tree:
        """One callback's answer, in the form that solvers take."""
        m, answer = self.problem.manifold, self._answer(name, x, v, rest)
        if name == "grad" and not m._is_embedded:
            return self._formula(m._lower, x, answer)
        if name == "egrad" and m._is_factored:
            return self._formula(lambda x, e: m._lower(x, m._gradient(x, e)[0]), x, answer)
        if name == "ehess" and m._is_factored:
            trees = (x, self._answer("egrad", x, v, rest), answer, v)
            return self._formula(
                lambda x, e, h, v: m._hessian(x, m._gradient(x, e)[1], h, v), *trees
            )
        return answer

    def _formula(self, formula: Callable[..., Tree], *trees: Tree) -> Tree:
        """A manifold's formula, which on real arrays needs a batch axis."""
        if self.problem.batched or isinstance(leaves(trees)[0], Tracer):
            return formula(*trees)
        batched = map_leaves(lambda a: a if is_sparse(a) else a[None], trees)
        return map_leaves(lambda a: a[0], formula(*batched))

    def _answer(self, name: str, x: Tree, v: Tree, rest: Sequence[Any]) -> Tree:
        """Checked, and in the precision and on the device of x."""
        m, like = self.problem.manifold, leaves(x)[0]
        answer = getattr(self.problem, name)(*((x,) if name in self.programs[0] else (x, v)), *rest)
        form = m._ambient_specs if name in ("egrad", "ehess") else m._tangent_specs
        form = ArraySpec((), "real") if name == "cost" else form
        return map_leaves(
            functools.partial(self._checked, like), form, structured(form, name, answer)
        )

    def _checked(self, like: Array, spec: ArraySpec, given: Named) -> Array:
        name, answer, batched = given.name, given.value, self.problem.batched
        if isinstance(like, Tracer):
            answer = like.trace.lift(answer)
        elif type(answer) is not type(like):
            kept = is_dense(answer) or (is_sparse(answer) and self.problem.manifold._is_factored)
            answer = to_device(answer if kept else np.asarray(answer), device_of(like))
        shape, dtype = like.shape[:batched] + spec.shape, spec.dtype_like(like.dtype)
        if answer.dtype.kind not in "biuf" + dtype.kind:
            expected = "numbers" if dtype.kind == "c" else "real numbers"
            raise TypeError(f"{name} returned dtype {answer.dtype}; expected {expected}")
        if answer.shape != shape:
            hint = ", one number for each member" if batched and name == "cost" else ""
            raise ValueError(f"{name} returned shape {answer.shape}; expected {shape}{hint}")
        return answer if answer.dtype == dtype else answer.astype(dtype)

    def _variables(self, arrays: Sequence[Array]) -> tuple[Tree, Tree, Sequence[Any]]:
        """x, v and the rest, from a graph's arguments."""
        forms = (self.problem.manifold._point_specs,) * 2
        return *rebuilt(forms, arrays), arrays[len(leaves(forms)) :]  # type: ignore[return-value]

    def call_all(self, *arguments: Any) -> tuple[Array, ...]:
        x, v, rest = self._variables(arguments)
        return tuple([a for name in self.names for a in leaves(self.call(name, x, v, rest))])

    def record(self, dtype: np.dtype) -> Recording:
        """Raises `Untraceable` for any failure, since real arrays may not cause it."""
        problem, m = self.problem, self.problem.manifold
        specs = [(s.shape, s.dtype_like(dtype)) for s in leaves((m._point_specs, m._tangent_specs))]
        specs += [(a.shape[1:], a.dtype) for a in problem.data]
        try:
            return record(self.call_all, specs, problem.shared)
        except Exception as error:
            raise Untraceable(f"it raises {error!r}").with_traceback(error.__traceback__) from None

    def traced(self, recording: Recording, x0: Array, data: Sequence[Array]) -> Objective:
        """The objective as graphs, whose arguments lack the data that must come first.

        Raises `Untraceable` if they fail their checks.
        """
        manifold, members = self.problem.manifold, count_of(x0)

        def samples() -> list[Array]:
            # Away from the start, where a gradient may vanish and so hide a difference.
            chosen = np.linspace(0, members - 1, min(members, _SAMPLED_MEMBERS), dtype=int)
            x, *own = take((x0, *data), to_device(chosen, device_of(x0)))
            v = manifold.random_tangent(x := to_host(x), rng=0)
            moved = leaves((manifold.retract(x, 0.01 * v), v))
            return [to_device(a, device_of(x0)) for a in moved] + own

        # In coarse steps, so that batches of like size share their programs.
        mixes = data and not all(isinstance(a, np.generic) for a in recording.extras)
        room = _HOISTED_BYTES >> 4 * ((members.bit_length() + 3) // 4) if mixes else 0
        identity = tuple([_identity(getattr(self.problem, name)) for name in self.names])
        key = (
            *self.names,
            *identity,
            self.second_order,
            manifold._point_specs,
            manifold._is_factored and manifold,
            room,
        )
        build = functools.partial(self._derived, room=room)
        source, programs, prelude = checked(recording, key, build, self._answers, samples)
        arguments = recording.arguments(device_of(x0))
        return Objective._make([manifold, source, *programs, tuple(arguments), prelude])

    def _answers(self, built: Programs, arguments: list[Any]) -> list[Array]:
        """What the programs give in place of `call_all`."""
        _, graphs, prelude = built
        count = len(leaves(self.problem.manifold._point_specs))
        answers: list[Array] = []
        if prelude:  # it drops what no program reads, but the first argument counts the members
            arguments = [arguments[0], *prelude.extend(arguments)[1:]]
        for i, (names, graph) in enumerate(zip(self.programs, graphs)):
            if names and graph and i != 1:  # the gradient is part of the evaluation
                size = sum(1 if name == "cost" else count for name in names)
                answers += run_graph(graph, *arguments)[:size]
        return answers

    def _derived(self, graph: Graph, room: int) -> Programs:
        """The objective's programs, with the derivatives that the problem does not give.

        A missing Hessian is the derivative of the gradient in use, so the two always agree.
        """
        m, count = self.problem.manifold, len(leaves(self.problem.manifold._point_specs))
        trace = Simplifier(variables=2 * count, quadratic=not self.has_gradient)
        arguments, (cost, *outputs) = trace.adopt(graph)
        x, v = ([arguments[i] for i in range(start, start + count)] for start in (0, count))
        rest, source = iter(outputs), self.hessian_source
        gradient, hessian, preconditioner = (
            [next(rest) for _ in range(count * len(names))] for names in self.programs[1:]
        )
        if not gradient:
            parts = pull_back([cost], [trace.number(1, cost.dtype)], x)
            gradient = leaves(m._egrad_from_parts(*self._variables(x + parts)[:2]))
        if self.second_order and not hessian and not m._is_factored:
            with contextlib.suppress(NoDerivative):
                # The Jacobian of a true gradient is its own transpose.
                hessian = (
                    push_forward(gradient, x, v) if self.has_gradient else pull_back(gradient, v, x)
                )
                source = "ehess"
        programs = [[cost, *gradient], gradient, hessian, preconditioner]
        data = range(2 * count, 2 * count + len(self.problem.data))
        prelude, graphs = hoisted(trace, programs, data, room)
        return source, [graph if graph.outputs else None for graph in graphs], prelude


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
        programs = [
            Opaque(functools.partial(self._run, names)) if names else None
            for names in callbacks.programs
        ]
        return Objective._make(
            [
                callbacks.problem.manifold,
                callbacks.hessian_source,
                *programs,
                (members, *(map(_private, data) if self.is_batched else data)),
                None,
            ]
        )

    def rehearse(self, x: Array, data: Sequence[Array]) -> None:
        """Call each callback on one member, so that a fault in it is raised as its own error."""
        for name in self._callbacks.names:
            self._loop(name, take(x, slice(1)), self._filled("grad", x, 0), data)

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
            if name == "ehess" and self._callbacks.problem.manifold._is_factored:
                self._pending[_COUNTED["egrad"]] += 1
            answers.append(call(name, x, v, data))
        return tuple(answers)

    def _batch(self, name: str, x: Array, v: Array, data: Sequence[Array]) -> Array:
        """The first calls get copies, and so do all calls of a callback that writes to them."""
        harmless, given = self._callbacks.harmless_calls, (x, v, *data)
        own = given if harmless[name] >= _WATCHED_CALLS else map_leaves(lambda a: a.copy(), given)
        answer = self._call(name, *own)
        if 0 <= harmless[name] < _WATCHED_CALLS:
            harmless[name] += 1 if all(map(same_values, leaves(own), leaves(given))) else -np.inf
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


def _identity(function: Any) -> Any:
    """What a callback does, apart from the values that it holds."""
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__code__", type(function))


def explain(refusal: Untraceable) -> str:
    """Why a callback cannot be traced, with the user's line where there is one."""
    frames = traceback.extract_tb(refusal.__traceback__)
    place = describe_place([(frame.filename, frame.lineno) for frame in frames])
    return f"a callback cannot be traced{place}: {refusal}"


def missing_gradient(reason: str) -> ValueError:
    return ValueError(
        f"the problem has no gradient, and none can be derived, since {reason}. Use the operations "
        "that the manual lists, give egrad or grad, or write the cost in PyTorch or JAX for "
        "Problem.from_torch or Problem.from_jax"
    )


def warn_of_loop(refusal: Untraceable) -> None:
    warnings.warn(
        f"{explain(refusal)}. It is called member by member instead, which is slow. "
        "Write it for many members at once and pass batched=True",
        TracingWarning,
        stacklevel=users_stack_level(),
    )
