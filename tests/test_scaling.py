"""Shards, cores, streaming and Dask: none changes an answer, and none loses one."""

import os
import threading
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import threadpoolctl
from dask.distributed import Client, LocalCluster

import riemopt as ro
from riemopt._core import chunks, threads
from riemopt._core.arrays import to_host
from riemopt._core.trees import leaves
from riemopt.driver import starts
from riemopt.driver.scaling import memory

from .cases import assert_close, fit, planted_fit, svd_polar


def nearest(m, targets, **options):
    return ro.Problem(m, lambda x, t: -np.sum(x * t), data=(targets,), **options)


def assert_same(result, expected):
    for name in ("x", "cost", "grad_norm", "iterations", "status", "evaluations", "history"):
        for a, b in zip(leaves(getattr(result, name)), leaves(getattr(expected, name))):
            assert type(a) is type(b)
            if a is not None:
                np.testing.assert_allclose(to_host(a), to_host(b), 1e-6, 1e-7, strict=True)
    assert result.execution == expected.execution


@pytest.fixture
def shrink(monkeypatch):
    """Call it to make shards of a few members."""

    def call():
        for name in ("_CPU_SHARD_BYTES", "_GPU_SHARD_BYTES"):
            monkeypatch.setattr(memory, name, 4000)

    for name in ("_CPU_BLOCK_ENTRIES", "_GPU_BLOCK_ENTRIES"):
        monkeypatch.setattr(starts, name, 200)
    return call


@pytest.fixture(params=["resident", "streamed"])
def route(request, send, device):
    """How to place arrays, and the options of `minimize` that go with it."""
    if request.param == "resident":
        return send, {}
    request.getfixturevalue("cupy")
    return (lambda *a: a if len(a) > 1 else a[0]), {"device": device}


@pytest.mark.parametrize(
    "m, count",
    [(ro.SpecialOrthogonal(3), 1), (ro.Orthogonal(3), 1), (ro.Stiefel(3, 2), 3)],
    ids=str,
)
def test_shards_change_no_answer(m, count, rng, shrink, route):
    targets, (place, options) = rng.standard_normal((37, *m.shape)), route
    targets[20] = np.nan
    problem = nearest(m, place(targets))
    for most in (0, 2):  # short of the minimum, where copies would tie
        whole = ro.minimize(problem, rng=1, starts=count, max_iterations=most, **options)
        with pytest.MonkeyPatch.context() as patch:
            for name in ("_CPU_SHARD_BYTES", "_GPU_SHARD_BYTES"):
                patch.setattr(memory, name, 4000)
            parts = ro.minimize(problem, rng=1, starts=count, max_iterations=most, **options)
        assert_same(parts, whole)
    assert len(np.unique(to_host(whole.x)[:, 0, 0])) == 37


def test_random_starts_of_tuples_do_not_depend_on_the_batch(rng, send, shrink):
    m = ro.FixedRank(5, 4, 2)
    problem = ro.Problem(m, lambda x, t: np.sum(x[1] * t), data=(send(np.ones((30, 2))),))
    few, many = (ro.minimize(p, rng=3, max_iterations=0) for p in (problem[:23], problem))
    assert_same(few, many[:23])


def test_memory_mapped_strided_and_repeated_data(rng, tmp_path, shrink, device):
    a, b, x0, _ = planted_fit(rng, 41, 4, 2)
    a = np.broadcast_to(a[0], a.shape)
    np.save(tmp_path / "b.npy", np.asfortranarray(b))
    mapped = np.load(tmp_path / "b.npy", mmap_mode="r")
    expected = ro.minimize(fit(a.copy(), b), x0[0], rtol=1e-5, device=device)
    shrink()
    assert_same(ro.minimize(fit(a, mapped), x0[0], rtol=1e-5, device=device), expected)


def test_a_start_off_the_manifold_is_named_by_its_place_in_the_batch(rng, shrink, route):
    a, b, x0, _ = planted_fit(rng, 30, 3, 2)
    x0[25] *= 2
    shrink()
    with pytest.raises(ValueError, match="the first 25"):
        ro.minimize(fit(*route[0](a, b)), route[0](x0), **route[1])


