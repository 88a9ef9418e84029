"""NumPy's functions on tracers, written in terms of the table of operations."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..._core.arrays import Shape, is_sparse, real_dtype
from ..ir.elementwise import GUARD, UFUNCS
from .tracer import (
    FUNCTIONS,
    SPARSE_REFUSAL,
    Trace,
    Tracer,
    cast,
    elementwise,
    is_precise,
    reshaped,
    trace_of,
    with_rank,
)

Function = TypeVar("Function", bound=Callable[..., Any])

_REAL_NUMBERS = (int, float, np.integer, np.floating)


def implements(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def lifted(operands: Sequence[Any]) -> list[Any]:
    """The operands as tracers of one dtype."""
    trace = trace_of(operands)
    arrays = list(map(trace.lift, operands))
    dtypes = {a.dtype for a in arrays}
    return arrays if len(dtypes) == 1 else [cast(a, np.result_type(*dtypes)) for a in arrays]


def floats(a: Any) -> Any:
    """Integers and booleans in double precision, as `mean` and `numpy.linalg` take them."""
    return a if a.dtype.kind in "fc" else cast(a, np.dtype(float))


def widened(a: Tracer) -> Tracer:
    """Half precision as single, in which NumPy accumulates its means and products."""
    return cast(a, np.dtype(np.float32)) if a.dtype.char == "e" else a


def summable(a: Tracer) -> Tracer:
    """Narrow integers and booleans in the dtype in which `sum` and `prod` accumulate them."""
    return a if a.dtype.kind in "fc" else cast(a, np.zeros(0, a.dtype).sum().dtype)


# Elementwise


def _is_beyond(a: Any, number: Any) -> bool:
    """Whether it is a Python integer that the integers in `a` cannot hold."""
    if type(number) is not int or type(a) is not Tracer or a.dtype.kind not in "iu":
        return False
    return not np.iinfo(a.dtype).min <= number <= np.iinfo(a.dtype).max


def _compare(name: str, a: Any, b: Any) -> Tracer:
    if _is_beyond(a, b) or _is_beyond(b, a):
        a, b = (np.array(side)[()] if type(side) is int else side for side in (a, b))
    return elementwise(name, a, b)


for _name in UFUNCS:
    _compares = _name.startswith(("less", "greater")) or _name.endswith("equal")
    FUNCTIONS[_name] = functools.partial(_compare if _compares else elementwise, _name)


@implements("copy", "positive")
def _copy(a: Tracer) -> Tracer:
    return Tracer(a.recorder, a.position, a.shape, a.dtype)


@implements("astype")
def _astype(a: Tracer, dtype: Any, copy: bool = True) -> Tracer:
    result = cast(a, np.dtype(dtype))
    return _copy(result) if copy else result


@implements("power")
def _power(a: Any, exponent: Any) -> Tracer:
    """Small whole powers are products, and so belong to the graph rather than its arguments."""
    if type(exponent) is int and exponent in (2, 3, 4) and a.dtype.kind in "iu":
        return functools.reduce(operator.mul, [a] * exponent)  # which wraps as the power does
    if isinstance(exponent, _REAL_NUMBERS) and is_precise(a):
        a = cast(a, np.result_type(a.dtype, exponent)) if isinstance(exponent, np.generic) else a
        if exponent == 1:
            return _copy(a)
        if exponent in (2, 3, 4):
            return functools.reduce(operator.mul, [a] * int(exponent))
        if exponent == 0.5:
            return elementwise("sqrt", a)
    return elementwise("power", a, exponent)


@implements("conj")
def _conjugate(a: Tracer) -> Tracer:
    return elementwise("conjugate", a) if a.dtype.kind == "c" else _copy(a).view_of(a)


def _part(name: str, a: Tracer) -> Tracer:
    if a.dtype.kind == "c":
        return a.recorder.record(name, [a], None, real_dtype(a.dtype)).view_of(a)
    return a if name == "real" else _full_like(a, 0)


def _logical(name: str, *operands: Any) -> Tracer:
    if any(np.dtype(getattr(a, "dtype", type(a))).kind != "b" for a in operands):
        trace_of(operands).refuse("it works on the bits of integers")
    return elementwise(name, *operands)


@implements("where")
def _where(condition: Any, a: Any, b: Any) -> Tracer:
    is_users = trace_of((condition, a, b)).captures is not None
    return elementwise("where", condition, a, b, attr=GUARD if is_users else None)


@implements("clip")
def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Tracer:
    a_min, a_max = a_min if min is None else min, a_max if max is None else max
    a_min = None if _is_beyond(a, a_min) and a_min < 0 else a_min
    a_max = None if _is_beyond(a, a_max) and a_max > 0 else a_max
    bounds = [getattr(b, "dtype", b) for b in (a_min, a_max) if b is not None]
    if type(a) is Tracer and not is_precise(a):  # one dtype for all three
        a = cast(a, np.result_type(a.dtype, *bounds))
    a = a if a_min is None else np.maximum(a, a_min)
    return _copy(a) if a_max is None else np.minimum(a, a_max)


@implements("full_like")
def _full_like(a: Tracer, fill_value: Any, dtype: Any = None, shape: Any = None) -> Tracer:
    value = np.array(fill_value, a.dtype if dtype is None else dtype)
    return _copy(_broadcast_to(a.recorder.lift(value), a.shape if shape is None else shape))


FUNCTIONS.update(
    real=functools.partial(_part, "real"),
    imag=functools.partial(_part, "imag"),
    bitwise_and=functools.partial(_logical, "logical_and"),
    bitwise_or=functools.partial(_logical, "logical_or"),
    invert=functools.partial(_logical, "logical_not"),
    conjugate=lambda a: _conjugate(cast(a, np.dtype(np.int8)) if a.dtype.kind == "b" else a),
    true_divide=FUNCTIONS["divide"],
    zeros_like=lambda a, dtype=None, shape=None: _full_like(a, 0, dtype, shape),
    ones_like=lambda a, dtype=None, shape=None: _full_like(a, 1, dtype, shape),
    shape=lambda a: a.shape,
    ndim=lambda a: a.ndim,
)


# Shapes


@implements("reshape")
def _reshape(a: Tracer, shape: Any, order: str = "C") -> Tracer:
    if order == "F":
        return _reshape(a.T, np.broadcast_to(False, a.shape).reshape(shape).shape[::-1]).T
    if order != "C":
        raise NotImplementedError(f"order={order!r}")
    resolved = np.broadcast_to(False, a.shape).reshape(shape).shape
    return reshaped(a, resolved).view_of(a)


@implements("transpose")
def _transpose(a: Tracer, axes: Any = None) -> Tracer:
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return (a.recorder.record("transpose", [a], order) if a.ndim > 1 else a).view_of(a)


@implements("swapaxes")
def _swapaxes(a: Tracer, axis1: int, axis2: int) -> Tracer:
    order = list(range(a.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return _transpose(a, order)


@implements("broadcast_to")
def _broadcast_to(a: Tracer, shape: Any) -> Tracer:
    shape = np.broadcast_to(np.broadcast_to(False, a.shape), shape).shape
    wide = with_rank(a, len(shape))
    wide = wide if wide.shape == shape else a.recorder.record("broadcast", [wide], shape)
    return wide.view_of(a)


@implements("concatenate")
def _concatenate(arrays: Sequence[Any], axis: Any = 0) -> Tracer:
    parts = lifted(list(arrays))
    parts, axis = ([a.ravel() for a in parts], 0) if axis is None else (parts, axis)
    return parts[0].recorder.record("concatenate", parts, normalize_axis_index(axis, parts[0].ndim))


@implements("stack")
def _stack(arrays: Sequence[Any], axis: int = 0) -> Tracer:
    return _concatenate([np.expand_dims(a, axis) for a in lifted(list(arrays))], axis)


def _same_reshape(function: Callable[..., Any], a: Tracer, *args: Any, **options: Any) -> Tracer:
    return _reshape(a, function(np.broadcast_to(False, a.shape), *args, **options).shape)


FUNCTIONS.update(
    matrix_transpose=lambda a: _swapaxes(a, -1, -2),
    ravel=lambda a, order="C": _reshape(a, -1, order),
    squeeze=functools.partial(_same_reshape, np.squeeze),
    expand_dims=functools.partial(_same_reshape, np.expand_dims),
)


# Reductions


def _reduce(op: str, a: Tracer, axis: Any, keepdims: bool) -> Tracer:
    axes = tuple(range(a.ndim) if axis is None else sorted(normalize_axis_tuple(axis, a.ndim)))
    result = a.recorder.record(op, [a], axes) if axes else _copy(a)
    kept = tuple(1 if i in axes else n for i, n in enumerate(a.shape))
    return reshaped(result, kept) if keepdims else result


@implements("sum")
def _sum(
    a: Tracer,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Tracer:
    if out is not None:
        raise NotImplementedError("out")
    a = a if where is True else _where(where, a, False)
    if dtype is None:
        return _reduce("sum", summable(a), axis, keepdims)
    return cast(_sum(cast(a, np.dtype(dtype)), axis, keepdims=keepdims), np.dtype(dtype))


@implements("mean")
def _mean(
    a: Tracer, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False
) -> Tracer:
    a = floats(a) if dtype is None else cast(a, np.dtype(dtype))
    total = _sum(widened(a), axis, dtype, out, keepdims)
    return cast(total / (a.size // total.size), a.dtype)


@implements("max", "amax")
def _max(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    return _reduce("max", a, axis, keepdims)


@implements("min", "amin")
def _min(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    if a.dtype.kind == "c":
        raise NotImplementedError(f"dtype {a.dtype}")
    if a.dtype.kind == "b":
        return _all(a, axis, keepdims=keepdims)
    if a.dtype.kind in "iu":  # a reflection that keeps every integer in range
        ends = np.iinfo(a.dtype).min + np.iinfo(a.dtype).max
        return ends - _max(ends - a, axis, keepdims=keepdims)
    return -_max(-a, axis, keepdims=keepdims)


@implements("any")
def _any(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    return _sum(cast(a, np.dtype(bool)), axis, keepdims=keepdims) > 0


@implements("all")
def _all(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Tracer:
    return ~_any(elementwise("logical_not", a), axis, keepdims=keepdims)


# Products and diagonals


class SparseTracer:
    """Takes the place of a sparse matrix, which can multiply from either side."""

    __array_ufunc__ = None

    def __init__(self, matrix: Tracer) -> None:
        self._matrix, self._trace = matrix, matrix.recorder
        self.shape, self.dtype = matrix.shape, matrix.dtype

    @classmethod
    def of(cls, matrix: Any, trace: Trace, is_shared: bool = False) -> "SparseTracer":
        return matrix if type(matrix) is cls else cls(trace.capture("sparse", matrix, is_shared))

    @property
    def T(self) -> "SparseTracer":
        return SparseTracer(self._trace.record("sparse_form", [self._matrix], "transpose"))

    def conj(self) -> "SparseTracer":
        return SparseTracer(self._trace.record("sparse_form", [self.T._matrix], "adjoint"))

    def __matmul__(self, other: Any) -> Tracer:
        x = self._trace.lift(other)
        if x.ndim not in (1, 2):
            self._trace.refuse(f"it multiplies a sparse matrix by an array of shape {x.shape}")
        x, dtype = widened(x), np.result_type(self.dtype, widened(x).dtype)
        if not is_precise(self):  # it runs as floats, and leaves the precision to x
            dtype, x = x.dtype if is_precise(x) else dtype, floats(x)
        else:
            x = cast(x, dtype)
        operands = [self._matrix, reshaped(x, (len(x), x.size // len(x)))]
        product = self._trace.record("sparse_matmul", operands, None, x.dtype)
        if dtype.kind in "iu":
            product = cast(product, np.dtype(np.int64))  # from which a cast wraps
        return reshaped(cast(product, dtype), (self.shape[0], *x.shape[1:]))

    def __rmatmul__(self, other: Any) -> Tracer:
        return (self.T @ self._trace.lift(other).T).T

    def tocsr(self) -> "SparseTracer":
        return self

    def _refuse(self, *_: object) -> NoReturn:
        self._trace.refuse(SPARSE_REFUSAL)

    dot = __matmul__
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __neg__ = _refuse


@implements("matmul", "linalg.matmul")
def _matmul(first: Any, second: Any) -> Tracer:
    if type(first) is not Tracer and is_sparse(first):
        return SparseTracer.of(first, second.recorder) @ second
    if type(second) is not Tracer and is_sparse(second):
        return first @ SparseTracer.of(second, first.recorder)
    a, b = lifted((first, second))
    if len(a.shape) == len(b.shape) == 2:
        return a.recorder.record("matmul", [a, b])
    if not (a.ndim and b.ndim):
        raise ValueError("matmul: an operand is a scalar")
    rank = max(a.ndim, b.ndim, 2)
    right = reshaped(b, (*b.shape, 1)) if b.ndim == 1 else b
    product = a.recorder.record("matmul", [with_rank(a, rank), with_rank(right, rank)])
    *stack, rows, columns = product.shape
    return reshaped(product, (*stack, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1)))


def sum_of_products(a: Tracer, b: Tracer, axis: Any) -> Tracer:
    """In the operands' dtype, as in a matrix product: integers wrap, and booleans give `any`."""
    return cast(_sum(widened(a) * widened(b), axis), a.dtype)


