"""Writes a graph as the source of a Triton kernel. `tiles` says where values live.

The source holds only generated names, shapes and the library's own constants.
"""

import abc
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._core.arrays import Shape, real_dtype
from ...ir.graph import INPUTS, Graph, Node, stored_array
from ..base import Unsupported, loads_wide


class Value(NamedTuple):
    code: Any
    """A variable's name, or an array of them. For a complex value, its two real `Value`s."""
    shape: Shape
    dtype: np.dtype


class Source(NamedTuple):
    """A kernel of the arguments, constants, results and the batch size.

    Each array among the arguments is followed by its step from member to member, often 0 or 1.
    A complex number is two parameters.
    """

    text: str
    types: dict[str, str]
    """Triton's type for each parameter, by name."""
    aligned: frozenset[str]
    """The pointers that must be multiples of 16 bytes."""
    constants: list[np.ndarray]
    most_programs: int | None
    """If set, the programs share out any number of members."""
    warps: int


_MOST_PARAMETERS = 500  # of 8 bytes, within the 4 kB that every CUDA version allows
_MOST_BRIEF_PROGRAMS = 2**14
_TYPES = {
    "b": ("int1", "u1"),
    "i": ("int{}", "i{}"),
    "u": ("uint{}", "u{}"),
    "f": ("float{}", "fp{}"),
}
_LIBDEVICE = {
    **{name: name for name in "exp expm1 log sin cos tan sinh cosh tanh floor ceil".split()},
    **{f"arc{name}": f"a{name}" for name in "sin cos tan sinh cosh tanh".split()},
}
_TEMPLATES = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "absolute": "tl.abs({})",
    "sqrt": "tl.sqrt({})",
    "sign": "tl.where({0} > 0, 1, tl.where({0} < 0, -1, {0})).to({0}.dtype)",
    "maximum": "tl.maximum({}, {}, tl.PropagateNan.ALL)",
    "minimum": "tl.minimum({}, {}, tl.PropagateNan.ALL)",
    "isnan": "{0} != {0}",
    "isfinite": "{0} - {0} == 0",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "logical_and": "{} & {}",
    "logical_or": "{} | {}",
    "logical_not": "~{}",
    "where": "tl.where({}, {}, {})",
}
_FLOAT_TEMPLATES = {
    **{name: f"libdevice.{function}({{}})" for name, function in _LIBDEVICE.items()},
    # What 1 + x rounds away is added back. libdevice's has two paths, and a warp takes both.
    "log1p": "libdevice.log(1 + {0}) + tl.where(tl.abs({0}) < 1, {0} - ((1 + {0}) - 1), 0)",
    "power": "libdevice.pow({}, {})",
    "arctan2": "libdevice.atan2({}, {})",
    "hypot": "libdevice.hypot({}, {})",
    "logaddexp": "tl.maximum({0}, {1}) + libdevice.log1p(libdevice.exp("
    "tl.where({0} == {1}, 0, -tl.abs({0} - {1}))))",
    "isfinite": "tl.abs({}) < float('inf')",
}
_BOOLEAN_TEMPLATES = {
    **dict.fromkeys(("add", "maximum", "logical_or"), "{} | {}"),
    **dict.fromkeys(("multiply", "minimum", "logical_and"), "{} & {}"),
    **{name: _TEMPLATES[name] for name in ("logical_not", "equal", "not_equal", "where")},
}


def _type_names(dtype: np.dtype) -> list[str]:
    if dtype.kind not in _TYPES or (dtype.kind == "f" and dtype.char not in "fd"):
        raise Unsupported(f"kernels do not compute in {dtype}")
    return [name.format(8 * dtype.itemsize) for name in _TYPES[dtype.kind]]


def length_allowance(nodes: Sequence[Node]) -> float:
    """The factor on a kernel's limits of length. A solve, which alone writes a history, is long,
    and loses far more than a map does by not being one kernel."""
    return 1.5 if any(node.op == "scatter" for node in nodes) else 1


def _reals(a: Node | Value) -> int:
    return math.prod(a.shape) * (2 if a.dtype.kind == "c" else 1)


def tl_type(dtype: np.dtype) -> str:
    return f"tl.{_type_names(dtype)[0]}"


