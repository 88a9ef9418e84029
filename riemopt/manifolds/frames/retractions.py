"""Retractions of matrices with orthonormal columns, and their inverses.

The inverses work from the chord y - x, so that tiny steps keep their digits. Each is NaN where no
tangent vector retracts to y.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..._core.arrays import Array
from ...linalg.basics import adjoint, eye_like, gram, skew_part
from ...linalg.decompositions.polar_factors import polar_factor, polish
from ...linalg.decompositions.qr_factors import qr_factor
from ...linalg.functions.equations import inverse, solve_lyapunov, solve_triangular_lyapunov


class Retraction(NamedTuple):
    forward: Callable[[Array, Array], Array]
    backward: Callable[[Array, Array], Array]


def _inverse_of_factor(solve: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """For x + v = y (I + d). That xᴴv is skew says (xᴴy) d + dᴴ(xᴴy)ᴴ = (y - x)ᴴ(y - x).

    Kaneko, Fiori and Tanaka, IEEE Trans. Signal Process. 61, 2013.
    """

    def backward(x: Array, y: Array) -> Array:
        chord = y - x
        return chord + y @ solve(adjoint(x) @ y, gram(chord))

    return backward


def _cayley(x: Array, v: Array) -> Array:
    """(I - w/2)⁻¹ (I + w/2) x for the skew w of Wen and Yin (Math. Program. 142, 2013).

    With v = x a + h and xᴴh = 0, it is (2 x + h) (I - a/2 + hᴴh/4)⁻¹ - x.
    """
    a = skew_part(adjoint(x) @ v)
    core, base = eye_like(a) - 0.5 * a, 2 * x
    if x.shape[-2] > x.shape[-1]:
        h = v - x @ a
        core, base = core + 0.25 * gram(h), base + h
    return polish(base @ inverse(core) - x)


def _inverse_cayley(x: Array, y: Array) -> Array:
    """2 (y f + x fᴴ - x), with f = (I + xᴴy)⁻¹."""
    chord = y - x
    e = adjoint(x) @ chord
    f = inverse(e + 2 * eye_like(e))
    turn = e @ f
    return 2 * (chord @ f) - x @ (turn + adjoint(turn))


RETRACTIONS = {
    "polar": Retraction(lambda x, v: polar_factor(x + v, 1.0), _inverse_of_factor(solve_lyapunov)),
    "qr": Retraction(lambda x, v: qr_factor(x + v), _inverse_of_factor(solve_triangular_lyapunov)),
    "cayley": Retraction(_cayley, _inverse_cayley),
}
