"""What ONNX's schemas say of an operator: its arguments, their defaults and its function body."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, defs, helper
from onnx.shape_inference import InferenceError

from glowpy.errors import ModelError
from glowpy.graph import Value
from glowpy.loaders.onnx.converters.onnx_runtime.declaring import contributed_schema
from glowpy.loaders.onnx.items import Item, TensorSequence


@dataclass(frozen=True)
class Parameter:
    name: str
    is_optional: bool
    takes_tensor: bool
    takes_sequence: bool
    takes_optional: bool

    def accepts(self, item: Item | None) -> bool:
        if item is None:
            return self.is_optional
        if isinstance(item, Value):
            return self.takes_tensor
        return self.takes_sequence if isinstance(item, TensorSequence) else self.takes_optional


class Schema:
    """An operator at one opset. It copies what it needs, as each look into ONNX's is slow."""

    def __init__(self, schema: Any, opset: int) -> None:
        """`schema` is a `defs.OpSchema`, whose type stubs lack its functions."""
        self._schema = schema
        self._opset = opset
        self._input_counts = range(schema.min_input, schema.max_input + 1)
        self._most_outputs: int = schema.max_output
        attributes = schema.attributes
        self._attribute_types = {name: int(a.type) for name, a in attributes.items()}
        self._required = [name for name, a in attributes.items() if a.required]
        self.since: int = schema.since_version
        self.defaults: dict[str, AttributeProto] = {
            name: a.default_value for name, a in attributes.items() if a.default_value.type
        }
        self.parameters = [
            Parameter(
                formal.name,
                formal.option == defs.OpSchema.FormalParameterOption.Optional,
                any("seq(" not in type for type in formal.types),
                any("seq(" in type for type in formal.types),
                any("optional(" in type for type in formal.types),
            )
            for formal in schema.inputs
        ]

    @property
    def has_body(self) -> bool:
        return bool(self._schema.has_function or self._schema.has_context_dependent_function)

    def check(
        self, inputs: Sequence[Item | None], attributes: Mapping[str, AttributeProto], outputs: int
    ) -> None:
        if len(inputs) not in self._input_counts:
            raise ModelError(f"it cannot have {len(inputs)} inputs at opset {self._opset}")
        if outputs > self._most_outputs:
            raise ModelError(f"it cannot have {outputs} outputs at opset {self._opset}")
        for position, item in enumerate(inputs):
            parameter = self.parameters[min(position, len(self.parameters) - 1)]
            if not parameter.accepts(item):
                problem = "missing" if item is None else "the wrong kind of value"
                raise ModelError(f"its input {parameter.name!r} is {problem}")
        for name in self._required:
            if name not in attributes:
                raise ModelError(f"it lacks the attribute {name!r}")
        for name, attribute in attributes.items():
            if name.startswith("__"):  # left to tools for their own use
                continue
            if name not in self._attribute_types:
                raise ModelError(f"it cannot have the attribute {name!r} at opset {self._opset}")
            if attribute.type != self._attribute_types[name]:
                expected = AttributeProto.AttributeType.Name(self._attribute_types[name])
                raise ModelError(f"its attribute {name!r} must have the type {expected}")

    def body(self, node: onnx.NodeProto, inputs: Sequence[Item | None]) -> onnx.FunctionProto:
        """The function that defines the operator, which may depend on the node and its types."""
        schema = self._schema
        if schema.has_context_dependent_function:
            version = self._nearest(schema.context_dependent_function_opset_versions)
            types = [_type_proto(item).SerializeToString() for item in inputs]
            build = schema.get_context_dependent_function_with_opset_version
            try:
                data = build(version, node.SerializeToString(), types)
            except (InferenceError, RuntimeError) as error:
                raise ModelError(f"ONNX does not define it: {error}") from None
        else:
            version = self._nearest(schema.function_opset_versions)
            data = schema.get_function_with_opset_version(version)
        function: onnx.FunctionProto = onnx.FunctionProto.FromString(data)
        if not function.node:
            raise ModelError("ONNX does not define it for these attributes and types")
        return function

    def _nearest(self, versions: Sequence[int]) -> int:
        return max((v for v in versions if v <= self._opset), default=min(versions))


@cache
def find_schema(domain: str, operator: str, opset: int) -> Schema | None:
    try:
        return Schema(defs.get_schema(operator, opset, domain), opset)
    except (defs.SchemaError, TypeError):  # The second is for an opset that no C int holds.
        found = contributed_schema(domain, operator) if opset > 0 else None
        return None if found is None else Schema(found, opset)


def _type_proto(item: Item | None) -> onnx.TypeProto:
    if not isinstance(item, Value):
        return onnx.TypeProto()
    shape = [dim if isinstance(dim, int) else str(dim) for dim in item.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(item.dtype), shape)
