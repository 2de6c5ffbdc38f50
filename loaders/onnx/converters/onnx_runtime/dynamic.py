"""Integer products whose left operand is quantised as the model runs."""

from glowpy.graph import Shape, Value
from glowpy.graph.types import FLOAT32
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.activations import Activation
from glowpy.loaders.onnx.converters.onnx_runtime.declaring import (
    FLOAT,
    FLOATS,
    INT,
    STRINGS,
    contributed,
)
from glowpy.loaders.onnx.converters.quantization import dynamic_quantize, matmul_integer, simple
from glowpy.loaders.onnx.converters.recurrent import lstm
from glowpy.ops.arrays.shaping import expect


@contributed("MatMulIntegerToFloat", "A B a_scale b_scale a_zero_point? b_zero_point? bias?")
def scaled_product(
    node: Call,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    total = matmul_integer(node, a, b, a_zero, b_zero).astype(FLOAT32)
    y = total * (simple(a_scale).astype(FLOAT32) * simple(b_scale).astype(FLOAT32))
    return (y if bias is None else y + bias.astype(FLOAT32)).astype(a_scale.dtype)


@contributed("DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias?")
def dynamic_product(
    node: Call,
    a: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    codes, scale, zero = dynamic_quantize(node, a)
    return scaled_product(node, codes, b, scale, b_scale, zero, b_zero, bias)


@contributed(
    "DynamicQuantizeLSTM",
    "X W R B? sequence_lens? initial_h? initial_c? P? W_scale W_zero_point R_scale R_zero_point"
    "-> Y Y_h Y_c",
    activations=STRINGS,
    activation_alpha=FLOATS,
    activation_beta=FLOATS,
    clip=FLOAT,
    direction="forward",
    hidden_size=INT,
    input_forget=0,
)
def dynamic_lstm(node: Call) -> list[Value | None]:
    return lstm(node, weights=_integer_weights)


def _integer_weights(node: Call, name: str, way: int, shape: Shape) -> tuple[Value, Activation]:
    matrix = expect(node.tensor(name)[way], shape)
    scale, zero = (node.tensor(f"{name}_{part}")[way] for part in ("scale", "zero_point"))
    return matrix, lambda rows: dynamic_product(node, rows, matrix, scale, zero)
