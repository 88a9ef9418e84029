"""Rotation averaging: absolute rotations from measurements of relative ones."""

import math
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph

from riemopt._core.arrays import (
    Array,
    as_array,
    as_floats,
    device_of,
    to_device,
    to_host,
    working_on,
)
from riemopt.compiler import inner_product, sparse_product
from riemopt.linalg.basics import adjoint, skew_part
from riemopt.manifolds import Power, SpecialOrthogonal, Unitary
from riemopt.problem import Problem

from ._graphs import factorized
from ._stacks import snapshot

_LARGEST_DEFECT = 0.02
"""Of a measurement r, as ‖rᴴr - I‖ / sqrt(d). Rounding to two decimals leaves less."""


def _node_pairs(edges: Any) -> np.ndarray:
    """`edges` as a new array of integers on the host, in which each node from 0 up occurs."""
    edges = to_host(as_array("edges", edges))
    if edges.dtype.kind not in "iuf" or edges.shape[1:] != (2,) or not len(edges):
        raise ValueError(f"edges is {edges.dtype} {edges.shape}; expected (m, 2) integers")
    if (fractions := edges != np.floor(edges)).any():
        raise ValueError(f"edges holds {edges[fractions][0]}; expected whole numbers")
    first, last = edges.min(), edges.max()
    if first > 0:
        raise ValueError(
            f"edges has nodes numbered from {first:g}; expected them numbered from 0, so pass "
            f"edges - {first:g}"
        )
    advice = "np.unique(edges, return_inverse=True)[1] numbers them so"
    if first < 0 or last > len(edges):
        raise ValueError(
            f"edges are out of range, from {first} to {last}; expected nodes numbered from 0, of "
            f"which {len(edges)} edges connect at most {len(edges) + 1}. {advice}"
        )
    edges = edges.astype(np.int64)
    if not (degrees := np.bincount(edges.ravel())).all():
        raise ValueError(
            f"the graph is disconnected: node {degrees.argmin()} is in none of the edges; expected "
            f"nodes numbered from 0 without gaps. {advice}"
        )
    return edges


def _check_rotations(relative: np.ndarray) -> None:
    """A measurement with NaN or inf is let through, and spoils only its own member."""
    d, finite = relative.shape[-1], np.isfinite(relative).all(axis=(-2, -1))
    with np.errstate(all="ignore"):
        excess = np.linalg.norm(adjoint(relative) @ relative - np.eye(d), axis=(-2, -1))
        skewed = finite & ~(excess <= _LARGEST_DEFECT * math.sqrt(d))
        mirrored = finite & (relative.dtype.kind == "f" and np.linalg.det(relative) < 0)
    if skewed.any():
        raise ValueError(
            f"relative{np.argwhere(skewed)[0].tolist()} is no rotation: its columns are not "
            "orthonormal. Of a pose, pass the rotation block; of a noisy matrix, the group's "
            "nearest_point"
        )
    if mirrored.any():
        raise ValueError(
            f"relative{np.argwhere(mirrored)[0].tolist()} is a reflection, of determinant -1; "
            "expected a rotation"
        )


def _incidence(tails: np.ndarray, heads: np.ndarray) -> tuple[Any, Any, Any]:
    """The sparse matrices that sum the edges' terms into their tails and heads; the Laplacian."""
    identity = scipy.sparse.eye_array(max(tails.max(), heads.max()) + 1, format="csr")
    to_tails, to_heads = (identity[ends].T.tocsr() for ends in (tails, heads))
    signed = to_heads - to_tails
    return to_tails, to_heads, signed @ signed.T


