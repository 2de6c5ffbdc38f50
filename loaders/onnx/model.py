"""A parsed ONNX model."""

import copy
import re
from collections import ChainMap
from collections.abc import Collection, Container, Mapping, Sequence
from pathlib import Path
from typing import Self

import onnx

from glowpy.errors import ModelError, UnsupportedError, UsageError
from glowpy.graph import DType, Value
from glowpy.loader import DeclaredInput, Model, Outline
from glowpy.loader.checks import check_tensor_names
from glowpy.loader.dynamic_sizes import reserve_size_names, size_name
from glowpy.loaders.onnx.conversion import Conversion
from glowpy.loaders.onnx.items import TensorSequence, as_list
from glowpy.loaders.onnx.scope import Scope
from glowpy.loaders.onnx.structure import Body, opset_versions, require_text
from glowpy.loaders.onnx.tensors import TensorReader, element_type, external_bytes, external_files
from glowpy.support.mapped import spilling_from

# ONNX Runtime runs a file that does not import these.
_IMPLIED = {"com.microsoft": 1}

PREPARATION_KEY = "glowpy.preparation"


class OnnxModel(Model):
    """An initialiser that is also an input is a constant, unless it is given a shape."""

    defaults: frozenset[str]

    def __init__(
        self, proto: onnx.ModelProto, path: Path | None = None, bindable: Container[str] = ()
    ) -> None:
        """Where only `bindable` inputs decide a size, `convert` raises `VariesWithInputError`."""
        if not proto.graph.output:
            raise ModelError(f"{path or 'the model'} has no outputs")
        self._proto, self._bindable = proto, bindable
        self._tensors = TensorReader(path)
        self.companions = [path.parent / name for name in external_files(proto)] if path else ()
        self.preparation = {x.key: x.value for x in proto.metadata_props}.get(PREPARATION_KEY, "")
        self._body = Body.of(proto.graph)
        self.name = path.stem if path else proto.graph.name or "model"
        require_text(self.name)
        self.defaults = frozenset(self._body.inputs).difference(self._body.parameters)
        self.inputs = self._declared_inputs()

    def described(
        self, shaped: Collection[str], dtypes: Mapping[str, DType], outputs: Sequence[str] | None
    ) -> Self:
        described = copy.copy(self)
        described.defaults = self.defaults.difference(shaped)
        described.inputs = described._declared_inputs()
        return described

    @property
    def _external_bytes(self) -> int:
        return sum(map(external_bytes, self._proto.graph.initializer))

    def _declared_inputs(self) -> dict[str, DeclaredInput]:
        given = (x for x in self._proto.graph.input if x.name not in self.defaults)
        return {declared.name: _declared_input(declared) for declared in given}

    def outline(self, outputs: Sequence[str] | None = None) -> Outline:
        self._check_names({}, outputs or ())
        wanted = outputs or self._body.outputs
        return Outline(wanted, [step.operator for step in self._body.steps_for(wanted)])

    def convert(
        self, inputs: Mapping[str, Value], outputs: Sequence[str] | None = None
    ) -> dict[str, Value]:
        """An output that is a sequence becomes the tensors `name[0]`, `name[1]` and so on."""
        self._check_names(inputs, outputs or ())
        reserve_size_names(inputs.values())
        wanted = self._body.outputs if outputs is None else outputs
        scope = Scope(ChainMap(dict(inputs)), _IMPLIED | opset_versions(self._proto.opset_import))
        conversion = Conversion(self._proto, self._tensors, self._bindable)
        with spilling_from(self._external_bytes):  # Weights of a few bits are unpacked to bytes.
            items = conversion.convert(self._body, scope, wanted)
        values = {}
        for name, item in zip(wanted, items, strict=True):
            if isinstance(item, TensorSequence):
                tensors = as_list(
                    item, size_name(name), f"the output {name!r}, a sequence,"
                ).tensors
                values.update({f"{name}[{i}]": tensor for i, tensor in enumerate(tensors)})
            elif isinstance(item, Value):
                values[name] = item
        return values

    def _check_names(self, inputs: Mapping[str, Value], outputs: Sequence[str]) -> None:
        for name in inputs:
            if name not in self._body.inputs:
                raise UsageError(f"the model has no input {name!r}, only {list(self.inputs)}")
        check_tensor_names(outputs, self._body.names(), self._body.outputs)


def _declared_input(declared: onnx.ValueInfoProto) -> DeclaredInput:
    type = declared.type
    if type.HasField("optional_type"):  # the compiled model always takes it
        type = type.optional_type.elem_type
    if not type.HasField("tensor_type"):
        kind = (type.WhichOneof("value") or "").removesuffix("_type").replace("_", " ")
        if not kind:
            raise ModelError(f"input {declared.name!r} has no type")
        raise UnsupportedError(f"input {declared.name!r} is a {kind}, and inputs must be tensors")
    try:
        dtype = element_type(type.tensor_type.elem_type)
    except (ModelError, UnsupportedError) as error:
        error.args = (f"input {declared.name!r}: {error}",)
        raise
    if not type.tensor_type.HasField("shape"):
        return DeclaredInput(dtype, None)
    return DeclaredInput(dtype, tuple(map(_declared_size, type.tensor_type.shape.dim)))


def _declared_size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    require_text(dim.dim_param)
    # Exporters write these for "any size". Two of them need not be equal.
    return None if re.fullmatch(r"|\?|\*|-1|None", dim.dim_param) else str(dim.dim_param)