def test_a_callback_sees_all_members_at_once_if_they_fit(rng, shrink, route, monkeypatch):
    problem, seen = nearest(ro.Sphere(3), route[0](rng.standard_normal((40, 3)))), []

    def callback(progress):
        seen.append(to_host(progress.members).tolist())
        return True

    shrink()
    ro.minimize(problem, callback=callback, **route[1])
    assert seen == [list(range(40))]
    monkeypatch.setattr(memory, "_SURELY_FREE", 0)
    monkeypatch.setattr(memory, "free_bytes", lambda *_: 80_000)
    ro.minimize(problem, callback=callback, **route[1])
    assert len(seen) > 2 and sum(seen[1:], []) == seen[0]


def test_ctrl_c_keeps_the_finished_shards(rng, shrink, route):
    a, b, x0, best = planted_fit(rng, 40, 3, 2)
    plain, (place, options) = fit(a, b), route

    def cost(x, a, b, index):
        if (index == 25).any():
            raise KeyboardInterrupt
        return plain.cost(x, a, b)

    data = place(a, b, np.arange(40))
    problem = ro.Problem(
        plain.manifold, cost, lambda *args: plain.egrad(*args[:-1]), data=data, batched=True
    )
    shrink()
    with pytest.raises(ro.Interrupted) as stop:
        ro.minimize(problem, place(x0), **options)
    result = stop.value.result.mapped(to_host)
    done = result.converged
    assert done[:15].all() and (result.status[~done] == ro.Status.STOPPED).all()
    assert_close(result.x, np.where(done[:, None, None], best, x0), 1e-6)
    assert np.isnan(result.cost[25:]).all() and np.isnan(result.history.cost[25:]).all()


def test_callbacks_that_run_out_of_memory_get_fewer_members(rng, route):
    a, b, x0, best = planted_fit(rng, 21, 3, 2)
    plain, (place, options) = fit(a, b), route

    def problem(most):
        def cost(x, *data):
            if len(x) > most:
                raise MemoryError("too many")
            return plain.cost(x, *data)

        return ro.Problem(plain.manifold, cost, plain.egrad, data=place(a, b), batched=True)

    assert_close(ro.minimize(problem(4), place(x0), **options).x, best, 1e-6)
    with pytest.raises(MemoryError, match="too many"):
        ro.minimize(problem(0), place(x0), **options)


def test_a_job_that_cannot_fit_is_refused(device):
    many = np.broadcast_to(np.eye(3), (10**13, 3, 3))
    for targets in (many, da.broadcast_to(da.eye(3), many.shape, chunks=(10**12, 3, 3))):
        with pytest.raises(MemoryError, match=r"need [12]000 TB on cpu.*such as problem\[:\d+\]"):
            ro.minimize(nearest(ro.Orthogonal(3), targets), device=device)
    with pytest.raises(MemoryError, match="one member needs at least 48 TB.*fewer starts"):
        ro.minimize(ro.Problem(ro.Sphere(10**6), np.sum), starts=10**6, device=device)


def test_only_the_results_grow_with_the_batch(rng, monkeypatch):
    monkeypatch.setattr(memory, "_CPU_SHARD_BYTES", 2**20)
    targets = rng.standard_normal((60_000, 3, 3))
    tracemalloc.start()
    ro.minimize(nearest(ro.SpecialOrthogonal(3), targets), max_iterations=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * targets.nbytes


def test_a_pool_limit_is_kept(rng, cupy):
    targets = rng.standard_normal((1_000_000, 3, 3), np.float32)
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + 2**25)
    try:
        result = ro.minimize(nearest(ro.Orthogonal(3), targets), rng=0, device="cuda")
    finally:
        pool.set_limit(0)
    assert result.converged.all() and result.execution == "compiled"
    assert_close(-result.cost[::99], np.linalg.svdvals(targets[::99]).sum(1), 1e-4)


def test_chunks_on_threads_give_the_answers_of_one_and_raise_their_errors(rng, monkeypatch):
    monkeypatch.setattr(threads, "_THREADS_FROM_SECONDS", 0)
    monkeypatch.setattr(threads, "usable_cores", lambda: 2)
    a, meeting = rng.standard_normal((9, 3)), threading.Barrier(2, timeout=30)

    def doubled(part):
        if part[0, 0] != a[0, 0]:  # the first chunk is timed alone
            meeting.wait()
        return 2 * part

    with threadpoolctl.threadpool_limits(2):
        assert_close(chunks.in_chunks(doubled, (a,), 1), 2 * a)
        with pytest.raises(ZeroDivisionError):
            chunks.in_chunks(lambda part: part + 1 / int(part[0, 0] != a[5, 0]), (a,), 1)


