"""Ranks maps, matrix functions, solvers and builders against their fastest peers, worst first.

Its sizes are in no other benchmark: batches of 1, 7 and 100,000, odd shapes, complex and strided
arrays, and uneven members.

python benchmarks/sweep.py cpu   one thread, beside NumPy, SciPy and Pymanopt
python benchmarks/sweep.py gpu   beside CuPy, PyTorch, JAX and Geoopt
"""

import argparse
import dataclasses
import math
import re
import warnings
from collections.abc import Callable
from typing import Any

import linalg_rows
import numpy as np
from contest import Row, report, run_cpu, run_gpu
from map_peers import Formulas
from map_rows import GEODESIC, OTHER, FrameRow
from more_rows import MoreRow
from solve_rows import BUILDERS, BuilderRow, SolverRow
from solvers import SOLVERS
from workloads import Workload

import riemopt as ro

MANY = 100_000


@dataclasses.dataclass(frozen=True)
class LinalgRow(Row):
    shape: tuple[int, int]

    @property
    def _plain(self) -> linalg_rows.Row:
        wide = np.result_type(self.dtype, float).name
        return linalg_rows.Row(self.method, self.members, *self.shape, wide)

    def cells(self) -> tuple[str, ...]:
        return self._plain.cells()[0], self.dtype, self.method

    def arguments(self) -> list[np.ndarray]:
        return [self._plain.matrices()]

    def function(self, device: str) -> Callable[..., Any]:
        return self._plain.function

    @property
    def most_entries_on_cpu(self) -> int:
        return 2**14 if self.method == "logm" else 2**20  # SciPy's takes a millisecond a member

    def peer(self, formulas: Formulas) -> Callable[..., Any] | None:
        return linalg_rows.formula(formulas.xp, self.method)

    def comparable(self, *answer: np.ndarray) -> np.ndarray:
        """The values of `svd` and `eigh`, or the sizes in the last factor."""
        return abs(min(answer[::-1], key=np.ndim)) if len(answer) > 1 else answer[0]


def map_rows() -> list[Row]:
    main = ("project", "retract", "exp", "log", "dist")
    local = (*(name for name in GEODESIC if name not in ("log", "dist")), *OTHER)
    frames = [
        (ro.Stiefel(11, 5), MANY, "float32", local),
        (ro.Stiefel(13, 4, "complex", "qr"), MANY, "complex64", ("retract",)),
        (ro.Stiefel(23, 7, retraction="cayley"), MANY, "float64", ("retract", "inverse_retract")),
        (ro.Stiefel(201, 9), 1, "float64", main[:3]),
        (ro.Grassmann(19, 6, "complex"), 7, "complex128", main),
        (ro.Grassmann(45, 13), MANY, "float32", main),
        (ro.SpecialOrthogonal(5), MANY, "float64", (*main, "nearest_point")),
        (ro.SpecialOrthogonal(12), 7, "float32", ("exp", "log")),
        (ro.Unitary(6), MANY, "complex64", main),
    ]
    others = [
        ("Affine 7", ro.PositiveDefinite(7), MANY, "float32", main[2:]),
        ("Affine 21", ro.PositiveDefinite(21), 7, "float64", main[2:]),
        ("LogEuclidean 5", ro.PositiveDefinite(5, "log-euclidean"), MANY, "float32", ("log",)),
        ("Bures 9", ro.PositiveDefinite(9, "bures"), MANY, "float64", ("dist",)),
        ("Ball 13", ro.PoincareBall(13), MANY, "float32", main[2:]),
        ("Hyperboloid 41", ro.Hyperboloid(41), MANY, "float64", main[2:]),
        ("Oblique 5 x 37", ro.Oblique(5, 37), MANY, "float32", main[2:]),
        ("Circle 9", ro.ComplexCircle(9), MANY, "complex64", ("exp",)),
        ("Positive 77", ro.Positive(77), 7, "float64", ("dist",)),
        ("Simplex 23", ro.Simplex(23), MANY, "float64", ("retract", "dist")),
        ("Symmetric 11", ro.Symmetric(11), MANY, "float32", ("project",)),
        ("Semidefinite 21 x 3", ro.PositiveSemidefinite(21, 3), MANY, "float32", ("log",)),
        ("Elliptope 21 x 3", ro.Elliptope(21, 3), MANY, "float64", ("project",)),
        ("FixedRank 23 x 17 x 3", ro.FixedRank(23, 17, 3), MANY, "float32", ("retract",)),
        ("SE 3", ro.SpecialEuclidean(3), 7, "float64", ("exp",)),
        ("Power 5 of SO(3)", ro.Power(ro.SpecialOrthogonal(3), 5), 7, "float32", ("exp",)),
    ]
    return [
        *(
            FrameRow(name, members, dtype, m, is_strided=m.n == 45)
            for m, members, dtype, names in frames
            for name in names
        ),
        *(
            MoreRow(name, members, dtype, label, m)
            for label, m, members, dtype, names in others
            for name in names
        ),
    ]


def matrix_rows() -> list[Row]:
    sizes = [
        (1, (37, 21), "float64"),
        (7, (50, 50), "complex64"),
        (MANY, (6, 6), "float32"),
        (MANY, (9, 13), "float64"),
    ]
    return [
        LinalgRow(name, members, dtype, shape, is_strided=shape == (9, 13))
        for members, shape, dtype in sizes
        for name in linalg_rows.ANY_SHAPE + linalg_rows.SQUARE[:4] * (shape[0] == shape[1])
    ]


def solve_rows() -> list[Row]:
    workloads = [
        (Workload("subspace", 1, 50, 5), "float64", ["TR"]),
        (Workload("procrustes", 7, 19, 6), "float32", ["TR", "CG"]),
        (Workload("procrustes", MANY, 7, 3), "float32", SOLVERS),
        (Workload("procrustes", MANY, 11, 5, hard=True), "float64", ["TR", "CG"]),
        (Workload("subspace", MANY, 13, 4, field="complex"), "complex64", ["TR", "CG"]),
        (Workload("subspace", 3000, 37, 11), "float32", ["TR", "CG"]),
        (Workload("subspace", 700, 150, 7), "float32", ["TR"]),
    ]
    return [
        *(
            SolverRow(name, w.members, dtype, w, is_strided=w.n == 37)
            for w, dtype, names in workloads
            for name in names
        ),
        *(
            BuilderRow(name, members, dtype)
            for name, builder in BUILDERS.items()
            for members, dtype in ((7, "float64"), (builder.many, "float32"))
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=("cpu", "gpu"))
    parser.add_argument("--only", default="", help="a pattern such as 'float32 svd'")
    parser.add_argument("--workers", type=int, default=4, help="processes that compile at once")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "logm result may be inaccurate")
    rows = [*solve_rows(), *matrix_rows(), *map_rows()]
    rows = [row for row in rows if re.search(options.only, " ".join(row.cells()))]
    results = run_cpu(rows) if options.what == "cpu" else run_gpu(rows, options.workers)
    results.sort(key=lambda r: r[2].milliseconds / r[1].milliseconds if r[2] else math.inf)
    report(results, lambda row: [f"{_KINDS[type(row)]}, {'many' if row.members > 7 else 'few'}"])


_KINDS = {
    FrameRow: "maps",
    MoreRow: "maps",
    LinalgRow: "linear algebra",
    SolverRow: "solvers",
    BuilderRow: "builders",
}

if __name__ == "__main__":
    main()
