"""The Stiefel manifold."""

from ..arrays import Array
from ..linalg.basics import hermitian_part
from .frames import Frames


class Stiefel(Frames):
    """The n x k matrices with orthonormal columns, with the metric tr(uᵀv).

    A tangent vector v at x has xᵀv skew-symmetric. With sym(a) = (a + aᵀ) / 2, the projection is
    P(a) = a - x sym(xᵀa) and the Hessian is P(ehess - v sym(xᵀ egrad)) (Boumal, An Introduction to
    Optimization on Smooth Manifolds, 2023, section 7.3).
    """

    @property
    def dim(self) -> int:
        return self.n * self.k - self.k * (self.k + 1) // 2

    def _normal_part(self, s: Array) -> Array:
        return hermitian_part(s)
