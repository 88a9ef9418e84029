"""The builders for shapes, means, graphs and matrices, and what they give back."""

import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from scipy.spatial.transform import Rotation

import riemopt as ro
from riemopt._core.arrays import to_host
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

from .cases import adjoint, assert_close, gaussian

each_field = pytest.mark.parametrize("field", ["real", "complex"])


def solved(problem, *arguments, **options):
    result = ro.minimize(problem, *arguments, **options)
    assert result.converged.all()
    return result


def cycle(nodes):
    half = scipy.sparse.eye_array(nodes, k=1) + scipy.sparse.eye_array(nodes, k=nodes - 1)
    return (half + half.T).tocsr()


def ring(nodes):
    return np.array([(i, (i + step) % nodes) for i in range(nodes) for step in (1, 3)])


def test_alignment_agrees_with_scipy_even_for_a_mirror_image(rng, send):
    p, weights = rng.standard_normal((3, 9, 3)), rng.random((3, 9))
    q = p @ Rotation.from_rotvec([1, 2, 0]).as_matrix() + 0.1 * rng.standard_normal(p.shape) + 5
    q[2, :, 0] *= -1
    x = solved(shapes.alignment(*send(p, q, weights))).x
    fit = shapes.motion(*send(p, q), x, send(weights))
    for a, b, w, rotation, translation, scale, rmsd in zip(p, q, weights, *map(to_host, fit)):
        from_centre, to_centre = (np.average(c, 0, w) for c in (a, b))
        turn, miss = Rotation.align_vectors(b - to_centre, a - from_centre, w / w.sum())
        assert_close(rotation, turn.as_matrix().T, 1e-9)
        assert_close(translation, to_centre - from_centre @ rotation, 1e-12)
        assert_close([scale, rmsd], [1, miss], 1e-12)


def test_a_similarity_is_recovered_without_the_points_of_no_weight(rng, send):
    p, turn = rng.standard_normal((6, 3)), Rotation.from_rotvec([0, np.pi, 0]).as_matrix()
    q, weights = 2.5 * p @ turn + [1, 2, 3], np.array([0.0, 1, 1, 2, 2, 3])
    q[0] = 100
    x = solved(shapes.alignment(*send(p, q, weights))).x
    fit = shapes.motion(*send(p, q), x, send(weights), scale=True)
    for actual, expected in zip(fit, (turn, [1, 2, 3], 2.5, 0)):
        assert_close(to_host(actual), expected, 1e-12)


@each_field
def test_copies_of_one_shape_align_to_it(field, rng, send):
    shape = gaussian(rng, field, 2, 1, 7, 3)
    group = ro.SpecialOrthogonal(3) if field == "real" else ro.Unitary(3)
    copies = shape @ group.random_point((2, 5), rng=rng) + gaussian(rng, field, 2, 5, 1, 3)
    x = solved(procrustes.generalized(send(copies))).x
    turned, mean = map(to_host, shapes.aligned(send(copies), x))
    centred = shape[:, 0] - shape.mean(axis=2)
    assert_close(turned - mean[:, None], 0, 1e-10)
    assert_close(mean @ adjoint(mean), centred @ adjoint(centred), 1e-10)


@each_field
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_ritz_pairs_of_the_dominant_subspace_are_eigenpairs(field, form, rng, send):
    a = gaussian(rng, field, 12, 12)
    a = a + adjoint(a)
    x = solved(subspace.dominant(send(form(a)), 3), gtol=1e-11).x
    values, vectors = map(to_host, subspace.ritz_pairs(send(form(a)), x))
    assert_close(values, np.linalg.eigvalsh(a)[:-4:-1], 1e-12)
    assert_close(a @ vectors, vectors * values, 1e-10)


def test_principal_angles_keep_their_digits(rng, send):
    angles = np.array([1e-12, 0.5, np.pi / 2 - 1e-12])
    x, y = np.eye(7, 4), np.zeros((7, 3))
    y[:3], y[4:] = np.diag(np.cos(angles)), np.diag(np.sin(angles))
    for pair in itertools.permutations((x, y @ ro.Orthogonal(3).random_point(rng=rng))):
        assert_close(to_host(subspace.principal_angles(*send(*pair))), angles, 2e-15)


