"""NumPy's functions on stand-ins, written in terms of the table of operations."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..arrays import Shape, real_dtype
from .operations import UFUNCS
from .tracer import FUNCTIONS, StandIn, cast, elementwise, reshaped, trace_of, with_rank

Function = TypeVar("Function", bound=Callable[..., Any])


def _implements(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def _lifted(operands: Sequence[Any]) -> list[StandIn]:
    """The operands as stand-ins of one dtype."""
    trace = trace_of(operands)
    arrays = list(map(trace.lift, operands))
    dtypes = {a.dtype for a in arrays}
    return arrays if len(dtypes) == 1 else [cast(a, np.result_type(*dtypes)) for a in arrays]


def _view(base: StandIn, view: StandIn) -> StandIn:
    base.aliased()
    return view.aliased()


# Elementwise

FUNCTIONS.update({name: functools.partial(elementwise, name) for name in UFUNCS})


@_implements("copy", "positive")
def _copy(a: StandIn) -> StandIn:
    return StandIn(a.trace, a.position, a.shape, a.dtype)


@_implements("astype")
def _astype(a: StandIn, dtype: Any, copy: bool = True) -> StandIn:
    result = cast(a, np.dtype(dtype))
    return _copy(result) if copy else result


@_implements("power")
def _power(a: Any, exponent: Any) -> StandIn:
    """Small whole powers are products, and so belong to the graph rather than its arguments."""
    if type(exponent) in (int, float) and a.dtype.kind in "fc":
        if exponent in (2, 3, 4):
            return functools.reduce(operator.mul, [a] * int(exponent))
        if exponent == 0.5:
            return elementwise("sqrt", a)
    return elementwise("power", a, exponent)


@_implements("conjugate", "conj")
def _conjugate(a: StandIn) -> StandIn:
    return elementwise("conjugate", a) if a.dtype.kind == "c" else _view(a, _copy(a))


def _part(name: str, a: StandIn) -> StandIn:
    if a.dtype.kind == "c":
        return _view(a, a.trace.record(name, [a], None, real_dtype(a.dtype)))
    return a if name == "real" else _full_like(a, 0)


def _logical(name: str, *operands: Any) -> StandIn:
    if any(np.dtype(getattr(a, "dtype", type(a))).kind != "b" for a in operands):
        trace_of(operands).refuse("it works on the bits of integers")
    return elementwise(name, *operands)


@_implements("clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None) -> StandIn:
    a = a if a_min is None else np.maximum(a, a_min)
    return _copy(a) if a_max is None else np.minimum(a, a_max)


@_implements("full_like")
def _full_like(a: StandIn, fill_value: Any, dtype: Any = None) -> StandIn:
    value = np.array(fill_value, a.dtype if dtype is None else dtype)
    return _copy(_broadcast_to(a.trace.lift(value), a.shape))


FUNCTIONS.update(
    where=lambda condition, a, b: elementwise("where", condition, a, b),
    real=functools.partial(_part, "real"),
    imag=functools.partial(_part, "imag"),
    bitwise_and=functools.partial(_logical, "logical_and"),
    bitwise_or=functools.partial(_logical, "logical_or"),
    invert=functools.partial(_logical, "logical_not"),
    square=lambda a: a * a,
    true_divide=FUNCTIONS["divide"],
    zeros_like=lambda a, dtype=None: _full_like(a, 0, dtype),
    ones_like=lambda a, dtype=None: _full_like(a, 1, dtype),
    shape=lambda a: a.shape,
    ndim=lambda a: a.ndim,
)


# Shapes


@_implements("reshape")
def _reshape(a: StandIn, shape: Any) -> StandIn:
    resolved = np.broadcast_to(False, a.shape).reshape(shape).shape
    return _view(a, reshaped(a, resolved))


@_implements("transpose")
def _transpose(a: StandIn, axes: Any = None) -> StandIn:
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return _view(a, a.trace.record("transpose", [a], order) if a.ndim > 1 else a)


@_implements("swapaxes")
def _swapaxes(a: StandIn, axis1: int, axis2: int) -> StandIn:
    order = list(range(a.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return _transpose(a, order)


@_implements("broadcast_to")
def _broadcast_to(a: StandIn, shape: Any) -> StandIn:
    shape = np.broadcast_to(np.broadcast_to(False, a.shape), shape).shape
    wide = with_rank(a, len(shape))
    return _view(a, wide if wide.shape == shape else a.trace.record("broadcast", [wide], shape))


@_implements("getitem")
def _getitem(a: StandIn, key: Any) -> StandIn:
    """Integers, slices, `...` and None."""
    keys = list(key) if isinstance(key, tuple) else [key]
    if not all(k is None or k is ... or type(k) in (int, slice, np.int64) for k in keys):
        a.trace.refuse("it indexes with an array")
    shape = np.broadcast_to(False, a.shape)[key].shape
    keys = [k for k in keys if k is not None]
    gap = keys.index(...) if ... in keys else len(keys)
    before, after = keys[:gap], keys[gap + 1 :]
    keys = [*before, *[slice(None)] * (a.ndim - len(before) - len(after)), *after]
    spans = tuple(
        range(n)[k] if isinstance(k, slice) else range(k % n, k % n + 1)
        for k, n in zip(keys, a.shape)
    )
    if 0 in shape:
        a.trace.refuse("it takes an empty slice")
    whole = spans == tuple(map(range, a.shape))
    return _view(a, reshaped(a if whole else a.trace.record("slice", [a], spans), shape))


@_implements("concatenate")
def _concatenate(arrays: Sequence[Any], axis: int = 0) -> StandIn:
    parts = _lifted(list(arrays))
    return parts[0].trace.record("concatenate", parts, normalize_axis_index(axis, parts[0].ndim))


@_implements("stack")
def _stack(arrays: Sequence[Any], axis: int = 0) -> StandIn:
    return _concatenate([np.expand_dims(a, axis) for a in _lifted(list(arrays))], axis)


def _same_reshape(function: Callable[..., Any], a: StandIn, *args: Any, **options: Any) -> StandIn:
    return _reshape(a, function(np.broadcast_to(False, a.shape), *args, **options).shape)


FUNCTIONS.update(
    matrix_transpose=lambda a: _swapaxes(a, -1, -2),
    ravel=lambda a: _reshape(a, -1),
    squeeze=functools.partial(_same_reshape, np.squeeze),
    expand_dims=functools.partial(_same_reshape, np.expand_dims),
)


# Reductions


def _reduce(op: str, a: StandIn, axis: Any, keepdims: bool) -> StandIn:
    axes = tuple(range(a.ndim) if axis is None else sorted(normalize_axis_tuple(axis, a.ndim)))
    result = a.trace.record(op, [a], axes) if axes else _copy(a)
    kept = tuple(1 if i in axes else n for i, n in enumerate(a.shape))
    return reshaped(result, kept) if keepdims else result


@_implements("sum")
def _sum(
    a: StandIn, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False
) -> StandIn:
    if out is not None or dtype is not None:
        raise NotImplementedError("out or dtype")
    wide = a if a.dtype.kind in "fc" else cast(a, np.zeros(0, a.dtype).sum().dtype)
    return _reduce("sum", wide, axis, keepdims)


@_implements("mean")
def _mean(a: StandIn, axis: Any = None, *args: Any, **options: Any) -> StandIn:
    total = _sum(a, axis, *args, **options)
    return total / (a.size // total.size)


@_implements("max", "amax")
def _max(a: StandIn, axis: Any = None, *, keepdims: bool = False) -> StandIn:
    return _reduce("max", a, axis, keepdims)


@_implements("min", "amin")
def _min(a: StandIn, axis: Any = None, *, keepdims: bool = False) -> StandIn:
    if a.dtype.kind != "f":
        raise NotImplementedError(f"dtype {a.dtype}")
    return -_max(-a, axis, keepdims=keepdims)


@_implements("any")
def _any(a: StandIn, axis: Any = None, *, keepdims: bool = False) -> StandIn:
    return _sum(cast(a, np.dtype(bool)), axis, keepdims=keepdims) > 0


@_implements("all")
def _all(a: StandIn, axis: Any = None, *, keepdims: bool = False) -> StandIn:
    return ~_any(elementwise("logical_not", a), axis, keepdims=keepdims)


@_implements("linalg.norm")
def _norm(x: StandIn, ord: Any = None, axis: Any = None, keepdims: bool = False) -> StandIn:
    axes = x.ndim if axis is None else np.size(axis)
    if ord is not None and (ord, axes) not in (("fro", 2), (2, 1)):
        raise NotImplementedError(f"ord={ord!r}")
    x = x if x.dtype.kind in "fc" else cast(x, np.dtype(float))
    return elementwise("sqrt", _sum((_conjugate(x) * x).real, axis, keepdims=keepdims))


# Products and diagonals


@_implements("matmul")
def _matmul(first: Any, second: Any) -> StandIn:
    a, b = _lifted((first, second))
    if len(a.shape) == len(b.shape) == 2:
        return a.trace.record("matmul", [a, b])
    if not (a.ndim and b.ndim):
        raise ValueError("matmul: an operand is a scalar")
    rank = max(a.ndim, b.ndim, 2)
    right = reshaped(b, (*b.shape, 1)) if b.ndim == 1 else b
    product = a.trace.record("matmul", [with_rank(a, rank), with_rank(right, rank)])
    *stack, rows, columns = product.shape
    return reshaped(product, (*stack, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1)))


@_implements("dot")
def _dot(a: Any, b: Any) -> StandIn:
    if np.ndim(b) > 2:
        raise NotImplementedError("more than two axes")
    return a @ b if np.ndim(a) and np.ndim(b) else a * b


@_implements("diagonal")
def _diagonal(a: StandIn) -> StandIn:
    if a.ndim != 2:
        raise NotImplementedError(f"{a.ndim} axes")
    entries = _sum(_on_diagonal(a, a.shape), np.argmax(a.shape))
    return _view(a, cast(entries, a.dtype))


@_implements("diag")
def _diag(v: StandIn) -> StandIn:
    return _on_diagonal(v, v.shape * 2) if v.ndim == 1 else _diagonal(v)


def _on_diagonal(a: StandIn, shape: Shape) -> StandIn:
    """`a`, broadcast to this shape, with zeros off the diagonal."""
    return elementwise("where", a.trace.add("eye", (), None, shape, np.dtype(bool)), a, 0)


@_implements("trace")
def _trace(a: StandIn) -> StandIn:
    if a.node.op == "matmul" and a.ndim == 2 and a.shape[0] == a.shape[1]:
        left, right = (a.trace.add(*a.trace.nodes[i]) for i in a.node.args)
        return _sum(left.T * right)  # the rest of the product is not needed
    return _sum(_diagonal(a))


@_implements("einsum")
def _einsum(subscripts: str, *operands: Any, optimize: Any = None) -> StandIn:
    """Contract from left to right, each pair as one matrix product."""
    if not isinstance(subscripts, str) or "." in subscripts:
        raise NotImplementedError("an ellipsis or lists of axes")
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    if not arrow:
        result = "".join(sorted(c for c in given if c != "," and given.count(c) == 1))
    terms = given.split(",")
    if any(len(set(term)) < len(term) for term in terms):
        raise NotImplementedError("a repeated index in one operand")
    arrays = _lifted(operands)
    a, left = arrays[0], terms[0]
    for i in range(1, len(terms)):
        a, left = _contract(a, left, arrays[i], terms[i], result + "".join(terms[i + 1 :]))
    return _transpose(*_arranged(a, left, result))


def _arranged(a: StandIn, axes: str, wanted: str) -> tuple[StandIn, list[int]]:
    """Sum out the axes that are not wanted. Returns the rest, and how to put it in that order."""
    kept = [c for c in axes if c in wanted]
    summed = tuple(i for i, c in enumerate(axes) if c not in wanted)
    return (_sum(a, summed) if summed else a), [kept.index(c) for c in wanted]


def _contract(a: StandIn, left: str, b: StandIn, right: str, needed: str) -> tuple[StandIn, str]:
    sizes = {**dict(zip(left, a.shape)), **dict(zip(right, b.shape))}
    stack = "".join(c for c in left if c in right and c in needed)
    inner = "".join(c for c in left if c in right and c not in needed)
    rows = "".join(c for c in left if c not in right and c in needed)
    columns = "".join(c for c in right if c not in left and c in needed)
    if not rows + columns:
        a, b = (_transpose(*_arranged(*x, stack + inner)) for x in ((a, left), (b, right)))
        return _sum(a * b, tuple(range(len(stack), a.ndim))), stack

    def matrices(x: StandIn, axes: str, *groups: str) -> StandIn:
        shape = [sizes[c] for c in stack] + [math.prod(sizes[c] for c in g) for g in groups]
        return _reshape(_transpose(*_arranged(x, axes, stack + "".join(groups))), shape)

    product = matrices(a, left, rows, inner) @ matrices(b, right, inner, columns)
    axes = stack + rows + columns
    return _reshape(product, [sizes[c] for c in axes]), axes


@_implements("vdot")
def _vdot(first: Any, second: Any) -> StandIn:
    a, b = _lifted((first, second))
    return _sum(_conjugate(a) * _reshape(b, a.shape))


@_implements("outer")
def _outer(first: Any, second: Any) -> StandIn:
    a, b = _lifted((first, second))
    return _reshape(a, (-1, 1)) * _reshape(b, (1, -1))