@implements("diagonal")
def _diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tracer:
    b = np.moveaxis(a, (axis1, axis2), (-2, -1))
    b = b[..., max(0, -offset) :, max(0, offset) :] if offset else b
    rows, columns = b.shape[-2:]
    return cast(_sum(_on_diagonal(b, (rows, columns)), -1 - (rows >= columns)), a.dtype).view_of(a)


@implements("diag")
def _diag(v: Tracer, k: int = 0) -> Tracer:
    if v.ndim == 1 and k:
        return np.pad(_diag(v), [(0, k), (k, 0)] if k > 0 else [(-k, 0), (0, -k)])  # type: ignore[return-value]
    return _on_diagonal(v, v.shape * 2) if v.ndim == 1 else _diagonal(v, k)


def _on_diagonal(a: Tracer, shape: Shape) -> Tracer:
    """`a`, broadcast to this shape, with zeros off the diagonal."""
    return masked(a.recorder.add("eye", (), None, shape, np.dtype(bool)), a)


def masked(mask: Any, a: Any) -> Tracer:
    """Zeros of a's own dtype where the mask is false."""
    return elementwise("where", mask, a, False)


@implements("trace")
def _trace(a: Tracer, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tracer:
    is_square = a.ndim == 2 and a.shape[0] == a.shape[1]
    if a.node.op == "matmul" and is_square and is_precise(a) and not offset:
        left, right = a.operands
        return _sum(left.T * right)  # the rest of the product is not needed
    return _sum(_diagonal(a, offset, axis1, axis2), -1)


FUNCTIONS["linalg.trace"] = lambda x: _trace(x, 0, -2, -1)
FUNCTIONS["linalg.diagonal"] = lambda x: _diagonal(x, 0, -2, -1)
