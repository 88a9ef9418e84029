"""Quadratic jobs on one core, beside the best of several forms in JAX."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import riemopt as ro

from ..jobs.quadratic import SOLVERS, Quadratic, solved_share
from ..options import Options
from ..tables import print_header, print_row, print_summary
from ..timing import JAX_ON_ONE_CORE, prepare_then_time, seconds_per_call
from .everyday import TOLERANCES

JOBS = [
    Quadratic("procrustes", 20000, 3, 3),
    Quadratic("procrustes", 2000, 32, 8),
    Quadratic("subspace", 500, 32, 16),
    Quadratic("subspace", 50, 64, 32),
    Quadratic("procrustes", 1, 3, 3),
    Quadratic("procrustes", 1, 32, 8),
    Quadratic("subspace", 1, 64, 32),
]
Row = tuple[Quadratic, str]


def _checked(row: Row, solve: Callable[[], Any]) -> Callable[[], float]:
    """A function that gives the milliseconds of a call, or inf if a member is unsolved."""
    job, dtype = row
    norms = job.gradient_norms(np.asarray(solve()), job.arrays()[1:])
    is_solved = solved_share(norms, TOLERANCES[dtype]) == 1
    return lambda: 1000 * seconds_per_call(solve) if is_solved else np.inf


def prepare_riemopt(row: Row) -> Callable[[], list[float]]:
    x0, *data = (np.ascontiguousarray(a, row[1]) for a in row[0].arrays())
    options = {"gtol": TOLERANCES[row[1]], "compile": True, "history": False, "progress": False}
    solve = functools.partial(ro.minimize, row[0].problem(*data), x0, **options)
    forms = [_checked(row, lambda name=name: solve(SOLVERS[name]).x) for name in ("TR", "CG")]
    return lambda: [measure() for measure in forms]


def prepare_jax(row: Row) -> Callable[[], float]:
    from ..peers.jax_solvers import cholesky_qr, jax, newton_schulz, quadratic_solver

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    (job, dtype), forms = row, []
    arrays = [jax.numpy.asarray(a, dtype) for a in job.arrays()]
    for retract in (cholesky_qr, newton_schulz):
        one = quadratic_solver(job, retract, TOLERANCES[dtype]).__wrapped__.__wrapped__
        # One after another, in blocks that stay in the cache, and all in step.
        for block in {None, min(job.members, 200 if job.n == 3 else 10), job.members}:
            mapped = functools.partial(jax.lax.map, lambda a, one=one: one(*a), batch_size=block)
            forms.append(_checked(row, functools.partial(jax.jit(mapped), arrays)))
    return lambda: min(measure() for measure in forms)


def run(options: Options) -> None:
    """Compiled quadratic solves on one core, beside conjugate gradient in JAX."""
    rows = [
        (job._replace(members=options.size(job.members)), dtype)
        for dtype in TOLERANCES
        for job in JOBS
        if options.selects(job, dtype)
    ]
    timed = functools.partial(prepare_then_time, jobs=rows, workers=options.workers, one_core=True)
    mine = timed(prepare_riemopt)
    passes = [timed(prepare_jax, environment=e) for e in JAX_ON_ONE_CORE * options.peers]
    print_header("Job", "dtype", "Trust region, ms", "CG", *["JAX", "Ratios", ""] * options.peers)
    ratios = []
    for row, times, *theirs in zip(rows, mine, *passes):
        cells = [min(theirs), *(min(theirs) / ms for ms in times)] if theirs else []
        print_row(*row, *times, *cells)
        ratios += [(f"batches, {row[1]}", cells[1])] if cells and row[0].members > 1 else []
    print_summary(ratios)
    if not np.isfinite(mine).all():
        raise SystemExit("some members are unsolved")
