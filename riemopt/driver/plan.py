"""Settles what a call of `minimize` works on: the members, dtype, device, start and objective."""

import functools
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

import numpy as np

from .._core import specs
from .._core.arrays import (
    CPU,
    Array,
    common_device,
    device_of,
    is_cupy,
    is_dask,
    is_dense,
    namespace,
    parse_device,
    real_dtype,
    to_device,
    to_host,
    working_on,
)
from .._core.trees import Tree, count_of, leaves, map_arrays, map_leaves
from ..manifolds import Manifold
from ..objective.calling import Caller
from ..objective.programs import Objective
from ..objective.sources import Source
from ..problem import Problem
from ..result import Result
from .starts import repeated, starting_points


class Shard(NamedTuple):
    """Successive members of a batch, which are solved apart from the rest."""

    members: range
    x0: Tree
    """With a batch axis, or None for random starts."""
    data: tuple[Array, ...]

    def part(self, start: int, stop: int) -> "Shard":
        arrays = map_arrays(lambda a: a[start:stop], (self.x0, self.data))
        return Shard(self.members[start:stop], *arrays)

    def split(self, size: int) -> Iterator["Shard"]:
        return (self.part(start, start + size) for start in range(0, len(self.members), size))

    def widened(self) -> "Shard":
        return map_arrays(lambda a: np.broadcast_to(a, (len(self.members), *a.shape[1:])), self)


class Job(NamedTuple):
    """A shard that is ready to run, with a copy of its members for each start."""

    objective: Objective
    x0: Array
    """Of shape (members, *point), on the device that does the work."""
    indices: Array
    """0, 1, ..., members - 1, on that device."""
    caller: Caller | None
    """Set if the callbacks are called rather than traced."""
    members: range
    """The shard's indices in the whole batch."""
    single: bool


def count_members(problem: Problem, x0: Array | None) -> int | None:
    """The length of the batch axis, or None for a single problem. `x0` is checked against it."""
    members = len(problem.data[0]) if problem.data else None
    batches = set() if x0 is None else set(specs.batch_shapes(problem.manifold._point_specs, x0))
    if not (batches := batches - {()}):
        return members
    if len(batches) > 1 or len(batch := batches.pop()) > 1 or members not in (None, batch[0]):
        form, first = problem.manifold._point_specs, "members" if members is None else members
        single = isinstance(form, specs.ArraySpec)
        batched = (
            f"({', '.join(map(str, [first, *form.shape]))})" if single else f"{first} of those"
        )
        shape = map_leaves(lambda a: specs.ArraySpec(a.shape, ""), x0)
        raise ValueError(
            f"x0 has shape {specs.shapes_of(shape)}; expected {problem.manifold.shape} or {batched}"
        )
    return batch[0]


def given_start(problem: Problem, x0: object) -> Tree:
    """`x0`, else the problem's start, as arrays. A list or a result goes where the data is."""
    name, start = ("x0", x0) if x0 is not None else ("start", problem.start)
    if start is None:
        return None
    form, given = problem.manifold._point_specs, start.x if isinstance(start, Result) else start
    x = specs.checked(problem.manifold, form, name, given, lazy=True)
    x = specs.in_precision(form, x, specs.finest(x))
    x = map_leaves(lambda s, a: to_host(a) if is_dask(a) and a.shape == s.shape else a, form, x)
    if any(map(is_dask, leaves(x))):
        return x
    if problem.arrays and (isinstance(start, Result) or not any(map(is_dense, leaves(given)))):
        with working_on(device := device_of(problem.arrays[0][1])):
            return to_device(x, device)
    return x


