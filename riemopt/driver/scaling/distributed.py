"""Solves each chunk of Dask arrays as a task, on whatever scheduler Dask is set to use."""

import itertools
import time

from ..._core.arrays import CPU, Array, as_array, device_of, is_dask, to_device, to_host, working_on
from ..._core.specs import broadcast
from ..._core.threads import blas_shared_by
from ..._core.trees import Tree, leaves, rebuilt
from ...problem import Problem
from ...result import Result
from ..batches import solve
from ..jobs import Options
from ..plan import Shard, compacted, count_members, working_dtype
from .gathering import Gathering
from .memory import check_results_fit, point_bytes


def solve_on_dask(problem: Problem, x0: Tree, options: Options, began: float) -> Result:
    """A task depends on its chunks and the seed alone, so Dask can run it again if it is lost."""
    import dask

    if options.callback is not None:
        raise ValueError(
            "callback is given with Dask arrays, whose chunks run apart from the caller; expected "
            "None, or NumPy or CuPy arrays"
        )
    members, form = count_members(problem, x0) or 0, problem.manifold._point_specs
    if not members:
        return solve(problem._with(to_host(problem.data)), to_host(x0), options, began)
    point = point_bytes(problem.manifold, working_dtype(problem, x0))
    check_results_fit(members, point, CPU, copies=2)  # as chunks, and joined
    x0 = None if x0 is None else broadcast(form, x0, (members,))
    # The largest array is the dearest to move, so the others follow its chunks.
    sizes = max(filter(is_dask, leaves((x0, problem.data))), key=lambda a: a.nbytes).chunks[0]
    ends = list(itertools.pairwise(itertools.accumulate((0, *sizes))))
    chunks = [_chunks(a, ends) for a in leaves((problem.data, () if x0 is None else x0))]
    common = dask.delayed(_Common(problem, options), traverse=False)
    tasks = {
        range(*span): dask.delayed(_solve_chunk)(common, span, *(a[i] for a in chunks))
        for i, span in enumerate(ends)
        if span[0] < span[1]
    }
    with blas_shared_by(len(tasks)):
        results = dask.compute(*tasks.values())
    gathering = Gathering(range(members))
    for span, result in zip(tasks, results):
        gathering.put(span, result)
    return gathering.result(began, max(result.compile_time for result in results))


class _Common:
    """What every task needs. As one opaque object, it is sent to a worker once."""

    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.data_count = problem._with(()), len(problem.data)
        self.options, self.called = options._replace(progress=False), time.time()


def _chunks(a: Array, ends: list[tuple[int, int]]) -> list:
    if is_dask(a):
        sizes = tuple(stop - start for start, stop in ends)
        return list(a.rechunk((sizes, *a.shape[1:])).to_delayed().ravel())
    # An entry that stands for all members would be pickled once for each.
    return [to_host(compacted(a[start:stop])) for start, stop in ends]


def _solve_chunk(common: _Common, span: tuple[int, int], *chunks: Array) -> Result:
    with working_on(device := max(map(device_of, chunks))):
        arrays = [to_device(as_array("a chunk of a Dask array", a), device) for a in chunks]
    data, starts = arrays[: common.data_count], arrays[common.data_count :]
    x0 = rebuilt(common.problem.manifold._point_specs, starts) if starts else None
    shard = Shard(range(*span), x0, tuple(data)).widened()
    began = time.perf_counter() - (time.time() - common.called)
    result = solve(common.problem._with(shard.data), shard.x0, common.options, began, span[0])
    return result.mapped(to_host)
