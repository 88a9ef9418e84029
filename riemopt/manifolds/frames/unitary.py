"""The unitary groups."""

import math
from collections.abc import Callable

import numpy as np

from ..._core.arrays import Array, epsilon, tiny
from ...compiler import when, while_loop
from ...linalg.basics import (
    adjoint,
    eye_like,
    hermitian_part,
    inner,
    nan_unless,
    normalized,
    scaled,
    trace,
    with_eigenvalues,
)
from ...linalg.decompositions.eigen import eigh, top_projector
from ...linalg.decompositions.elimination import unitary_determinant
from ...linalg.decompositions.polar_factors import polar_factor
from .groups import Group


class Unitary(Group):
    """The complex n x n matrices with xᴴx = I.

    >>> ro.Unitary(1).dist([[1]], [[1j]])
    array(1.57079633)
    """

    field = "complex"

    @property
    def dim(self) -> int:
        return self.n**2


class SpecialUnitary(Unitary):
    """The matrices of `Unitary(n)` with determinant 1. A tangent vector x a has tr(a) = 0.

    Each retraction is that of `Unitary(n)`, times the least phase that restores the determinant.

    >>> ro.SpecialUnitary(2).contains(np.diag([1j, -1j]))
    array(True)
    """

    @property
    def dim(self) -> int:
        return self.n**2 - 1

    def _normal_part(self, s: Array) -> Array:
        return hermitian_part(s) + scaled(1j / self.n * trace(s).imag, eye_like(s))

    def _defect(self, x: Array) -> Array:
        return super()._defect(x) + abs(unitary_determinant(x) - 1) / self.n

    def _repair(self, x: Array) -> Array:
        return _with_unit_determinant(super()._repair(x))

    def _uniform_point(self, gaussian: Array) -> Array:
        return _with_unit_determinant(polar_factor(gaussian))

    def _retract(self, x: Array, v: Array) -> Array:
        y = super()._retract(x, v)
        return y if self.retraction == "exp" else _with_unit_determinant(y)

    def _differentiable(self, formula: str) -> Callable[..., Array] | None:
        """Its other maps set the determinant, and so are not those of `Unitary`."""
        return None if formula in ("_log", "_retract") else super()._differentiable(formula)

    def _step(self, x: Array, v: Array) -> Array:
        y = super()._step(x, v)
        return y if self.retraction == "exp" else _with_unit_determinant(y)

    def _generator(self, x: Array, y: Array) -> Array:
        """The principal angles add up to a whole number of turns, which the largest give up."""
        a = super()._generator(x, y)
        turns = trace(a).imag / (2 * math.pi)
        whole = np.floor(turns + 0.5)
        a = when(abs(whole) > 0, _unwound, a, whole)
        return nan_unless(
            abs(turns - whole) <= self.n * epsilon(a) ** 0.5, a - self._normal_part(a)
        )

    def _dist(self, x: Array, y: Array) -> Array:
        return 2 * self._half_dist(x, y)

    def _inverse_retract(self, x: Array, y: Array) -> Array:
        """Find the phase of y for which the inverse on `Unitary(n)` is tangent here."""
        if self.retraction == "exp":
            return self._log(x, y)
        zero = np.zeros_like(inner(x, x))
        state = (np.zeros_like(x), zero, zero + self.n, zero + math.inf, zero)
        v, phase, _, miss, _ = while_loop(
            _misses, _secant_step, state, Unitary(self.n, self.retraction), x, y
        )
        found = abs(miss) <= 16 * _phase_tolerance(v)
        least = abs(self.n * phase) <= math.pi * (1 + epsilon(x) ** 0.5)
        special = abs(_determinant_angle(adjoint(x) @ y)) <= self.n * epsilon(x) ** 0.5
        return nan_unless(found & least & special, self._project(x, v))

    def _nearest_point(self, a: Array) -> Array:
        """With a = u w diag(s) wᴴ, it is u w diag(exp(i t)) wᴴ, where all s sin(t) are equal.

        The angles t must add up to that of det(u)⁻¹. Bisection finds the one of the least s.
        """
        u = polar_factor(a)
        s, w = eigh(hermitian_part(adjoint(u) @ normalized(a)))
        s = np.maximum(s, tiny(s))
        ratios, goal = s[..., :1] / s, -_determinant_angle(u)
        zero = np.zeros_like(goal)
        least = while_loop(_is_coarse, _bisected, (zero, zero + math.pi), ratios, abs(goal))[0]
        angles = scaled(np.sign(goal), _angles(least, ratios))
        return self._repair(u @ with_eigenvalues(w, np.exp(1j * angles)))


def _angles(least: Array, ratios: Array) -> Array:
    first = eye_like(ratios)[..., 0, :] != 0
    return np.where(first, least[..., None], np.arcsin(scaled(np.sin(least), ratios)))


def _is_coarse(state: tuple, *_: Array) -> Array:
    return state[1] > epsilon(state[1])


def _bisected(state: tuple, ratios: Array, goal: Array) -> tuple:
    least, step = state[0], 0.5 * state[1]
    return np.where(_angles(least + step, ratios).sum(-1) < goal, least + step, least), step


def _determinant_angle(u: Array) -> Array:
    determinant = unitary_determinant(u)
    return np.arctan2(determinant.imag, determinant.real)


def _with_unit_determinant(u: Array) -> Array:
    return scaled(np.exp(-1j / u.shape[-1] * _determinant_angle(u)), u)


def _unwound(a: Array, turns: Array) -> Array:
    way = np.sign(turns)
    return a - scaled(2j * math.pi * way, top_projector(scaled(-1j / math.pi * way, a), abs(turns)))


def _phase_tolerance(v: Array) -> Array:
    return 4 * epsilon(v) * (v.shape[-1] + inner(v, v))


def _misses(state: tuple, *_: object) -> Array:
    v, _phase, _slope, miss, count = state
    return (abs(miss) > _phase_tolerance(v)) & (count < 20)


def _secant_step(state: tuple, group: Unitary, x: Array, y: Array) -> tuple:
    _, phase, slope, last_miss, count = state
    step = np.where(count > 0, -last_miss / slope, 0)
    v = group._inverse_retract(x, scaled(np.exp(1j * (phase + step)), y))
    miss = inner(1j * x, v)
    slope = np.where(count > 0, (miss - last_miss) / step, x.shape[-1] + inner(v, v))
    return v, phase + step, slope, miss, count + 1
