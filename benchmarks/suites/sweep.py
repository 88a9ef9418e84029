"""Calls at sizes that are in no other suite, so that nothing was tuned for them.

They have batches of 1, 7 and 100,000, odd shapes, complex and strided arrays, and uneven members.
"""

import riemopt as ro

from ..comparison import compare
from ..jobs.call import Call
from ..jobs.frames import GEODESIC, OTHER, FrameMap
from ..jobs.linalg import ANY_SHAPE, SQUARE, LinalgCall
from ..jobs.manifolds import ManifoldMap
from ..jobs.quadratic import SOLVERS, Quadratic
from ..jobs.solves import BUILDERS, BuilderSolve, Solve
from ..options import Options

MANY = 100_000
_KINDS = {
    FrameMap: "maps",
    ManifoldMap: "maps",
    LinalgCall: "linear algebra",
    Solve: "solvers",
    BuilderSolve: "builders",
}


def _maps() -> list[Call]:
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
            FrameMap(name, members, dtype, m, is_strided=m.n == 45)
            for m, members, dtype, names in frames
            for name in names
        ),
        *(
            ManifoldMap(name, members, dtype, label, m)
            for label, m, members, dtype, names in others
            for name in names
        ),
    ]


def _matrix_functions() -> list[Call]:
    sizes = [
        (1, (37, 21), "float64"),
        (7, (50, 50), "complex64"),
        (MANY, (6, 6), "float32"),
        (MANY, (9, 13), "float64"),
    ]
    return [
        LinalgCall(name, members, dtype, *shape, is_strided=shape == (9, 13))
        for members, shape, dtype in sizes
        for name in ANY_SHAPE + SQUARE[:4] * (shape[0] == shape[1])
    ]


def _solves() -> list[Call]:
    jobs = [
        (Quadratic("subspace", 1, 50, 5), "float64", ["TR"]),
        (Quadratic("procrustes", 7, 19, 6), "float32", ["TR", "CG"]),
        (Quadratic("procrustes", MANY, 7, 3), "float32", SOLVERS),
        (Quadratic("procrustes", MANY, 11, 5, hard=True), "float64", ["TR", "CG"]),
        (Quadratic("subspace", MANY, 13, 4, field="complex"), "complex64", ["TR", "CG"]),
        (Quadratic("subspace", 3000, 37, 11), "float32", ["TR", "CG"]),
        (Quadratic("subspace", 700, 150, 7), "float32", ["TR"]),
    ]
    return [
        *(
            Solve(name, w.members, dtype, w, is_strided=w.n == 37)
            for w, dtype, names in jobs
            for name in names
        ),
        *(
            BuilderSolve(name, members, dtype)
            for name, builder in BUILDERS.items()
            for members, dtype in ((7, "float64"), (builder.many, "float32"))
        ),
    ]


def run(options: Options) -> None:
    """Maps, matrix functions, solvers and builders at odd sizes, ranked with the worst first."""
    compare(
        [*_solves(), *_matrix_functions(), *_maps()],
        options,
        lambda call: [f"{_KINDS[type(call)]}, {'many' if call.members > 7 else 'few'}"],
        worst_first=True,
    )
