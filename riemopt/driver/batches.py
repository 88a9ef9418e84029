"""Solves a batch in this process, a shard at a time."""

import contextlib
from collections.abc import Callable

from .._core.arrays import CPU, to_device, working_on
from .._core.trees import Tree, take
from ..compiler import Workload, compiles, compiling
from ..problem import Problem
from ..result import Interrupted, Result
from .jobs import Options, run
from .plan import Plan, Shard
from .progress import ProgressBar
from .scaling.gathering import Gathering
from .scaling.memory import shard_size
from .scaling.streaming import Conveyor
from .watch import Watch

Deliver = Callable[[range, Result], None]


def solve(problem: Problem, x0: Tree, options: Options, began: float, first: int = 0) -> Result:
    """`began` is the time of the call, and `first` the index of member 0 in the whole batch."""
    plan = Plan(
        problem,
        x0,
        seed=options.seed,
        copies=options.copies,
        programs=options.programs,
        device=options.device,
        must_trace=bool(options.compile),
        first=first,
    )
    bar = ProgressBar(options.copies * len(plan.whole.members), options.progress)
    kernels = compiles(Workload(plan.worker, options.members), options.choice)
    with contextlib.closing(bar), compiling(kernels, bar.compiling):
        return _Batch(plan, options, bar, began).solved()


class _Batch:
    def __init__(self, plan: Plan, options: Options, bar: ProgressBar, began: float) -> None:
        self._plan, self._options, self._bar, self._began = plan, options, bar, began
        self._watch = Watch(options.callback, options.max_time, began, bar)
        self._size = shard_size(plan, options.solver, options.history, self._watch.is_active)
        self._gathering = Gathering(plan.whole.members)

    def solved(self) -> Result:
        try:
            self._solve_all()
        except KeyboardInterrupt as stop:
            if self._gathering.is_empty:
                raise
            self._leave_unsolved()
            raise Interrupted(self._result()).with_traceback(stop.__traceback__) from None
        return self._result()

    def _solve_all(self) -> None:
        plan = self._plan
        if plan.home == CPU != plan.worker and self._size < len(plan.whole.members):
            with contextlib.closing(Conveyor(plan.worker, self._gathering.put)) as conveyor:
                for shard in conveyor.sent(plan.whole.split(self._size)):
                    self._solve_fitting(shard, conveyor.fetch)
            return
        self._solve_fitting(plan.whole, self._deliver)

    def _solve_fitting(self, shard: Shard, deliver: Deliver) -> None:
        """What the callbacks need is not known beforehand. If it is too much, halves are tried."""
        count = len(shard.members)
        if count <= self._size:
            try:
                result, stop = run(self._plan.job(shard), self._options, self._watch, self._bar)
            except MemoryError:
                if count <= 1:
                    raise
                self._size = (count + 1) // 2
            else:
                deliver(shard.members, result)
                if stop:
                    raise stop
                return
        for part in shard.split(self._size):
            self._solve_fitting(part, deliver)

    def _deliver(self, members: range, result: Result) -> None:
        with working_on(home := self._plan.home):
            if home != self._plan.worker:
                result = result.mapped(lambda a: to_device(a, home))
            self._gathering.put(members, result)

    def _leave_unsolved(self) -> None:
        """After Ctrl-C, the shards that had not begun get their first start."""
        plan = self._plan
        for gap in self._gathering.gaps():
            for shard in plan.whole.part(gap.start, gap.stop).split(self._size):
                with working_on(plan.worker):
                    starts = take(plan.recipe.starts(shard, plan.worker), slice(len(shard.members)))
                with working_on(plan.home):
                    self._gathering.put_unsolved(shard.members, to_device(starts, plan.home))

    def _result(self) -> Result:
        with working_on(self._plan.home):
            result = self._gathering.result(self._began, self._bar.compile_time)
            return result[0] if self._plan.recipe.single else result
