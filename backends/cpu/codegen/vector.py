"""Vectors in registers, with NumPy's operators."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from glowpy.backends.cpu.codegen.emitter import I1, I32, Emitter, Span
from glowpy.backends.cpu.codegen.index import Flag, Index, raw
from glowpy.graph import DType
from glowpy.graph.types import BOOL, FLOAT32, FLOAT64, INT32, INT64


@cache
def scalar_type(dtype: DType) -> ir.Type:
    known = {BOOL: I1, FLOAT32: ir.FloatType(), FLOAT64: ir.DoubleType()}
    return known[dtype] if dtype in known else ir.IntType(8 * dtype.itemsize)


@cache
def vector_type(element: ir.Type, lanes: int) -> ir.VectorType:
    """One object for each, which then prints itself only once."""
    return ir.VectorType(element, lanes)


def type_suffix(type: ir.VectorType) -> str:
    """How an intrinsic's name spells a vector type."""
    return f"v{type.count}{type.element.intrinsic_name}"


@lru_cache(maxsize=4096)
def _constant(data: bytes, dtype: DType, lanes: int) -> ir.Value:
    numbers, element = np.frombuffer(data, dtype).tolist(), scalar_type(dtype)
    if len(numbers) > 1:
        return ir.Constant(vector_type(element, lanes), numbers)
    # llvmlite would spell out every lane, which is slow to print and to parse.
    value = ir.FormattedConstant(element, f"splat ({element(numbers[0])})")
    value.type = vector_type(element, lanes)
    return value


