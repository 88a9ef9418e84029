"""The Grassmann manifold."""

import numpy as np

from ..arrays import Array
from ..compiler import while_loop
from ..linalg.basics import adjoint, eye_like, gram, hermitian_part, inner, scaled
from ..linalg.equations import inverse
from ..linalg.polar import polar_factor, polish
from ..linalg.series import angle_over_sine, cos_and_sinc_of_root, halvings, has_turns_left
from ..linalg.spectral import angle_norm
from .frames import RectangularFrames


class Grassmann(RectangularFrames):
    """The k-dimensional subspaces of n-space, each held as an n x k orthonormal basis.

    A cost must not depend on the choice of basis. A tangent vector v at x has xᴴv = 0, and the
    distance is the 2-norm of the principal angles. The geodesics are those of Edelman, Arias and
    Smith (SIAM J. Matrix Anal. Appl. 20, 1998), with matrix functions in place of their SVD.
    """

    @property
    def dim(self) -> int:
        return self._reals * self.k * (self.n - self.k)

    def _normal_part(self, s: Array) -> Array:
        return s

    def _inverse_retract(self, x: Array, y: Array) -> Array:
        """The polar and QR retractions reach the same subspace, that of x + v = y (xᴴy)⁻¹."""
        if self.retraction in ("polar", "qr"):
            overlap, away = _split(x, y)
            return away @ inverse(overlap)
        return super()._inverse_retract(
            x, y @ polar_factor(adjoint(y) @ x) if self.retraction == "cayley" else y
        )

    def _exp(self, x: Array, v: Array) -> Array:
        """x cos(t) + v sinc(t), with t² = vᴴv. A long step is a short one, doubled."""
        g = gram(v)
        scale, count = halvings(np.sqrt(np.sqrt(inner(g, g))), 2.0)
        cos, sinc = cos_and_sinc_of_root(scaled(scale * scale, g))
        y = polish(x @ cos + v @ scaled(scale, sinc))
        return while_loop(has_turns_left, _doubled, (y, count), x)[0]

    def _log(self, x: Array, y: Array) -> Array:
        """Turn y's basis to face x. At a right angle, any polar factor gives a shortest vector."""
        overlap, away = _split(x, y)
        turn = adjoint(polar_factor(overlap))
        return away @ (turn @ angle_over_sine(hermitian_part(overlap @ turn)))

    def _dist(self, x: Array, y: Array) -> Array:
        return angle_norm(lambda x, y: adjoint(x) @ y, super()._dist, x, y)

    def _parallel_transport(self, x: Array, direction: Array, v: Array) -> Array:
        """A reflection in the geodesic's midpoint."""
        middle = self._exp(x, 0.5 * direction)
        return v - middle @ (2 * (adjoint(middle) @ v))


def _split(x: Array, y: Array) -> tuple[Array, Array]:
    """xᴴy, and the part of y outside of x. Working from y - x makes that exactly 0 at y = x."""
    chord = y - x
    inside = adjoint(x) @ chord
    return eye_like(inside) + inside, chord - x @ inside


def _doubled(state: tuple, x: Array) -> tuple:
    """Reflecting x in y loses digits as ‖v‖. Doubling the cosine would lose them as ‖v‖²."""
    y, count = state
    return polish(y @ (2 * (adjoint(y) @ x)) - x), count - 1