class Recipe(NamedTuple):
    """What makes a job of a shard."""

    manifold: Manifold
    dtype: np.dtype
    copies: int
    seed: int
    single: bool
    """Whether results have no batch axis."""
    objective: Objective | None = None
    """The traced callbacks, once they are checked. Its arguments lack the data."""

    def starts(self, shard: Shard, device: int) -> Tree:
        x0 = map_arrays(lambda a: placed(a, device), shard.x0)
        return starting_points(
            self.manifold, x0, shard.members, self.copies, self.seed, self.dtype, device
        )

    def inputs(self, shard: Shard, device: int) -> tuple[Tree, list[Array]]:
        """The starts and the data of all copies, on the device, which must be current."""
        data = [repeated(placed(a, device), self.copies) for a in shard.data]
        return self.starts(shard, device), data

    def job(self, members: range, x: Tree, data: list[Array]) -> Job:
        assert self.objective is not None
        arguments = (*map(compacted, data), *self.objective.arguments)
        objective = self.objective._replace(arguments=arguments)
        return Job(objective, x, _indices(count_of(x), device_of(x)), None, members, self.single)


class Plan:
    """What all shards of a batch have in common: the dtype, the devices and the callbacks."""

    def __init__(
        self,
        problem: Problem,
        x0: Tree,
        *,
        seed: int,
        copies: int = 1,
        programs: Container[str] = (),
        device: str | None = None,
        must_trace: bool = False,
        first: int = 0,
    ) -> None:
        """`first` is the index of member 0, where the problem is a part of a larger batch."""
        self.problem, named, dtype = problem, list(problem.arrays), working_dtype(problem, x0)
        self._source = Source(problem, programs, dtype, must_trace)
        # A closed-over NumPy array is sent wherever it is needed; a CuPy one settles the device.
        extras = self._source.recording.extras if self._source.recording else []
        named += [("x0", a) for a in leaves(x0) if a is not None]
        named += [("a closed-over array", a) for a in extras if is_cupy(a)]
        found = common_device(named)
        self.home = CPU if found is None else found
        """The device that results go to."""
        self.worker = self.home if device is None else parse_device(device)
        # One member at a time gains nothing from another device.
        if self._source.refusal or (device == "cuda" and self.home != CPU):
            self.worker = self.home
        members = count_members(problem, x0)
        self.recipe = Recipe(problem.manifold, dtype, copies, seed, members is None)
        span = range(first, first + (1 if members is None else members))
        if x0 is not None:
            x0 = specs.broadcast(problem.manifold._point_specs, x0, (len(span),))
        self.whole = Shard(span, x0, problem.data)

    def job(self, shard: Shard) -> Job:
        """The first one checks the callbacks, which may move the work back home."""
        with working_on(self.worker):
            x, data = self.recipe.inputs(shard, self.worker)
            if self._source.recording is None:
                caller, indices = self._source.caller(x, data), _indices(count_of(x), self.worker)
                objective = caller.objective(indices, data)
                return Job(objective, x, indices, caller, shard.members, self.recipe.single)
            if self.recipe.objective is None:
                if (traced := self._source.traced(x, data)) is None:
                    self.worker = self.home
                    return self.job(shard)
                self.recipe = self.recipe._replace(objective=traced)
            return self.recipe.job(shard.members, x, data)


def compacted(a: Array) -> Array:
    """A batch, or just its first entry if that stands for all members."""
    return a if a.strides[0] else a[:1]


def placed(a: Array, device: int, send: Callable[[Array, int], Array] = to_device) -> Array:
    """A batch on the device. One entry that stands for all members is sent once."""
    if is_dense(a) and device_of(a) != device and len(a) > 1 and not a.strides[0]:
        return namespace(device).broadcast_to(send(a[:1], device), a.shape)
    return send(a, device)


def _indices(count: int, device: int) -> Array:
    return _kept_indices(count, device) if count <= 2**18 else namespace(device).arange(count)


@functools.lru_cache(maxsize=8)
def _kept_indices(count: int, device: int) -> Array:
    return to_device(np.arange(count), device)


def working_dtype(problem: Problem, x0: Tree) -> np.dtype:
    """The start's precision. Without one: single if all the floating data is, else double."""
    if x0 is not None:
        return real_dtype(x0.dtype)
    chars = {a.dtype.char for _, a in problem.arrays if a.dtype.kind in "fc"}
    return np.dtype(np.float32 if chars and chars <= set("efF") else np.float64)
