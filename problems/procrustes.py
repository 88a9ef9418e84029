"""Procrustes problems: fit a matrix with orthonormal columns by least squares."""

from collections.abc import Callable

import numpy as np

from riemopt.arrays import Array, device_of, epsilon, working_on
from riemopt.compiler import fused
from riemopt.linalg.basics import adjoint, eye_like, gram, inner, largest, normalized, scaled
from riemopt.linalg.polar_factors import polar_factor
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
from riemopt.trees import select

from ._stacks import as_arguments, field_of, matrix_sets, matrix_stacks


def orthogonal(a: Array, b: Array, special: bool = False) -> Problem:
    """Minimize ‖a x - b‖² over O(n) or U(n), or with `special` over SO(n) or SU(n).

    a and b are m x n, or stacks of those. The start is the answer: the point nearest to aᴴb
    (Schönemann, Psychometrika 31, 1966).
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
    """Minimize Σ ‖sᵢ xᵢ - mean‖² over SO(d)ᵐ, or U(d)ᵐ for complex shapes (Gower, 1975).

    `shapes` is (m, landmarks, d), or a stack of such sets. Each is centred, and none is rescaled.
    The start turns them all to the first, and then to the mean of that.
    """
    a, stacked = matrix_sets("shapes", shapes)
    group = _group(a, special=a.dtype.kind == "f")
    with working_on(device_of(a)):
        a = a - a.mean(axis=2, keepdims=True)

    def start() -> Array:
        with working_on(device_of(a)):
            unit = normalized(a)
            x = group.nearest_point(adjoint(unit) @ unit[:, :1])
            x = group.nearest_point(adjoint(unit) @ (unit @ x).mean(axis=1, keepdims=True))
        return x if stacked else x[0]

    arguments = as_arguments([a], len(a) if stacked else None)
    return Problem(Power(group, a.shape[1]), _spread, start=start, **arguments)


def _spread(x: Array, shapes: Array) -> Array:
    turned = shapes @ x
    return _square(turned - turned.mean(axis=0))


def weighted(a: Array, b: Array, c: Array | None = None) -> Problem:
    """Minimize ‖a x c - b‖² over x in Stiefel(n, k).

    Each argument is one matrix or a stack of them: `a` is m x n, `b` is m x l, and `c` is k x l, or
    the identity if left out. The start is the better of the polar factors of aᴴb cᴴ and of the
    unconstrained solution. The problem can have other local minima, unless x is square and there is
    no c: then the start is the answer.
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
        tall = a.shape[1] > 2 * a.shape[2]
        a, b, rest = _compressed(a, b) if tall else (a, b, np.zeros_like(b[:1, 0, 0].real))

    def start() -> Array:
        with working_on(device_of(a)):
            x = first(a, b, *c)
        return x[0] if members is None else x

    arguments = as_arguments([a, b, rest, *c], members)
    return Problem(manifold, _cost, _egrad, _ehess, start=start, **arguments)


@fused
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
