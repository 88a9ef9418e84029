"""The Grassmann manifold."""

from ..arrays import Array
from .frames import Frames


class Grassmann(Frames):
    """The k-dimensional subspaces of n-space, each held as an n x k orthonormal basis.

    A cost must not depend on the choice of basis. A tangent vector v at x has xᵀv = 0, and the
    metric is tr(uᵀv). The projection is P(a) = a - x xᵀa and the Hessian is P(ehess - v xᵀ egrad)
    (Boumal, An Introduction to Optimization on Smooth Manifolds, 2023, section 9.16).
    """

    @property
    def dim(self) -> int:
        return self.k * (self.n - self.k)

    def _normal_part(self, s: Array) -> Array:
        return s