class _Graph:
    """The checked edges, and a copy of the measurements with a batch axis."""

    def __init__(self, edges: Any, relative: Any) -> None:
        edges, measured = _node_pairs(edges), as_floats("relative", relative)
        self.d = d = measured.shape[-1] if measured.ndim else 0
        if measured.ndim not in (3, 4) or measured.shape[-3:] != (len(edges), d, d) or not d:
            raise ValueError(
                f"relative has shape {measured.shape}; expected ({len(edges)}, d, d), one matrix "
                "for each edge, or a stack of those"
            )
        _check_rotations(to_host(measured))
        self.tails, self.heads = edges.T.copy()
        self.nodes, self.stacked = int(edges.max()) + 1, measured.ndim == 4
        self.relative = snapshot(measured if self.stacked else measured[None])
        self.device = device_of(measured)
        _, self.to_heads, laplacian = _incidence(self.tails, self.heads)
        count, parts = scipy.sparse.csgraph.connected_components(laplacian)
        if count > 1:
            raise ValueError(
                f"the graph is disconnected: node {parts.argmax()} cannot be reached from node 0; "
                "expected one component"
            )
        self.group = Unitary(d) if measured.dtype.kind == "c" else SpecialOrthogonal(d)

    def connection(self, relative: np.ndarray) -> Any:
        """The sparse q with cost = tr(yᴴ q y), where y stacks the xᵢᴴ."""
        m, d = len(relative), self.d
        turned = scipy.sparse.bsr_array(
            (adjoint(relative), self.tails, np.arange(m + 1)), shape=(m * d, self.nodes * d)
        )
        residuals = scipy.sparse.kron(self.to_heads.T, np.eye(d), "csr") - turned.tocsr()
        return (residuals.conj().T @ residuals).tocsc()

    def chordal_start(self) -> Array:
        """The least-squares answer among all matrices with x₀ = I, taken to the group."""
        d, loose = self.d, []
        for relative in to_host(self.relative).astype(np.result_type(self.relative.dtype, float)):
            rest = np.full((self.nodes * d - d, d), math.nan)
            if np.isfinite(relative).all() and self.nodes > 1:
                q = self.connection(relative)
                ridge = 1e-13 * scipy.sparse.eye_array(q.shape[0] - d)
                rest = factorized(q[d:, d:] + ridge).solve(-q[d:, :d].toarray())
            loose.append(adjoint(np.vstack([np.eye(d), rest]).reshape(-1, d, d)))
        stack = np.array(loose, self.relative.dtype).reshape(-1, self.nodes, d, d)
        with working_on(self.device):
            x = self.group.nearest_point(to_device(stack, self.device))
        return x if self.stacked else x[0]


class _Callbacks:
    """For many members at once. Each edge's term is summed into its two nodes."""

    def __init__(self, tails: np.ndarray, heads: np.ndarray) -> None:
        self._ends, self._sent = (tails, heads), {}  # type: ignore[var-annotated]
        *self._sums, laplacian = _incidence(tails, heads)
        # Grounding one node leaves a turn of the whole free, which the cost does not see.
        ground = scipy.sparse.diags_array(1.0 * (np.arange(laplacian.shape[0]) == 0))
        self._factor = factorized(2 * laplacian + ground)

    def __reduce__(self) -> tuple:
        """SciPy's factors cannot be pickled."""
        return _Callbacks, self._ends

    def _like(self, x: Array) -> tuple:
        key = (device_of(x), x.dtype)
        if key not in self._sent:
            sums = [a.astype(x.dtype) for a in self._sums]
            self._sent[key] = to_device((*self._ends, *sums), key[0])
        return self._sent[key]

    def _residuals(self, x: Array, relative: Array) -> Array:
        tails, heads = self._like(x)[:2]
        return x.take(heads, axis=1) - x.take(tails, axis=1) @ relative

    def cost(self, x: Array, relative: Array) -> Array:
        return inner_product(*[self._residuals(x, relative)] * 2)

    def egrad(self, x: Array, relative: Array) -> Array:
        residuals = 2 * self._residuals(x, relative)
        at_tails, at_heads = (
            sparse_product(
                sums, terms.astype(x.dtype, copy=False).reshape(len(x), -1, x[0, 0].size)
            )
            for sums, terms in zip(self._like(x)[2:], (residuals @ adjoint(relative), residuals))
        )
        return (at_heads - at_tails).reshape(x.shape)

    def ehess(self, x: Array, v: Array, relative: Array) -> Array:
        return self.egrad(v, relative)

    def precondition(self, x: Array, v: Array, _: Array) -> Array:
        """For vᵢ = sᵢ xᵢ, the Hessian near a good fit is twice the graph's Laplacian on the sᵢ."""
        spins = to_host(skew_part(v @ adjoint(x))).swapaxes(0, 1)
        wide = spins.astype(np.result_type(spins.dtype, float), order="C")
        columns = wide.reshape(len(wide), -1).view(float)
        solved = np.ascontiguousarray(self._factor.solve(columns - columns.mean(axis=0)))
        solved = (solved - solved.mean(axis=0)).view(wide.dtype).reshape(wide.shape).swapaxes(0, 1)
        return to_device(solved.astype(spins.dtype), device_of(x)) @ x


