"""The table of operations, with the records of those that reduce, multiply or rearrange."""

import math
from typing import Any

import numpy as np

from ..._core.arrays import Array, Shape, device_of, namespace, real_dtype
from .elementwise import ELEMENTWISE, Masked, Operation, Rule, entry_by_entry

_SHORT_ROW = 48


def over_member(method: str, a: Array) -> Array:
    """Each member's "sum" or "max". CuPy gives a segment one block, and a whole array all."""
    if len(a) == 1 and not isinstance(a, np.ndarray):
        return getattr(a, method)()[None]
    return over_last(method, a, a.ndim - 1)


def over_last(method: str, a: Array, count: int = 1) -> Array:
    """The "sum" or "max" over the last axes. NumPy's own spend 30 ns on each short row."""
    kept, length = a.shape[: a.ndim - count], math.prod(a.shape[a.ndim - count :])
    if isinstance(a, np.ndarray) and a.dtype.char in "fd" and 0 < length <= _SHORT_ROW < a.size:
        rows = a.reshape(-1, length)
        return (np.einsum("ij->i", rows) if method == "sum" else rows.T.copy().max(0)).reshape(kept)
    return getattr(a, method)(axis=tuple(range(len(kept), a.ndim)))


def inner_product(u: Array, v: Array) -> Array:
    """Re sum(conj(u) v) for each member. BLAS does it on the CPU, without the temporary."""
    size = math.prod(u.shape[1:])
    u, v = u.reshape(len(u), size), v.reshape(len(v), size)
    if u.dtype.kind == "c":  # the same as for twice as many real numbers
        u, v = (a if a.flags.c_contiguous else a.copy(order="C") for a in (u, v))
        u, v = u.view(real_dtype(u.dtype)), v.view(real_dtype(v.dtype))
    return np.vecdot(u, v) if isinstance(u, np.ndarray) else over_member("sum", u * v)


def _matmul_shape(_: None, a: Shape, b: Shape) -> Shape:
    if a[-1] != b[-2]:
        raise ValueError(f"matmul: shapes {a} and {b} do not match")
    return (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1]) if a[:-2] else (a[0], b[1])


def sparse_product(matrix: Any, x: Array) -> Array:
    """One sparse product for the whole batch, with the members' columns side by side."""
    members, rows, columns = x.shape
    product = matrix @ x.transpose(1, 0, 2).reshape(rows, members * columns)
    return product.reshape(-1, members, columns).transpose(1, 0, 2)


def _sparse_matmul(node: Any, matrix: Any, x: Array) -> Array:
    return sparse_product(matrix.value, x).astype(node.dtype, copy=False)


def _sparse_form(node: Any, matrix: Any) -> Any:
    a = matrix.value
    if node.attr == "hermitian":  # its sums must round no more than the products do
        a = a.astype(np.promote_types(a.dtype, real_dtype(node.dtype)))
    other = a.T if node.attr == "transpose" else a.T.conj()
    return type(matrix)((0.5 * (a + other) if node.attr == "hermitian" else other).tocsr())


def _concatenate(node: Any, *parts: Array) -> Array:
    members = max(map(len, parts))
    whole = [np.broadcast_to(part, (members, *part.shape[1:])) for part in parts]
    return np.concatenate(whole, axis=node.attr + 1)


def _concatenate_shape(axis: int, *shapes: Shape) -> Shape:
    if len({shape[:axis] + shape[axis + 1 :] for shape in shapes}) > 1:
        raise ValueError(f"concatenate: shapes {shapes} do not match")
    return (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])


def take_rows(a: Array, index: Array) -> Array:
    if len(index) == 1 or (len(index) and not index.strides[0]):
        return a.take(index[0], axis=1)
    return a[namespace(device_of(a)).arange(len(a))[:, None], index]


def add_rows(values: Array, index: Array, length: int) -> Array:
    xp, real = namespace(device_of(values)), real_dtype(values.dtype)
    total = xp.zeros((len(values), length, *values.shape[2:]), values.dtype)
    width = math.prod(values.shape[2:]) * values.itemsize // real.itemsize
    rows = xp.arange(len(values))[:, None] * length + index
    places = rows[..., None] * width + xp.arange(width)  # NumPy is fast along one axis only
    xp.add.at(
        total.ravel().view(real), places.ravel(), xp.ascontiguousarray(values).ravel().view(real)
    )
    return total


def as_slice(span: range) -> slice:
    return slice(span.start, span.stop if span.stop >= 0 else None, span.step)


