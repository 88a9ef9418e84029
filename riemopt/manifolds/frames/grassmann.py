"""The Grassmann manifold."""

import numpy as np

from ..._core.arrays import Array
from ...compiler import when, while_loop
from ...linalg.basics import adjoint, eye_like, gram, hermitian_part, inner, norm
from ...linalg.decompositions.polar_factors import polar_factor, polish
from ...linalg.decompositions.singular import angle_norm
from ...linalg.functions.equations import inverse
from ...linalg.functions.series import angle_over_sine, cos_and_sinc_of_root, has_passes_left
from .orthonormal import RectangularFrames
from .tall import slope_along_bases


class Grassmann(RectangularFrames):
    """The k-dimensional subspaces of n-space, each held as an n x k orthonormal basis.

    A cost must not depend on the choice of basis. A tangent vector v at x has xᴴv = 0, and the
    distance is the 2-norm of the principal angles. The geodesics are those of Edelman, Arias and
    Smith (SIAM J. Matrix Anal. Appl. 20, 1998), with matrix functions in place of their SVD.

    >>> ro.Grassmann(2, 1).dist([[1], [0]], [[-1], [0]])
    array(0.)
    """

    @property
    def dim(self) -> int:
        return self._reals * self.k * (self.n - self.k)

    def _normal_part(self, s: Array) -> Array:
        return s

    def _basis_slope(self, x: Array, egrad: Array) -> Array:
        return slope_along_bases(x, egrad)

    def _inverse_retract(self, x: Array, y: Array) -> Array:
        """The polar and QR retractions reach the same subspace, that of x + v = y (xᴴy)⁻¹."""
        if self.retraction in ("polar", "qr"):
            overlap, away = _split(x, y)
            return away @ inverse(overlap)
        return super()._inverse_retract(
            x, y @ polar_factor(adjoint(y) @ x) if self.retraction == "cayley" else y
        )

    def _exp(self, x: Array, v: Array) -> Array:
        return _geodesic(x, v, repair=True)

    def _log(self, x: Array, y: Array) -> Array:
        overlap, away = _split(x, y)
        turn, _, stretch = _facing(overlap)
        return away @ (turn @ stretch)

    def _dist(self, x: Array, y: Array) -> Array:
        exact = _tall_dist if self.n >= 8 * self.k else super()._dist
        return angle_norm(lambda x, y: adjoint(x) @ y, exact, x, y)

    def _parallel_transport(self, x: Array, direction: Array, v: Array) -> Array:
        """A reflection in the geodesic's midpoint."""
        middle = _geodesic(x, 0.5 * direction, repair=False)
        return v - middle @ (2 * (adjoint(middle) @ v))


def _split(x: Array, y: Array) -> tuple[Array, Array]:
    """xᴴy, and the part of y outside of x. Working from y - x makes that exactly 0 at y = x."""
    chord = y - x
    inside = adjoint(x) @ chord
    return eye_like(inside) + inside, chord - x @ inside


def _facing(overlap: Array) -> tuple[Array, Array, Array]:
    """The turn that makes y's basis face x, and cos(t) and t / sin(t) of the angles between them.

    At a right angle, any polar factor gives a shortest vector.
    """
    turn = adjoint(polar_factor(overlap))
    cosine = hermitian_part(overlap @ turn)
    return turn, cosine, angle_over_sine(cosine)


def _tall_dist(x: Array, y: Array) -> Array:
    """Above 1, the cosines alone have all the digits, which saves two products with x."""
    turn, cosine, stretch = _facing(_split(x, y)[0])
    square = inner(stretch, stretch) - inner(*[stretch @ cosine] * 2)
    return when(square < 1, _length_of_log, np.sqrt(square), x, y, turn @ stretch)


def _length_of_log(_: Array, x: Array, y: Array, factor: Array) -> Array:
    return norm(_split(x, y)[1] @ factor)


def _geodesic(x: Array, v: Array, repair: bool) -> Array:
    """x cos(t) + v sinc(t), with t² = vᴴv. A long step is a short one, doubled."""
    cos, sinc, count = cos_and_sinc_of_root(gram(v))
    y = x @ cos + v @ sinc
    return while_loop(has_passes_left, _doubled, (polish(y) if repair else y, count), x)[0]


def _doubled(state: tuple, x: Array) -> tuple:
    """Reflecting x in y loses digits as ‖v‖. Doubling the cosine would lose them as ‖v‖²."""
    y, count = state
    return polish(y @ (2 * (adjoint(y) @ x)) - x), count - 1
