"""Tensors made from an op's arguments."""

import math

import numpy as np
from numpy.typing import DTypeLike

from glowpy import ops
from glowpy.graph import Constant, Dim, Value, dims, require
from glowpy.graph.types import FLOAT16, FLOAT32, FLOATS, INT32, INT64
from glowpy.loaders.caffe2.call import Call
from glowpy.loaders.caffe2.converters.registry import converter
from glowpy.ops.arrays import random


def given_tensor(op: Call, dtype: DTypeLike) -> Value:
    values, shape = op.field("values"), op.ints("shape", ())
    if dtype == np.uint8:
        flat = np.frombuffer(values.s or b"".join(values.strings), np.uint8)
    else:
        is_float = np.dtype(dtype) in FLOATS
        flat = np.array(values.floats, FLOAT32) if is_float else np.array(values.ints, INT64)
    fits = flat.size == math.prod(shape) and min(shape, default=0) >= 0
    require(fits, f"its {flat.size} values do not fill the shape {shape}")
    with np.errstate(over="ignore"):
        return Constant(flat.astype(dtype, copy=False).reshape(shape))


def _given(operator: str, dtype: DTypeLike) -> None:
    converter(operator)(lambda op: given_tensor(op, op.dtype("dtype") if "dtype" in op else dtype))


_given("GivenTensorFill", FLOAT32)
_given("GivenTensorFp16Fill", FLOAT16)
_given("GivenTensorIntFill", INT32)
_given("GivenTensorInt64Fill", INT64)
_given("GivenTensorByteStringToUInt8Fill", np.uint8)


@converter("ConstantFill")
def constant_fill(op: Call, like: Value | None = None, value: Value | None = None) -> Value:
    if value is None:
        dtype = op.dtype("dtype") if "dtype" in op else INT64 if op.has("value", "i") else FLOAT32
        value = Constant(np.array(op.number("value", 0)).astype(dtype))
    return ops.full(_shape(op, like), value.reshape(()))


# A compiled model has no state of its own, so every run draws the same numbers.


@converter("UniformFill")
def uniform_fill(
    op: Call, like: Value | None = None, low: Value | None = None, high: Value | None = None
) -> Value:
    start = op.number("min", 0) if low is None else low.reshape(())
    end = op.number("max", 1) if high is None else high.reshape(())
    return random.uniform(op.outputs[0], _shape(op, like), FLOAT32) * (end - start) + start


@converter("GaussianFill")
def gaussian_fill(op: Call, like: Value | None = None) -> Value:
    standard = random.normal(op.outputs[0], _shape(op, like), FLOAT32)
    return standard * op.number("std", 1) + op.number("mean", 0)


def _shape(op: Call, like: Value | None) -> list[Dim]:
    shape: list[Dim]
    if like is None:
        shape = [*op.ints("shape", ())]
    else:
        leading = op.sizes("shape", like) if op.flag("input_as_shape") else like.shape
        shape = [*leading, *op.ints("extra_shape", ())]
    require(all(dims.upper_bound(size) >= 0 for size in shape), f"{shape} is not a shape")
    return shape
