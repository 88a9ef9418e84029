"""How many members a shard gets, and which jobs cannot fit at all."""

import functools
import math

import numpy as np

from ..._core.arrays import CPU, device_name, is_sparse, namespace, working_on
from ..._core.trees import leaves
from ...manifolds import Manifold
from ...solvers import Solver
from ..plan import Plan
from ..rounds import SCALAR_BYTES
from .streaming import LANES

# Bytes of points and data in a shard. Streamed ones are small, so that copies overlap early on,
# but have enough members to fill a GPU.
_CPU_SHARD_BYTES, _GPU_SHARD_BYTES, _STREAMED_BYTES, _STREAMED_MEMBERS = 2**28, 2**29, 2**25, 2048
_SURELY_FREE = 2**27
"""For less than this, it is not worth asking how much memory is free."""

_LEAST_POINTS = 6  # that any solver holds
_RESULT_BYTES = 28  # beside the point, at least
_HISTORY_BYTES = 2048  # in the first round


_last_room: dict[int, int] = {}
"""For each GPU, what CuPy's pool could hold in all when the driver was last asked."""


def free_bytes(device: int, need: float = math.inf) -> int:
    """On a GPU, what CuPy's pool holds unused or may still take, within its limit if it has one.

    The driver is slow to answer, so its last answer serves for a far smaller `need`.
    """
    if device == CPU:
        import psutil

        return psutil.virtual_memory().available + psutil.swap_memory().free
    cupy = namespace(device)
    with working_on(device):
        used = (pool := cupy.get_default_memory_pool()).used_bytes()
        if _last_room.get(device, 0) - used < 4 * need:
            _last_room[device] = cupy.cuda.runtime.memGetInfo()[0] + pool.total_bytes()
        return min(_last_room[device], pool.get_limit() or math.inf) - used


@functools.lru_cache(maxsize=8)
def point_bytes(manifold: Manifold, dtype: np.dtype) -> int:
    specs = leaves(manifold._point_specs)
    return sum(math.prod(spec.shape) * spec.dtype_like(dtype).itemsize for spec in specs)


def check_results_fit(members: int, point: int, device: int, copies: int = 1) -> None:
    need = copies * members * (point + _RESULT_BYTES)
    if need > _SURELY_FREE and need > (free := free_bytes(device, need)):
        part = max(1, members * free // (2 * need))
        streamed = ", or keep the data on the host and pass device='cuda'" * (device != CPU)
        raise MemoryError(
            f"the results of {members:,} members need {_size(need)} on {device_name(device)}, "
            f"which has {_size(free)} free. Solve and save a part at a time, such as "
            f"problem[:{part}]{streamed}"
        )


def shard_size(plan: Plan, solver: Solver, history: bool, watched: bool) -> int:
    """At most what fits in half of the free memory. Raises `MemoryError` if the job cannot fit.

    A callback or a time limit should see all members at once, so then shards are as large as fit.
    """
    members, worker, copies = len(plan.whole.members), plan.worker, plan.recipe.copies
    (point, data), moves = _member_bytes(plan), worker != plan.home
    check_results_fit(members, point, plan.home)
    shared, copied = _shared_bytes(plan) * moves, data * (copies * (copies > 1) + moves)
    # The work on data alone may be as large as the data.
    need = solver._points_held * point + data + 2 * SCALAR_BYTES + _HISTORY_BYTES * history
    need = copies * need + copied + moves * LANES * (data + 2 * point)
    own = point + data + SCALAR_BYTES
    size = (_CPU_SHARD_BYTES if worker == CPU else _GPU_SHARD_BYTES) // (copies * own)
    if moves:
        size = min(size, max(_STREAMED_BYTES // (point + data), _STREAMED_MEMBERS))
    size = members if watched else min(size, members)
    if moves or max(size, 1) * need > _SURELY_FREE:
        free = free_bytes(worker, max(size, 1) * need + shared)
        _check_member_fits(plan, copies * _LEAST_POINTS * point + copied + shared, free)
        size = min(size, (free - shared) // (2 * need))
    return math.ceil(members / math.ceil(members / max(1, size))) if members else 1


def _member_bytes(plan: Plan) -> tuple[int, int]:
    """Of its point, and of the data that is its own."""
    own = (a for a in plan.whole.data if a.strides[0])
    data = sum(a.itemsize * math.prod(a.shape[1:]) for a in own)
    return point_bytes(plan.problem.manifold, plan.recipe.dtype), data


def _shared_bytes(plan: Plan) -> int:
    return sum(
        a.nnz * (a.dtype.itemsize + 4) if is_sparse(a) else getattr(a, "nbytes", 0)
        for a in plan.problem.shared
    )


def _check_member_fits(plan: Plan, need: int, free: int) -> None:
    if need > free:
        ways = ["fewer starts"] * (plan.recipe.copies > 1) + ["device='cpu'"] * (plan.worker != CPU)
        ways += ["single precision"] * (plan.recipe.dtype.itemsize > 4) + ["more memory"]
        raise MemoryError(
            f"one member needs at least {_size(need)} on {device_name(plan.worker)}, which has "
            f"{_size(free)} free. Use {' or '.join(ways)}"
        )


def _size(count: int) -> str:
    power = min(4, max(1, int(math.log10(max(count, 1))) // 3))
    return f"{count / 1000**power:.4g} {' kMGT'[power]}B"
