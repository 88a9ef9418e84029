"""A point that holds NaN or inf is at no finite distance from any other, on any manifold."""

import itertools

import numpy as np
import pytest

import riemopt as ro
from riemopt._core.arrays import to_host
from riemopt._core.trees import leaves, map_leaves

from .test_more_manifolds import COMPOSITE, PLAIN

SPHERES = [ro.Sphere(3), ro.Sphere(3, "complex"), ro.Oblique(3, 2), ro.ComplexCircle(3)]
OTHERS = [
    *(family(4, k) for family in (ro.Stiefel, ro.Grassmann) for k in (1, 2, 4)),
    *(family(n) for family in (ro.Orthogonal, ro.SpecialOrthogonal) for n in (1, 2, 3, 4)),
    *(family(2) for family in (ro.Unitary, ro.SpecialUnitary, ro.Euclidean)),
    ro.Sphere(1),
    ro.Power(ro.Sphere(3), 2),
]
ENTRIES = [0, 1, -1]


@pytest.mark.parametrize("m", SPHERES + OTHERS + PLAIN + COMPOSITE, ids=str)
def test_no_map_makes_a_finite_answer_of_a_non_finite_point(m, send):
    cases = list(itertools.product((0, 1), ENTRIES, (np.inf, -np.inf, np.nan)))
    x = m.random_point(len(cases) + 1, rng=0)
    pair = (x, m.retract(x, 0.1 * m.random_tangent(x, rng=1)))
    for member, (which, entry, value) in enumerate(cases):
        part = leaves(pair[which])[0][member]
        part.flat[entry % part.size] = value
    pair = map_leaves(send, pair)
    assert (m.contains(pair[0]) & m.contains(pair[1])).tolist() == [False] * len(cases) + [True]
    for method in (m.dist, m.log, m.inverse_retract):
        try:
            parts = leaves(to_host(method(*pair)))
        except NotImplementedError:
            continue
        finite = [all(np.isfinite(a[i]).all() for a in parts) for i in range(len(cases) + 1)]
        assert finite == [False] * len(cases) + [True], method.__name__


def test_the_distance_on_a_sphere_is_nan(run):
    x, y = np.array([[np.inf, 0, 0], [1, 0, 0]]), np.array([0.6, 0.8, 0])
    distances = run(ro.Sphere(3).dist, np.float64, x, y)
    np.testing.assert_allclose(distances, [np.nan, np.arccos(0.6)], rtol=1e-12)
