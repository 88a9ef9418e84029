"""The Stiefel manifold."""

from typing import Any

from ..._core.arrays import Array
from ...linalg.basics import hermitian_part
from ..machinery.base import Mirror
from ..spheres.sphere import Sphere
from . import stiefel_geodesics
from .orthogonal import Orthogonal
from .orthonormal import RectangularFrames
from .unitary import Unitary


class Stiefel(RectangularFrames):
    """The n x k matrices with orthonormal columns, with the metric Re tr(uᴴv).

    A tangent vector v at x has xᴴv skew-Hermitian. With 1 < k < n, `log` and `dist` have no closed
    form: they are NaN unless shooting finds a geodesic that is provably the shortest.

    >>> ro.Stiefel(3, 2).contains(np.eye(3, 2))
    array(True)
    """

    @property
    def _mirrors(self) -> list[Mirror]:
        return [Mirror()] if self.field == "real" and self.k == self.n else []

    @property
    def dim(self) -> int:
        hermitian = self.k * (self.k + 1) // 2 if self.field == "real" else self.k**2
        return self._reals * self.n * self.k - hermitian

    def _normal_part(self, s: Array) -> Array:
        return hermitian_part(s)

    @property
    def _twin(self) -> Any:
        """The same manifold under another name, with closed forms, if there is one."""
        if self.k == self.n:
            return Orthogonal(self.n) if self.field == "real" else Unitary(self.n)
        return Sphere(self.n, self.field) if self.k == 1 else None

    def _exp(self, x: Array, v: Array) -> Array:
        return self._twin._exp(x, v) if self._twin else stiefel_geodesics.exp(x, v)

    def _log(self, x: Array, y: Array) -> Array:
        return self._twin._log(x, y) if self._twin else stiefel_geodesics.log(x, y)

    def _parallel_transport(self, x: Array, direction: Array, v: Array) -> Array:
        transport = self._twin._parallel_transport if self._twin else stiefel_geodesics.transport
        return transport(x, direction, v)
