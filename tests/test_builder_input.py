"""The builders on input as people have it: rounded, padded, far away, or changed afterwards."""

import doctest
import inspect
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
from scipy.spatial.transform import Rotation

import riemopt as ro
from riemopt._core.arrays import to_host
from riemopt._core.trees import leaves
from riemopt.problems import (
    completion,
    diagonalization,
    maxcut,
    means,
    procrustes,
    shapes,
    subspace,
    synchronization,
)

from .cases import adjoint, assert_close, gaussian, projector, with_spectrum

MODULES = (
    completion,
    diagonalization,
    maxcut,
    means,
    procrustes,
    shapes,
    subspace,
    synchronization,
)
PUBLIC = [
    function
    for module in MODULES
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__ and not name.startswith("_")
]
TURN = Rotation.from_rotvec([0.3, -1.1, 0.7]).as_matrix()
TRIANGLE, EXACT = np.array([[0, 1], [1, 2], [0, 2]]), np.array([TURN, TURN, TURN @ TURN])


def solution(problem, **options):
    result = ro.minimize(problem, rng=0, **options)
    assert result.converged.all()
    return to_host(result.x)


@pytest.mark.parametrize("function", PUBLIC, ids=lambda function: function.__name__)
def test_the_example_in_the_docstring_runs(function):
    (example,) = doctest.DocTestFinder().find(function, globs=dict(function.__globals__))
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def _builders():
    """Each with its arrays, which are whole numbers. All but the sparse ones have three members."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(-90, 90, (2, 3, 4, 3)).astype(float)
    tall, c = rng.integers(-9, 9, (3, 8, 3)).astype(float), np.diag([1.0, 2, 3])
    graphs, sets = abs(a[:, :3] + a[:, :3].mT) // 2, np.stack([a, b], axis=1)
    squares = (sets // 30).mT @ (sets // 30) + np.eye(3)
    quarter_turns = np.array([[[1.0, 0], [0, 1]], [[0, -1], [1, 0]]])[rng.integers(2, size=(3, 3))]
    return {
        "orthogonal": (procrustes.orthogonal, a, b),
        "weighted": (procrustes.weighted, a, b, c),
        "weighted-tall": (procrustes.weighted, tall, tall[::-1], c),
        "generalized": (procrustes.generalized, sets),
        "alignment": (shapes.alignment, a, b, np.array([1.0, 2, 0, 3])),
        "dominant": (lambda a: subspace.dominant(a, 1), graphs),
        "robust": (lambda a: subspace.robust(a, 1), a),
        "karcher": (lambda *a: means.karcher(ro.PositiveDefinite(3), *a), squares, c[0, :2] + 1),
        "karcher-flat": (lambda a: means.karcher(ro.Euclidean(3), a), a),
        "maxcut": (maxcut.relaxation, graphs),
        "joint": (diagonalization.joint, squares),
        "completion": (lambda a: completion.low_rank(a, 1), a),
        "rotations": (lambda r, e: synchronization.rotations(e, r), quarter_turns, 1.0 * TRIANGLE),
        "sparse-dominant": (lambda a: subspace.dominant(a, 1), scipy.sparse.csr_array(graphs[0])),
        "sparse-maxcut": (maxcut.relaxation, scipy.sparse.csr_array(graphs[0])),
        "sparse-completion": (lambda a: completion.low_rank(a, 1), scipy.sparse.csr_array(a[0])),
    }


BUILDERS = _builders()
DENSE = [name for name in BUILDERS if "sparse" not in name]


def assert_same_solve(problem, other, members=...):
    """Three iterations depend on both the start and the data."""
    first, second = (ro.minimize(p, rng=0, max_iterations=3) for p in (problem, other))
    for a, b in zip(leaves((first.x, first.cost)), leaves((second.x, second.cost)), strict=True):
        assert_close(to_host(a)[members], to_host(b)[members], 1e-7, 1e-9)
    return first


@pytest.mark.parametrize("name", BUILDERS)
def test_a_problem_does_not_change_with_its_input(name, send):
    build, *arrays = BUILDERS[name]
    given = [send(a) for a in arrays]
    problem = build(*given)
    for a in given:
        (a.data if hasattr(a, "tocsr") else a)[...] = np.nan
    assert_same_solve(problem, build(*map(send, arrays)))


@pytest.mark.parametrize("name", BUILDERS)
def test_problems_and_their_slices_can_be_pickled(name, send):
    build, *arrays = BUILDERS[name]
    whole = build(*map(send, arrays))
    for problem in [whole, whole[1:][[1]]] if whole.data else [whole]:
        assert_same_solve(pickle.loads(pickle.dumps(problem)), problem)


def test_a_pickled_slice_leaves_the_other_members_behind(rng, send):
    problem = procrustes.orthogonal(*send(*rng.standard_normal((2, 200, 4, 4))))
    assert len(pickle.dumps(problem[:2])) < len(pickle.dumps(problem)) / 20


@pytest.mark.parametrize("name", BUILDERS)
def test_narrow_integers_do_not_overflow(name):
    build, *arrays = BUILDERS[name]
    assert_same_solve(build(*[a.astype(np.int8) for a in arrays]), build(*arrays))


@pytest.mark.parametrize("form", [np.array, scipy.sparse.coo_array])
def test_a_boolean_graph(form):
    triangle = form(~np.eye(3, dtype=bool))
    assert_close(ro.minimize(maxcut.relaxation(triangle), rng=0).cost, -2.25, 1e-9)
    assert_close(ro.minimize(subspace.dominant(triangle, 1), rng=0).cost, -2, 1e-9)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", DENSE)
def test_a_bad_member_harms_no_other(name, bad, send):
    build, first, *rest = BUILDERS[name]
    spoiled = first.copy()
    spoiled[1] = bad
    problems = [build(*map(send, (a, *rest))) for a in (spoiled, first)]
    assert assert_same_solve(*problems, [0, 2]).status[1] == ro.Status.NONFINITE.value


@pytest.mark.parametrize("name", DENSE)
def test_masks_in_a_list_are_not_lost(name):
    build, first, *rest = BUILDERS[name]
    rows = [[np.ma.masked_equal(row, first.max()) for row in member] for member in first]
    with pytest.raises(TypeError, match="masked"):
        build(rows, *rest)


# Long sums in single precision


def test_a_million_points_off_the_origin_are_aligned(rng, send):
    local = np.sort(rng.uniform(-20, 20, (1_000_000, 3)), axis=0) + rng.random((1_000_000, 3)) * 9
    p, q = (a.astype(np.float32) for a in (local + 1000, 2 * local @ TURN - 3000))
    x = solution(shapes.alignment(*send(p, q)))
    assert_close(x, TURN, 1e-4)
    fit = shapes.motion(*send(p, q, TURN.astype(np.float32)), scale=True)
    assert {a.dtype for a in fit} == {x.dtype} == {np.dtype(np.float32)}
    assert_close(fit.scale, 2, 1e-6)
    assert_close(fit.translation, -3000 - 2000 * TURN.sum(axis=0), 2e-3)
    assert fit.rmsd < 1e-3


def test_shapes_of_many_landmarks_off_the_origin(rng, send):
    local = rng.uniform(-20, 20, (300_000, 3))
    pair = send(np.array([local + 1000, local @ TURN - 2000], np.float32))
    x = solution(procrustes.generalized(pair))
    assert_close(x[0] @ x[1].T, TURN, 1e-5)
    moved, mean = map(to_host, shapes.aligned(pair, send(x)))
    assert_close(moved - mean, 0, 1e-3)


def test_the_mean_of_a_million_sorted_points(send):
    points = np.repeat(np.float32([[1000, 3], [1010, 7]]), [700_000, 300_000], axis=0)
    x = solution(means.karcher(ro.Euclidean(2), send(points)))
    assert x.dtype == np.float32
    assert_close(x, [1003, 4.2], rtol=1e-6)


# Weights


@pytest.mark.parametrize("padding", [np.nan, np.inf, 0])
def test_points_of_no_weight_may_be_anything(padding, rng, send):
    p, weights = rng.standard_normal((2, 9, 3)), 1.0 * (np.arange(9) >= [[1], [5]])
    q = p @ TURN + 2
    p[weights == 0] = q[weights == 0] = padding
    x = solution(shapes.alignment(*send(p, q, weights)))
    assert_close(x, [TURN] * 2, 1e-12)
    assert_close(shapes.motion(*send(p, q, x, weights)).translation, 2, 1e-12)
    scales = 4.0 ** np.arange(9)[:, None, None]
    points = np.where(weights[..., None, None] > 0, scales * np.eye(2), padding)
    x = solution(means.karcher(ro.PositiveDefinite(2), *send(points, weights)))
    assert_close(x / [[[4**4.5]], [[4**6.5]]], [np.eye(2)] * 2, 1e-7)


def test_weights_are_finite_but_may_be_huge(rng, send):
    points = rng.standard_normal((2, 3, 2))
    with pytest.raises(ValueError, match="weights are negative, infinite"):
        means.karcher(ro.Euclidean(2), *send(points, np.array([1, np.inf, 1])))
    weights = np.array([[1e308, 1e308, 0], [1, np.nan, 1]])
    result = ro.minimize(means.karcher(ro.Euclidean(2), *send(points, weights)))
    assert result.status.tolist() == [0, ro.Status.NONFINITE]
    assert_close(result.x[0], points[0, :2].mean(axis=0), 1e-12)


# Missing landmarks


@pytest.mark.parametrize("m, landmarks", [(4, 9), (9, 6)])
def test_missing_landmarks_are_left_out_of_the_fit(m, landmarks, rng, send):
    turns = Rotation.random(m, 1).as_matrix()
    given = rng.standard_normal((landmarks, 3)) + 0.1 * rng.standard_normal((m, landmarks, 3))
    given = given @ turns + 5 * rng.standard_normal((m, 1, 3))
    given[0, :2] = given[1, 2, 0] = given[3, 1] = given[:, -1] = np.nan
    seen = ~np.isnan(given).any(axis=2)

    def misses(unknowns):
        spins, shifts, mean = np.split(unknowns.reshape(-1, 3), [m, 2 * m])
        moved = given @ turns.mT @ Rotation.from_rotvec(spins).as_matrix() + shifts[:, None]
        return (moved - mean)[seen].ravel()

    best = scipy.optimize.least_squares(misses, np.zeros(3 * (2 * m + landmarks)), ftol=1e-14)
    result = ro.minimize(procrustes.generalized(send(given)))
    assert result.converged
    assert_close(result.cost, 2 * best.cost, rtol=1e-8)
    moved, mean = map(to_host, shapes.aligned(send(given), result.x))
    assert (np.isnan(moved).all(axis=2) == ~seen).all() and np.isnan(mean[-1]).all()
    assert_close(np.nansum((moved - mean) ** 2), 2 * best.cost, rtol=1e-8)
    assert_close(mean[:-1].mean(axis=0), 0, 1e-12)


@pytest.mark.parametrize("field", ["real", "complex"])
def test_scans_that_overlap_in_a_chain_start_at_their_answer(field, rng, send):
    group = ro.SpecialOrthogonal(3) if field == "real" else ro.Unitary(3)
    turns = group.random_point((2, 6), rng=rng)
    scans = gaussian(rng, field, 2, 1, 28, 3) @ turns + gaussian(rng, field, 2, 6, 1, 3)
    offsets = np.arange(28) - 4 * rng.permutation(6)[:, None]
    scans[0, (offsets < 0) | (offsets >= 8)] = np.nan
    net = turns @ to_host(procrustes.generalized(send(scans)).start)
    assert_close(net - net[:, :1], 0, 1e-9)


# Rounded and singular matrices


def test_rounded_points_are_put_back_on_the_manifold(send):
    spins = Rotation.from_rotvec(0.2 * np.vstack([np.eye(3), -np.eye(3)])).as_matrix()
    rotations = TURN @ spins
    for m, points, mean in [
        (ro.SpecialOrthogonal(3), rotations, TURN),
        (ro.Sphere(3), rotations[..., 0], TURN[:, 0]),
        (ro.Stiefel(3, 2), rotations[..., :2], TURN[:, :2]),
    ]:
        assert_close(solution(means.karcher(m, send(points.round(6)))), mean, 2e-6)
        with pytest.raises(ValueError, match=r"points\[0\] is not on"):
            means.karcher(m, send(1.01 * points))


def test_rounded_points_are_checked_and_repaired_by_kernels(built, send):
    pair = np.array([np.eye(2), 4 * np.eye(2)]) + 1e-6 * np.array([[0, 1], [-1, 0]])
    with ro.compiling(True):
        problem = means.karcher(ro.PositiveDefinite(2), send(pair))
        with pytest.raises(ValueError, match=r"points\[1\] is singular"):
            means.karcher(ro.PositiveDefinite(2), send(np.array([np.eye(2), np.ones((2, 2))])))
    assert built
    assert_close(solution(problem), 2 * np.eye(2), 1e-12)


def test_the_asymmetry_of_single_precision_is_averaged_away(rng, send):
    a, q = with_spectrum(rng, np.array([3.0, 2, 1]))
    tilted = a + 1e-6 * (np.tri(3) - np.tri(3).T)
    for form in (np.array, scipy.sparse.csr_array):
        x = solution(subspace.dominant(send(form(tilted)), 1), gtol=1e-12)
        assert_close(projector(x), projector(q[:, :1]), 1e-11)
    x = solution(diagonalization.joint(send(tilted[None])))
    assert_close(abs(q.T @ x).max(axis=0), 1, 1e-12)
    assert_close(solution(means.karcher(ro.PositiveDefinite(3), send(tilted[None]))), a, 1e-12)


@pytest.mark.parametrize(
    "build",
    [
        maxcut.relaxation,
        lambda a: subspace.dominant(a, 1),
        lambda a: diagonalization.joint(a[None]),
        lambda a: means.karcher(ro.PositiveDefinite(3), a[None]),
    ],
)
def test_one_triangle_is_told_to_add_its_transpose(build, send):
    with pytest.raises(ValueError, match="not symmetric.*add the transpose"):
        build(send(np.triu(1 + np.eye(3))))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("n", [2, 5, 24])
def test_singular_covariances_never_pass(n, dtype, rng, send):
    field = "complex" if "complex" in dtype else "real"
    signals = gaussian(rng, field, 30, 1, 200, n) * np.geomspace(1e-3, 1, n)
    signals = (signals - signals.mean(axis=-1, keepdims=True)).astype(dtype)
    m = ro.PositiveDefinite(n, field=field)
    for c in send(adjoint(signals) @ signals):
        with pytest.raises(ValueError, match=r"points\[0\] is singular"):
            means.karcher(m, c)
        with pytest.raises(ValueError, match=r"points\[0\] is singular"):
            means.karcher(ro.Product(ro.Power(m, 1)), (c[None],))


def test_thin_covariances_are_not_singular(send):
    for basis, least in [(np.eye(3), 1e-24), (TURN, 1e-10)]:
        pair = basis * np.array([[[1, 1, least]], [[4, 4, 4 * least]]]) @ basis.T
        x = to_host(means.karcher(ro.PositiveDefinite(3), send(pair)).start)
        assert_close(np.diag(basis.T @ x @ basis), [2, 2, 2 * least], rtol=0.3)


# Graphs and sparse entries


@pytest.mark.parametrize(
    "edges, last, message",
    [
        (TRIANGLE, -TURN, r"relative\[2\] is a reflection"),
        (TRIANGLE, 1.1 * TURN, r"relative\[2\] is no rotation"),
        (TRIANGLE, [[0, -1, 0.2], [1, 0, 0], [0, 0, 1]], r"relative\[2\] is no rotation"),
        (TRIANGLE, 1.1j * TURN, r"relative\[2\] is no rotation"),
        (TRIANGLE + 1, TURN, "numbered from 1.*pass edges - 1"),
        (TRIANGLE * 10, TURN, "out of range.*np.unique"),
        (np.where(TRIANGLE == 2, 3, TRIANGLE), TURN, "node 2 is in none of the edges"),
        (TRIANGLE * 1.5, TURN, "edges holds 1.5"),
        (np.where(TRIANGLE == 2, np.nan, TRIANGLE), TURN, "edges holds nan"),
        (np.where(TRIANGLE == 2, np.inf, TRIANGLE), TURN, "out of range"),
    ],
)
def test_a_pose_graph_that_cannot_be_right(edges, last, message, send):
    with pytest.raises(ValueError, match=message):
        synchronization.rotations(*send(edges, np.array([TURN, TURN, last])))


def test_a_pose_graph_from_a_text_file(send):
    x = solution(synchronization.rotations(*send(1.0 * TRIANGLE, EXACT.round(2))))
    assert_close(x[0].T @ x[1], TURN, 0.005)


@pytest.mark.parametrize("form", ["coo", "csr"])
def test_an_entry_that_is_listed_twice_counts_once(form):
    a, listed = np.outer([1.0, 2, 0, 4], [2, 1, 3]), np.sort(np.r_[0:12, 4, 4, 11])
    rows, columns = np.divmod(listed, 3)

    def observed(values):
        if form == "coo":
            return scipy.sparse.coo_array((values[::-1], (rows[::-1], columns[::-1])))
        return scipy.sparse.csr_array((values, columns, np.searchsorted(rows, np.arange(5))))

    values = np.where(listed == 0, np.nan, a.flat[listed])
    u, s, vh = solution(completion.low_rank(observed(values), 1), gtol=1e-10)
    assert_close(u * s @ vh, a, 1e-9)
    values[-1] += 1
    with pytest.raises(ValueError, match=r"entry \(3, 2\) twice"):
        completion.low_rank(observed(values), 1)
