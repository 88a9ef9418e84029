"""A trace that rewrites what it records, to save work and to keep derivatives finite."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.arrays import Shape, real_dtype
from ..ir.elementwise import ELEMENTWISE, NORM, is_length
from ..ir.graph import INPUTS, Graph, stored_array
from ..runtime.interpreter import replay
from ..tracing.tracer import Trace, Tracer, elementwise, is_precise, reshaped

_DEEPEST = 12
"""How many steps back a rewrite may look, so that its work does not grow with the graph."""

_VIEWS = ("reshape", "transpose", "slice", "broadcast", "concatenate")
_SCALINGS = ("negative", "multiply", "divide")


class Simplifier(Trace):
    """The first `variables` arguments change during a solve, and the others do not.

    With `quadratic`, Re⟨x, a x⟩ becomes ⟨x, s x⟩ for the Hermitian part s of a fixed a. Then the
    value and its derivatives take one product each, and not two.
    """

    def __init__(self, variables: int = 0, quadratic: bool = False) -> None:
        super().__init__(symbolic=True)
        self.variables, self.quadratic = variables, quadratic
        self.varies: list[bool] = []
        self.hermitian: set[int] = set()
        self.squares: set[int] = set()
        """The sums of squares, and their multiples."""
        self.lengths: dict[int, int] = {}
        """Norms and their like, and their multiples and views, with the steps back to the norm."""
        self._depth = 0

    def adopt(self, graph: Graph) -> tuple[dict[int, Tracer], tuple[Tracer, ...]]:
        """The graph's arguments by their numbers, and its results."""
        arguments = {node.attr: self.add(*node) for node in graph.nodes if node.op in INPUTS}
        self.argument_count = max(arguments) + 1
        return arguments, replay(graph, arguments, self)  # type: ignore[arg-type]

    def add(self, op: str, args: tuple[int, ...], attr: Any, shape: Shape, dtype: Any) -> Tracer:
        operands = [self.at(i) for i in args]
        if self._depth < _DEEPEST:
            self._depth += 1
            simpler = _rewritten(op, attr, shape, dtype, operands)
            self._depth -= 1
            if simpler is not None and (simpler.shape, simpler.dtype) == (shape, dtype):
                return simpler
        if op == "sqrt" and args[0] in self.squares:
            attr = NORM
        a = super().add(op, args, attr, shape, dtype)
        if len(self.varies) < len(self.nodes):
            varies = attr < self.variables if op in INPUTS else any(self.varies[i] for i in args)
            self.varies.append(varies)
            if _is_square(a):
                self.squares.add(a.position)
            if (steps := _steps_to_length(a)) < _DEEPEST:
                self.lengths[a.position] = steps
        return a


def _rewritten(op: str, attr: Any, shape: Shape, dtype: Any, operands: list[Tracer]) -> Any:
    simpler = _unbroadcast(op, attr, shape, dtype, operands) if op in ELEMENTWISE else None
    if simpler is None and op in _RULES and (op in _VIEWS or is_precise(operands[-1])):
        return _RULES[op](attr, *operands)
    return simpler


def _unbroadcast(op: str, attr: Any, shape: Shape, dtype: Any, operands: list[Tracer]) -> Any:
    """Elementwise operations broadcast by themselves, so broadcasting can wait for their result."""
    small = [a.operands[0] if a.node.op == "broadcast" else a for a in operands]
    small = [
        a.operands[0] if a.node.op == "reshape" and a.operands[0].is_bare else a for a in small
    ]
    if all(a is b for a, b in zip(small, operands)):
        return None
    return np.broadcast_to(small[0].recorder.record(op, small, attr, dtype), shape)


def _is_literal(a: Tracer, value: int) -> bool:
    return a.node.op == "literal" and stored_array(a.node) == value


def _is_same(a: Tracer, b: Tracer) -> bool:
    return a.position == b.position


def _factored(a: Tracer) -> tuple[Tracer, Callable[[Tracer], Tracer]] | None:
    """If `a` is a number times an array: that array, and how to apply the number to another."""
    op, parts = a.node.op, a.operands
    if op not in _SCALINGS or a.size == 1 or not is_precise(a):
        return None
    for j, part in enumerate(parts[: 2 if op == "multiply" else 1]):
        if part.shape == a.shape and sum(other.size > 1 for other in parts) == 1:
            numbers = [reshaped(other, ()) for other in parts if other is not part]
            return part, lambda b: elementwise(op, *numbers[:j], b, *numbers[j:])  # noqa: B023
    return None


def _multiple(a: Tracer) -> tuple[Any, Tracer]:
    """`a` as a factor that is known before the solve, times the rest."""
    if a.node.op == "negative" and not a.is_bare:
        factor, rest = _multiple(a.operands[0])
        return -factor, rest
    if a.node.op == "multiply" and not a.is_bare:
        for factor, rest in (a.operands, a.operands[::-1]):
            if factor.is_bare:
                return factor, rest
    return 1, a


