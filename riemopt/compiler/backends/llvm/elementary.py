"""`exp`, `log` and their relatives on vectors, to within a few roundings.

Each reduces its argument by Cody and Waite's method and sums a Taylor series (Muller, Elementary
Functions, 2016, chapter 11). None calls a library, so a GPU runs the same code.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from .huge_angles import reduced_huge
from .instructions import Function, Register, constant

_LOG_2 = Fraction("0.69314718055994530941723212145817656807550013436")
_HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996875529")
_LARGEST_REDUCED_ANGLE = 1e5
_DOUBLE = np.dtype(np.float64)


def _operator(op: str, reflected: bool = False) -> Any:
    return lambda a, b: _do(op, b, a) if reflected else _do(op, a, b)


class _Number:
    """A register with Python's operators."""

    def __init__(self, code: Function, register: Register) -> None:
        self.code, self.register, self.dtype = code, register, register.dtype
        self.is_single = register.dtype.itemsize == 4

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __gt__, __eq__ = _operator("less"), _operator("greater"), _operator("equal")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __and__, __or__ = _operator("bitwise_and"), _operator("logical_or")

    def __abs__(self) -> Any:
        return _do("absolute", self)

    def astype(self, dtype: Any) -> Any:
        return _Number(self.code, self.code.cast(self.register, np.dtype(dtype)))

    def reinterpreted(self) -> Any:
        """A float's bits as an integer, or the reverse."""
        other = np.dtype(f"{'i' if self.dtype.kind == 'f' else 'f'}{self.dtype.itemsize}")
        return _Number(self.code, self.code.bits_as(self.register, other))


def _do(op: str, *operands: Any) -> Any:
    code = next(a.code for a in operands if isinstance(a, _Number))
    return _Number(code, code.apply(op, *(getattr(a, "register", a) for a in operands)))


_where, _sqrt, _with_sign, _fma = (
    functools.partial(_do, op) for op in ("where", "sqrt", "copysign", "fma")
)


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Horner's rule in x², which halves the chain of dependent steps."""
    square = x * x
    even, odd = (
        functools.reduce(lambda total, c: total * square + c, coefficients[i::2][::-1])
        for i in (0, 1)
    )
    return odd * x + even


def _parts(number: Fraction, bits: int, count: int) -> list[float]:
    """Terms that add up to it. All but the last are so short that their multiples are exact."""
    if count == 1:
        return [float(number)]
    scale = Fraction(2) ** (bits - math.frexp(number)[1])
    head = math.floor(number * scale) / scale
    return [float(head), *_parts(number - head, bits, count - 1)]


def _reduced(x: Any, period: Fraction, count: int) -> tuple[Any, Any]:
    """r and the integer k with x = r + k period."""
    magic = 1.5 * 2.0 ** np.finfo(x.dtype).nmant  # adding it rounds to a whole number
    shifted = x * float(1 / period) + magic
    multiple = shifted - magic
    for part in _parts(period, 15 if x.is_single else 33, count):
        x = x - multiple * part
    return x, shifted.reinterpreted() - _bits_of(magic, x.dtype)


def _bits_of(number: float, dtype: np.dtype) -> int:
    return int(dtype.type(number).view(f"i{dtype.itemsize}"))


def _exponential(x: Any) -> tuple[Any, Any, Any]:
    """q, s and t with exp(x) = (1 + q) s t. Two powers of 2 reach where one would overflow."""
    limit, info = 110 if x.is_single else 750, np.finfo(x.dtype)
    r, k = _reduced(_where(x > limit, limit, _where(x < -limit, -limit, x)), _LOG_2, 2)
    series = _polynomial(r, [1 / math.factorial(j) for j in range(2, 8 if x.is_single else 14)])
    s, t = (((n + (info.maxexp - 1)) << info.nmant).reinterpreted() for n in (k >> 1, k - (k >> 1)))
    return r * r * series + r, s, t


def _exp(x: Any, factor: float = 1) -> Any:
    q, s, t = _exponential(x)
    return (q * s + s) * (t if factor == 1 else t * factor)


def _expm1(x: Any) -> Any:
    q, s, t = _exponential(x)
    return _where(x > 40, _exp(x), q * (s * t) + (s * t - 1))