def rotations(edges: Any, relative: Array) -> Problem:
    """Rotation averaging: minimize Σ ‖xⱼ - xᵢ rᵢⱼ‖² over a rotation xᵢ for each of n nodes.

    The start is the chordal one (Martinec and Pajdla, 2007), and the preconditioner a sparse factor
    of the graph's Laplacian, applied on the host.

    Args:
        edges: the pairs (i, j) of a connected graph, of shape (m, 2), with nodes numbered from 0.
            Whole floats, as from `np.loadtxt`, will do.
        relative: the measured rotations rᵢⱼ ≈ xᵢᴴ xⱼ, of shape (m, d, d), or (members, m, d, d) for
            several measurements of the one graph. They may be rounded to two decimals.

    Returns:
        A problem on `Power(SpecialOrthogonal(d), n)`, or with `Unitary(d)` for complex
        measurements. Its minimizer is fixed only up to one rotation of all nodes, from the left.

    Raises:
        ValueError: if the graph is not connected, or a measurement is no rotation.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> r = np.array([[0.6, -0.8], [0.8, 0.6]])
        >>> x = ro.minimize(rotations([(0, 1), (1, 2), (0, 2)], [r, r, r @ r])).x
        >>> np.allclose(x[0].T @ x[1], r)
        True
    """
    graph = _Graph(edges, relative)
    callbacks = _Callbacks(graph.tails, graph.heads)
    return Problem(
        Power(graph.group, graph.nodes),
        callbacks.cost,
        callbacks.egrad,
        callbacks.ehess,
        precondition=callbacks.precondition,
        start=graph.chordal_start,
        batched=True,
        **{"data" if graph.stacked else "shared": (graph.relative,)},  # type: ignore[arg-type]
    )


def is_optimal(edges: Any, relative: Array, x: Array, tolerance: float = 1e-6) -> Array:
    """Whether x is proved to be a global minimum of `rotations(edges, relative)`.

    With the multipliers of x taken from the cost's matrix, what is left must be positive definite
    once `tolerance` is added to its diagonal (Rosen, Carlone, Bandeira and Leonard, 2019). With
    much noise a global minimum can fail this.

    Args:
        edges: the pairs that `rotations` got, of shape (m, 2).
        relative: the measurements that it got, of shape (m, d, d) or (members, m, d, d).
        x: its minimizer, of shape (n, d, d) or (members, n, d, d).
        tolerance: what is proved is a cost under `tolerance` times n d above the minimum.

    Returns:
        One boolean for each member.

    Example:
        >>> import numpy as np, riemopt as ro
        >>> r = np.array([[0.6, -0.8], [0.8, 0.6]])
        >>> edges, relative = [(0, 1), (1, 2), (0, 2)], [r, r, r]
        >>> print(is_optimal(edges, relative, ro.minimize(rotations(edges, relative)).x))
        True
    """
    graph, points = _Graph(edges, relative), as_floats("x", x)
    shape = (len(graph.relative),) * graph.stacked + (graph.nodes, graph.d, graph.d)
    if points.shape != shape:
        raise ValueError(f"x has shape {points.shape}; expected {shape}")
    wide = np.result_type(graph.relative.dtype, float)

    def proved(relative: np.ndarray, x: np.ndarray) -> bool:
        if not (np.isfinite(relative).all() and graph.group.contains(x).all()):
            return False
        q, y = (
            graph.connection(relative.astype(wide)),
            adjoint(graph.group.nearest_point(x.astype(wide))),
        )
        pulls = (q @ y.reshape(-1, graph.d)).reshape(y.shape) @ adjoint(y)
        blocks = pulls - skew_part(pulls) - tolerance * np.eye(graph.d)
        own = np.arange(graph.nodes + 1)
        factor = factorized(q - scipy.sparse.bsr_array((blocks, own[:-1], own), shape=q.shape))
        return bool((factor.perm_r == factor.perm_c).all() and (factor.U.diagonal().real > 0).all())

    members = zip(to_host(graph.relative), to_host(points).reshape(-1, *shape[-3:]))
    verdicts = np.array([proved(*member) for member in members], bool).reshape(shape[:-3])
    with working_on(device := device_of(points)):
        return to_device(verdicts, device)
