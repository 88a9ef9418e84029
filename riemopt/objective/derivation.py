"""From a problem's callbacks to an objective of graphs, with the derivatives that it lacks."""

import contextlib
import copy
import functools
import traceback
import warnings
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from .._core.arrays import Array, device_of, is_dense, is_sparse, to_device, to_host
from .._core.specs import ArraySpec, Named, structured
from .._core.trees import Tree, count_of, leaves, map_leaves, rebuilt, take
from ..compiler import (
    Graph,
    NoDerivative,
    Prelude,
    Recording,
    Simplifier,
    Tracer,
    Untraceable,
    checked,
    describe_place,
    hoisted,
    pull_back,
    push_forward,
    record,
    run_graph,
    users_stack_level,
)
from ..problem import Problem
from .differences import gradient_by_differences
from .own_numpy import OwnView
from .programs import HessianSource, Objective, Programs, TracingWarning

Derived = tuple[HessianSource, Programs, Prelude | None]

_SAMPLED_MEMBERS = 4
_HOISTED_BYTES = 2**28  # of a shard, for work that combines data with shared arrays


class Callbacks:
    """The callbacks that one solve needs."""

    def __init__(self, problem: Problem, wanted: Container[str]) -> None:
        self.problem, self.form = problem._for_one_solve(), problem.manifold._derivatives
        self.wants_hessian = "hessian" in wanted
        gradient, hessian, preconditioner = (
            tuple(name for name in names if getattr(problem, name) is not None)
            for names in (
                ("egrad", "grad"),
                ("ehess", "hess") * self.wants_hessian,
                ["precondition"],
            )
        )
        self.has_gradient = bool(gradient)
        source = "hess" if hessian and self.form.ehess_needs_egrad else "".join(hessian)
        self.hessian_source: Any = source or "differences"
        self.programs = Programs(("cost", *gradient), gradient, hessian, preconditioner)
        """The names of the callbacks that each program calls."""
        self.names = ["cost", *gradient, *hessian, *preconditioner]
        self.harmless_calls = dict.fromkeys(self.names, 0.0)
        """How often each was seen not to write to its arguments, or -inf once it has."""
        self._has_own_numpy = False

    def with_gradient(self) -> "Callbacks":
        """Where the problem has no gradient, with one from differences of the cost."""
        if self.has_gradient:
            return self
        problem = copy.copy(self.problem)
        cost = functools.partial(self._answer, "cost")
        problem.grad = functools.partial(
            gradient_by_differences, problem.manifold, lambda x, *rest: cost(x, x, rest)
        )
        problem.ehess = None
        return Callbacks(problem, ["hessian"] * self.wants_hessian)

    def call(self, name: str, x: Tree, v: Tree, rest: Sequence[Any]) -> Tree:
        """One callback's answer, in the form that solvers take."""
        m, answer = self.problem.manifold, self._answer(name, x, v, rest)
        if name == "grad" and not m._is_embedded:
            return self._formula(m._lower, x, answer)
        if name == "egrad":
            return self.form.gradient(self._formula, m, x, answer)
        if name == "ehess":
            egrad = functools.partial(self._answer, "egrad", x, v, rest)
            return self.form.hessian(self._formula, m, x, v, answer, egrad)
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
        callback = getattr(self.problem, name)
        if self._has_own_numpy and isinstance(like, Tracer):
            callback = OwnView(like.recorder)(callback)
        answer = callback(*((x,) if name in self.programs.value_and_gradient else (x, v)), *rest)
        form = m._ambient_specs if name in ("egrad", "ehess") else m._tangent_specs
        form = ArraySpec((), "real") if name == "cost" else form
        return map_leaves(
            functools.partial(self._checked, like), form, structured(form, name, answer)
        )

    def _checked(self, like: Array, spec: ArraySpec, given: Named) -> Array:
        name, answer, batched = given.name, given.value, self.problem.batched
        if isinstance(like, Tracer):
            answer = like.recorder.lift(answer)
        elif type(answer) is not type(like):
            kept = is_dense(answer) or (is_sparse(answer) and self.form.may_be_sparse)
            answer = to_device(answer if kept else np.asarray(answer), device_of(like))
        shape, dtype = like.shape[:batched] + spec.shape, spec.dtype_like(like.dtype)
        if answer.dtype.kind not in "biuf" + dtype.kind:
            expected = "numbers" if dtype.kind == "c" else "real numbers"
            raise TypeError(f"{name} returned dtype {answer.dtype}; expected {expected}")
        if name == "cost" and not batched and answer.size == 1:
            answer = answer.reshape(())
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
        with contextlib.suppress(Exception, Untraceable):
            return record(self.call_all, specs, problem.shared)
        self._has_own_numpy = True  # only now, since it makes tracers of arrays that need not be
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
        specs = (manifold._point_specs, manifold._tangent_specs, manifold._ambient_specs)
        key = (*self.names, *identity, self.wants_hessian, specs, room)
        build = functools.partial(self._derived, room=room)
        source, programs, prelude = checked(recording, key, build, self._answers, samples)
        arguments = recording.arguments(device_of(x0))
        return Objective(manifold, source, programs, tuple(arguments), prelude)

    def _answers(self, built: Derived, arguments: list[Any]) -> list[Array]:
        """What the programs give in place of `call_all`."""
        _, graphs, prelude = built
        count = len(leaves(self.problem.manifold._point_specs))
        answers: list[Array] = []
        if prelude:  # it drops what no program reads, but the first argument counts the members
            arguments = [arguments[0], *prelude.extend(arguments)[1:]]
        for names, graph in zip(self.programs._replace(gradient=()), graphs):  # no callback twice
            if names and graph:
                size = sum(1 if name == "cost" else count for name in names)
                answers += run_graph(graph, *arguments)[:size]
        return answers

    def _derived(self, graph: Graph, room: int) -> Derived:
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
            gradient = leaves(self.form.gradient_from_parts(m, *self._variables(x + parts)[:2]))
        if self.wants_hessian and not hessian and self.form.are_derivable:
            with contextlib.suppress(NoDerivative):
                # The Jacobian of a true gradient is its own transpose.
                hessian = (
                    push_forward(gradient, x, v) if self.has_gradient else pull_back(gradient, v, x)
                )
                source = "ehess"
        programs = [[cost, *gradient], gradient, hessian, preconditioner]
        data = range(2 * count, 2 * count + len(self.problem.data))
        prelude, graphs = hoisted(trace, programs, data, room)
        return source, Programs(*(graph if graph.outputs else None for graph in graphs)), prelude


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


def warn_of_loop(refusal: str, has_gradient: bool) -> None:
    way, remedy = (
        ("", "write it for many members at once and pass batched=True")
        if has_gradient
        else (", with differences for its gradient", "give egrad, or use Problem.from_jax")
    )
    warnings.warn(
        f"{refusal}. It is called member by member instead{way}, which is slow. Use the operations "
        f"that the manual lists, or {remedy}",
        TracingWarning,
        stacklevel=users_stack_level(),
    )