def _linear(op: str, attr: Any, *operands: Tracer) -> Tracer | None:
    """Move scalar factors out: `2 * a @ x` then shares `a @ x`, and makes no scaled copy of a."""
    for i, a in enumerate(operands):
        if factored := _factored(a):
            rest = [*operands[:i], factored[0], *operands[i + 1 :]]
            return factored[1](a.recorder.record(op, rest, attr, operands[-1].dtype))
    return None


def _view(op: str, attr: Any, a: Tracer) -> Tracer | None:
    """Conjugation moves out of views too, where two of them can meet and cancel."""
    if a.node.op == "conjugate" and not a.is_bare:  # a number's would move back in
        return a.recorder.record(op, a.operands, attr).conj()
    return _linear(op, attr, a)


def _transpose(order: tuple, a: Any) -> Tracer | None:
    if order == tuple(range(a.ndim)):
        return a
    if a.position in a.recorder.hermitian:
        return a.conj()
    if a.node.op == "transpose":
        return a.recorder.record("transpose", a.operands, tuple(a.node.attr[i] for i in order))
    return _view("transpose", order, a)


def _reshape(shape: Shape, a: Tracer) -> Tracer | None:
    return reshaped(a.operands[0], shape) if a.node.op == "reshape" else _view("reshape", shape, a)


def _negative(_: None, a: Tracer) -> Tracer | None:
    return a.operands[0] if a.node.op == "negative" else None


def _conjugate(_: None, a: Tracer) -> Tracer | None:
    if a.node.op == "astype" and a.operands[0].dtype.kind != "c":
        return a
    return a.operands[0] if a.node.op == "conjugate" else None


def _matmul(attr: Any, a: Tracer, b: Tracer) -> Tracer | None:
    if a.shape[::-1] == b.shape == (b.size, 1):
        return reshaped(np.sum(reshaped(a, (b.size,)) * reshaped(b, (b.size,))), (1, 1))
    return _linear("matmul", attr, a, b)


def _sparse_form(form: str, a: Tracer) -> Tracer | None:
    return (
        a
        if form == "adjoint" and (a.node.op, a.node.attr) == ("sparse_form", "hermitian")
        else None
    )


def _multiply(_: None, a: Any, b: Tracer) -> Tracer | None:
    if a.position in a.recorder.lengths and b.position in a.recorder.lengths:
        (p, first), (q, second) = _length_in(a), _length_in(b)
        if _is_same(p, q):
            return first(second(_squared(p)))
    for factor, other in ((a, b), (b, a)):
        if _is_literal(factor, 1):
            return other
        more, rest = _multiple(other)
        if factor.is_bare and rest is not other:
            return (factor * more) * rest
    return None


def _add(_: None, a: Tracer, b: Tracer) -> Tracer | None:
    (first, p), (second, q) = _multiple(a), _multiple(b)
    if _is_same(p, q) and not p.is_bare:
        return (first + second) * p
    return a - b.operands[0] if b.node.op == "negative" else None


def _sum(axes: tuple, a: Tracer) -> Tracer | None:
    if len(axes) < a.ndim or a.dtype.kind != "f":
        return None
    return _inner_of(a.operands[0] if a.node.op == "real" else a)


def _real(_: None, a: Tracer) -> Tracer | None:
    if a.node.op == "astype" and a.operands[0].dtype.kind == "f":
        return a.operands[0]
    return _inner_of(a.operands[0]) if a.node.op == "sum" and not a.shape else None


def _inner_of(product: Tracer) -> Tracer | None:
    """The real part of the sum of an elementwise product."""
    if product.node.op != "multiply" or len({a.shape for a in product.operands}) > 1:
        return None
    u, v = sorted(product.operands, key=lambda a: a.node.op != "conjugate")
    return inner(u.conj(), v)


def inner(u: Tracer, v: Tracer) -> Tracer:
    return u.recorder.record("inner", [u, v], None, real_dtype(u.dtype))


def _inner(_: None, u: Any, v: Tracer) -> Tracer | None:
    if not u.recorder.quadratic:
        return None
    form = _quadratic(u, v)
    return _quadratic(v, u) if form is None else form


class _Seen(NamedTuple):
    """An array as a view of another, but for axes of length 1."""

    base: int
    transposed: bool
    conjugated: bool


def _seen(a: Tracer) -> _Seen:
    transposed = conjugated = False
    while True:
        op, sides = a.node.op, [[n for n in b.shape if n != 1] for b in (a, *a.operands[:1])]
        if op == "conjugate":
            conjugated = not conjugated
        elif op == "transpose" and a.ndim == 2:
            transposed ^= len(sides[0]) == 2
        elif op != "reshape" or sides[0] != sides[1]:
            return _Seen(a.position, transposed, conjugated)
        a = a.operands[0]


