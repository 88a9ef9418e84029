"""Products on the tensor cores, where a warp multiplies blocks of 8 x 4 and 4 x 8 entries.

Lane 4 r + t holds the entries (r, t) of a left block, (t, r) of a right one, and (r, 2 t) and
(r, 2 t + 1) of their product. One instruction takes one such pair in float64, and in float32 two
blocks down by two across (PTX ISA, "Matrix Fragments" for mma.m8n8k4 and mma.m16n8k8).
"""

import functools
import itertools
import math
from collections.abc import Sequence

from ..fused_loops import Task
from ..instructions import Register, constant
from ..values import Index, Value
from .contractions import clamped
from .groups import INT, WARP, GroupMemory

_SIDE, _DEPTH = 8, 4
_ROUND = 4 * _DEPTH
"""The terms in one pass of the loop."""

_MOST_BLOCKS = 8
_LEAST_SIDES = {"d": 3, "f": 8}
"""By the dtype's character. Thinner products are faster without tensor cores."""

Blocks = list[list[Register]]


def suits_tensor_cores(code: GroupMemory, task: Task) -> bool:
    least = _LEAST_SIDES.get(task.node.dtype.char, math.inf)
    return (
        task.node.op == "matmul" and code.group.size >= WARP and min(task.work.space[-3:]) >= least
    )


