"""What only a real GPU can show: streams, threads, devices and memory."""

import concurrent.futures

import numpy as np
import pytest

import riemopt as ro
from riemopt._core.arrays import to_device
from riemopt.compiler.backends.triton import building
from riemopt.compiler.runtime import launch_cache

from .cases import SOLVERS, assert_close, fit, name_of, planted_fit


@pytest.fixture
def planted(rng, cupy):
    return [cupy.asarray(a, order="C") for a in planted_fit(rng, 300, 9, 3)]


def test_the_callers_stream_is_used(planted, cupy):
    a, b, x0, best = planted
    ro.minimize(fit(a, b), x0)
    late, busy = cupy.full_like(a, np.nan), cupy.ones((6000, 6000))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(10):  # on any other stream, the solve would run before its data is written
            busy @ busy
        late[...] = a
        result = ro.minimize(fit(late, b), x0)
        assert result.execution == "compiled"
        assert_close(result.x, best, 1e-6)


def test_threads_can_share_a_kernel(planted, built):
    a, b, x0, best = planted
    ro.minimize(fit(a, b), x0)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: ro.minimize(fit(a[i:], b[i:]), x0[i:]), range(16))
    for i, result in enumerate(results):
        assert_close(result.x, best[i:], 1e-6)


def test_results_stay_on_the_device_of_the_inputs(rng, cupy):
    last = cupy.cuda.runtime.getDeviceCount() - 1
    host = planted_fit(rng, 300, 9, 3)
    with cupy.cuda.Device(last):
        a, b, x0, best = map(cupy.asarray, host)
    result = ro.minimize(fit(a, b), x0)
    assert result.x.device.id == last and cupy.cuda.Device().id == 0
    assert_close(result.x, best, 1e-6)
    through = ro.minimize(fit(*host[:2]), host[2], device=f"cuda:{last}")
    assert through.execution == "compiled" and isinstance(through.history.cost, np.ndarray)
    assert_close(through.x, best, 1e-6)


def test_mixed_devices_raise(planted):
    a, b, x0, _ = planted
    with pytest.raises(ValueError, match=r"x0 is on cpu but data\[0\] is on cuda:0"):
        ro.minimize(fit(a, b), x0.get())


def test_callbacks_may_call_cupy(planted, cupy):
    a, _, x0, best = planted
    weights = cupy.ones((9, 3))
    problem = ro.Problem(
        ro.Stiefel(9, 3),
        lambda x, t: cupy.sum(weights * cupy.cosh(x - t)),
        lambda x, t: cupy.eye(9) @ cupy.sinh(x - t),
        data=(best,),
    )
    result = ro.minimize(problem, x0)
    assert result.execution == "compiled"
    assert_close(result.x, best, 1e-6)


def test_repeated_small_calls_are_compiled_and_stay_right(rng, cupy):
    m = ro.Grassmann(5, 2)
    for i in range(20):
        x, y = m.random_point((2, 3), rng=rng)
        shifted = cupy.asarray(np.append(0, y))[1:].reshape(y.shape)  # not aligned to 16 bytes
        for other in (cupy.asarray(y), shifted, cupy.asarray(y, order="F"), cupy.asarray(y[i % 3])):
            assert_close(m.dist(cupy.asarray(x), other), m.dist(x, other.get()), 1e-13)
    key = launch_cache.layout((m, "_dist"), [cupy.asarray(x), cupy.asarray(y)])
    assert_close(launch_cache.repeat(key, [cupy.asarray(x), cupy.asarray(y)]), m.dist(x, y), 1e-13)


def test_repeated_small_calls_on_tuples_are_compiled(rng, cupy, built):
    m = ro.SpecialEuclidean(2)
    x, y = (m.random_point(3, rng=rng) for _ in range(2))
    for _ in range(20):
        assert_close(m.dist(*to_device((x, y), 0)), m.dist(x, y), 1e-13)
    assert len(built) == 1


def test_a_map_does_not_wait_for_the_gpu(cupy):
    m, busy = ro.Grassmann(32, 16), cupy.ones((6000, 6000))
    x, y = m.random_point((2, 300), rng=0, device="cuda")
    expected = m.log(x, y).get()
    for _ in range(10):
        busy @ busy
    answer = m.log(x, y)
    assert not cupy.cuda.get_current_stream().done
    assert_close(answer, expected)


def test_without_triton_kernels_still_work(rng, cupy, built, monkeypatch):
    monkeypatch.setattr(building, "serves", lambda *_: False)
    a, b, _, best = map(cupy.asarray, planted_fit(rng, 300, 16, 8))
    result = ro.minimize(fit(a, b), rng=0, compile=True)
    assert result.converged.all() and not any(hasattr(source, "warps") for source in built)


@pytest.mark.parametrize("solver", SOLVERS[:3], ids=name_of)
@pytest.mark.parametrize("how", ["compiled", "batched", "arrays"])
def test_memory_stays_under_twenty_points_a_member(solver, how, rng, cupy):
    a, b, x0, _ = (cupy.asarray(f, order="C") for f in planted_fit(rng, 2048, 32, 8))
    pool, peak = cupy.cuda.MemoryPool(), 0

    def allocate(size):
        nonlocal peak
        memory = pool.malloc(size)
        peak = max(peak, pool.used_bytes())
        return memory

    with cupy.cuda.using_allocator(allocate):
        problem = fit(a, b, batched=how == "batched")
        ro.minimize(problem, x0, solver, history=False, compile=how != "arrays")
    peak -= 2 * (a.nbytes + b.nbytes) * (how == "batched")  # the copies that callbacks may write to
    assert x0.nbytes < peak < 20 * x0.nbytes, peak / x0.nbytes


def test_eigh_of_millions_of_members(cupy, built):
    for n, members in ((4, 3_000_000), (6, 100_000), (7, 100_000)):
        g = cupy.random.default_rng(0).standard_normal((members, n, n), np.float32)
        a = g + g.mT
        w, v = ro.linalg.eigh(a)
        assert abs(a @ v - v * w[:, None]).max() < 1e-4 and (w[:, 1:] >= w[:, :-1]).all()
