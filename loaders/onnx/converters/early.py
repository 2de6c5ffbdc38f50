"""The forms that operators had before opset 7, each in terms of its successor."""

from dataclasses import replace
from typing import Any

from onnx import TensorProto

from glowpy import ops
from glowpy.graph import Value, require
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters import activations, casts, resize, shapes
from glowpy.loaders.onnx.converters.registry import CONVERTERS, converter
from glowpy.ops.arrays.tiling import along
from glowpy.ops.axes import normalize_axis, replaced


def _with(node: Call, **attributes: Any) -> Call:
    return replace(node, attributes={**node.attributes, **attributes})


def _broadcasting(operator: str) -> None:
    @converter(operator, before=7)
    def convert(node: Call, a: Value, b: Value) -> Any:
        """The second operand's axes may start at any of the first's."""
        if "axis" in node and node["broadcast"] and b.size != 1:
            spare = a.rank - normalize_axis(node["axis"], a.rank) - b.rank
            require(spare >= 0, f"{b.type} does not fit {a.type} from axis {node['axis']} on")
            b = b.reshape(*b.shape, *[1] * spare)
        return CONVERTERS[operator](node, [a, b])


for _operator in (
    "Add",
    "And",
    "Div",
    "Equal",
    "Greater",
    "Less",
    "Mul",
    "Or",
    "Pow",
    "Sub",
    "Xor",
):
    _broadcasting(_operator)


@converter("PRelu", before=7)
def parametric_relu(node: Call, x: Value, slope: Value) -> Value:
    is_per_channel = slope.rank == 1 and x.rank > 1
    return activations.parametric_relu(
        node, x, along(slope, 1, x.rank) if is_per_channel else slope
    )


@converter("Cast", before=6)
def cast_to(node: Call, x: Value) -> Value:
    return casts.cast_to(_with(node, to=TensorProto.DataType.Value(node["to"].upper())), x)


@converter("Concat", before=4)
def concat(node: Call, *parts: Value) -> Value:
    return ops.concatenate(parts, node.get("axis", 1))


@converter("Split", before=2)
def split(node: Call, x: Value, sizes: Value | None = None) -> list[Value]:
    own = _with(node, axis=node.get("axis", 0))
    return shapes.split(
        own if sizes is None else replace(own, inputs={"split": sizes.astype(int)}), x
    )


@converter("Pad", before=2)
def pad(node: Call, x: Value) -> Value:
    return shapes.pad(_with(node, pads=node["paddings"]), x)


@converter("Tile", before=6)
def tile(node: Call, x: Value) -> Value:
    axis = normalize_axis(int(node.scalar("axis")), x.rank)
    return ops.tile(x, replaced([1] * x.rank, axis, int(node.scalar("tiles"))))


@converter("Upsample", before=7)
def upsample(node: Call, x: Value) -> Value:
    scales = [1.0, 1.0, node["height_scale"], node["width_scale"]]
    return resize.resize(_with(node, scales=scales, mode=node["mode"].removeprefix("bi")), x)