def multiply(code: GroupMemory, task: Task) -> Value | None:
    """If warps split the terms, returns their partial products, stacked, and else None."""
    (*stack, rows, columns, terms), (left, right) = task.work.space, task.operands
    dtype, warps = left.dtype, code.group.size // WARP
    pair = 8 // dtype.itemsize  # the blocks that go together, down and across
    is_turned = -rows % (pair * _SIDE) > -columns % (pair * _SIDE) + _SIDE // 2
    if is_turned:
        left, right, rows, columns = _turned(right), _turned(left), columns, rows
    sides, parts = _plan(math.prod(stack), rows, columns, terms, warps, pair)
    counts = [-(-n // (_SIDE * side)) for n, side in zip((rows, columns), sides)]
    whole = code.allocated((parts, *task.node.shape), dtype, 1) if parts > 1 else task.result
    result = _turned(whole) if is_turned else whole
    warp, r, t = code.digits(code.group.lane, [0, _SIDE, _DEPTH])
    units, zero = [parts, *stack, *counts], constant(0, dtype)
    with code.apart(), code.dealt(math.prod(units), warps, warp) as unit:
        part, *layer, down, across = code.digits(unit, units)
        layers = [*map(Index.of, layer)]

        def lines(axis: int, own: Register) -> list[tuple[Register, int, int]]:
            """For each block: a register and a constant that add up to this lane's row or column,
            and a bound on their sum."""
            corner = code.apply("multiply", (down, across)[axis], _SIDE * sides[axis])
            first, last = code.apply("add", corner, own), (counts[axis] - 1) * sides[axis]
            return [(first, _SIDE * j, _SIDE * (last + j + 1)) for j in range(sides[axis])]

        i_s, j_s = (
            [clamped(code, Index.of(a).plus(b), bound, n) for a, b, bound in lines(axis, r)]
            for axis, n in enumerate((rows, columns))
        )
        totals = [[code.variable(zero) for _ in range(2 * len(j_s))] for _ in i_s]

        def add_terms(steps: Sequence[tuple[Index, Register | None]]) -> None:
            """Each step has this lane's term, and whether there is such a term if some lack one."""

            def entry(a: Value, index: tuple, is_inside: Register | None) -> Register:
                found = code.read(a, (*layers, *index))
                return code.apply("where", is_inside, found, zero) if is_inside else found

            a = [[entry(left, (i, k), is_inside) for k, is_inside in steps] for i in i_s]
            b = [[entry(right, (k, j), is_inside) for k, is_inside in steps] for j in j_s]
            (_add_doubles if pair == 1 else _add_singles)(code, a, b, totals)

        # Any order of the terms will do, and this one keeps the lanes in different banks.
        lane, stride = (_DEPTH, 1) if max(left.strides[-2:]) % 2 else (1, _DEPTH)
        if rounds := terms // _ROUND:
            with code.dealt(rounds, parts, part if parts > 1 else constant(0, INT)) as n:
                add_terms([(Index(s * stride, ((n, _ROUND), (t, lane))), None) for s in range(4)])
        if rest := range(rounds * _ROUND, terms, _DEPTH):
            with code.if_below(part, 1, parts):
                places = [clamped(code, Index.of(t).plus(k), k + _DEPTH, terms) for k in rest]
                last = code.apply("less", t, terms - rest[-1]) if terms % _DEPTH else None
                add_terms(list(zip(places, [*[None] * (len(rest) - 1), last])))
        beside = itertools.product(lines(1, code.apply("multiply", t, 2)), (0, 1))
        own = itertools.product(lines(0, r), beside)
        for ((i, di, i_bound), ((j, dj, j_bound), n)), total in zip(own, itertools.chain(*totals)):
            if di < rows and dj + n < columns:
                with (
                    code.if_below(i, rows - di, i_bound - di),
                    code.if_below(j, columns - dj - n, j_bound - dj - 1),
                ):
                    entry = (
                        Index.of(part),
                        *layers,
                        Index.of(i).plus(di),
                        Index.of(j).plus(dj + n),
                    )
                    code.put(result, result.place(entry), code.get(total))
    return whole if parts > 1 else None


def _turned(a: Value) -> Value:
    shape, strides = ((*sides[:-2], sides[-1], sides[-2]) for sides in (a.shape, a.strides))
    return a.viewed(shape, strides)


def _mma(code: GroupMemory, name: str, factors: list, sums: list[Register]) -> list[Register]:
    kind, given = f"{{{', '.join(a.type for a in sums)}}}", ", ".join(map(str, factors + sums))
    results = code.fresh(f"call {kind} @llvm.nvvm.mma.{name}({given})")
    return [
        a._replace(name=code.let(f"extractvalue {kind} {results}, {i}")) for i, a in enumerate(sums)
    ]


def _add_doubles(code: GroupMemory, a: Blocks, b: Blocks, totals: Blocks) -> None:
    for k, i, j in itertools.product(*map(range, (len(a[0]), len(a), len(b)))):
        own = totals[i][2 * j : 2 * j + 2]
        sums = _mma(code, "m8n8k4.row.col.f64", [a[i][k], b[j][k]], [*map(code.get, own)])
        for total, new in zip(own, sums):
            code.set(total, new)


def _add_singles(code: GroupMemory, a: Blocks, b: Blocks, totals: Blocks) -> None:
    """Tensor cores take 11 bits of a float32, so it takes three products of its two halves. They
    round their sums towards 0, so those are kept short (Ootomo and Yokota, IJHPCA 36, 2022)."""
    zero = constant(0, a[0][0].dtype)

    def halves(x: Register) -> tuple[Register, Register]:
        high = code.apply("bitwise_and", code.apply("add", code.bits_as(x, INT), 2**12), -(2**13))
        return high, code.bits_as(code.apply("subtract", x, code.bits_as(high, x.dtype)), INT)

    padding = [(constant(0, INT),) * 2] * (len(a[0]) % 2)
    left, right = ([[*map(halves, line), *padding] for line in side] for side in (a, b))
    for i, j in itertools.product(range(0, len(a), 2), range(len(b))):
        sums = [zero] * 4
        for (p, q), k in itertools.product([(1, 0), (0, 1), (0, 0)], range(0, len(a[0]), 2)):
            factors = [left[i + di][k + dk][p] for dk in (0, 1) for di in (0, 1)]
            factors += [right[j][k + dk][q] for dk in (0, 1)]
            sums = _mma(code, "m16n8k8.row.col.tf32", factors, sums)
        for (di, dj), new in zip(itertools.product((0, 1), repeat=2), sums):
            total = totals[i + di][2 * j + dj]
            code.set(total, code.apply("add", code.get(total), new))


@functools.lru_cache(maxsize=1024)
def _plan(layers: int, rows: int, columns: int, terms: int, warps: int, pair: int) -> tuple:
    """How many blocks a warp takes along each side, and how many warps split the terms."""
    blocks = [-(-n // _SIDE) for n in (rows, columns)]

    def cycles(plan: tuple) -> float:
        sides, parts = plan
        units = layers * parts * math.prod(-(-n // side) for n, side in zip(blocks, sides))
        step = max(8, 2 * (sum(sides) + math.prod(sides)))
        ending = 10 + 4 * math.prod(sides) + 60 * (parts > 1)
        return -(-units // warps) * (terms / (_DEPTH * parts) * step + ending)

    downs = range(pair, min(blocks[0] + pair - 1, 4) + 1, pair)
    tiles = itertools.product(downs, range(1, min(blocks[1], 4) + 1))
    fitting = (sides for sides in tiles if math.prod(sides) <= _MOST_BLOCKS)
    splits = [1 << i for i in range(max(1, min(warps, terms // _ROUND)).bit_length())]
    return min(itertools.product(fitting, splits), key=cycles)