def test_far_outliers_do_not_turn_the_robust_subspace(rng, send):
    points = rng.standard_normal((200, 6)) * [1, 1, 0, 0, 0, 0]
    points[:5] = 5 * rng.standard_normal((5, 6))
    x = to_host(solved(subspace.robust(send(points), 2, smoothing=1e-6)).x)
    assert abs(x[2:]).max() < 1e-6 and abs(np.linalg.svd(points)[2][:2, 2:]).max() > 0.1


def test_the_weighted_karcher_mean_of_two_matrices_is_on_their_geodesic(rng, send):
    a, b = pair = np.array([c @ c.T + np.eye(3) for c in rng.standard_normal((2, 3, 3))])
    x = solved(means.karcher(ro.PositiveDefinite(3), *send(pair, np.array([3.0, 1]))), gtol=1e-11).x
    expected = a @ scipy.linalg.fractional_matrix_power(np.linalg.solve(a, b), 0.25)
    assert_close(to_host(x), expected, 1e-9)


@pytest.mark.parametrize("nodes", [5, 301])
def test_the_cut_and_the_bound_of_an_odd_cycle(nodes, send):
    a, relaxed = send(cycle(nodes)), nodes * (1 + np.cos(np.pi / nodes)) / 2
    problem = maxcut.relaxation(a, rank=6)
    result = solved(problem, gtol=1e-9)
    assert_close(-to_host(result.cost), relaxed, 1e-9)
    assert_close(to_host(maxcut.upper_bound(a, result.x)), relaxed, 1e-6)
    assert maxcut.upper_bound(a, send(problem.manifold.random_point(rng=1))) >= relaxed
    sides, weight = map(to_host, maxcut.rounded_cut(a, result.x, rng=0))
    assert weight == np.sum(sides != np.roll(sides, 1)) == nodes - 1


def test_cuts_of_a_stack_lie_under_the_best_one_and_that_under_the_bound(rng, send):
    a = np.triu(rng.random((3, 9, 9)), 1)
    a = a + a.mT
    every = np.array(list(itertools.product([-1, 1], repeat=9)))
    best = (a.sum(axis=(1, 2)) - (every @ a * every).sum(axis=2).min(axis=1)) / 4
    x = solved(maxcut.relaxation(send(a))).x
    weights = to_host(maxcut.rounded_cut(send(a), x, rng=0)[1])
    bounds = to_host(maxcut.upper_bound(send(a), x))
    assert (weights <= best + 1e-12).all() and (best <= bounds + 1e-12).all()
    assert (weights >= 0.878 * bounds).all()


def test_the_trust_region_does_not_chase_a_symmetry(rng):
    half = scipy.sparse.triu(scipy.sparse.csr_array(1.0 * (rng.random((300, 300)) < 0.1)), 1)
    problem = maxcut.relaxation(half + half.T)
    x0 = problem.manifold.random_point(6, rng=rng)
    solvers = (ro.TrustRegion(), ro.ConjugateGradient())
    second, first = (solved(problem, x0, solver, gtol=1e-9) for solver in solvers)
    assert second.evaluations.hessian.max() < first.evaluations.gradient.max()


@each_field
def test_the_certificate_takes_the_minimum_alone(field, rng, send):
    group, edges = ro.SpecialOrthogonal(3) if field == "real" else ro.Unitary(2), ring(20)
    truth = group.random_point((3, 20), rng=rng)
    exact = adjoint(truth[:, edges[:, 0]]) @ truth[:, edges[:, 1]]
    relative = group.exp(exact, 0.1 * group.random_tangent(exact, rng=rng))
    relative[2, 0] = np.nan
    x = ro.minimize(synchronization.rotations(edges, send(relative)), gtol=1e-9).x
    assert synchronization.is_optimal(edges, send(relative), x).tolist() == [True, True, False]
    assert not synchronization.is_optimal(edges, send(relative), send(truth)).any()


