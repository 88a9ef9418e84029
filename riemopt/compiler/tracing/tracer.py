"""Tracers for one member's arrays, which record what is done to them."""

import functools
import math
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from ..._core.arrays import Array, Shape, Traced, is_cupy, is_sparse
from ..ir.elementwise import ELEMENTWISE
from ..ir.graph import BARE, Graph, Node
from ..ir.operations import OPERATIONS
from .captures import Captures

FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""The NumPy functions that work on tracers, by name. `numpy_api` fills it."""

_METHODS = """
    all any argmax argmin argsort astype clip conj conjugate copy cumprod cumsum diagonal dot fill
    max mean min prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var
""".split()
_NUMBERS = (float, int, complex, np.generic)

SPARSE_REFUSAL = "it uses a sparse matrix other than in a product with `@`"


class Untraceable(BaseException):
    """Code needs the values behind a tracer. Not an `Exception`, so that no `try` hides it."""


class DottingArray(np.ndarray):
    """An array whose method `dot` takes a tracer, as the function does."""

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return np.dot(np.asarray(self), other)


class Trace:
    """A graph under construction.

    With `captures`, numbers and arrays that the code brings along become further arguments of the
    graph, collected there. Without it they are written into the graph. A `symbolic`
    trace records a primitive as one step, and has no loops. Any other is for a `backend`.
    """

    def __init__(
        self, captures: Captures | None = None, backend: Any = None, symbolic: bool = False
    ) -> None:
        self.captures, self.backend, self.symbolic = captures, backend, symbolic
        self.nodes: list[Node] = []
        self.refusal: Untraceable | None = None
        self._positions: dict[tuple, int] = {}
        self._bare: list[bool] = []
        self.argument_count = 0

    def add(self, op: str, args: tuple[int, ...], attr: Any, shape: Shape, dtype: Any) -> "Tracer":
        """Append a node, unless the graph has the same one already."""
        fields = (op, args, attr, shape, dtype)
        position = self._positions.setdefault(fields, len(self.nodes))
        if position == len(self.nodes):
            self.nodes.append(tuple.__new__(Node, fields))
        return Tracer(self, position, shape, dtype)

    def with_replaced(self, position: int, old: int, new: int) -> int:
        """The position of the same steps on another operand."""
        if position <= old:
            return new if position == old else position
        node = self.nodes[position]
        args = tuple(self.with_replaced(i, old, new) for i in node.args)
        return self.add(*node._replace(args=args)).position

    def at(self, position: int) -> "Tracer":
        return Tracer(self, position, *self.nodes[position][3:])

    def is_bare(self, position: int) -> bool:
        """Whether the node is a number, or made from numbers alone, and so has no batch axis."""
        node, bare = self.nodes[position], self._bare
        if node.shape or node.op not in ELEMENTWISE:
            return node.op in BARE
        for op, args, *_ in self.nodes[len(bare) : position + 1]:
            bare.append(op in BARE or (op in ELEMENTWISE and all(bare[i] for i in args)))
        return bare[position]

    def record(
        self, op: str, operands: Sequence["Tracer"], attr: Any = None, dtype: Any = None
    ) -> "Tracer":
        shape = OPERATIONS[op].shape(attr, *[a.shape for a in operands])
        args = tuple([a.position for a in operands])
        return self.add(op, args, attr, shape, operands[0].dtype if dtype is None else dtype)

    def argument(self, kind: str, shape: Shape, dtype: np.dtype) -> "Tracer":
        self.argument_count += 1
        return self.add(kind, (), self.argument_count - 1, shape, dtype).aliased()

    def number(self, value: Any, dtype: np.dtype) -> "Tracer":
        if self.captures is None:
            return self.add("literal", (), dtype.type(value).tobytes(), (), dtype)
        self.captures.values.append(dtype.type(value))
        return self.argument("number", (), dtype)

    def lift(self, value: Any, is_shared: bool = False) -> "Tracer":
        """A tracer for any operand, taken as an array."""
        if isinstance(value, Tracer):
            if value.recorder is not self:
                self.refuse("it keeps an array from an earlier call")
            return value
        if isinstance(value, (*_NUMBERS, list, tuple, DottingArray)):
            value = np.asarray(value)
        if not (type(value) in (np.ndarray, np.memmap) or is_cupy(value)):
            self.refuse(_advice(value))
        if self.captures is None:
            return self.add("constant", (), value.tobytes(), value.shape, value.dtype)
        return self.capture("array", value, is_shared)

    def capture(self, kind: str, value: Any, is_shared: bool = False) -> "Tracer":
        """An argument for an array or a sparse matrix: a new one if it is new or has changed."""
        assert self.captures is not None
        if (position := self.captures.position_of(value)) is None:
            position = self.argument(kind, value.shape, value.dtype).position
            self.captures.add(value, position, is_shared)
        return Tracer(self, position, value.shape, value.dtype).aliased()

    def refuse(self, reason: str) -> NoReturn:
        self.refusal = Untraceable(reason)  # kept, since a bare `except:` would swallow it
        raise self.refusal

    def finish(self, outputs: Sequence[Any]) -> Graph:
        if self.refusal is not None:
            raise self.refusal
        positions = [self.lift(a).position for a in outputs]
        return Graph(self.nodes, positions)


def _advice(value: Any) -> str:
    if is_sparse(value):
        return SPARSE_REFUSAL
    return f"it uses a {type(value).__name__}; convert that with np.asarray outside of the callback"


def trace_of(operands: Sequence[Any]) -> Trace:
    for a in operands:
        if type(a) is Tracer:
            return a.recorder
    raise TypeError("no operand is a tracer")


@functools.lru_cache(maxsize=4096)
def _elementwise_types(name: str, *operands: tuple) -> tuple[Shape, tuple[np.dtype, ...]]:
    """The result's shape; the dtypes in which NumPy takes the operands, then that of the result.

    An operand is a shape and a dtype, or the type of a Python number, which adapts to the others.
    """
    shapes, kinds = zip(*operands)
    shape = OPERATIONS[name].shape(None, *shapes)
    kinds = tuple(np.dtype(bool) if kind is bool else kind for kind in kinds)
    if name == "where":
        common = np.result_type(*(k(0) if isinstance(k, type) else k for k in kinds[1:]))
        return shape, (np.dtype(bool), common, common, common)
    if name.startswith("logical"):
        return shape, (np.dtype(bool),) * (len(kinds) + 1)
    return shape, getattr(np, name).resolve_dtypes((*kinds, None))


def elementwise(name: str, *operands: Any, attr: Any = None) -> "Tracer":
    """Record a ufunc or `where`, with NumPy's casts and its alignment of ranks spelled out."""
    trace = trace_of(operands)
    given, args = [], []
    types: list[Any] = []
    for a in operands:
        if isinstance(a, _NUMBERS):
            types.append(((), getattr(a, "dtype", type(a))))
        else:
            a = trace.lift(a)
            types.append((a.shape, a.dtype))
        given.append(a)
    shape, dtypes = _elementwise_types(name, *types)
    for a, dtype in zip(given, dtypes):
        if type(a) is not Tracer:
            a = trace.number(a, dtype)
        elif len(a.shape) < len(shape) and not a.is_bare:
            a = with_rank(a, len(shape))
        args.append((a if a.dtype is dtype else cast(a, dtype)).position)
    return trace.add(name, tuple(args), attr, shape, dtypes[-1])


