"""Products and convolutions with an activation, and the GELUs."""

from collections.abc import Callable, Sequence

from glowpy import ops
from glowpy.errors import UnsupportedError
from glowpy.graph import Value, require
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.activations import ACTIVATIONS
from glowpy.loaders.onnx.converters.linalg import gemm, matmul, scaled
from glowpy.loaders.onnx.converters.onnx_runtime.declaring import (
    CONVOLUTION,
    FLOAT,
    FLOATS,
    STRING,
    contributed,
)
from glowpy.loaders.onnx.converters.windows import conv
from glowpy.ops.arrays.shaping import expect

_PRODUCT = {"alpha": 1.0, "transA": 0, "transB": 0}


def _activated(node: Call, x: Value, parameters: Sequence[float | None]) -> Value:
    name = node.get("activation")
    if not name:
        return x
    if name.lower() not in ACTIVATIONS:
        raise UnsupportedError(f"its activation {name!r} is unsupported")
    build, defaults = ACTIVATIONS[name.lower()]
    given = [*parameters, *[None] * len(defaults)]
    return build(*(d if p is None else p for p, d in zip(given, defaults, strict=False)))(x)


@contributed("FusedConv", "X W B? Z?", **CONVOLUTION, activation=STRING, activation_params=FLOATS)
def fused_conv(
    node: Call, x: Value, filters: Value, bias: Value | None = None, shortcut: Value | None = None
) -> Value:
    y = conv(node, x, filters, bias)
    y = y if shortcut is None else y + expect(shortcut, y.shape)
    return _activated(node, y, node.get("activation_params", ()))


@contributed(
    "FusedGemm",
    "A B C?",
    **_PRODUCT,
    beta=1.0,
    activation=STRING,
    **dict.fromkeys(["activation_alpha", "activation_beta", "activation_gamma"], FLOAT),
)
def fused_gemm(node: Call, a: Value, b: Value, c: Value | None = None) -> Value:
    second = node.get("activation_beta", node.get("activation_gamma"))
    return _activated(node, gemm(node, a, b, c), [node.get("activation_alpha"), second])


@contributed("TransposeMatMul", "A B", **_PRODUCT)
@contributed("FusedMatMul", "A B", **_PRODUCT, transBatchA=0, transBatchB=0)
def fused_matmul(node: Call, a: Value, b: Value) -> Value:
    def arranged(x: Value, side: str) -> Value:
        if node.get(f"transBatch{side}"):
            x = ops.moveaxis(x, 0, -2)
        return ops.moveaxis(x, -1, -2) if node[f"trans{side}"] and x.rank > 1 else x

    return scaled(matmul(node, arranged(a, "A"), arranged(b, "B")), node["alpha"])


def _biased(operator: str, signature: str, activation: Callable[[Value], Value]) -> None:
    @contributed(operator, signature)
    def convert(node: Call, x: Value, bias: Value | None = None) -> Value:
        return activation(x if bias is None else x + expect(bias, x.shape[-1:]))


_biased("Gelu", "X", ops.Gelu())
_biased("BiasGelu", "A B", ops.Gelu())
_biased("FastGelu", "X bias?", ops.Gelu(use_tanh=True))


@contributed("QuickGelu", "X", alpha=1.702)
def quick_gelu(node: Call, x: Value) -> Value:
    return ops.Swish(node["alpha"])(x)


@contributed("ScaledSiLU", "X scale?", alpha=1.0)
def scaled_swish(node: Call, x: Value, scale: Value | None = None) -> Value:
    return ops.Swish()(x * (node["alpha"] if scale is None else scale.reshape(()).astype(x.dtype)))


@contributed("GatedAdd", "X Y gate")
def gated_add(node: Call, x: Value, y: Value, gate: Value) -> Value:
    return x + expect(y, x.shape) * expect(gate, (*x.shape[:-1], 1))


@contributed("CDist", "A B", metric="sqeuclidean")
def distances(node: Call, a: Value, b: Value) -> Value:
    require(a.rank == b.rank == 2, "its operands must be matrices")
    b = expect(b, (b.shape[0], a.shape[1]))
    # As ONNX Runtime has it, though close points then lose digits.
    squares = a @ b.transpose() * -2 + (a * a).sum(1, keepdims=True) + (b * b).sum(1)
    is_squared = node.choice("metric", "sqeuclidean", "euclidean") == "sqeuclidean"
    return squares if is_squared else ops.sqrt(ops.maximum(squares, 0))