def test_a_twisted_ring_is_a_local_minimum_without_a_certificate():
    edges, relative = ring(30), np.tile(np.eye(2), (60, 1, 1))
    turns = np.linspace(0, 2 * np.pi, 30, endpoint=False)[:, None, None]
    result = solved(
        synchronization.rotations(edges, relative), scipy.linalg.expm(turns * [[0, -1], [1, 0]])
    )
    assert result.cost > 1 and not synchronization.is_optimal(edges, relative, result.x)


@each_field
def test_commuting_matrices_are_diagonalized_from_any_start(field, rng, send):
    basis = np.linalg.qr(gaussian(rng, field, 2, 1, 5, 5))[0]
    a = basis * rng.standard_normal((2, 4, 1, 5)) @ adjoint(basis)
    problem = diagonalization.joint(send(a))
    for x0 in (None, send(problem.manifold.random_point(2, rng=rng))):
        x = to_host(solved(problem, x0, gtol=1e-10).x)
        assert_close(abs(adjoint(basis[:, 0]) @ x).max(axis=1), 1, 1e-12)


@each_field
@pytest.mark.parametrize("sparse", [False, True])
def test_a_low_rank_matrix_is_completed(field, sparse, rng, send):
    a = gaussian(rng, field, 30, 2) @ gaussian(rng, field, 2, 25)
    known = rng.random(a.shape) < 0.5
    observed = scipy.sparse.csr_array(a * known) if sparse else np.where(known, a, np.nan)
    problem = completion.low_rank(send(observed), 2)
    assert ro.check_gradient(problem).ok.all() and ro.check_hessian(problem).ok.all()
    u, s, vh = to_host(solved(problem, gtol=1e-10).x)
    assert_close(u * s @ vh, a, 1e-9)


@pytest.mark.parametrize(
    "build",
    [
        lambda n: maxcut.relaxation(cycle(n), rank=4),
        lambda n: subspace.dominant(cycle(n), 4),
        lambda n: completion.low_rank(scipy.sparse.diags_array(0.99 ** np.arange(n)), 2),
        lambda n: synchronization.rotations(ring(n), np.tile(np.eye(2), (2 * n, 1, 1))),
    ],
)
def test_memory_grows_with_the_edges(build):
    nodes = 20_000
    tracemalloc.start()
    ro.minimize(build(nodes), solver=ro.TrustRegion(max_inner=3), max_iterations=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * nodes


TURNS = np.tile(np.eye(3), (3, 1, 1))


@pytest.mark.parametrize(
    "function, arguments, message",
    [
        (shapes.alignment, (np.ones((4, 3)), np.ones((5, 3))), r"q has points of shape \(5, 3\)"),
        (shapes.alignment, (*np.ones((2, 4, 3)), np.ones(3)), "weights is float64"),
        (shapes.alignment, (*np.ones((2, 4, 3)), -np.ones(4)), "weights are negative"),
        (shapes.motion, (*np.ones((2, 4, 3)), np.eye(2)), "x has shape"),
        (procrustes.generalized, (np.ones((4, 3)),), "expected m matrices"),
        (maxcut.relaxation, (scipy.sparse.eye_array(3, k=1),), "not symmetric"),
        (maxcut.upper_bound, (cycle(5), np.ones((2, 4))), "for 5 nodes"),
        (means.karcher, (ro.Sphere(3), np.diag([1.0, 2, 1])), r"points\[1\] is not on"),
        (diagonalization.joint, (np.triu(np.ones((2, 3, 3))),), "not symmetric"),
        (completion.low_rank, (scipy.sparse.csr_array((4, 4)), 1), "no stored entries"),
        (synchronization.rotations, ([[0, 1], [2, 3], [3, 2]], TURNS), "disconnected: node 2"),
        (synchronization.rotations, ([[0, 1], [1, 2], [2, -1]], TURNS), "out of range"),
        (synchronization.rotations, ([[0, 1], [1, 2]], TURNS), "one matrix for each edge"),
    ],
)
def test_data_that_cannot_be_right_is_refused(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