def is_precise(a: Array) -> bool:
    """Whether it has single or double precision. Algebra on other dtypes may wrap or overflow."""
    return a.dtype.char in "fdFD"


def cast(a: "Tracer", dtype: np.dtype) -> "Tracer":
    return a if a.dtype == dtype else a.recorder.record("astype", [a], None, dtype)


def reshaped(a: "Tracer", shape: Shape) -> "Tracer":
    return a if a.shape == shape else a.recorder.record("reshape", [a], shape)


def with_rank(a: "Tracer", rank: int) -> "Tracer":
    return reshaped(a, (1,) * (rank - a.ndim) + a.shape)


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: FUNCTIONS[name](other, self)
    return lambda *operands: FUNCTIONS[name](*operands)


def _in_place(name: str) -> Callable[..., Any]:
    def update(self: "Tracer", other: Any) -> "Tracer":
        result = FUNCTIONS[name](self, other)
        if self.shape:  # without a shape it is a NumPy scalar, and the operator only rebinds a name
            if result.shape != self.shape or not np.can_cast(result.dtype, self.dtype, "same_kind"):
                self.recorder.refuse(
                    "it updates an array in place with one of another shape or kind"
                )
            self.become(cast(result, self.dtype))
            return self
        return result

    return update


def _refused(reason: str) -> Callable[..., Any]:
    return lambda self, *args, **options: self.recorder.refuse(reason)


