"""The element-wise primitives on vectors, and whole expressions of them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping

import numpy as np
from llvmlite import ir

from glowpy import ops
from glowpy.backends.cpu.codegen import halves, maths
from glowpy.backends.cpu.codegen.emitter import I32, Emitter, Span
from glowpy.backends.cpu.codegen.formats import (
    bits_type,
    from_bits,
    register_type,
    rounded,
    to_bits,
)
from glowpy.backends.cpu.codegen.memory import Pointer
from glowpy.backends.cpu.codegen.vector import Accumulator, Vector
from glowpy.errors import Status
from glowpy.graph import Constant, DType, Op, Placeholder, Value
from glowpy.graph.function import topological_order
from glowpy.graph.types import BFLOAT16, FLOAT64, FLOATS, INT32, INT64, INTEGERS, extremes, widened
from glowpy.ops.arrays.selection import TakeAlong
from glowpy.ops.elementwise import Bitcast, Cast, Map, Where
from glowpy.ops.layers.fixed_point import multiply_high, shift_down
from glowpy.ops.reductions import Reduce
from glowpy.ops.views import Broadcast
from glowpy.passes.constants import compact


def maximum(a: Vector, b: Vector) -> Vector:
    # The inner choice is one instruction on x86, and the outer folds away if `b` is a constant.
    return _unless_nan(b, (b > a).select(b, a))


def minimum(a: Vector, b: Vector) -> Vector:
    return _unless_nan(b, (b < a).select(b, a))


def _unless_nan(b: Vector, extreme: Vector) -> Vector:
    if not b.is_float:
        return extreme
    if b.emitter.target.has_masks:  # LLVM would merge the two choices, in slower instructions.
        extreme = extreme.intrinsic("arithmetic.fence")
    return b.isnan().select(b, extreme)


def _divide(a: Vector, b: Vector) -> Vector:
    if a.is_float:
        return a / b
    # Neither a zero, in a lane past the tail, nor the least integer over -1 may reach the divider.
    is_signed = a.dtype.kind == "i"
    divisor = (b.equals(0) | b.equals(-1) if is_signed else b.equals(0)).select(1, b)
    # No CPU divides vectors of integers, but a float64 quotient of 32 bits truncates exactly.
    # LLVM multiplies in place of dividing by a constant.
    has_doubles = a.emitter.target.architecture in ("x86_64", "aarch64")
    if has_doubles and a.dtype.itemsize <= 4 and not isinstance(b.value, ir.Constant):
        quotient = (a.astype(FLOAT64) / divisor.astype(FLOAT64)).astype(a.dtype)
    else:
        quotient = a / divisor
    return b.equals(-1).select(-a, quotient) if is_signed else quotient


def _fmod(a: Vector, b: Vector) -> Vector:
    return maths.fmod(a, b) if a.is_float else a - _divide(a, b) * b


def _shift_fits(count: Vector) -> Vector:
    return count.view(bits_type(count.dtype)) < 8 * count.dtype.itemsize


def _left_shift(a: Vector, count: Vector) -> Vector:
    return _shift_fits(count).select(a << count, 0)


def _right_shift(a: Vector, count: Vector) -> Vector:
    return _shift_fits(count).select(a >> count, a >> (8 * a.dtype.itemsize - 1) >> 1)


def _multiply_high(a: Vector, b: Vector) -> Vector:
    e = a.emitter
    if e.target.is_x86 and a.lanes >= 4:
        # Left to itself, LLVM would widen both halves of each operand, and narrow the products.
        x, y = a.recut(INT64), b.recut(INT64)
        even, odd = ((x << n >> 32) * (y << n >> 32) + 2**31 for n in (32, 0))
        lanes = [lane + a.lanes if lane % 2 else lane + 1 for lane in range(a.lanes)]
        return even.recut(INT32).shuffle(lanes, odd.recut(INT32))
    if "mve" in e.target.features and a.lanes == 4:
        return a.called("arm.mve.vrmulh.v4i32", a, b, I32(0))
    return (a.astype(INT64) * b.astype(INT64) + 2**31 >> 32).astype(INT32)


MAPS: Mapping[Map, Callable[..., Vector]] = {
    ops.negative: operator.neg,
    ops.absolute: abs,
    ops.floor: maths.floor,
    ops.ceil: maths.ceil,
    ops.rint: maths.rint,
    ops.sqrt: maths.sqrt,
    ops.exp: maths.exp,
    ops.expm1: maths.expm1,
    ops.log: maths.log,
    ops.log1p: maths.log1p,
    ops.sin: maths.sin,
    ops.cos: maths.cos,
    ops.arctan: maths.arctan,
    ops.tanh: maths.tanh,
    ops.erf: maths.erf,
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.divide: _divide,
    ops.fmod: _fmod,
    ops.power: maths.power,
    ops.maximum: maximum,
    ops.minimum: minimum,
    ops.equal: Vector.equals,
    ops.less: operator.lt,
    ops.less_equal: operator.le,
    ops.invert: operator.invert,
    ops.bitwise_and: operator.and_,
    ops.bitwise_or: operator.or_,
    ops.bitwise_xor: operator.xor,
    ops.left_shift: _left_shift,
    ops.right_shift: _right_shift,
    shift_down: operator.rshift,
    multiply_high: _multiply_high,
}

_ONE_INSTRUCTION = {ops.add, ops.subtract, ops.multiply, ops.maximum, ops.minimum, ops.negative}
_COSTLY = {
    *(ops.exp, ops.expm1, ops.log, ops.log1p, ops.power, ops.fmod),
    *(ops.sin, ops.cos, ops.arctan, ops.tanh, ops.erf),
}


def is_costly(op: Op) -> bool:
    """Whether it is a long sequence of instructions, each of which waits for the last."""
    return op in _COSTLY


def is_less_its_maximum(x: Value) -> bool:
    """Whether it is what a softmax raises: never above zero, and zero or NaN in each row."""
    if x.op != ops.subtract:
        return False
    elements, peak = x.operands[0], compact(x.operands[1])
    is_maximum = isinstance(peak.op, Reduce) and peak.op.combine == ops.maximum
    return is_maximum and peak.operands[0] is elements


def code_size(op: Op) -> int:
    """Roughly how many instructions one vector of `op` takes."""
    return 0 if isinstance(op, Broadcast) else 1 if op in _ONE_INSTRUCTION else 16


def cast(x: Vector, dtype: DType) -> Vector:
    """`x` as `Cast` defines it, but not yet rounded if `dtype` is a 16-bit float."""
    if dtype == BFLOAT16 and not x.is_float:
        return halves.integer_for_bfloat16(x)
    if not x.is_float or dtype not in INTEGERS:
        is_narrowed_later = x.is_float and dtype in FLOATS and dtype != register_type(dtype)
        return x if is_narrowed_later else x.astype(register_type(dtype))
    if x.lanes == 1 or "v" in x.emitter.target.features:
        return _to_any_integer(x, dtype)
    # Few CPUs but RISC-V convert vectors to 64 bits, and few numbers need them.
    e, whole = x.emitter, Span.whole(x.lanes)
    fits = (x >= 0) & (x < 2.0**31) if dtype == np.uint64 else abs(x) < 2.0**31
    result = Accumulator(fits.select(x, 0).astype(INT32).astype(dtype))
    for _ in e.when((~fits).any()):
        floats, integers = (Pointer.to_stack(e, type, x.lanes) for type in (x.dtype, dtype))
        floats.store(x, whole)
        for lane in e.loop(0, x.lanes):
            (integers + lane).store(_to_any_integer((floats + lane).load(), dtype))
        result.value = integers.load(whole)
    return result.value


def _to_any_integer(x: Vector, dtype: DType) -> Vector:
    wide = dtype if dtype.itemsize == 8 else INT64
    low, high = extremes(wide)
    inside = ((x > low) & (x < high)).select(x, 0).astype(wide)
    return (x >= high).select(high, (x <= low).select(low, inside)).astype(dtype)


class Expression:
    """One span of elements of a fused group's values, each emitted when first asked for.

    `load` gives what comes from memory: operands and lookups. A `known` value may have one lane.
    """

    def __init__(
        self,
        emitter: Emitter,
        span: Span,
        load: Callable[[Value], Vector],
        known: Mapping[Value, Vector],
    ) -> None:
        self._emitter, self._span, self._load = emitter, span, load
        self._vectors = dict(known)

    def __getitem__(self, value: Value) -> Vector:
        if value not in self._vectors and value.node is None:
            self._vectors[value] = self._leaf(value)
        for node in topological_order([value], self._vectors):
            if isinstance(node.op, TakeAlong):
                self._vectors[node.result] = self._load(node.result)
                continue
            operands = [self[operand] for operand in node.operands]
            if node.op == ops.exp and is_less_its_maximum(node.operands[0]):
                result = maths.exp(operands[0], may_be_positive=False)
            else:
                result = self._apply(node.op, operands, node.operands[0].dtype)
            self._vectors[node.result] = rounded(result, node.result.dtype)
        return self._vectors[value].resized(self._span.lanes)

    def _leaf(self, value: Value) -> Vector:
        if isinstance(value, Placeholder):
            return self._load(value)
        assert isinstance(value, Constant)
        dtype = register_type(value.dtype)
        bits = widened(value.array).view(bits_type(dtype)).item()
        splat = Vector.constant(self._emitter, bits, bits_type(dtype), self._span.lanes)
        return from_bits(splat, dtype)

    def _apply(self, op: Op, operands: list[Vector], operand_type: DType) -> Vector:
        match op:
            case Broadcast():
                return operands[0]
            case Where():
                return operands[0].select(*operands[1:])
            case Cast(dtype):
                return cast(operands[0], dtype)
            case Bitcast(dtype):
                return from_bits(to_bits(operands[0], operand_type), dtype)
        assert isinstance(op, Map)
        if op in (ops.divide, ops.fmod) and operand_type in INTEGERS:
            by_zero = operands[1].equals(0) & Vector.mask(self._emitter, self._span)
            self._emitter.fail_when(by_zero.any(), Status.DIVISION_BY_ZERO)
        return MAPS[op](*operands)