class Vector:
    """Lanes of bool, an integer type, float32 or float64. Python numbers are splatted to match.

    Arithmetic is the machine's: integers wrap, and a zero divisor or a wide shift is undefined.
    """

    def __init__(self, emitter: Emitter, value: ir.Value, dtype: DType) -> None:
        self.emitter, self.value, self.dtype = emitter, value, dtype

    @staticmethod
    def constant(emitter: Emitter, number: Any, dtype: DTypeLike, lanes: int) -> Vector:
        """`number` in every lane, or a sequence of one number per lane."""
        numbers = np.array(number, dtype)
        return Vector(emitter, _constant(numbers.tobytes(), numbers.dtype, lanes), numbers.dtype)

    @staticmethod
    def splat(emitter: Emitter, scalar: ir.Value, dtype: DType, lanes: int) -> Vector:
        return Vector(
            emitter, emitter.builder.splat(scalar, vector_type(scalar.type, lanes)), dtype
        )

    @staticmethod
    def of_index(emitter: Emitter, index: Index, lanes: int = 1) -> Vector:
        return Vector.splat(emitter, raw(index), INT64, lanes)

    @staticmethod
    def mask(emitter: Emitter, span: Span) -> Vector:
        """True in the lanes that exist."""
        if isinstance(span.count, int):
            return Vector.constant(emitter, np.arange(span.lanes) < span.count, BOOL, span.lanes)
        count = Vector.splat(emitter, raw(span.count, I32), INT32, span.lanes)
        return Vector.constant(emitter, range(span.lanes), INT32, span.lanes) < count

    @staticmethod
    def joined(parts: Sequence[Vector]) -> Vector:
        """One after another. They have equally many lanes."""
        lanes, level = sum(part.lanes for part in parts), list(parts)
        while len(level) > 1:
            pairs = zip(level[::2], [*level[1::2], level[-1]], strict=False)
            level = [a.shuffle(list(range(2 * a.lanes)), b) for a, b in pairs]
        return level[0].resized(lanes)

    @property
    def lanes(self) -> int:
        return int(self.value.type.count)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def like(self, other: Lanes) -> Vector:
        """`other`, or if it is a number, a constant of this type."""
        if isinstance(other, Vector):
            assert other.dtype == self.dtype, f"{other.dtype} is not {self.dtype}"
            return other
        return Vector.constant(self.emitter, other, self.dtype, self.lanes)

    def intrinsic(self, name: str, *others: Lanes) -> Vector:
        """Call `llvm.NAME` on this vector and others of its type."""
        operands = [self.value, *(self.like(other).value for other in others)]
        full_name = f"llvm.{name}.{type_suffix(self.value.type)}"
        return self._new(self.emitter.call(full_name, self.value.type, *operands))

    def called(self, name: str, *operands: Vector | ir.Value) -> Vector:
        """What the target's own `llvm.NAME` gives, which is of this vector's type."""
        values = (x.value if isinstance(x, Vector) else x for x in operands)
        return self._new(self.emitter.call(f"llvm.{name}", self.value.type, *values))

    def fma(self, factor: Lanes, addend: Lanes) -> Vector:
        """self * factor + addend, rounded once where the target has the instruction."""
        if self.is_float and self.emitter.target.has_fma(self.dtype):
            return self.intrinsic("fma", factor, addend)
        return self * factor + addend

    def select(self, a: Lanes, b: Lanes) -> Vector:
        """`a` where this bool vector is true and `b` elsewhere. One of them is a vector."""
        model = a if isinstance(a, Vector) else b
        assert isinstance(model, Vector)
        choices = model.like(a).value, model.like(b).value
        return model._new(self.emitter.builder.select(self.value, *choices))

    def any(self) -> Flag:
        # For WebAssembly, LLVM puts the bits of two registers together wrongly.
        mask = functools.reduce(operator.or_, self.parts(self.emitter.target.vector_bytes)).value
        name = f"llvm.vector.reduce.or.{type_suffix(mask.type)}"
        return Flag(self.emitter.builder, self.emitter.call(name, I1, mask))

    def shuffle(self, lanes: list[int], other: Vector | None = None) -> Vector:
        """These lanes, of this vector and then the other."""
        order = ir.Constant(vector_type(I32, len(lanes)), lanes if any(lanes) else None)
        second = (other or self).value
        return self._new(self.emitter.builder.shuffle_vector(self.value, second, order))

    def resized(self, lanes: int) -> Vector:
        """The first so many lanes, over and over if there are fewer."""
        if lanes == self.lanes:
            return self
        if self.lanes == 1:
            return Vector.splat(self.emitter, self.lane(0), self.dtype, lanes)
        return self.shuffle([lane % self.lanes for lane in range(lanes)])

    def parts(self, lanes: int) -> list[Vector]:
        """Cut into vectors of so many lanes."""
        if lanes >= self.lanes:
            return [self]
        return [self.shuffle([*range(at, at + lanes)]) for at in range(0, self.lanes, lanes)]

    def true_lanes(self) -> Iterator[Index]:
        """`for lane in mask.true_lanes():` is a loop. It has at most `Target.mask_lanes`."""
        e = self.emitter
        if self.lanes == 1:
            yield from (0 for _ in e.when(self.any()))
            return
        bits = e.builder.zext(e.builder.bitcast(self.value, ir.IntType(self.lanes)), I32)
        rest = Accumulator(Vector.splat(e, bits, INT32, 1))
        for _ in e.repeat_while(lambda: (~rest.value.equals(0)).any()):
            yield e.integer(e.call("llvm.cttz.i32", I32, rest.value.lane(0), I1(True)))
            rest.value &= rest.value - 1

    def lane(self, position: int) -> ir.Value:
        return self.emitter.builder.extract_element(self.value, I32(position))

    def view(self, dtype: DTypeLike) -> Vector:
        """The same bits, as another type of the same size."""
        type = vector_type(scalar_type(np.dtype(dtype)), self.lanes)
        return self._new(self.emitter.builder.bitcast(self.value, type), np.dtype(dtype))

    def recut(self, dtype: DType) -> Vector:
        """The same bits, as lanes of another width."""
        type = vector_type(scalar_type(dtype), self.lanes * self.dtype.itemsize // dtype.itemsize)
        return self._new(self.emitter.builder.bitcast(self.value, type), dtype)

    def astype(self, dtype: DTypeLike) -> Vector:
        """C's conversion. A float that the integer type cannot hold gives an undefined result."""
        old, new = self.dtype, np.dtype(dtype)
        if new == BOOL:
            return self if old == BOOL else ~self.equals(0)
        if self.is_float:
            resize = "fpext" if new.itemsize > old.itemsize else "fptrunc"
            instruction = {"f": resize, "i": "fptosi", "u": "fptoui"}[new.kind]
        elif new.kind == "f":
            instruction = "sitofp" if old.kind == "i" else "uitofp"
        elif new.itemsize < old.itemsize:
            instruction = "trunc"
        else:
            instruction = "sext" if old.kind == "i" else "zext"
        type = vector_type(scalar_type(new), self.lanes)
        converted = getattr(self.emitter.builder, instruction)(self._fenced().value, type)
        return self._new(converted, new)._fenced()

    def equals(self, other: Lanes) -> Vector:
        return self._compare("==", other)

    def isnan(self) -> Vector:
        return ~self.equals(self)

    def _new(self, value: ir.Value, dtype: DType | None = None) -> Vector:
        return Vector(self.emitter, value, self.dtype if dtype is None else dtype)

    def _fenced(self) -> Vector:
        """Hidden from two of LLVM's rewrites for MVE.

        It swaps a splat to the right of a comparison, though MVE's "less" is true of NaN. And it
        joins a conversion with a power of two, in an instruction that it may then fail to encode.
        """
        return self.intrinsic("arithmetic.fence") if self._is_mve_float else self

    @property
    def _is_mve_float(self) -> bool:
        return self.is_float and "mve.fp" in self.emitter.target.features

    def _apply(self, other: Lanes, floating: str, signed: str = "", unsigned: str = "") -> Vector:
        by_kind = {"f": floating, "i": signed or floating}
        instruction = by_kind.get(self.dtype.kind, unsigned or signed or floating)
        emit = getattr(self.emitter.builder, instruction)
        return self._new(emit(self.value, self.like(other).value))

    def _compare(self, relation: str, other: Lanes) -> Vector:
        by_kind = {"f": "fcmp_ordered", "i": "icmp_signed"}
        compare = getattr(self.emitter.builder, by_kind.get(self.dtype.kind, "icmp_unsigned"))
        right = self.like(other)
        if self._is_mve_float and isinstance(other, Vector) and "=" in relation:
            # LLVM must not see x == x, which it would turn into a comparison with a splat.
            right = -(-right)._fenced()
        return self._new(compare(relation, self._fenced().value, right._fenced().value), BOOL)

    def __add__(self, other: Lanes) -> Vector:
        return self._apply(other, "fadd", "add")

    def __sub__(self, other: Lanes) -> Vector:
        return self._apply(other, "fsub", "sub")

    def __mul__(self, other: Lanes) -> Vector:
        return self._apply(other, "fmul", "mul")

    def __truediv__(self, other: Lanes) -> Vector:
        return self._apply(other, "fdiv", "sdiv", "udiv")

    def __and__(self, other: Lanes) -> Vector:
        return self._apply(other, "and_")

    def __or__(self, other: Lanes) -> Vector:
        return self._apply(other, "or_")

    def __xor__(self, other: Lanes) -> Vector:
        return self._apply(other, "xor")

    def __lshift__(self, other: Lanes) -> Vector:
        return self._apply(other, "shl")

    def __rshift__(self, other: Lanes) -> Vector:
        return self._apply(other, "", "ashr", "lshr")

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Vector:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Vector:
        return self.like(other) / self

    def __neg__(self) -> Vector:
        return self._new(self.emitter.builder.fneg(self.value)) if self.is_float else 0 - self

    def __abs__(self) -> Vector:
        return self.intrinsic("fabs") if self.is_float else (self < 0).select(-self, self)

    def __invert__(self) -> Vector:
        return self ^ self.like((~np.zeros((), self.dtype)).item())

    def __lt__(self, other: Lanes) -> Vector:
        return self._compare("<", other)

    def __le__(self, other: Lanes) -> Vector:
        return self._compare("<=", other)

    def __gt__(self, other: Lanes) -> Vector:
        return self._compare(">", other)

    def __ge__(self, other: Lanes) -> Vector:
        return self._compare(">=", other)


Lanes: TypeAlias = Vector | float


class Accumulator:
    """A vector that loops update. LLVM keeps it in a register."""

    def __init__(self, initial: Vector) -> None:
        self._initial, self._memory = initial, initial.emitter.stack(initial.value.type)
        self.value = initial

    @property
    def value(self) -> Vector:
        emitter, type = self._initial.emitter, self._initial.value.type
        return Vector(emitter, emitter.read(type, self._memory), self._initial.dtype)

    @value.setter
    def value(self, vector: Vector) -> None:
        vector.emitter.write(vector.value, self._memory)
