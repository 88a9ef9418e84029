"""Takes whole quarter turns off an angle of any size (Payne and Hanek, SIGNUM Newsletter 18, 1983).

With x = m 2ᵉ for an integer m, only a window of the bits of 2 / π bears on x 2 / π modulo 4.
"""

import math

import numpy as np

from .instructions import INDEX, Function, Register, constant

_BITS, _WINDOW = 1216, 192
"""Of 2 / π, enough for the largest number; and of the product, with two before the point."""

_DOUBLE = np.dtype(np.float64)
_RESULT = "{double, i64}"
_FUNCTION = f"fastcc {_RESULT} @quarter_turns"


def reduced_huge(code: Function, x: Register) -> list[Register]:
    """r and an integer k with x = r + k π / 2 modulo 2 π, for |x| of at least 1."""
    if _FUNCTION not in code.module:
        code.module[_FUNCTION] = _definition()
    results = [code.splat(constant(0, dtype), x.width) for dtype in (_DOUBLE, INDEX)]
    for lane in range(x.width):
        both = code.let(f"call {_FUNCTION}({code.lane(x, lane)})")
        for i, old in enumerate(results):
            name = code.let(f"extractvalue {_RESULT} {both}, {i}")
            if x.width > 1:
                name = code.let(f"insertelement {old}, {Register(name, old.dtype)}, i64 {lane}")
            results[i] = old._replace(name=name)
    return results


def _two_over_pi() -> int:
    """Times 2 to the `_BITS`, from Machin's formula for π / 4."""
    one = 1 << (_BITS + 64)

    def arctan_of_inverse(n: int) -> int:
        return sum((-1) ** j * (one // ((2 * j + 1) * n ** (2 * j + 1))) for j in range(_BITS // 4))

    return (one << _BITS) // (8 * arctan_of_inverse(5) - 2 * arctan_of_inverse(239))


def _definition() -> str:
    code, x, wide = Function({}), Register("%x", _DOUBLE), f"i{_WINDOW}"
    do, let = code.apply, code.let
    bits = code.bits_as(do("absolute", x), INDEX)
    mantissa = do("add", do("bitwise_and", bits, 2**52 - 1), 2**52)
    drop = do("subtract", _BITS - (_WINDOW - 2) + 1075, do("shift_right", bits, 52))
    shift = let(f"zext {do('minimum', drop, _BITS - 1)} to i{_BITS}")
    window = let(f"trunc i{_BITS} {let(f'lshr i{_BITS} {_two_over_pi()}, {shift}')} to {wide}")
    product = let(f"mul {wide} {window}, {let(f'zext {mantissa} to {wide}')}")
    product = let(f"add {wide} {product}, {1 << (_WINDOW - 3)}")  # rounds to the nearest turn

    def field(first: int, count: int) -> Register:
        """So many bits from this one on, counted from the top."""
        shifted = let(f"lshr {wide} {product}, {_WINDOW - first - count}")
        return do(
            "bitwise_and", Register(let(f"trunc {wide} {shifted} to i64"), INDEX), 2**count - 1
        )

    r = do("subtract", do("multiply", code.cast(field(2, 50), _DOUBLE), 2.0**-50), 0.5)
    for i in (1, 2):
        part = code.cast(field(2 + 50 * i, 50), _DOUBLE)
        r = do("add", r, do("multiply", part, 2.0 ** (-50 * (i + 1))))
    r = do("add", do("multiply", r, math.pi / 2), do("subtract", x, x))  # NaN for inf
    r, k = (do("where", do("less", x, 0), do("negative", a), a) for a in (r, field(0, 2)))
    both = let(f"insertvalue {_RESULT} {let(f'insertvalue {_RESULT} poison, {r}, 0')}, {k}, 1")
    return code.text(f"internal {_FUNCTION}({x}) noinline", f"{_RESULT} {both}")
