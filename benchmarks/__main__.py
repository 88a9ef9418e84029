"""Times riemopt through its public API, and checks the answers in the same run."""

import argparse
import os

from threadpoolctl import threadpool_limits

from .options import Options
from .suites import everyday, large, maps, quadratic, scaling, solvers, sweep
from .timing import hardware

BOTH = ("cpu", "cuda")
SUITES = {
    "solvers": (solvers.run, BOTH),
    "quadratic": (quadratic.run, ("cpu",)),
    "derivatives": (solvers.run_derivatives, BOTH),
    "evaluations": (solvers.run_evaluations, ("cpu",)),
    "everyday": (everyday.run, BOTH),
    "varied": (everyday.run_varied, BOTH),
    "applied": (everyday.run_applied, BOTH),
    "large": (large.run, BOTH),
    "scaling": (scaling.run, BOTH),
    "cores": (scaling.run_cores, ("cpu",)),
    "frames": (maps.run_frames, BOTH),
    "manifolds": (maps.run_manifolds, BOTH),
    "bandwidth": (maps.run_bandwidth, ("cuda",)),
    "linalg": (maps.run_linalg, BOTH),
    "sweep": (sweep.run, BOTH),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:12} {run.__doc__}" for name, (run, _) in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("suite", choices=SUITES, metavar="suite", help="one of those below")
    add("device", choices=BOTH)
    add("--only", metavar="PATTERN", help="the rows that match, such as '32 x 16 float32'")
    add("--shrink", type=int, metavar="N", help="divide the sizes by N, for a quick trial")
    add("--no-peers", dest="peers", action="store_false", help="time riemopt alone")
    add("--default-stop", action="store_true", help="solvers, everyday: also time without gtol")
    add("--workers", type=int, metavar="N", help="processes that compile at once")
    given = vars(parser.parse_args())
    run, devices = SUITES[given.pop("suite")]
    options = Options(**given)
    if options.device not in devices:
        parser.error(f"this suite runs on {devices[0]} only")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # or JAX takes 75% of the GPU
    threadpool_limits(1)
    print(hardware(options.device))
    run(options)


if __name__ == "__main__":
    main()
