"""How the benchmarks take and print their times."""

import platform
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np


def seconds_per_call(
    function: Callable[..., Any],
    inputs: Sequence[Sequence[Any]],
    wait: Callable[[Any], Any] = id,
    run_seconds: float = 0.03,
    give_up: float = 2.0,
) -> float:
    """Warm wall time: the median of 3 runs of about `run_seconds`, with the inputs taken in turn.

    `wait(result)` returns when the device is done. A call of over `give_up` seconds is timed once.
    """

    def run(calls: int) -> float:
        began = time.perf_counter()
        for i in range(calls):
            result = function(*inputs[i % len(inputs)])
        wait(result)
        return (time.perf_counter() - began) / calls

    once = run(1)
    calls = int(np.clip(run_seconds / once, 1, 500))
    return once if once > give_up else float(np.median([run(calls) for _ in range(3)]))


def rotation(arrays: Sequence[np.ndarray], send: Callable[[np.ndarray], Any]) -> list[list[Any]]:
    """Copies of the inputs that together fill 200 MB, so that no call finds them in the cache."""
    copies = int(np.clip(200e6 // sum(a.nbytes for a in arrays), 1, 24))
    return [[send(a) for a in arrays] for _ in range(copies)]


def geometric_mean(ratios: Sequence[float]) -> float:
    return float(np.exp(np.mean(np.log(ratios))))


def processor() -> str:
    info = Path("/proc/cpuinfo")
    names = (
        [line for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    return names[0].partition(": ")[2] if names else platform.processor()


def gpu_name() -> str:
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    texts = [
        f"{c:.0f}"
        if isinstance(c, float) and c >= 1000
        else f"{c:.3g}"
        if isinstance(c, float)
        else str(c)
        for c in cells
    ]
    print("|", " | ".join(texts), "|", flush=True)
