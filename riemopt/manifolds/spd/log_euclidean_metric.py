"""The log-Euclidean metric on positive definite matrices: flat in log(x).

Arsigny, Fillard, Pennec and Ayache, SIAM J. Matrix Anal. Appl. 29, 2007.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._core.arrays import Array
from ...compiler import jit
from ...linalg import basics
from ...linalg.basics import adjoint, hermitian_part, norm, safe_size, scaled, with_eigenvalues
from ...linalg.decompositions.eigen import eigh
from ...linalg.functions.general import definite_log
from ...linalg.functions.series import exponential


class _Chart(NamedTuple):
    """In its eigenbasis, the derivative of exp at log(x) scales each entry."""

    values: Array
    basis: Array

    @property
    def logs(self) -> Array:
        return np.log(np.where(self.values > 0, self.values, np.nan))

    @jit
    def scaled_by(self, a: Array, power: int) -> Array:
        """That derivative, to this power, applied to a."""
        logs = self.logs
        left, right = logs[..., None], logs[..., None, :]
        half = 0.5 * (left - right)
        slopes = np.exp(0.5 * (left + right)) * np.where(half == 0, 1, np.sinh(half) / half)
        turned = adjoint(self.basis) @ a @ self.basis
        for _ in range(abs(power)):
            turned = turned * slopes if power > 0 else turned / slopes
        return hermitian_part(self.basis @ turned @ adjoint(self.basis))

    @jit
    def log(self) -> Array:
        return hermitian_part(with_eigenvalues(self.basis, self.logs))


def _chart(x: Array) -> _Chart:
    return _Chart(*eigh(x))


def inner(x: Array, u: Array, v: Array) -> Array:
    return basics.inner(lower(x, u), v)


def gradient(x: Array, egrad: Array) -> tuple[Array, Array]:
    return _chart(x).scaled_by(egrad, 2), hermitian_part(egrad)


def lower(x: Array, v: Array) -> Array:
    return _chart(x).scaled_by(v, -2)


def whiten(x: Array, v: Array) -> Array:
    return _chart(x).scaled_by(v, -1)


def unwhiten(x: Array, a: Array) -> Array:
    return _chart(x).scaled_by(a, 1)


def hessian(x: Array, weingarten: Array, ehess: Array, v: Array) -> Array:
    """The second derivative of exp is in the corner of the exponential of a block matrix."""
    chart, n = _chart(x), x.shape[-1]
    log, step, zero = chart.log(), chart.scaled_by(v, -1), np.zeros_like(x)
    first, second = safe_size(step), safe_size(weingarten)
    rows = [
        (log, scaled(1 / first, step), zero),
        (zero, log, scaled(1 / second, weingarten)),
        (zero, zero, log),
    ]
    blocks = np.concatenate([np.concatenate(row, axis=-1) for row in rows], axis=-2)
    corner = scaled(2 * first * second, exponential(blocks, math.inf)[..., :n, 2 * n :])
    return chart.scaled_by(ehess, 2) + chart.scaled_by(corner, 1)


@jit
def _moved(chart: _Chart, v: Array) -> Array:
    return hermitian_part(exponential(chart.log() + chart.scaled_by(v, -1), math.inf))


def exp(x: Array, v: Array) -> Array:
    return _moved(_chart(x), v)


@jit
def _heading(chart: _Chart, y: Array) -> Array:
    return chart.scaled_by(definite_log(y) - chart.log(), 1)


def log(x: Array, y: Array) -> Array:
    return _heading(_chart(x), y)


def dist(x: Array, y: Array) -> Array:
    return norm(definite_log(y) - definite_log(x))


def transport(x: Array, y: Array, v: Array) -> Array:
    return _chart(y).scaled_by(_chart(x).scaled_by(v, -1), 1)


def parallel_transport(x: Array, direction: Array, v: Array) -> Array:
    return transport(x, exp(x, direction), v)


retract, inverse_retract = exp, log