def _mantissa(x: Any) -> tuple[Any, Any]:
    """e and f with x = 2ᵉ (1 + f), and 1 + f within a factor √2 of 1."""
    info, small = np.finfo(x.dtype), x < float(np.finfo(x.dtype).tiny)
    bits = _where(small, x * 2.0**54, x).reinterpreted()
    exponent = (bits - _bits_of(0.5**0.5, x.dtype)) >> info.nmant
    f = (bits - (exponent << info.nmant)).reinterpreted() - 1
    e = exponent.astype(np.int32).astype(x.dtype)
    return _where(small, e - 54, e), f


def _log(x: Any) -> Any:
    """With s = f / (2 + f), log(1 + f) is 2 artanh(s)."""
    e, f = _mantissa(x)
    s, (high, low) = f / (2 + f), _parts(_LOG_2, 15, 2)
    series = s * s * _polynomial(s * s, [2 / (2 * j + 3) for j in range(4 if x.is_single else 10)])
    y = _where(x < math.inf, e * high + (f - (s * (f - series) - e * low)), x)
    return _where(x < 0, math.nan, _where(x == 0, -math.inf, y))


def _log1p(x: Any) -> Any:
    """What 1 + x rounds away is added back."""
    u = 1 + x
    return _log(u) + _where(abs(x) < 1, (x - (u - 1)) / u, 0)


def _sine(x: Any, quarters: int) -> Any:
    """sin(x + quarters π / 2). Single precision has too few digits to reduce the angle in."""
    angle, code = x.astype(_DOUBLE), x.code
    reduced = [code.variable(a.register) for a in _reduced(angle, _HALF_PI, 3)]
    with code.if_any((huge := abs(angle) > _LARGEST_REDUCED_ANGLE).register):
        for variable, exact in zip(reduced, reduced_huge(code, angle.register)):
            code.set(variable, code.apply("where", huge.register, exact, code.get(variable)))
    r, k = (_Number(code, code.get(variable)) for variable in reduced)
    r, k, terms = r.astype(x.dtype), k + quarters, range(1, 6 if x.is_single else 9)
    cos, sin = (
        r * r * _polynomial(r * r, [(-1) ** j / math.factorial(2 * j + odd) for j in terms])
        for odd in (0, 1)
    )
    y = _where((k & 1) == 0, r + r * sin, 1 + cos)
    return _where((k & 2) == 0, y, 0 - y)


def _power(x: Any, y: Any) -> Any:
    """exp(y log |x|), with the logarithm in twice the precision, and C's rules for signs."""
    base, exponent = abs(x).astype(_DOUBLE), y.astype(_DOUBLE)
    size = _exp(exponent * (rough := _log(base)))
    if not x.is_single:
        high, low = _long_log(base)
        product = _fma(exponent, high, 0)
        rest = _fma(exponent, low, _fma(exponent, high, 0 - product))
        q, s, t = _exponential(product)
        size = _where(abs(exponent * rough) < 750, _fma(_fma(rest, 1 + q, q), s, s) * t, size)
    size = _where((base == 1) & (y == y) | (x == 1) | (y == 0), 1, size.astype(x.dtype))
    is_whole = _do("floor", y) == y
    signed = _where(_do("floor", 0.5 * y) == 0.5 * y, size, _with_sign(size, x))
    return _where(is_whole, signed, _where((x < 0) & (x > -math.inf), math.nan, size))


def _long_log(x: Any) -> tuple[Any, Any]:
    """Two numbers whose sum is log(x) to about 2⁻⁶⁴, for a finite x above 0."""
    e, f = _mantissa(x)
    s, (high, low) = f / (2 + f), _parts(_LOG_2, 33, 2)
    s_error = _fma(0 - s, f, _fma(s, -2, f)) / (2 + f)
    square = _fma(s, s, 0)
    cube = _fma(square, s, 0)
    third = cube / 1.5
    cube_error = _fma(_fma(s, s, 0 - square), s, _fma(square, s, 0 - cube))
    rest = cube * square * _polynomial(square, [2 / (2 * j + 5) for j in range(11)])
    rest = rest + (_fma(third, -1.5, cube) + cube_error) / 1.5 + 2 * s_error / (1 - square)
    total, error = e * high, 0
    for addend in (2 * s, third, _fma(e, low, rest)):  # by Knuth's exact sum
        following = total + addend
        taken = following - total
        total, error = following, error + ((total - (following - taken)) + (addend - taken))
    return total, error


