"""Procrustes problems: fit a matrix with orthonormal columns by least squares."""

from collections.abc import Callable

import numpy as np

from riemopt._core.arrays import Array, device_of, epsilon, working_on
from riemopt._core.trees import select
from riemopt.compiler import jit
from riemopt.linalg.basics import adjoint, eye_like, gram, inner, largest, normalized, scaled
from riemopt.linalg.decompositions.polar_factors import polar_factor
from riemopt.manifolds import (
    Manifold,
    Orthogonal,
    Power,
    SpecialOrthogonal,
    SpecialUnitary,
    Stiefel,
    Unitary,
)
from riemopt.problem import Problem

from . import _landmarks
from ._stacks import as_arguments, field_of, matrix_sets, matrix_stacks, snapshot


def orthogonal(a: Array, b: Array, special: bool = False) -> Problem:
    """The orthogonal Procrustes problem: minimize ‖a x - b‖² over square x with xᴴx = I.

    The start is the answer: the point nearest to aᴴb (Schönemann, Psychometrika 31, 1966).

    Args:
        a: of shape (m, n) or (members, m, n).
        b: likewise. One matrix goes with each member of a stack.
        special: whether the determinant must be 1, which rules out reflections.

    Returns:
        A problem on `Orthogonal(n)` or `SpecialOrthogonal(n)`; for complex data on `Unitary(n)` or
        `SpecialUnitary(n)`.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> a, rotation = np.array([[1, 0], [0, 2], [3, 1]]), np.array([[0.6, -0.8], [0.8, 0.6]])
        >>> np.allclose(ro.minimize(orthogonal(a, a @ rotation)).x, rotation)
        True
    """
    (a, b), members = matrix_stacks(a=a, b=b)
    if b.shape[1:] != a.shape[1:]:
        raise ValueError(
            f"b is {b.shape[1]} x {b.shape[2]}; expected the shape of a, {a.shape[1:]}"
        )
    manifold = _group(a, special)

    def start(a: Array, b: Array) -> Array:
        return manifold.nearest_point(adjoint(normalized(a)) @ normalized(b))

    return _fit(manifold, start, members, a, b)


def _group(a: Array, special: bool) -> Manifold:
    families = (Unitary, SpecialUnitary) if a.dtype.kind == "c" else (Orthogonal, SpecialOrthogonal)
    return families[bool(special)](a.shape[-1])


def generalized(shapes: Array) -> Problem:
    """Generalized Procrustes analysis: minimize Σ ‖sᵢ xᵢ + tᵢ - mean‖² (Gower, 1975).

    The unknowns are the rotations xᵢ of the shapes sᵢ. The shifts tᵢ and the mean shape are the
    best ones for those, and no shape is rescaled. The start turns all shapes to one of them, and
    then to the mean of that.

    Args:
        shapes: of shape (m, landmarks, d) or (members, m, landmarks, d). A landmark with a NaN is
            missing from its shape, and is left out of the sum.

    Returns:
        A problem on `Power(SpecialOrthogonal(d), m)`, or with `Unitary(d)` for complex shapes.
        `shapes.aligned` gives the aligned shapes and their mean.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> kite = np.array([[0, 0], [2, 1], [0, 3], [-2, 1]])
        >>> rotation = np.array([[0, -1], [1, 0]])
        >>> shapes = np.array([kite, kite @ rotation + 5.0])
        >>> shapes[1, 2] = np.nan
        >>> x = ro.minimize(generalized(shapes)).x
        >>> np.allclose(x[0], rotation @ x[1])
        True
    """
    a, stacked = matrix_sets("shapes", shapes)
    group = _group(a, special=a.dtype.kind == "f")
    with working_on(device_of(a)):
        a, seen = _landmarks.centred(a)
        arrays = [a] if seen is None else [a, seen, _landmarks.normal_inverse(seen)]

    def start() -> Array:
        with working_on(device_of(a)):
            x = (
                _toward_mean(group, a)
                if seen is None
                else _landmarks.first_rotations(group, a, seen)
            )
        return x if stacked else x[0]

    cost = _spread if seen is None else _spread_where_seen
    arguments = as_arguments(arrays, len(a) if stacked else None)
    return Problem(Power(group, a.shape[1]), cost, start=start, **arguments)


def _toward_mean(group: Manifold, shapes: Array) -> Array:
    unit = normalized(shapes)
    x = group.nearest_point(adjoint(unit) @ unit[:, :1])
    return group.nearest_point(adjoint(unit) @ (unit @ x).mean(axis=1, keepdims=True))


def _spread(x: Array, shapes: Array) -> Array:
    turned = shapes @ x
    return _square(turned - turned.mean(axis=0))


def _spread_where_seen(x: Array, shapes: Array, seen: Array, inverse: Array) -> Array:
    moved, mean = _landmarks.consensus(shapes @ x, seen, inverse)
    return _square(seen * (moved - mean))