def _quadratic(u: Any, v: Tracer, depth: int = 0) -> Tracer | None:
    """Re⟨u, v⟩ through a Hermitian part, if a term of v is a fixed matrix times u."""
    trace, parts = u.recorder, v.operands
    if 2 * depth > _DEEPEST:
        return None
    if v.node.op in ("add", "subtract") and parts[0].shape == parts[1].shape:
        forms = [_quadratic(u, part, depth + 1) for part in parts]
        if all(form is None for form in forms):
            return None
        terms = [inner(u, part) if form is None else form for form, part in zip(forms, parts)]
        return elementwise(v.node.op, *terms)
    if v.dtype.kind == "f" and (factored := _factored(v)):
        form = _quadratic(u, factored[0], depth + 1)
        return None if form is None else factored[1](form)
    left, right = _seen(u), _seen(v)
    product = trace.at(right.base)
    if product.node.op not in ("matmul", "sparse_matmul") or product.ndim != 2:
        return None
    needed = _Seen(left.base, *(a != b for a, b in zip(left[1:], right[1:])))
    for i, (a, x) in enumerate((product.operands, product.operands[::-1])):
        fixed = not trace.varies[a.position] and a.position not in trace.hermitian
        if fixed and x.shape == product.shape and _seen(x) == needed:
            return _hermitian_form(product.node.op, *((a.T, x.T) if i else (a, x)))
    return None


def _hermitian_form(op: str, a: Any, x: Tracer) -> Tracer:
    s = (
        0.5 * (a + a.T.conj())
        if op == "matmul"
        else a.recorder.record("sparse_form", [a], "hermitian", x.dtype)
    )
    if op == "matmul":
        s = a.recorder.record("astype", [s], "hermitian")  # keeps the 0.5 inside
    a.recorder.hermitian.add(s.position)
    return inner(x, a.recorder.record(op, [s, x], None, x.dtype))


def _is_square(a: Any) -> bool:
    op, args = a.node.op, a.node.args
    squares = [i in a.recorder.squares for i in args]
    if op in ("inner", "multiply"):
        return args[0] == args[1] or any(squares)
    if op == "real" and a.operands[0].node.op == "multiply":
        p, q = a.operands[0].operands
        if _is_same(p, q):
            return _conjugate(None, p) is p
        return any(u.node[:2] == ("conjugate", (v.position,)) for u, v in ((p, q), (q, p)))
    if op in ("add", *_VIEWS):
        return all(squares)
    if op == "where":  # the other branch is as a rule 0
        return any(squares[1:])
    return op in ("sum", "divide") and squares[0]


# A length has no derivative at 0, but its square has, if it is written without the root.


def _carriers(a: Any) -> tuple[int, ...]:
    """The operands that `a` is a multiple or a rearrangement of."""
    op, args = a.node.op, a.node.args
    if op in ("divide", "where"):
        return args[:1] if op == "divide" else args[1:]
    if op == "astype":  # data is squared in the precision that the code asks for
        return args if a.recorder.varies[a.position] else ()
    return args if op in (*_SCALINGS, *_VIEWS) else ()


def _steps_to_length(a: Any) -> int:
    if not is_precise(a):
        return _DEEPEST
    steps = [a.recorder.lengths.get(i, _DEEPEST) + 1 for i in _carriers(a)]
    return 0 if is_length(a) else min(steps, default=_DEEPEST)


def _length_in(a: Any) -> tuple[Tracer, Callable[[Tracer], Tracer]]:
    """The length that `a` is a multiple of, and how to apply the factor to another array."""
    if a.node.op not in _SCALINGS:
        return a, lambda b: b
    parts = a.operands
    j = a.node.args.index(min(_carriers(a), key=lambda i: a.recorder.lengths.get(i, _DEEPEST)))
    length, scale = _length_in(parts[j])
    return length, lambda b: elementwise(a.node.op, *parts[:j], scale(b), *parts[j + 1 :])


def _squared(a: Tracer) -> Tracer:
    op, parts = a.node.op, a.operands
    if op == "sqrt":
        return parts[0]
    if op == "absolute":
        return (parts[0].conj() * parts[0]).real
    if op == "hypot":
        return parts[0] * parts[0] + parts[1] * parts[1]
    kept = op == "where"
    return a.recorder.record(op, parts[:kept] + [p * p for p in parts[kept:]], a.node.attr, a.dtype)


def _power(done: bool | None, a: Any, b: Tracer) -> Tracer | None:
    """An exponent in an array may be 2. One that is a number has been looked at."""
    if done or a.position not in a.recorder.lengths or b.is_bare or a.recorder.varies[b.position]:
        return None
    return np.where(b == 2, a * a, a.recorder.record("power", [a, b], True))


_RULES: dict[str, Callable[..., Tracer | None]] = {
    "add": _add,
    "conjugate": _conjugate,
    "inner": _inner,
    "matmul": _matmul,
    "multiply": _multiply,
    "negative": _negative,
    "power": _power,
    "real": _real,
    "reshape": _reshape,
    "sparse_form": _sparse_form,
    "sparse_matmul": lambda attr, *operands: _linear("sparse_matmul", attr, *operands),
    "sum": _sum,
    "transpose": _transpose,
}
