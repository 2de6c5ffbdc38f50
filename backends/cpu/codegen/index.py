"""Index arithmetic. What is known at compile time stays a Python int, and costs no code.

As in C, an index is as wide as a pointer, and an operation is as wide as its widest operand. So a
32-bit target works in 64 bits only with an int64 from memory, or with a huge constant.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any, TypeAlias

from llvmlite import ir

from glowpy.backends.cpu.codegen.printing import PrintingBuilder

I64 = ir.IntType(64)

HUGE = 2**30
"""Two numbers below this have a sum that 32 bits hold."""


class Builder(PrintingBuilder):
    def __init__(self, block: ir.Block, index_type: ir.IntType) -> None:
        super().__init__(block)
        self.index_type = index_type

    def common_type(self, *indices: Index) -> ir.IntType:
        is_wide = self.index_type is I64 or any(
            i.value.type == I64 if isinstance(i, Int) else abs(i) >= HUGE for i in indices
        )
        return I64 if is_wide else self.index_type

    def operands(self, *indices: Index) -> list[ir.Value]:
        """LLVM values of one type."""
        type = self.common_type(*indices)
        return [raw(index, type) for index in indices]


class Flag:
    """A truth value that is known only at run time."""

    def __init__(self, builder: Builder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def __and__(self, other: Truth) -> Truth:
        if isinstance(other, bool):
            return other and self
        return Flag(self.builder, self.builder.and_(self.value, other.value))

    def __or__(self, other: Truth) -> Truth:
        if isinstance(other, bool):
            return other or self
        return Flag(self.builder, self.builder.or_(self.value, other.value))

    __rand__ = __and__
    __ror__ = __or__

    def __bool__(self) -> bool:
        raise TypeError("a Flag is known only at run time: use Emitter.when")


class Int:
    """An index that is known only at run time. `//` and `%` take no negative operands."""

    def __init__(self, builder: Builder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def _apply(self, instruction: str, left: Index, right: Index) -> Int:
        emit = getattr(self.builder, instruction)
        return Int(self.builder, emit(*self.builder.operands(left, right)))

    def _compare(self, relation: str, other: Index) -> Flag:
        builder = self.builder
        return Flag(builder, builder.icmp_signed(relation, *builder.operands(self, other)))

    def __add__(self, other: Index) -> Int:
        return self if other == 0 else self._apply("add", self, other)

    def __sub__(self, other: Index) -> Int:
        return self if other == 0 else self._apply("sub", self, other)

    def __rsub__(self, other: int) -> Int:
        return self._apply("sub", other, self)

    def __neg__(self) -> Int:
        return 0 - self

    def __mul__(self, other: Index) -> Index:
        return 0 if other == 0 else self if other == 1 else self._apply("mul", self, other)

    def __floordiv__(self, other: Index) -> Int:
        return self if other == 1 else self._apply("udiv", self, other)

    def __rfloordiv__(self, other: int) -> Index:
        return 0 if other == 0 else self._apply("udiv", other, self)

    def __mod__(self, other: Index) -> Index:
        return 0 if other == 1 else self._apply("urem", self, other)

    def __rmod__(self, other: int) -> Index:
        return 0 if other == 0 else self._apply("urem", other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __lt__(self, other: Index) -> Flag:
        return self._compare("<", other)

    def __le__(self, other: Index) -> Flag:
        return self._compare("<=", other)

    def __gt__(self, other: Index) -> Flag:
        return self._compare(">", other)

    def __ge__(self, other: Index) -> Flag:
        return self._compare(">=", other)

    def __bool__(self) -> bool:
        raise TypeError("an Int is known only at run time")


Index: TypeAlias = int | Int
Truth: TypeAlias = bool | Flag


def raw(value: Index | Truth, type: ir.IntType = I64) -> ir.Value:
    """The LLVM value. An index is converted to `type`."""
    if isinstance(value, Flag):
        return value.value
    if isinstance(value, Int):
        if value.value.type is type:
            return value.value
        is_cut = value.value.type.width > type.width
        return (value.builder.trunc if is_cut else value.builder.sext)(value.value, type)
    return ir.IntType(1)(value) if isinstance(value, bool) else _constant(type.width, value)


@lru_cache(maxsize=4096)
def _constant(bits: int, value: int) -> ir.Value:
    return ir.IntType(bits)(value)


def _builder_of(*values: Any) -> Builder | None:
    return next((value.builder for value in values if isinstance(value, Int | Flag)), None)


def equals(a: Index, b: Index) -> Truth:
    if builder := _builder_of(a, b):
        return Flag(builder, builder.icmp_signed("==", *builder.operands(a, b)))
    return a == b


def is_within(index: Index, extent: Index) -> Truth:
    """0 <= index < extent, in one comparison."""
    if builder := _builder_of(index, extent):
        return Flag(builder, builder.icmp_unsigned("<", *builder.operands(index, extent)))
    return (index >= 0) & (index < extent)


def negated(truth: Truth) -> Truth:
    if isinstance(truth, bool):
        return not truth
    return Flag(truth.builder, truth.builder.not_(truth.value))


def all_of(truths: Sequence[Truth]) -> Truth:
    return reduce(lambda a, b: a & b, truths) if truths else True


def choose(condition: Truth, a: Index, b: Index) -> Index:
    if isinstance(condition, bool):
        return a if condition else b
    builder = condition.builder
    return Int(builder, builder.select(condition.value, *builder.operands(a, b)))


def least(a: Index, b: Index) -> Index:
    return choose(a < b, a, b)


def greatest(a: Index, b: Index) -> Index:
    return choose(a > b, a, b)


def ceil_divide(a: Index, b: int) -> Index:
    return (a + (b - 1)) // b


def floor_divide(a: Index, b: Index) -> Index:
    """`dims.floordiv`: for operands of either sign, and zero if `b` is."""
    a = choose(b < 0, -a, a)
    divisor = greatest(greatest(b, -b), 1)
    return choose(equals(b, 0), 0, choose(a < 0, -1 - (-1 - a) // divisor, a // divisor))


def unravel(flat: Index, shape: Sequence[Index]) -> list[Index]:
    """The coordinates of the `flat`-th element, in row-major order."""
    coordinates: list[Index] = []
    for size in reversed(shape[1:]):
        coordinates.append(flat % size)
        flat = flat // size
    if shape:
        coordinates.append(0 if shape[0] == 1 else flat)
    return coordinates[::-1]


def ravel(coordinates: Sequence[Index], shape: Sequence[Index]) -> Index:
    flat: Index = 0
    for at, size in zip(coordinates, shape, strict=True):
        flat = flat * size + at
    return flat


def remaining(extent: Index, start: Index, size: Index) -> Index:
    """How much of the piece of `size` from `start`, a multiple of that, lies within `extent`."""
    is_whole = size is extent or (isinstance(size, int) and size and extent % size == 0)
    return size if is_whole else least(extent - start, size)


def dot(coordinates: Sequence[Index], strides: Sequence[Index]) -> Index:
    return sum(c * stride for c, stride in zip(coordinates, strides, strict=True))