class Tracer(Traced):
    """Takes the place of one member's array. Has a shape and a dtype, but no values."""

    __slots__ = (
        "__weakref__",
        "base",
        "dtype",
        "owns_data",
        "position",
        "recorder",
        "shape",
        "views",
    )
    __array_priority__ = 1000.0

    recorder: Trace

    def __init__(self, trace: Trace, position: int, shape: Shape, dtype: np.dtype) -> None:
        self.recorder, self.position, self.shape, self.dtype = trace, position, shape, dtype
        self.owns_data = True
        self.base: tuple[Tracer, Any] | None = None
        """The array that it is a view of, and the index that gives it if one does."""
        self.views: tuple[weakref.ref[Tracer], ...] = ()

    def aliased(self) -> "Tracer":
        """Note that the real array belongs to the caller, which rules out writing to it."""
        self.owns_data = False
        return self

    def view_of(self, base: "Tracer", key: Any = ...) -> "Tracer":
        """Note that the real arrays would share their memory."""
        if self is not base and self.shape:
            self.owns_data = base.owns_data and key is not ...
            if base.owns_data or base.base:
                self.base = (base, key)
                base.views = (
                    *(view for view in base.views if view() is not None),
                    weakref.ref(self),
                )
        return self

    def become(self, value: Any) -> None:
        """Write these values to the array, and so to those that share its memory."""
        if not self.owns_data:
            self.recorder.refuse("it writes to an argument, or through a view that no index made")
        if self.base:
            self.base[0][self.base[1]] = value
        else:
            self._move_to(value.position)

    def _move_to(self, position: int) -> None:
        old, self.position = self.position, position
        for view in [view() for view in self.views]:
            if view is not None:
                view._move_to(self.recorder.with_replaced(view.position, old, position))

    @property
    def node(self) -> Node:
        return self.recorder.nodes[self.position]

    @property
    def operands(self) -> list["Tracer"]:
        return [self.recorder.at(i) for i in self.node.args]

    @property
    def is_bare(self) -> bool:
        return self.recorder.is_bare(self.position)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tracer"]:
        return (self[i] for i in range(len(self)))

    def _call(self, name: str, *args: Any, **options: Any) -> Any:
        if name not in FUNCTIONS:
            self.recorder.refuse(f"it calls {name}, which is not a traced operation")
        try:
            return FUNCTIONS[name](*args, **options)
        except (TypeError, NotImplementedError) as error:  # the real function may accept this call
            self.recorder.refuse(f"it calls {name} in a way that is not traced ({error})")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__
        if getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
            name = f"scipy.special.{name}"
        elif getattr(np, name, None) is not ufunc:
            name = repr(ufunc)
        if method != "__call__":
            return self._call(f"ufunc.{method}", ufunc, *operands, **options)
        return self._call(name, *operands, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return self._call(name, *args, **options)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *args: Any, **options: Any) -> Any:
        return self._call(kernel.name.removeprefix("cupy_"), *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return functools.partial(self._call, name, self)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            self.recorder.refuse(f"it uses .{name}, which is not a traced operation")
        raise AttributeError(name)

    def reshape(self, *shape: Any, order: str = "C") -> "Tracer":
        return self._call("reshape", self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> "Tracer":
        return self._call("transpose", self, axes[0] if len(axes) == 1 else axes or None)

    def __pow__(self, exponent: Any) -> "Tracer":
        if self.dtype.kind == "b" and self.shape and type(exponent) is int and exponent == 2:
            return FUNCTIONS["square"](self)  # as NumPy's operator does, in another dtype
        return FUNCTIONS["power"](self, exponent)

    def __matmul__(self, other: Any) -> "Tracer":
        defers = getattr(other, "__array_ufunc__", ...) is None  # NumPy's own protocol
        return NotImplemented if defers else FUNCTIONS["matmul"](self, other)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        caller = sys._getframe(1)
        if caller.f_globals.get("__name__", "").startswith("scipy.sparse."):
            if caller.f_code.co_name.endswith("mul_dispatch"):
                return np.array(None)  # for this, SciPy leaves the product to `__rmatmul__`
            self.recorder.refuse(SPARSE_REFUSAL)
        self.recorder.refuse("it converts to a real array")

    def flatten(self, order: str = "C") -> "Tracer":
        return self.ravel(order).copy()

    def item(self) -> "Tracer":
        return self.reshape(())

    def __setitem__(self, key: Any, value: Any) -> None:
        self._call("setitem", self, key, value)

    T = property(_operator("transpose"))
    mT = property(_operator("matrix_transpose"))
    real = property(_operator("real"))
    imag = property(_operator("imag"))

    __getitem__ = _operator("getitem")
    __neg__, __pos__ = _operator("negative"), _operator("positive")
    __abs__, __invert__ = _operator("absolute"), _operator("invert")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __rpow__, __rmatmul__ = _operator("power", True), _operator("matmul", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __iadd__, __isub__ = _in_place("add"), _in_place("subtract")
    __imul__, __itruediv__ = _in_place("multiply"), _in_place("divide")
    __ipow__, __imatmul__ = _in_place("power"), _in_place("matmul")
    __iand__, __ior__ = _in_place("bitwise_and"), _in_place("bitwise_or")

    __bool__ = _refused("it branches on a value")
    __float__ = __int__ = __complex__ = __index__ = _refused("it converts a value to a number")
    __format__ = _refused("it formats a value")
    __hash__ = _refused("it hashes a value")
