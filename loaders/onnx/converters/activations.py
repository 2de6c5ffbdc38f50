"""Activation functions."""

import math
from collections.abc import Callable
from typing import TypeAlias

from glowpy import ops
from glowpy.graph import Composite, Value, dims
from glowpy.graph.types import FLOAT64, FLOATS
from glowpy.loader.broadcasting import stretched_to
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters.registry import converter
from glowpy.ops.axes import normalize_axis

Activation: TypeAlias = Callable[[Value], Value]

# Those that another operator's attribute may name, with the defaults of their parameters.
ACTIVATIONS: dict[str, tuple[Callable[..., Activation], tuple[float, ...]]] = {
    "affine": (lambda alpha, beta: lambda x: x * alpha + beta, (1.0, 0.0)),
    "clip": (lambda low, high: lambda x: ops.clip(x, low, high), (-math.inf, math.inf)),
    "elu": (ops.Elu, (1.0,)),
    "hardsigmoid": (ops.HardSigmoid, (0.2, 0.5)),
    "hardswish": (ops.HardSwish, ()),
    "leakyrelu": (ops.LeakyRelu, (0.01,)),
    "parametricsoftplus": (lambda a, b: lambda x: ops.Softplus()(x * b) * a, (1.0, 1.0)),
    "relu": (ops.Relu, ()),
    "scaledtanh": (lambda alpha, beta: lambda x: ops.tanh(x * beta) * alpha, (1.0, 1.0)),
    "selu": (ops.Elu, (1.6732632, 1.050701)),
    "sigmoid": (ops.Sigmoid, ()),
    "softplus": (ops.Softplus, ()),
    "softsign": (ops.Softsign, ()),
    "tanh": (lambda: ops.tanh, ()),
    "thresholdedrelu": (lambda alpha: lambda x: ops.where(x > alpha, x, 0), (1.0,)),
}


def _activation(operator: str, layer: Callable[..., Composite], *attributes: str) -> None:
    converter(operator)(lambda node, x: layer(*(node[name] for name in attributes))(x))


_activation("Celu", ops.Celu, "alpha")
_activation("Elu", ops.Elu, "alpha")
_activation("HardSigmoid", ops.HardSigmoid, "alpha", "beta")
_activation("HardSwish", ops.HardSwish)
_activation("LeakyRelu", ops.LeakyRelu, "alpha")
_activation("Mish", ops.Mish)
_activation("Relu", ops.Relu)
_activation("Selu", ops.Elu, "alpha", "gamma")
_activation("Sigmoid", ops.Sigmoid)
_activation("Softplus", ops.Softplus)
_activation("Softsign", ops.Softsign)
_activation("Swish", ops.Swish, "alpha")


@converter("Gelu")
def gelu(node: Call, x: Value) -> Value:
    return ops.Gelu(node.choice("approximate", "none", "tanh") == "tanh")(x)


@converter("PRelu", since=7)
def parametric_relu(node: Call, x: Value, slope: Value) -> Value:
    return ops.where(x < 0, x * stretched_to(slope, x.shape), x)


@converter("ThresholdedRelu")
def thresholded_relu(node: Call, x: Value) -> Value:
    return ops.where(x > node["alpha"], x, 0)


@converter("Shrink")
def shrink(node: Call, x: Value) -> Value:
    real = x if x.dtype in FLOATS else x.astype(FLOAT64)
    above = ops.where(real > node["lambd"], real - node["bias"], 0)
    return ops.where(real < -node["lambd"], real + node["bias"], above).astype(x.dtype)


def _along_axis(operator: str, layer: Callable[[int], Composite]) -> None:
    @converter(operator)
    def convert(node: Call, x: Value) -> Value:
        axis = normalize_axis(node["axis"], x.rank)
        if node.opset >= 13:
            return layer(axis)(x)
        # Earlier opsets treat all the axes from `axis` on as one.
        rows = x.reshape(*x.shape[:axis], dims.product(x.shape[axis:]))
        return layer(axis)(rows).reshape(x.shape)


_along_axis("Hardmax", ops.Hardmax)
_along_axis("LogSoftmax", ops.LogSoftmax)
_along_axis("Softmax", ops.Softmax)
