"""The manifolds' maps and the functions of `riemopt.linalg`."""

import functools
import time

import riemopt as ro

from ..comparison import compare
from ..jobs.frames import frame_maps
from ..jobs.linalg import linalg_calls
from ..jobs.manifolds import manifold_maps
from ..options import Options
from ..tables import print_header, print_row
from ..timing import seconds_per_call, wait


def run_frames(options: Options) -> None:
    """The maps of frames, subspaces and groups, beside NumPy, or CuPy, PyTorch and JAX."""
    compare(frame_maps(), options)


def run_manifolds(options: Options) -> None:
    """The maps of the other manifolds, beside the same libraries and Geoopt."""
    compare(manifold_maps(), options)


def run_linalg(options: Options) -> None:
    """Factorizations, matrix functions and statistics, beside the same libraries."""
    compare(linalg_calls(), options)


def run_bandwidth(options: Options) -> None:
    """The cheap maps beside a copy of their bytes, and the host's time for a call."""
    import cupy

    source, copy = cupy.ones(2**26), cupy.empty(2**26)
    move = functools.partial(copy.data.copy_from_device_async, source.data, source.nbytes)
    rate = 2 * source.nbytes / seconds_per_call(move, device="cuda")
    print(f"A copy moves {rate / 1e12:.2f} TB/s. Time over that of moving the bytes:")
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
        name = f"{type(m).__name__} {m.shape}"
        if not options.selects(name, dtype):
            continue
        x = cupy.asarray(m.random_point(rng=0, dtype=dtype))
        x, u, v = (cupy.repeat(x[None], options.size(2**28) // x.nbytes, 0) for _ in range(3))
        calls = ((m.inner, [x, u, v], 2), (m.norm, [x, v], 1), (m.project, [x, v], 3))
        ratios = [
            seconds_per_call(f, [a], "cuda") * rate / (moved * x.nbytes) for f, a, moved in calls
        ]
        few = x[:256], v[:256]
        wait(m.project(*few), "cuda")
        began = time.perf_counter()
        for _ in range(200):
            m.project(*few)
        print_row(name, dtype, *ratios, (time.perf_counter() - began) / 200 * 1e6)