def kept(g: Array, y: Array, a: Array) -> Array:
    """A reduction's result or cotangent, with the reduced axes back as axes of length 1."""
    sides = iter(g.shape)
    return g.reshape(tuple(1 if i in y.node.attr else next(sides) for i in range(a.ndim)))


def _max_reverse(_: int, g: Array, y: Array, a: Array) -> Masked:
    hits = a == kept(y, y, a)
    share = kept(g / hits.astype(a.dtype).sum(y.node.attr), y, a)
    return Masked(hits, np.broadcast_to(share, a.shape))


def _matmul_reverse(i: int, g: Array, y: Array, a: Array, b: Array) -> Array:
    return a.mT.conj() @ g if i else g @ b.mT.conj()


def _sparse_matmul_reverse(_: int, g: Array, y: Array, matrix: Array, x: Array) -> Array:
    adjoint = g.recorder.record("sparse_form", [matrix], "adjoint")
    return g.recorder.record("sparse_matmul", [adjoint, g], None, g.dtype)


def _slice_reverse(_: int, g: Array, y: Array, a: Array) -> Array:
    for axis, (span, length) in enumerate(zip(y.node.attr, a.shape)):
        if span.step != 1:
            moved, rows = np.moveaxis(g, axis, 0), g.recorder.lift(np.array(span))
            g = np.moveaxis(moved._call("add_at", moved, rows, length=length), 0, axis)
        elif len(span) < length:
            before, after = (
                [np.zeros_like(g, shape=(*g.shape[:axis], n, *g.shape[axis + 1 :]))] if n else []
                for n in (span.start, length - span.stop)
            )
            g = np.concatenate([*before, g, *after], axis)
    return g


def _concatenate_reverse(i: int, g: Array, y: Array, *parts: Array) -> Array:
    axis = y.node.attr
    start = sum(part.shape[axis] for part in parts[:i])
    return g[(*[slice(None)] * axis, slice(start, start + parts[i].shape[axis]))]


def _reduction(method: str, reverse: Rule) -> Operation:
    def run(node: Any, a: Array) -> Array:
        axes = tuple(axis + 1 for axis in node.attr)
        if not node.shape:
            return over_member(method, a)
        if axes == tuple(range(a.ndim - len(axes), a.ndim)):
            return over_last(method, a, len(axes))
        return getattr(a, method)(axis=axes)

    return Operation(
        lambda axes, a: tuple(n for i, n in enumerate(a) if i not in axes), run, reverse
    )


OPERATIONS: dict[str, Operation] = {
    **ELEMENTWISE,
    "complex": entry_by_entry(lambda real, imag: real + 1j * imag),
    "sum": _reduction("sum", lambda i, g, y, a: np.broadcast_to(kept(g, y, a), a.shape)),
    "max": _reduction("max", _max_reverse),
    "inner": Operation(
        lambda *_: (), lambda _, u, v: inner_product(u, v), lambda i, g, y, *pair: g * pair[1 - i]
    ),
    "matmul": Operation(_matmul_shape, lambda node, a, b: a @ b, _matmul_reverse),
    "sparse_matmul": Operation(_matmul_shape, _sparse_matmul, _sparse_matmul_reverse),
    "sparse_form": Operation(lambda _, a: a[::-1], _sparse_form),
    "transpose": Operation(
        lambda axes, a: tuple(a[axis] for axis in axes),
        lambda node, a: a.transpose(0, *(axis + 1 for axis in node.attr)),
        lambda i, g, y, a: g.transpose(tuple(np.argsort(y.node.attr).tolist())),
    ),
    "reshape": Operation(
        lambda shape, a: shape,
        lambda node, a: a.reshape(len(a), *node.shape),
        lambda i, g, y, a: g.reshape(a.shape),
    ),
    "broadcast": Operation(
        lambda shape, a: shape,
        lambda node, a: namespace(device_of(a)).broadcast_to(a, (len(a), *node.shape)),
        lambda i, g, y, a: g,
    ),
    "slice": Operation(
        lambda spans, a: tuple(map(len, spans)),
        lambda node, a: a[(slice(None), *map(as_slice, node.attr))],
        _slice_reverse,
    ),
    # Users' traces record these two as primitives, which have the derivatives.
    "take": Operation(lambda _, a, index: index + a[1:], lambda _, *given: take_rows(*given)),
    "add_at": Operation(
        lambda n, a, _: (n, *a[1:]), lambda node, a, index: add_rows(a, index, node.attr)
    ),
    "concatenate": Operation(_concatenate_shape, _concatenate, _concatenate_reverse),
}
