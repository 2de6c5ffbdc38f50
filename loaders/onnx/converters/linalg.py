"""Matrix products."""

from glowpy import ops
from glowpy.graph import Value, require
from glowpy.graph.types import FLOAT64, FLOATS
from glowpy.loader.broadcasting import stretched, stretched_to
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter


@converter("MatMul")
def matmul(node: Call, a: Value, b: Value) -> Value:
    return ops.matmul(*stretched(a, b, spare=2))


@converter("Gemm")
def gemm(node: Call, a: Value, b: Value, c: Value | None = None) -> Value:
    require(b.rank == 2 and (a.rank == 2 or node.opset >= 29), "its operands must be matrices")
    if node["transA"] and a.rank > 1:
        a = ops.moveaxis(a, -1, -2)
    product = a @ (b.transpose() if node["transB"] else b)
    result = scaled(product, node["alpha"])
    if c is not None and node["beta"] != 0:
        result = result + stretched_to(scaled(c, node["beta"]), product.shape)
    return result


def scaled(x: Value, factor: float) -> Value:
    if x.dtype in FLOATS or factor % 1 == 0:
        return x if factor == 1 else x * factor
    return (x.astype(FLOAT64) * factor).astype(x.dtype)


@converter("Einsum")
def einsum(node: Call, *operands: Value) -> Value:
    return ops.Einsum(node["equation"])(*operands)


@converter("Det")
def determinant(node: Call, x: Value) -> Value:
    return ops.Determinant()(x)
