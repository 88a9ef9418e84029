"""Writes one function of LLVM IR. The text holds only made-up names, shapes and constants."""

import contextlib
import itertools
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..base import Unsupported

BOOL, BYTE, INDEX = np.dtype(bool), np.dtype(np.int8), np.dtype(np.int64)

_MOST_LINES = 150_000
"""Bounds the compile time, to about ten seconds."""

_ORDERS = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
_ARITHMETIC = {"add": "add", "subtract": "sub", "multiply": "mul"}
_EQUALITY = {"equal": "icmp eq", "not_equal": "icmp ne"}
_BINARY = {
    "f": {op: f"f{code} contract" for op, code in _ARITHMETIC.items()}
    | {op: f"fcmp o{code}" for op, code in _ORDERS.items()}
    | {"divide": "fdiv", "equal": "fcmp oeq", "not_equal": "fcmp une"},
    "i": _ARITHMETIC
    | _EQUALITY
    | {op: f"icmp s{code}" for op, code in _ORDERS.items()}
    | {"shift_left": "shl", "shift_right": "ashr", "bitwise_and": "and"},
    "u": _ARITHMETIC | _EQUALITY | {op: f"icmp u{code}" for op, code in _ORDERS.items()},
    "b": _EQUALITY
    | {op: f"icmp u{code}" for op, code in _ORDERS.items()}
    | dict.fromkeys(("logical_or", "add", "maximum"), "or")
    | dict.fromkeys(("logical_and", "bitwise_and", "multiply", "minimum"), "and"),
}
_INTRINSICS = {
    "absolute": "fabs",
    **{name: name for name in ("sqrt", "floor", "ceil", "copysign", "fma")},
}


def type_name(dtype: np.dtype, width: int = 1) -> str:
    if dtype.kind not in "biu" and dtype.char not in "fd":
        raise Unsupported(f"kernels do not compute in {dtype}")
    name = {"?": "i1", "f": "float", "d": "double"}.get(dtype.char, f"i{8 * dtype.itemsize}")
    return name if width == 1 else f"<{width} x {name}>"


class Register(NamedTuple):
    """A number, or a vector of `width` numbers. Its name may be a literal."""

    name: str
    dtype: np.dtype
    width: int = 1

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant(number: Any, dtype: np.dtype) -> Register:
    if dtype.kind == "f":
        return Register("0x" + struct.pack(">d", dtype.type(number)).hex(), dtype)
    return Register(str(int(number)), dtype)


def lane_numbers(width: int) -> Register:
    return Register(f"<{', '.join(f'i64 {i}' for i in range(width))}>", INDEX, width)