def _template(op: str, dtype: np.dtype) -> str | None:
    if dtype.kind == "b":
        return _BOOLEAN_TEMPLATES.get(op)
    return (_FLOAT_TEMPLATES.get(op) if dtype.kind == "f" else None) or _TEMPLATES.get(op)


class Emitter(abc.ABC):
    """An operation that is not elementwise is the method `emit_<its name>(node, *operands)`."""

    most_programs: int | None = None
    warps = 1
    most_lines = math.inf
    """Bounds the compile time."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: list[np.ndarray] = []
        self._depth = 1
        self.names = (f"v{i}" for i in itertools.count())

    def source(self, graph: Graph, signature: Sequence[tuple]) -> Source:
        types, aligned = {}, set()

        def declare(name: str, kind: str, shape: Shape, dtype: np.dtype) -> None:
            types[name] = "*" * (kind != "number") + _type_names(real_dtype(dtype))[1]
            if kind == "number" and dtype.kind == "c":
                types[f"{name}imag"] = types[name]
            if kind == "array" and loads_wide(shape, dtype):
                aligned.add(name)

        def load(node: Node) -> Value:
            name = f"in{node.attr}"
            if node.op == "array":
                offset = f"member * own{node.attr} * {_reals(node)}"
                return self.load(self.let(f"{name} + {offset}"), node)
            if node.dtype.kind == "c":
                real = node._replace(dtype=real_dtype(node.dtype))
                return Value(
                    (self.number(name, real), self.number(f"{name}imag", real)), (), node.dtype
                )
            return self.number(name, node) if node.op == "number" else Value(name, (), node.dtype)

        for i, entry in enumerate(signature):
            declare(f"in{i}", *entry)
            if entry[0] == "array":
                types[f"own{i}"] = "i64"
        with self.each_member():
            values = self.run(graph, load)
            results = [values[position] for position in graph.outputs]
            for i, a in enumerate(results):
                self.store(self.let(f"out{i} + member * {_reals(a)}"), a)
        for prefix, arrays in (("constant", self.constants), ("out", results)):
            for i, a in enumerate(arrays):
                declare(f"{prefix}{i}", "array", a.shape, a.dtype)
        types["members"] = "i64"
        if len(types) > _MOST_PARAMETERS:
            raise Unsupported("it has more arrays and numbers than a kernel can take")
        text = "\n".join([f"def kernel({', '.join(types)}):", *self.lines, ""])
        return Source(
            text,
            types,
            frozenset(aligned),
            self.constants,
            self.most_programs,
            self.warps,
        )

    def run(self, graph: Graph, argument: Callable[[Node], Value]) -> list[Any]:
        values: list[Any] = []
        for node in graph.nodes:
            operands = [values[i] for i in node.args]
            values.append(argument(node) if node.op in INPUTS else self.emit(node, operands))
        return values

    def emit(self, node: Node, operands: list[Value]) -> Any:
        if method := getattr(self, f"emit_{node.op}", None):
            return method(node, *operands)
        return self.apply(node.op, node.shape, node.dtype, *operands)

    def apply(self, op: str, shape: Shape, dtype: np.dtype, *operands: Value) -> Value:
        template = _template(op, operands[-1].dtype)
        if template is None:
            raise Unsupported(f"kernels have no {op} of {operands[-1].dtype}")
        return self.map(template, shape, dtype, *operands)

    def write(self, line: str) -> None:
        if len(self.lines) > self.most_lines:
            raise Unsupported("it would take too long to compile")
        self.lines.append("    " * self._depth + line)

    @contextlib.contextmanager
    def indented(self, header: str) -> Iterator[None]:
        self.write(header)
        self._depth += 1
        yield
        self._depth -= 1

    def let(self, expression: str) -> str:
        name = next(self.names)
        self.write(f"{name} = {expression}")
        return name

    def scalar(self, number: Any, dtype: np.dtype) -> str:
        """A typed constant: a bare Python float would be rounded to float32."""
        value = np.asarray(number).item()
        text = repr(value) if math.isfinite(value) else f"float('{value}')"
        return f"tl.full([], {text}, {tl_type(dtype)})"

    def emit_literal(self, node: Node) -> Value:
        return self.emit_constant(node)

    def emit_constant(self, node: Node) -> Value:
        return self.constant(stored_array(node), node)

    def emit_eye(self, node: Node) -> Value:
        return self.constant(np.eye(*node.shape, dtype=node.dtype), node)

    def emit_astype(self, node: Node, a: Value) -> Value:
        template = "{} != 0" if node.dtype.kind == "b" else f"{{}}.to({tl_type(node.dtype)})"
        return self.map(template, node.shape, node.dtype, a)

    def emit_real(self, _: Node, a: Value) -> Value:
        return a.code[0]

    def emit_imag(self, _: Node, a: Value) -> Value:
        return a.code[1]

    def emit_complex(self, node: Node, real: Value, imag: Value) -> Value:
        return Value((real, imag), node.shape, node.dtype)

    def emit_inner(self, node: Node, u: Value, v: Value) -> Value:
        product = self.apply("multiply", u.shape, u.dtype, u, v)
        return self.emit_sum(node._replace(attr=tuple(range(len(u.shape)))), product)

    def emit_scatter(self, _: Node, table: Value, index: Value, a: Value, mask: Value) -> None:
        self.write(f"tl.store({table.code} + {index.code}, {a.code}, {mask.code})")

    def emit_result(self, node: Node, results: list[Value]) -> Value:
        return results[node.attr]

    def emit_branch(self, node: Node, condition: Value, *given: Value) -> list[Value]:
        """The graph's results replace its first arguments; a loop's last one is its condition."""
        (graph, *count), loops = node.attr, node.op == "loop"
        carried = [self.copy(a) for a in given[: len(graph.outputs) - loops]]
        arguments = [*carried, *given[len(carried) :]]
        live = self.let(condition.code)
        if count:  # Triton 3.6 cannot settle the layouts of some `while` loops without products
            header = f"for {next(self.names)} in range({count[0]}):"
        else:
            header = f"{'while' if loops else 'if'} {live}:"
        with self.indented(header):
            values = self.run(graph, lambda node: arguments[node.attr])
            results = [values[i] for i in graph.outputs]
            going = self.let(results[-1].code) if loops and not count else None
            self.update([(old, new) for old, new in zip(carried, results) if new is not old])
            self.write(f"{live} = {going}" if going else "pass")
        return carried

    emit_loop = emit_branch

    def update(self, pairs: Sequence[tuple[Value, Value]]) -> None:
        """Give the old variables the new values, all at once."""
        values = [self.map("{}", old.shape, old.dtype, new) for old, new in pairs]
        for (old, _), new in zip(pairs, values):
            self.write(f"{old.code} = {new.code}")

    def copy(self, a: Value) -> Value:
        """New variables with values of their own.

        Triton does not carry a variable through a loop whose body gives it the value that it had
        before, so two loop variables must not start as the same value.
        """
        return self.map("tl.where(True, {0}, {0})", a.shape, a.dtype, a)

    @contextlib.contextmanager
    def each_member(self) -> Iterator[None]:
        """Surrounds the kernel's work."""
        self.write("member = tl.program_id(0).to(tl.int64)")
        if self.most_programs is None:
            yield
            return
        with self.indented("while member < members:"):
            yield
            self.write("member += tl.num_programs(0)")

    def share_out_if_brief(self, graph: Graph) -> None:
        """Starting a program takes longer than a brief pass over small members: give it several."""
        nodes = graph.walk()
        if all(math.prod(a.shape) * a.dtype.itemsize < 2048 and a.op != "loop" for a in nodes):
            self.most_programs = _MOST_BRIEF_PROGRAMS

    @abc.abstractmethod
    def load(self, pointer: str, node: Node) -> Value: ...

    @abc.abstractmethod
    def store(self, pointer: str, a: Value) -> None: ...

    @abc.abstractmethod
    def number(self, name: str, node: Node) -> Value: ...

    @abc.abstractmethod
    def constant(self, array: np.ndarray, node: Node) -> Value: ...

    @abc.abstractmethod
    def map(self, template: str, shape: Shape, dtype: np.dtype, *operands: Value) -> Value:
        """Fill the template with matching entries of the operands, into new variables."""

    @abc.abstractmethod
    def emit_sum(self, node: Node, a: Value) -> Value: ...