def weighted(a: Array, b: Array, c: Array | None = None) -> Problem:
    """The weighted Procrustes problem: minimize ‖a x c - b‖² over n x k matrices with xᴴx = I.

    The start is the better of the polar factors of aᴴb cᴴ and of the unconstrained solution. The
    problem can have other local minima, unless x is square and there is no c: then the start is
    the answer.

    Args:
        a: of shape (m, n) or (members, m, n). One matrix goes with each member of a stack.
        b: of shape (m, l) or (members, m, l).
        c: of shape (k, l) or (members, k, l), with k at most n. By default the identity.

    Returns:
        A problem on `Stiefel(n, k)`, real or complex as the data is.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> a, frame = np.diag([1, 2, 3]), np.array([[0.6, 0], [0.8, 0], [0, 1]])
        >>> np.allclose(ro.minimize(weighted(a, a @ frame)).x, frame, atol=1e-6)
        True
    """
    (a, b, *weights), members = matrix_stacks(a=a, b=b, **({} if c is None else {"c": c}))
    (m, n), k = a.shape[1:], weights[0].shape[1] if weights else b.shape[2]
    if b.shape[1] != m:
        raise ValueError(f"b has {b.shape[1]} rows; expected {m}, as a has")
    if weights and weights[0].shape[2] != b.shape[2]:
        raise ValueError(f"c has {weights[0].shape[2]} columns; expected {b.shape[2]}, as b has")
    if k > n:
        source = f"c has {k} rows" if weights else f"b has {k} columns"
        raise ValueError(f"{source}; expected at most {n}, the number of columns of a")
    return _fit(Stiefel(n, k, field_of(a)), _start, members, a, b, *weights)


def _fit(
    manifold: Manifold, first: Callable, members: int | None, a: Array, b: Array, *c: Array
) -> Problem:
    with working_on(device_of(a)):
        if a.shape[1] > 2 * a.shape[2]:
            a, b, rest = _compressed(a, b)
        else:
            a, b, rest = snapshot(a), snapshot(b), np.zeros_like(b[:1, 0, 0].real)
    c = tuple(map(snapshot, c))

    def start() -> Array:
        with working_on(device_of(a)):
            x = first(a, b, *c)
        return x[0] if members is None else x

    arguments = as_arguments([a, b, rest, *c], members)
    return Problem(manifold, _cost, _egrad, _ehess, start=start, **arguments)


@jit
def _compressed(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """An equal problem with n rows, and the part of the cost that no x changes.

    With u an orthonormal basis that holds a's columns, ‖a y - b‖² = ‖uᴴa y - uᴴb‖² + ‖b - u uᴴb‖².
    Unlike the normal equations, this keeps the digits of a small residual.
    """
    u = polar_factor(a)
    inside = adjoint(u) @ b
    outside = b - u @ inside
    return adjoint(u) @ a, inside, inner(outside, outside)


def _times(x: Array, *factors: Array) -> Array:
    return x @ factors[0] if factors else x


def _square(r: Array) -> Array:
    return np.sum(r.conj() * r).real


def _cost(x: Array, a: Array, b: Array, rest: Array, *c: Array) -> Array:
    return _square(_times(a @ x, *c) - b) + rest


def _egrad(x: Array, a: Array, b: Array, rest: Array, *c: Array) -> Array:
    return 2 * _times(adjoint(a) @ (_times(a @ x, *c) - b), *map(adjoint, c))


def _ehess(x: Array, v: Array, a: Array, b: Array, rest: Array, *c: Array) -> Array:
    return 2 * _times(adjoint(a) @ _times(a @ v, *c), *map(adjoint, c))


def _start(a: Array, b: Array, *weights: Array) -> Array:
    left, *right = (normalized(f) for f in (a, *map(adjoint, weights)))
    target = _times(adjoint(left) @ normalized(b), *right)
    plain = polar_factor(target)
    if not weights and plain.shape[1] == plain.shape[2]:
        return plain
    target = _regularized_solve(left, target)
    if right:
        target = adjoint(_regularized_solve(right[0], adjoint(target)))
    fitted = polar_factor(target)
    misses = [_times(a @ x, *weights) - b for x in (fitted, plain)]
    return select(inner(misses[0], misses[0]) < inner(misses[1], misses[1]), fitted, plain)


def _regularized_solve(a: Array, b: Array) -> Array:
    """(aᴴa + ridge)⁻¹ b for a normalized `a`. The ridge keeps every member solvable."""
    normal = gram(a)
    ridge = epsilon(a) ** 0.5 * np.maximum(largest(normal), 1)
    system = select(np.isfinite(ridge), normal + scaled(ridge, eye_like(a)), eye_like(a))
    members = max(len(a), len(b))
    return np.linalg.solve(*(np.broadcast_to(f, (members, *f.shape[1:])) for f in (system, b)))
