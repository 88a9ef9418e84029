"""Rotation averaging: absolute rotations from measurements of relative ones."""

import math
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph

from riemopt.arrays import Array, as_array, as_floats, device_of, to_device, to_host, working_on
from riemopt.compiler.operations import inner_product, sparse_product
from riemopt.linalg.basics import adjoint, skew_part
from riemopt.manifolds import Power, SpecialOrthogonal, Unitary
from riemopt.problem import Problem

from ._graphs import factorized


class _Graph:
    """The checked edges, and the measurements with a batch axis."""

    def __init__(self, edges: Any, relative: Any) -> None:
        edges, measured = to_host(as_array("edges", edges)), as_floats("relative", relative)
        if edges.dtype.kind not in "iu" or edges.shape[1:] != (2,) or not len(edges):
            raise ValueError(f"edges is {edges.dtype} {edges.shape}; expected (m, 2) integers")
        self.d = d = measured.shape[-1] if measured.ndim else 0
        if measured.ndim not in (3, 4) or measured.shape[-3:] != (len(edges), d, d) or not d:
            raise ValueError(
                f"relative has shape {measured.shape}; expected ({len(edges)}, d, d), one matrix "
                "for each edge, or a stack of those"
            )
        if edges.min() < 0 or edges.max() > len(edges):
            raise ValueError(
                f"edges are out of range, from {edges.min()} to {edges.max()}; expected nodes "
                f"numbered from 0, of which {len(edges)} edges connect at most {len(edges) + 1}"
            )
        self.tails, self.heads = edges.T.astype(np.int64)
        self.nodes, self.stacked = int(edges.max()) + 1, measured.ndim == 4
        self.relative, self.device = (
            measured if self.stacked else measured[None],
            device_of(measured),
        )
        self.to_tails, self.to_heads = (
            scipy.sparse.eye_array(self.nodes, format="csr")[ends].T.tocsr()
            for ends in (self.tails, self.heads)
        )
        incidence = self.to_heads - self.to_tails
        self.laplacian = incidence @ incidence.T
        count, parts = scipy.sparse.csgraph.connected_components(self.laplacian)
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

    def __init__(self, graph: _Graph) -> None:
        self._graph, self._sent = graph, {}  # type: ignore[var-annotated]
        # Grounding one node leaves a turn of the whole free, which the cost does not see.
        ground = scipy.sparse.diags_array(1.0 * (np.arange(graph.nodes) == 0))
        self._factor = factorized(2 * graph.laplacian + ground)

    def _like(self, x: Array) -> tuple:
        graph, key = self._graph, (device_of(x), x.dtype)
        if key not in self._sent:
            sums = [a.astype(x.dtype) for a in (graph.to_tails, graph.to_heads)]
            self._sent[key] = to_device((graph.tails, graph.heads, *sums), key[0])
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
    """Minimize Σ ‖xⱼ - xᵢ rᵢⱼ‖² over SO(d)ⁿ, or U(d)ⁿ if the rᵢⱼ are complex.

    `edges` holds the m pairs (i, j), with nodes numbered from 0. `relative` is (m, d, d), or a
    stack of such measurements of the one graph. The start is the chordal one (Martinec and Pajdla,
    2007), and the preconditioner a sparse factor of the graph's Laplacian, applied on the host.
    """
    graph = _Graph(edges, relative)
    callbacks = _Callbacks(graph)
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
    """For each member, whether x is proved to cost under `tolerance` times n d above the minimum.

    With the multipliers of x taken from the cost's matrix, what is left must be positive definite
    once `tolerance` is added to its diagonal (Rosen, Carlone, Bandeira and Leonard, 2019). With
    much noise a global minimum can fail this.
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