def test_an_uncompiled_solve_on_threads_gives_the_answers_of_one(rng, tune, monkeypatch):
    (a, b, x0, _), counts, on_threads = planted_fit(rng, 40, 5, 2), [], threads.on_threads
    tune(chunk_bytes=4000)
    with threadpoolctl.threadpool_limits(1):
        alone = ro.minimize(fit(a, b), x0, compile=False)
    monkeypatch.setattr(threads, "_THREADS_FROM_SECONDS", 0)
    monkeypatch.setattr(threads, "usable_cores", lambda: 3)
    monkeypatch.setattr(
        threads, "on_threads", lambda *given: counts.append(given[1]) or on_threads(*given)
    )
    with threadpoolctl.threadpool_limits(3):
        assert_same(ro.minimize(fit(a, b), x0, compile=False), alone)
        assert max(counts) == 3
        counts.clear()
        ro.minimize(fit(a, b, batched=True), x0, compile=False)
    assert max(counts, default=1) == 1


@pytest.mark.parametrize("sizes", [(30,), (7, 0, 1, 22), (10, 10, 10)])
def test_dask_chunks_change_no_answer(sizes, rng, shrink, device):
    a, b, x0, _ = planted_fit(rng, 30, 4, 2)
    lazy = da.from_array(a, (sizes, 3, 2))
    for start, count in ((None, 1), (x0, 1), (x0[0], 3)):
        options = {
            "rng": 5,
            "starts": count,
            "max_iterations": 3,
            "device": device,
            "compile": False,
        }
        expected = ro.minimize(fit(a, b), start, **options)
        assert_same(ro.minimize(fit(lazy, b), start, **options), expected)
    assert_same(
        ro.minimize(fit(lazy, da.from_array(b, 4)), da.from_array(x0[0]), **options), expected
    )


def test_dask_starts_without_data_and_with_tuples(rng):
    m = ro.Product(ro.Sphere(3), ro.Euclidean(2))
    x0, target = m.random_point(9, rng=rng), np.array([0, 0, 1.0])
    problem = ro.Problem(
        m, lambda x, t: np.sum(x[1] ** 2) - x[0] @ t, shared=(da.from_array(target),)
    )
    result = ro.minimize(problem, (da.from_array(x0[0], 4), x0[1][0]))
    assert result.converged.all()
    assert_close(result.x[0], np.tile(target, (9, 1)), 1e-7)


def test_dask_problems_can_be_checked_and_sliced_but_not_watched(rng):
    targets = rng.standard_normal((12, 3, 2))
    problem = nearest(ro.Stiefel(3, 2), da.from_array(targets, 5))
    assert ro.check_gradient(problem[:2]) and ro.minimize(problem[:0]).x.shape == (0, 3, 2)
    assert_close(ro.minimize(problem[[1, 7]]).x, svd_polar(targets[[1, 7]]), 1e-6)
    assert (ro.minimize(problem, max_time=0).status == ro.Status.MAX_TIME).all()
    with pytest.raises(ValueError, match="callback is given with Dask"):
        ro.minimize(problem, callback=print)


def test_dask_chunks_may_be_on_the_gpu(rng, cupy):
    a, b, x0, best = planted_fit(rng, 20, 4, 2)
    result = ro.minimize(fit(da.from_array(a, (8, -1, -1)).map_blocks(cupy.asarray), b), x0)
    assert isinstance(result.x, np.ndarray)
    assert_close(result.x, best, 1e-6)


def test_a_cluster_loses_nothing_with_a_killed_worker(rng, tmp_path, device):
    targets, marker = rng.standard_normal((60, 3, 3)), tmp_path / "killed"

    def cost(x, t, index):
        if (index == 33).any() and not marker.exists():
            marker.write_text(str(os.getpid()))
            os._exit(1)
        return -np.sum(x * t, axis=(1, 2))

    def problem(data):
        m = ro.SpecialOrthogonal(3)
        return ro.Problem(m, cost, lambda x, t, _: -t, data=(data, np.arange(60)), batched=True)

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster):
        result = ro.minimize(problem(da.from_array(targets, (6, 3, 3))), rng=0, device=device)
        traced = ro.minimize(nearest(ro.Stiefel(3, 3), da.from_array(targets, 25)), device=device)
    assert int(marker.read_text()) != os.getpid() and result.converged.all()
    assert_close(result.x, ro.SpecialOrthogonal(3).nearest_point(targets), 1e-6)
    expected = ro.minimize(problem(targets), rng=0, device=device)
    assert_close(result.history.cost[:, 0], expected.history.cost[:, 0], 1e-12)
    assert_close(traced.x, svd_polar(targets), 1e-6)