class Function:
    index: np.dtype = INDEX
    """The dtype of the indices within a member."""
    intrinsics = {(op, char): name for op, name in _INTRINSICS.items() for char in "fd"}
    """By the operation and the dtype's character."""

    def __init__(self, module: dict[str, str]) -> None:
        """`module` collects the declarations and helper functions, by name."""
        self.module, self._count = module, itertools.count()
        self._variables: list[str] = []
        self._lines: list[str] = []
        self.known: dict[Any, Any] = {}
        """What the present block can reuse: the results of instructions, and of loads."""

    def text(self, header: str, result: str = "void") -> str:
        body = [*self._variables, *self._lines, f"ret {result}"]
        return "\n".join([f"define {header} nounwind {{", *body, "}"])

    def write(self, line: str) -> None:
        if len(self._lines) > _MOST_LINES:
            raise Unsupported("it would take too long to compile")
        self._lines.append(line)

    def fresh(self, instruction: str) -> str:
        """The result of an instruction that reads or writes memory."""
        self.write(f"{(name := f'%v{next(self._count)}')} = {instruction}")
        return name

    def let(self, instruction: str) -> str:
        if (name := self.known.get(instruction)) is None:
            name = self.known[instruction] = self.fresh(instruction)
        return name

    # Arithmetic

    def splat(self, a: Register, width: int) -> Register:
        if a.width >= width:
            return a
        if a.name[0] != "%":
            return Register(f"splat ({a})", a.dtype, width)
        kind = type_name(a.dtype, width)
        first = self.let(f"insertelement {kind} poison, {a}, i64 0")
        return self.shuffled(first := Register(first, a.dtype, width), first, [0] * width)  # type: ignore[assignment,arg-type]

    def shuffled(self, a: Register, b: Register, order: list[int]) -> Register:
        places = f"<{len(order)} x i32> <{', '.join(f'i32 {i}' for i in order)}>"
        return Register(self.let(f"shufflevector {a}, {b}, {places}"), a.dtype, len(order))

    def lane(self, a: Register, i: Any) -> Register:
        return a if a.width == 1 else Register(self.let(f"extractelement {a}, i64 {i}"), a.dtype)

    def apply(self, op: str, *given: Register | float) -> Register:
        """One of NumPy's simple ufuncs, or `where`. Python numbers take the registers' dtype."""
        registers = [a for a in given if isinstance(a, Register)]
        dtype, width = registers[-1].dtype, max(a.width for a in registers)
        operands = [a if isinstance(a, Register) else constant(a, dtype) for a in given]
        a, *rest = operands = [self.splat(a, width) for a in operands]
        if op == "where":
            return Register(self.let(f"select {a}, {rest[0]}, {rest[1]}"), dtype, width)
        if name := self.intrinsics.get((op, dtype.char)):
            arguments = ", ".join(map(str, operands))
            return a._replace(name=self.let(f"call {a.type} @llvm.{name}({arguments})"))
        if (code := _BINARY[dtype.kind].get(op)) and a.dtype == rest[0].dtype:
            result = self.let(f"{code} {a}, {rest[0].name}")
            return Register(result, BOOL if "cmp" in code else dtype, width)
        if dtype.kind == "f" and op == "negative":
            return a._replace(name=self.let(f"fneg {a}"))
        return self._composed(op, *operands)

    def _composed(self, op: str, a: Register, *rest: Register) -> Register:
        do = self.apply
        if op in ("maximum", "minimum"):
            wins = do("greater" if op == "maximum" else "less", a, *rest)
            wins = do("logical_or", wins, do("isnan", a)) if a.dtype.kind == "f" else wins
            return do("where", wins, a, *rest)
        if op == "sign":
            return do("where", do("greater", a, 0), 1, do("where", do("less", a, 0), -1, a))
        if op == "isfinite":
            return (
                do("less", do("absolute", a), np.inf) if a.dtype.kind == "f" else do("equal", a, a)
            )
        if op == "isnan":
            return do("not_equal", a, a)
        if op == "logical_not":
            return do("equal", a, 0)
        if op == "negative":
            return do("subtract", 0, a)
        if op == "absolute":
            return do("maximum", a, do("negative", a)) if a.dtype.kind == "i" else a
        if op in ("floor", "ceil", "conjugate"):
            return a
        raise Unsupported(f"kernels have no {op} of {a.dtype}")

    def cast(self, a: Register, dtype: np.dtype) -> Register:
        old, target = a.dtype, type_name(dtype, a.width)
        if dtype == BOOL != old:
            return self.apply("not_equal", a, 0)
        if a.type == target:
            return a._replace(dtype=dtype)
        if old.kind == "f" and dtype.kind != "f":  # which, unlike a plain cast, is defined for NaN
            whole = self.let(f"call {type_name(INDEX, a.width)} @llvm.fptosi.sat({a})")
            return self.cast(Register(whole, INDEX, a.width), dtype)
        if dtype.kind == "f":
            narrows = "fptrunc" if dtype.itemsize < old.itemsize else "fpext"
            code = {"f": narrows, "i": "sitofp"}.get(old.kind, "uitofp")
        else:
            code = (
                "trunc" if dtype.itemsize < old.itemsize else "sext" if old.kind == "i" else "zext"
            )
        return Register(self.let(f"{code} {a} to {target}"), dtype, a.width)

    def bits_as(self, a: Register, dtype: np.dtype) -> Register:
        return Register(self.let(f"bitcast {a} to {type_name(dtype, a.width)}"), dtype, a.width)

    def across(self, op: str, a: Register) -> Register:
        """The "add" or "maximum" of a vector's lanes, by halves."""
        if a.dtype == BOOL and a.width > 1:
            return Register(self.let(f"call i1 @llvm.vector.reduce.or({a})"), BOOL)
        while a.width > 2:
            half = a.width // 2
            a = self.apply(op, *(self.shuffled(a, a, [*range(i, i + half)]) for i in (0, half)))
        return self.apply(op, self.lane(a, 0), self.lane(a, 1)) if a.width > 1 else a

    # Memory

    def moved(self, pointer: str, entries: Register | int, size: int) -> str:
        """The address so many entries of `size` bytes further on."""
        if entries == 0:
            return pointer
        count = f"i64 {entries}" if isinstance(entries, int) else entries
        return self.let(f"getelementptr [{size} x i8], ptr {pointer}, {count}")

    def load(self, pointer: str, dtype: np.dtype, width: int = 1, mask: Any = None) -> Register:
        """Lanes that the mask leaves out are 0."""
        if dtype == BOOL:
            return self.cast(self.load(pointer, BYTE, width, mask), BOOL)
        kind, alignment = type_name(dtype, width), dtype.itemsize
        if mask is None or width == 1:
            return Register(
                self.fresh(f"load {kind}, ptr {pointer}, align {alignment}"), dtype, width
            )
        arguments = f"ptr {pointer}, i32 {alignment}, {mask}, {kind} zeroinitializer"
        return Register(self.fresh(f"call {kind} @llvm.masked.load({arguments})"), dtype, width)

    def store(self, pointer: str, a: Register, mask: Any = None) -> None:
        a = self.cast(a, BYTE) if a.dtype == BOOL else a
        if mask is None or a.width == 1:
            return self.write(f"store {a}, ptr {pointer}, align {a.dtype.itemsize}")
        self.write(
            f"call void @llvm.masked.store({a}, ptr {pointer}, i32 {a.dtype.itemsize}, {mask})"
        )

    def _each_address(self, pointer: str, places: Register, dtype: np.dtype, mask: Any) -> str:
        addresses = self.moved(pointer, places, dtype.itemsize)
        mask = mask or self.splat(constant(1, BOOL), places.width)
        return f"<{places.width} x ptr> {addresses}, i32 {dtype.itemsize}, {mask}"

    def gather(self, pointer: str, places: Register, dtype: np.dtype, mask: Any = None) -> Register:
        if dtype == BOOL:
            return self.cast(self.gather(pointer, places, BYTE, mask), BOOL)
        kind, where = (
            type_name(dtype, places.width),
            self._each_address(pointer, places, dtype, mask),
        )
        name = self.fresh(f"call {kind} @llvm.masked.gather({where}, {kind} zeroinitializer)")
        return Register(name, dtype, places.width)

    def scatter(self, pointer: str, places: Register, a: Register, mask: Any = None) -> None:
        a = self.splat(self.cast(a, BYTE) if a.dtype == BOOL else a, places.width)
        where = self._each_address(pointer, places, a.dtype, mask)
        self.write(f"call void @llvm.masked.scatter({a}, {where})")

    # Variables and control flow

    def slot(self, kind: str) -> str:
        """A place on the stack, which LLVM turns into a register."""
        self._variables.append(f"{(name := f'%v{next(self._count)}')} = alloca {kind}")
        return name

    def variable(self, start: Register, width: int = 1) -> Register:
        start = self.splat(start, width)
        self.set(variable := start._replace(name=self.slot(start.type)), start)
        return variable

    def get(self, variable: Register) -> Register:
        return variable._replace(name=self.fresh(f"load {variable.type}, ptr {variable.name}"))

    def set(self, variable: Register, a: Register) -> None:
        self.write(f"store {self.splat(a, variable.width)}, ptr {variable.name}")

    def label(self) -> str:
        """Begin a block that `jump` can go back to."""
        self.write(f"br label %{(name := f'b{next(self._count)}')}\n{name}:")
        return name

    @contextlib.contextmanager
    def if_any(self, flags: Register, then_back_to: str | None = None) -> Iterator[None]:
        body, end, outside = f"b{next(self._count)}", f"b{next(self._count)}", self.known
        self.write(f"br {self.across('maximum', flags)}, label %{body}, label %{end}\n{body}:")
        self.known = dict(outside)
        yield
        self.known = outside
        self.write(f"br label %{then_back_to or end}\n{end}:")

    @contextlib.contextmanager
    def repeat(self, stop: Any, step: int = 1, start: Any = 0) -> Iterator[Register]:
        """A loop over a range that is not empty."""
        start = start if isinstance(start, Register) else constant(start, self.index)
        counter = self.variable(start)
        top, end, outside = self.label(), f"b{next(self._count)}", self.known
        self.known = dict(outside)
        yield (i := self.get(counter))
        self.set(counter, following := Register(self.let(f"add nsw {i}, {step}"), i.dtype))
        self.write(f"br {self.apply('less', following, stop)}, label %{top}, label %{end}\n{end}:")
        self.known = outside
