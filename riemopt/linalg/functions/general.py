"""`expm`, `logm` and `sqrtm` of any square matrices, and their derivatives."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array, epsilon
from ...compiler import Primitive, choose, jit, like_first, primitive, when, while_loop
from ..basics import (
    adjoint,
    eye_like,
    hermitian_part,
    inner,
    largest,
    normalized,
    scaled,
    skew_part,
    with_eigenvalues,
)
from ..decompositions.eigen import eigh
from ..decompositions.orthonormal import measured
from .logarithm import unitary_log, unitary_root
from .roots import log_by_roots, root_pair, rounding_level, semidefinite_root
from .series import exponential


class _Routes(NamedTuple):
    """The ways to one function."""

    of_numbers: Callable[[Array, Array], Array]
    """Takes eigenvalues, and their level of rounding."""
    definite: Callable[[Array], Array]
    unitary: Callable[[Array], Array]
    general: Callable[[Array], Array]
    turned: Callable[[Array, Array], Array]
    """f(a exp(i t)), from f(a) and t."""


_SQRT = _Routes(
    lambda w, level: np.sqrt(np.where(w.real < -level, w, abs(np.maximum(w.real, 0)))),
    semidefinite_root,
    unitary_root,
    lambda a: root_pair(a, False)[0],
    lambda root, turn: scaled(np.exp(0.5j * turn), root),
)
_LOG = _Routes(
    lambda w, level: np.log(np.where(w == 0, np.nan, w)),
    lambda h: log_by_roots(h, True),
    unitary_log,
    lambda a: log_by_roots(a, False),
    lambda log, turn: log + scaled(1j * turn, eye_like(log)),
)

_DEFINITE_LOG = _LOG._replace(of_numbers=lambda w, level: np.log(np.where(w.real > 0, w, np.nan)))


def _routed(a: Array, routes: _Routes) -> Array:
    """Each member takes the fastest route that its structure allows.

    For a tiny complex member, one route fits in a thread but all three do not.
    """
    apart = a.dtype.kind == "c" and a.shape[-1] <= 4
    return (_by_structure if apart else _in_one_kernel)(a, routes)


def _by_structure(a: Array, routes: _Routes) -> Array:
    hermitian, unitary, finite = _structure(a)
    f = when(hermitian, _of_hermitian, np.full_like(a, np.nan), a, routes)
    f = when(unitary, _of_unitary, f, a, routes)
    pending = np.isnan(largest(f)) if a.dtype.kind == "c" else ~hermitian & ~unitary
    return when(pending & finite, _of_general, f, a, hermitian, routes)


_in_one_kernel = jit(_by_structure)


@jit
def _structure(a: Array) -> tuple[Array, Array, Array]:
    unit, eps = normalized(a), epsilon(a)
    skew, size = skew_part(unit), inner(unit, unit)
    hermitian = inner(skew, skew) <= (4 * eps) ** 2 * size
    unitary = measured(a).error <= (16 * eps) ** 2 * a.shape[-1]
    return hermitian, unitary & ~hermitian, np.isfinite(size)


@jit
def _of_hermitian(_: Array, a: Array, routes: _Routes) -> Array:
    if choose(a, "lapack", "products") == "products":
        return routes.definite(hermitian_part(a))
    values, vectors = eigh(a)  # which is faster on the CPU
    mapped = routes.of_numbers(values.astype(a.dtype), rounding_level(values)[:, None])
    return with_eigenvalues(vectors, mapped)


def definite_log(h: Array) -> Array:
    """The logarithm of a positive definite h, and NaN for any other Hermitian one."""
    return _of_hermitian(None, h, _DEFINITE_LOG)


def _of_unitary(_: Array, a: Array, routes: _Routes) -> Array:
    return routes.unitary(a)


@jit
def _of_general(f: Array, a: Array, hermitian: Array, routes: _Routes) -> Array:
    """A complex eigenvalue on the negative axis counts as above it, so a is turned away from it."""
    if a.dtype.kind != "c":
        return routes.general(a)
    zero = np.zeros_like(largest(a))
    turn = np.where(hermitian, zero + math.pi / 2, zero)
    return while_loop(_needs_attempt, _attempt, (f, turn, zero == 0), a, routes)[0]


def _needs_attempt(state: tuple, *_: object) -> Array:
    return state[2]


def _attempt(state: tuple, a: Array, routes: _Routes) -> tuple:
    turn = state[1]
    f = routes.turned(routes.general(scaled(np.exp(-1j * turn), a)), turn)
    return f, turn + epsilon(a) ** 0.25, (turn == 0) & np.isnan(largest(f))


@primitive(like_first)
def expm(a: Array) -> Array:
    return exponential(a, math.inf)


@primitive(like_first)
def logm(a: Array) -> Array:
    return _routed(a, _LOG)


@primitive(like_first)
def sqrtm(a: Array) -> Array:
    return _routed(a, _SQRT)


@primitive(lambda g, a: [((), g.real.dtype)])
def _balance(g: Array, a: Array) -> Array:
    """A factor that brings g to a's size. It cancels, so it needs no derivative."""
    sizes = [largest(b) for b in (a, g)]
    return np.where((sizes[0] > 0) & (sizes[1] > 0), sizes[0] / sizes[1], 1)


_balance.reversed_by(lambda *_: None)


def _differentiate(function: Primitive) -> None:
    """f([[b, g], [0, b]]) has the derivative of f at b along g in its corner (Mathias, SIAM J.
    Matrix Anal. Appl. 17, 1996). So derivatives of any order take repeated eigenvalues."""

    @function.reversed_by
    def reverse(i: int, g: list, _: tuple, a: Array) -> Array:
        n, b, factor = len(a), adjoint(a), _balance(g[0], a)
        rows = [
            np.concatenate(pair, axis=1) for pair in ((b, factor * g[0]), (np.zeros_like(b), b))
        ]
        return function(np.concatenate(rows))[:n, n:] / factor


for _function in (expm, logm, sqrtm):
    _differentiate(_function)
