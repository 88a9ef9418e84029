"""Times every map through the public API beside the fastest peer, with errors against float64.

python benchmarks/maps.py cpu      one thread, beside NumPy's SVD and closed forms
python benchmarks/maps.py gpu      beside CuPy, PyTorch, JAX and Geoopt
python benchmarks/maps.py limits   GPU bandwidth of the cheap maps, and the host time of a call
"""

import argparse
import functools
import re
import time

from contest import report, run_cpu, run_gpu, wait
from map_rows import all_rows
from more_rows import more_rows
from timing import gpu_name, print_header, print_row, seconds_per_call

import riemopt as ro


def run_limits() -> None:
    import cupy

    source, copy = cupy.ones(2**26), cupy.empty(2**26)
    move = functools.partial(copy.data.copy_from_device_async, source.data, source.nbytes)
    rate = 2 * source.nbytes / seconds_per_call(move, [[]], wait)
    print(f"{gpu_name()}: a copy moves {rate / 1e12:.2f} TB/s. Time over that of moving the bytes:")
    print_header("Manifold", "dtype", "inner", "norm", "project", "Host time of a call, µs")
    for m, dtype in [
        *(
            (ro.Stiefel(n, k), dtype)
            for n, k in ((7, 3), (32, 16), (64, 32), (1000, 20))
            for dtype in ("float32", "float64")
        ),
        (ro.Grassmann(32, 16, "complex"), "complex64"),
        (ro.SpecialOrthogonal(3), "float32"),
        (ro.Sphere(100), "float32"),
    ]:
        x = cupy.asarray(m.random_point(rng=0, dtype=dtype))
        x, u, v = (cupy.repeat(x[None], 2**28 // x.nbytes, 0) for _ in range(3))
        calls = ((m.inner, [x, u, v], 2), (m.norm, [x, v], 1), (m.project, [x, v], 3))
        ratios = [
            seconds_per_call(f, [a], wait) * rate / (moved * x.nbytes) for f, a, moved in calls
        ]
        few = x[:256], v[:256]
        wait(m.project(*few))
        began = time.perf_counter()
        for _ in range(200):
            m.project(*few)
        print_row(
            f"{type(m).__name__} {m.shape}",
            dtype,
            *ratios,
            (time.perf_counter() - began) / 200 * 1e6,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=("cpu", "gpu", "limits"))
    parser.add_argument("--only", default="", help="a pattern such as 'x 32 x 16 float32 log'")
    parser.add_argument("--workers", type=int, default=4, help="processes that compile at once")
    parser.add_argument("--more", action="store_true", help="the manifolds beyond the frames")
    options = parser.parse_args()
    every = more_rows() if options.more else all_rows()
    rows = [row for row in every if re.search(options.only, " ".join(row.cells()))]
    if options.what == "limits":
        run_limits()
    elif options.what == "cpu":
        report(run_cpu(rows))
    else:
        report(run_gpu(rows, options.workers))


if __name__ == "__main__":
    main()
