"""Times calls beside their fastest peers, and gives the worst member's error of each."""

import contextlib
import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

import riemopt as ro

from .jobs.call import DISTINCT_MEMBERS, Call
from .options import Options
from .peers.frames import gpu_formulas, numpy_formulas
from .tables import print_header, print_row, print_summary, text
from .timing import (
    arrays_of,
    input_copies,
    on_host,
    parts,
    prepare_then_time,
    seconds_per_call,
    wait,
)

_REFUSALS = (MemoryError, RuntimeError)
"""How peers fail: `eigh` of a million members asks for 265 GB."""

_SLOW_SECONDS = 0.012
"""A peer that takes this long for a part of the batch loops over the members."""


class Timing(NamedTuple):
    milliseconds: float
    error: float | None
    name: str


class Entry(NamedTuple):
    """One library's way to make a call."""

    name: str
    function: Callable[..., Any]
    convert: Callable[[Any], Any] = lambda a: a
    """From NumPy or CuPy to the library's own array."""


class Comparison:
    """Making one compiles all that it will time, and holds little memory. Calling it times."""

    def __init__(self, call: Call, options: Options) -> None:
        self.device, self.arguments = options.device, call.arguments()
        if self.device == "cpu":
            one = self.arguments[0][0] if self.arguments else call.manifold  # for `random_point`
            entries = math.prod(one.shape)
            most = max(1, call.most_entries_on_cpu // entries // DISTINCT_MEMBERS)
            call = dataclasses.replace(call, members=min(call.members, most * DISTINCT_MEMBERS))
        self.call, self.expected = call, call.expected(self.arguments)
        self.mine, self.peers = Entry("riemopt", call.function(self.device)), []
        if self.device == "cuda":
            self._compile(options.peers)
        elif options.peers and (formula := call.peer(numpy_formulas())):
            self.peers.append(Entry("numpy", formula))

    def _compile(self, with_peers: bool) -> None:
        few = dataclasses.replace(self.call, members=min(self.call.members, DISTINCT_MEMBERS))
        inputs = self._batch(few.members)
        with ro.compiling(True):
            few.function("cuda")(*inputs)
        if with_peers:
            self.peers = self._gpu_peers()
        for peer in self.peers:
            if peer.name != "jax":
                with contextlib.suppress(*_REFUSALS):  # which timing it will report
                    peer.function(*(peer.convert(a[: self.call.peer_batches[0]]) for a in inputs))
        _release_gpu_memory()

    def _gpu_peers(self) -> list[Entry]:
        import cupy
        import jax
        import torch

        call, peers = self.call, []
        formulas = {name: call.peer(f) for name, f in gpu_formulas(call.is_tiny).items()}
        if formula := formulas.pop("jax"):
            jitted, programs = jax.jit(formula), {}
            for members in call.peer_batches:
                shapes = [(members, *a.shape[1:]) for a in self.arguments]
                specs = [jax.ShapeDtypeStruct(shape, call.dtype) for shape in shapes]
                with contextlib.suppress(*_REFUSALS):
                    programs[members] = jitted.lower(*specs).compile()
            peers.append(
                Entry(
                    "jax",
                    lambda *arrays: programs.get(arrays[0].shape[0], jitted)(*arrays),
                    lambda a: jax.numpy.from_dlpack(cupy.ascontiguousarray(a)),
                )
            )
        for name, formula in {**formulas, **call.torch_peers()}.items():
            if formula:
                peers.append(
                    Entry(name, formula, cupy.asarray if name == "cupy" else torch.from_dlpack)
                )
        return peers

    def _batch(self, members: int) -> list[Any]:
        xp, step = arrays_of(self.device), 1 + self.call.is_strided
        index = xp.arange(step * members) // step % DISTINCT_MEMBERS
        return [xp.asarray(a, self.call.dtype, order="C")[index][::step] for a in self.arguments]

    def __call__(self) -> tuple[Call, Timing, list[Timing]]:
        inputs = functools.cache(lambda n: input_copies(lambda: self._batch(n), self.device))
        members = self.call.members
        if self.device == "cuda" and members < 256:
            for _ in range(16):  # after which a small call is compiled
                self.mine.function(*inputs(members)[0])
        if self.device == "cpu" and members < 256:  # likewise, after a tenth of a second
            seconds_per_call(self.mine.function, inputs(members), run_seconds=0.1)
        mine, peers = self._timing(self.mine, members, inputs), []
        for peer in self.peers:
            best = min((t.milliseconds / 1000 for t in peers), default=0.003)
            if timing := self._peer_timing(peer, inputs, best):
                peers.append(timing)
        if self.device == "cuda":
            inputs.cache_clear()
            _release_gpu_memory()
        return self.call, mine, peers

    def _peer_timing(self, peer: Entry, inputs: Callable, best: float) -> Timing | None:
        """`best` is the least time of the peers so far."""
        if self.device == "cpu":
            return self._timing(peer, self.call.members, inputs)
        timing, batches = None, self.call.peer_batches
        try:
            if len(batches) == 1 and peer.name != "jax":
                few = [peer.convert(a[:DISTINCT_MEMBERS]) for a in inputs(batches[0])[0]]
                seconds = seconds_per_call(peer.function, [few], "cuda", give_up=0)
                if seconds > max(3 * best, _SLOW_SECONDS):
                    return None  # it cannot be the fastest
            for members in batches:
                timing = self._timing(peer, members, inputs, give_up=max(3 * best, 0.03))
                if timing.milliseconds * members / self.call.members > 1000 * _SLOW_SECONDS:
                    break
        except _REFUSALS as error:
            print(self.call, f"failed in {peer.name}: {error!r:.60}", file=sys.stderr)
        return timing

    def _timing(self, entry: Entry, members: int, inputs: Callable, give_up: float = 0.5) -> Timing:
        """The time for this many members, scaled to the whole batch."""
        sets = [list(map(entry.convert, arrays)) for arrays in inputs(members)]
        error = self._error(wait(entry.function(*sets[0]), self.device), members)
        if self.device == "cpu" and entry.name == "riemopt":  # a second call may compile
            entry.function(*sets[0])
        seconds = seconds_per_call(entry.function, sets, self.device, 0.01, give_up)
        name = entry.name + f" (from {members})" * (members < self.call.members)
        return Timing(1000 * seconds * self.call.members / members, error, name)

    def _error(self, answer: Any, members: int) -> float | None:
        """The largest relative error of each distinct member, in its first copy and its last."""
        if self.expected is None:
            return None
        everyone = np.arange(members)
        checked = np.union1d(everyone[:DISTINCT_MEMBERS], everyone[-DISTINCT_MEMBERS:])
        found = self.call.comparable(*(on_host(a, self.device, checked) for a in parts(answer)))
        errors = []
        for a, right in zip(found, self.expected, strict=True):
            right = 1.0 * right[checked % DISTINCT_MEMBERS].reshape(len(checked), -1)
            misses = np.linalg.norm(a.reshape(right.shape) - right, axis=1)
            errors.append(misses / np.linalg.norm(right, axis=1))
        return float(np.max(errors))  # NaN if any is


def _release_gpu_memory() -> None:
    arrays_of("cuda").get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()


def compare(
    calls: Iterable[Call],
    options: Options,
    groups: Callable[[Call], list[str]] = lambda call: call.groups,
    worst_first: bool = False,
) -> None:
    """Prints a row for each call, and a summary of the ratios in each group."""
    chosen = [
        dataclasses.replace(call, members=options.size(call.members))
        for call in calls
        if options.selects(call)
    ]
    prepare = functools.partial(Comparison, options=options)
    if options.device == "cpu":
        results = [prepare(call)() for call in chosen]
    else:
        results = prepare_then_time(prepare, chosen, options.workers)
    rows = []
    for call, mine, peers in filter(None, results):
        best = min((peer for peer in peers if not peer.name.startswith("rough")), default=None)
        others = [p for p in peers if p.name.startswith(("rough", "geoopt")) and p is not best]
        note = "; ".join(f"{p.name} {text(p.milliseconds)} ms, {_cells(p)[1]}" for p in others)
        ratio = best and best.milliseconds / mine.milliseconds
        peer = (best.name, *_cells(best)) if best else ("none", None, None)
        rows.append((call, ratio, (*call.cells(), *_cells(mine), *peer, ratio, note)))
    if worst_first:
        rows.sort(key=lambda row: row[1] or math.inf)
    titles = ("ms", "Worst error", "Peer", "Its ms", "Its worst error", "Ratio", "Other peers")
    print_header("Size", "dtype", "Call", *titles)
    for *_, cells in rows:
        print_row(*cells)
    print_summary((group, ratio) for call, ratio, _ in rows if ratio for group in groups(call))
    if None in results:
        raise SystemExit(f"{results.count(None)} of {len(results)} rows failed")


def _cells(timing: Timing) -> tuple[float, str]:
    return timing.milliseconds, "" if timing.error is None else f"{timing.error:.0e}"