def _ratio(a: Any, b: Any) -> tuple[Any, Any]:
    """The lesser of two sizes over the greater, and the greater."""
    most = _do("maximum", a, b)
    return _where(most == 0, 0, _where(a == b, 1, _do("minimum", a, b) / most)), most


def _arctan2(y: Any, x: Any) -> Any:
    t = _ratio(abs(x), abs(y))[0]
    far = t > math.tan(math.pi / 8)
    t = _where(far, (t - 1) / (t + 1), t)
    terms = [(-1) ** j / (2 * j + 1) for j in range(1, 10 if x.is_single else 21)]
    angle = t + t * (t * t) * _polynomial(t * t, terms)
    angle = _where(far, angle + math.pi / 4, angle)
    angle = _where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return _with_sign(_where(x.reinterpreted() < 0, math.pi - angle, angle), y)


def _hypot(a: Any, b: Any) -> Any:
    ratio, most = _ratio(abs(a), abs(b))
    return _where(
        (abs(a) == math.inf) | (abs(b) == math.inf), math.inf, most * _sqrt(1 + ratio * ratio)
    )


def _sinh(x: Any) -> Any:
    t = _expm1(abs(x))
    return _with_sign(_where(abs(x) > 40, _exp(abs(x), 0.5), 0.5 * (t + t / (t + 1))), x)


def _tanh(x: Any) -> Any:
    t = _expm1(2 * _do("minimum", abs(x), 20))
    return _with_sign(t / (t + 2), x)


def _inverse_hyperbolic(size: Any, excess: Any) -> Any:
    """log(1 + excess), which for a huge size is log(2 size)."""
    huge = size > 1e9
    y = _log1p(_where(huge, size, excess))
    return _where(huge, y + (float(_LOG_2) - 1 / size), y)


def _arcsinh(x: Any) -> Any:
    return _with_sign(_inverse_hyperbolic(abs(x), abs(x) + x * x / (1 + _sqrt(1 + x * x))), x)


def _cosine_of(sine: Any) -> Any:
    return _sqrt((1 - sine) * (1 + sine))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "logaddexp": lambda a, b: (
        _do("maximum", a, b) + _log1p(_exp(0 - _where(a == b, 0, abs(a - b))))
    ),
    "power": _power,
    "hypot": _hypot,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "tan": lambda x: _sine(x, 0) / _sine(x, 1),
    "arcsin": lambda x: _arctan2(x, _cosine_of(x)),
    "arccos": lambda x: _arctan2(_cosine_of(x), x),
    "arctan": lambda x: _arctan2(x, _Number(x.code, constant(1, x.dtype))),
    "arctan2": _arctan2,
    "sinh": _sinh,
    "cosh": lambda x: (half := _exp(abs(x), 0.5)) + 0.25 / half,
    "tanh": _tanh,
    "arcsinh": _arcsinh,
    "arccosh": lambda x: _inverse_hyperbolic(x, x - 1 + _sqrt(x - 1) * _sqrt(x + 1)),
    "arctanh": lambda x: _with_sign(0.5 * _log1p(2 * abs(x) / (1 - abs(x))), x),
}


def evaluate(code: Function, name: str, operands: Sequence[Register], inline: bool) -> Register:
    """Outside of hot loops it is a call of one shared copy, which compiles sooner."""
    width = max(a.width for a in operands)
    operands = [code.splat(a, width) for a in operands]
    if inline:
        return FUNCTIONS[name](*(_Number(code, a) for a in operands)).register
    like = operands[0]
    function = f"fastcc {like.type} @{name}.{like.dtype}.{width}"
    if function not in code.module:
        own, parameters = (
            Function(code.module),
            [like._replace(name=f"%a{i}") for i in range(len(operands))],
        )
        own.intrinsics = code.intrinsics
        result = evaluate(own, name, parameters, True)
        code.module[function] = own.text(
            f"internal {function}({', '.join(map(str, parameters))})", str(result)
        )
    return like._replace(name=code.let(f"call {function}({', '.join(map(str, operands))})"))
