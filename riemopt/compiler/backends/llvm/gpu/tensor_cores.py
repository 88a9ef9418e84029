"""Products in float64 on the tensor cores, where a warp multiplies 8 x 4 by 4 x 8 entries at once.

Lane 4 r + t holds the entries (r, t) of the left block, (t, r) of the right one, and (r, 2 t) and
(r, 2 t + 1) of their product (PTX ISA, "Matrix Fragments for mma.m8n8k4 with .f64").
"""

import itertools
import math

from ..fused_loops import Task
from ..instructions import Register, constant
from ..values import Index, Value
from .contractions import clamped
from .groups import WARP, GroupMemory

_SIDE, _DEPTH, _STEPS = 8, 4, 4
_MOST_BLOCKS = 8
_LEAST_SIDE = 3
_PAIR = "{double, double}"


def suits_tensor_cores(code: GroupMemory, task: Task) -> bool:
    is_product = task.node.op == "matmul" and task.node.dtype.char == "d"
    return is_product and code.group.size >= WARP and min(task.work.space[-3:]) >= _LEAST_SIDE


def multiply(code: GroupMemory, task: Task) -> Value | None:
    """If warps split the terms, returns their partial products, stacked, and else None."""
    (*stack, rows, columns, terms), (left, right) = task.work.space, task.operands
    warps, rounds = code.group.size // WARP, terms // (_DEPTH * _STEPS)
    sides, parts = _plan(math.prod(stack), rows, columns, terms, warps)
    counts = [-(-n // (_SIDE * side)) for n, side in zip((rows, columns), sides)]
    result = code.allocated((parts, *task.node.shape), left.dtype, 1) if parts > 1 else task.result
    warp, r, t = code.digits(code.group.lane, [0, _SIDE, _DEPTH])
    units, zero = [parts, *stack, *counts], constant(0, left.dtype)
    with code.apart(), code.dealt(math.prod(units), warps, warp) as unit:
        part, *layer, down, across = code.digits(unit, units)
        layers = [*map(Index.of, layer)]

        def lines(axis: int, own: Register) -> list[tuple[Register, int, int]]:
            """For each block: a register and a constant that add up to this lane's row or column,
            and a bound on their sum."""
            corner = code.apply("multiply", (down, across)[axis], _SIDE * sides[axis])
            last = (counts[axis] - 1) * sides[axis]
            first = code.apply("add", corner, own)
            return [(first, _SIDE * j, _SIDE * (last + j + 1)) for j in range(sides[axis])]

        i_s, j_s = (
            [clamped(code, Index.of(a).plus(b), bound, n) for a, b, bound in lines(axis, r)]
            for axis, n in enumerate((rows, columns))
        )
        blocks = list(itertools.product(*map(range, sides)))
        totals = [[code.variable(zero), code.variable(zero)] for _ in blocks]

        def step(k: Index, is_inside: Register | None = None) -> None:
            a = [code.read(left, (*layers, i, k)) for i in i_s]
            b = [code.read(right, (*layers, k, j)) for j in j_s]
            if is_inside:
                a, b = ([code.apply("where", is_inside, x, zero) for x in c] for c in (a, b))
            for (i, j), pair in zip(blocks, totals):
                given = ", ".join(map(str, (a[i], b[j], *map(code.get, pair))))
                both = code.fresh(f"call {_PAIR} @llvm.nvvm.mma.m8n8k4.row.col.f64({given})")
                for n, total in enumerate(pair):
                    code.set(
                        total, zero._replace(name=code.let(f"extractvalue {_PAIR} {both}, {n}"))
                    )

        # Any order of the terms will do, and this one keeps the lanes in different banks.
        lane, stride = (_STEPS, 1) if max(left.strides[-2:]) % 2 else (1, _DEPTH)
        if rounds:
            with code.dealt(rounds, parts, part if parts > 1 else constant(0, part.dtype)) as n:
                for s in range(_STEPS):
                    step(Index(s * stride, ((n, _DEPTH * _STEPS), (t, lane))))
        with code.if_below(part, 1, parts):
            for k in range(rounds * _DEPTH * _STEPS, terms, _DEPTH):
                is_inside = code.apply("less", t, terms - k) if k + _DEPTH > terms else None
                step(clamped(code, Index.of(t).plus(k), k + _DEPTH, terms), is_inside)
        own = itertools.product(lines(0, r), lines(1, code.apply("multiply", t, 2)))
        for ((i, below, i_bound), (j, beside, j_bound)), pair in zip(own, totals):
            for n, total in enumerate(pair):
                with (
                    code.if_below(i, rows - below, i_bound - below),
                    code.if_below(j, columns - beside - n, j_bound - beside - 1),
                ):
                    entry = (*layers, Index.of(i).plus(below), Index.of(j).plus(beside + n))
                    code.put(result, result.place((Index.of(part), *entry)), code.get(total))
    return result if parts > 1 else None


def _plan(layers: int, rows: int, columns: int, terms: int, warps: int) -> tuple[tuple, int]:
    """How many blocks a warp takes along each side, and how many warps split the terms."""
    blocks = [-(-n // _SIDE) for n in (rows, columns)]

    def cycles(plan: tuple) -> float:
        sides, parts = plan
        units = layers * parts * math.prod(-(-n // side) for n, side in zip(blocks, sides))
        step = max(8, 2 * (sum(sides) + math.prod(sides)))
        ending = 10 + 4 * math.prod(sides) + 60 * (parts > 1)
        return -(-units // warps) * (terms / (_DEPTH * parts) * step + ending)

    tiles = itertools.product(*(range(1, min(n, 4) + 1) for n in blocks))
    splits = [1 << i for i in range(max(1, min(warps, terms // (_DEPTH * _STEPS))).bit_length())]
    fitting = (sides for sides in tiles if math.prod(sides) <= _MOST_BLOCKS)
    return min(itertools.product(fitting, splits), key=cycles)
