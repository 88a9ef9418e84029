"""Triton source for the product of two tiles on the tensor cores."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .emitter import tl_type

LEAST_INNER_SIDE = 16  # of tl.dot in Triton 3.6

WHOLE_PRODUCTS_FROM = 17
"""From these sides a complex product is one operation, and not four real ones."""

_WARP_GROUP = 4  # from which Hopper multiplies with other instructions


class Dot(NamedTuple):
    """A product of these padded sides. Operands are variables whose padding is zero."""

    let: Callable[[str], str]
    rows: int
    inner: int
    columns: int
    dtype: np.dtype
    """The real one."""
    rough: bool
    """Whether one TF32 product will do for float32, in place of three."""
    warps: int

    @property
    def _zero(self) -> str:
        """ptxas 12.8 drops terms of a warp group's product if it can tell that parts of the left
        operand are 0, as padding is. So there the operands depend on a 0 that it cannot know."""
        return "(members >> 44).to(tl.int32)" if self.warps >= _WARP_GROUP else "0"

    def real(self, left: str, right: str) -> str:
        a, b = self._digits(self._left(left)), self._digits(self._right(right))
        terms, inner = _terms(a, b), self.inner
        while inner < LEAST_INNER_SIDE:  # two terms side by side, or one and zeros
            inner *= 2
            zeros = [f"(tl.zeros_like({code}) + {self._zero})" for code in terms[-1]]
            terms = [
                (
                    self.let(f"tl.join({p}, {r}).permute(0, 2, 1).reshape({self.rows}, {inner})"),
                    self.let(
                        f"tl.join({q}, {s}).permute(2, 0, 1).reshape({inner}, {self.columns})"
                    ),
                )
                for (p, q), (r, s) in zip(terms[::2], [*terms[1::2], zeros])
            ]
        return self._sum(terms)

    def complex(self, left: Sequence[str], right: Sequence[str]) -> list[str]:
        """[p; q] r + [-q; p] s holds both parts of (p + i q)(r + i s).

        Stacked 8 rows at a time, the two parts of an entry stay in one thread, and twice as many
        warps can share the work as with four real products.
        """
        p, q = (self._digits(self._left(code)) for code in left)
        r, s = (self._digits(self._right(code)) for code in right)
        first = _terms([self._stacked(a, b) for a, b in zip(p, q)], r)
        second = _terms([self._stacked(f"-{b}", a) for a, b in zip(p, q)], s)
        both = self._sum([term for pair in zip(first, second) for term in pair])
        pairs = f"{both}.reshape({self.rows // 8}, 2, 8, {self.columns}).permute(0, 2, 3, 1)"
        pairs = self.let(f"{pairs}.reshape({self.rows}, {self.columns}, 2)")
        return [self.let(f"tl.split({pairs})[{i}]") for i in (0, 1)]

    def _stacked(self, top: str, bottom: str) -> str:
        groups = f"tl.join({top}, {bottom}).reshape({self.rows // 8}, 8, {self.inner}, 2)"
        return self.let(f"{groups}.permute(0, 3, 1, 2).reshape({2 * self.rows}, {self.inner})")

    def _left(self, code: str) -> str:
        """A product leaves each thread columns 2t and 2t + 1 of every 8, and takes t and t + 4.

        Reordering the inner axis of both operands to suit saves moving them between threads.
        """
        if self.inner < 8:
            return code
        code = f"{code}.reshape({self.rows}, {self.inner // 8}, 4, 2).permute(0, 1, 3, 2)"
        return self.let(f"{code}.reshape({self.rows}, {self.inner})")

    def _right(self, code: str) -> str:
        if self.inner < 8:
            return code
        code = f"{code}.reshape({self.inner // 8}, 4, 2, {self.columns}).permute(0, 2, 1, 3)"
        return self.let(f"{code}.reshape({self.inner}, {self.columns})")

    def _digits(self, code: str) -> list[str]:
        """A float32 tile as its leading 11 bits, which a tensor core takes whole, and the rest.

        Triton's own "tf32x3" does the same with twice the instructions, to tell inf from NaN.
        """
        if self.dtype.char != "f" or (self.rough and self.warps < _WARP_GROUP):
            return [code]
        bits = f"{code}.to(tl.int32, bitcast=True)"
        if self.rough:  # rounding would turn a GPU's NaN into -0, with no second digit to keep it
            return [self.let(f"({bits} ^ {self._zero}).to(tl.float32, bitcast=True)")]
        bits = f"({bits} + (4096 + {self._zero})) & -8192"
        leading = self.let(f"({bits}).to(tl.float32, bitcast=True)")
        return [leading, self.let(f"{code} - {leading}")]

    def _sum(self, terms: Sequence[tuple[str, str]]) -> str:
        precision, total = "tf32" if self.dtype.char == "f" else "ieee", "None"
        for a, b in terms:
            options = f"input_precision='{precision}', out_dtype={tl_type(self.dtype)}"
            total = self.let(f"tl.dot({a}, {b}, {total}, {options})")
        return total


def _terms(a: Sequence[str], b: Sequence[str]) -> list[tuple[str, str]]:
    """The products of digits that matter, the smallest first."""
    return [*((rest, b[0]) for rest in a[1:]), *((a[0], rest) for rest in b[1:]), (a[0], b[0])]
