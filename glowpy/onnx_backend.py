"""glowpy as an `onnx.backend`: `prepare(model, backend="cpu").run(inputs)`.

A model is compiled when it is run, for the shapes of its inputs. An input that turns out to decide
a shape, an axis or the structure of a sequence is bound to its value. Every other stays an input.
"""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

from glowpy import api
from glowpy.compiler.cache import Cache
from glowpy.errors import GlowError, UsageError, VariesWithInputError
from glowpy.graph import Array
from glowpy.loaders.onnx import OnnxModel
from glowpy.plugins import find_backend

__all__ = ["Backend", "Prepared", "prepare", "run_model", "run_node", "supports_device"]

Run: TypeAlias = Callable[[Mapping[str, Array]], Mapping[str, Array]]

_LONGEST_SHAPE, _MOST_SCALES = 32, 8


class Prepared(base.BackendRep):
    """`options` are those of `glowpy.compile`."""

    def __init__(self, model: onnx.ModelProto, **options: Any) -> None:
        self._model, self._options = model, options
        constants = {tensor.name for tensor in model.graph.initializer}
        self._inputs = [x.name for x in model.graph.input if x.name not in constants]
        self._defaults = [x.name for x in model.graph.input if x.name in constants]
        self._cache = Cache[Run]()
        self._deciding: frozenset[str] = frozenset()
        """The inputs that have turned out to decide a shape."""

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take a list or a dict. A sequence is a list of arrays, and an empty optional is None."""
        arrays, makers = _as_tensors(self._by_name(inputs))
        signature = (
            *((name, x.dtype, x.shape) for name, x in arrays.items()),
            *(maker.op_type for maker in makers),
        )
        bindable = [name for name, x in arrays.items() if _may_be_a_shape(x)]
        while True:
            bound = {name: x.tobytes() for name, x in arrays.items() if name in self._deciding}
            compile = partial(self._specialise, arrays, makers, bindable, bound)
            try:
                run = self._cache.get((signature, *bound.items()), compile)
                break
            except VariesWithInputError as error:
                if bound.keys() >= set(error.inputs):
                    raise
                self._deciding = self._deciding.union(error.inputs)
        results = run({name: x for name, x in arrays.items() if name not in bound})
        outputs = self._model.graph.output
        named: Any = base.namedtupledict("Outputs", [y.name for y in outputs])
        return named(*(_regrouped(y, results) for y in outputs))  # type: ignore[no-any-return]

    def compile(self, model: OnnxModel) -> Run:
        """Compile a model whose inputs are tensors of fixed shapes."""
        return api.compile(model, **self._options).run

    def _by_name(self, inputs: Any) -> Mapping[str, Any]:
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = dict(itertools.zip_longest(self._inputs[: len(listed)], listed))
        names = [*self._inputs, *(name for name in self._defaults if name in inputs)]
        if inputs.keys() != set(names):
            raise UsageError(f"the model takes the {len(self._inputs)} inputs {self._inputs}")
        return {name: inputs[name] for name in names}

    def _specialise(
        self,
        arrays: Mapping[str, Array],
        makers: Sequence[onnx.NodeProto],
        bindable: Collection[str],
        bound: Collection[str],
    ) -> Run:
        proto = onnx.ModelProto()
        proto.CopyFrom(self._model)
        del proto.graph.input[:]
        proto.graph.input.extend(_declaration(name, x) for name, x in arrays.items())
        proto.graph.node.extend(makers)
        for at in reversed(range(len(proto.graph.initializer))):
            if proto.graph.initializer[at].name in arrays:  # a default that is given
                del proto.graph.initializer[at]
        proto.graph.initializer.extend(numpy_helper.from_array(arrays[x], x) for x in bound)
        return self.compile(OnnxModel(proto, bindable=set(bindable)))


class Backend(base.Backend):
    """glowpy as an `onnx.backend`."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """The keywords are those of `glowpy.compile`. By default, `backend` is the device's."""
        options = {"backend": device.lower()} | kwargs
        find_backend(options["backend"])
        return Prepared(model, **options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        opset = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        names = [name for name in node.input if name]
        declared, outputs = (
            [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(side) if name]
            for side in (names, node.output)
        )
        graph = helper.make_graph([node], node.op_type, declared, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset)])
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        return cls.prepare(model, device, **kwargs).run(given)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether a model runs there: a backend may be installed and its hardware absent."""
        module = api.Module()
        module.define({"y": -module.input("x", ())})
        try:
            api.compile(module, backend=device.lower()).run({"x": np.float32(1)})
        except GlowError:
            return False
        return True


prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device


def _as_tensors(inputs: Mapping[str, Any]) -> tuple[dict[str, Array], list[onnx.NodeProto]]:
    """The inputs' tensors, and the nodes that make each sequence or empty optional of them."""
    arrays, makers = {}, []
    for name, value in inputs.items():
        if value is None or isinstance(value, list):
            parts = {f"{name}[{i}]": np.asarray(part) for i, part in enumerate(value or [])}
            maker = "Optional" if value is None else f"Sequence{'Construct' if value else 'Empty'}"
            makers.append(helper.make_node(maker, list(parts), [name]))
            arrays.update(parts)
        else:
            arrays[name] = np.asarray(value)
    return arrays, makers


def _regrouped(output: onnx.ValueInfoProto, results: Mapping[str, Array]) -> Any:
    if output.name in results:
        return results[output.name]
    elements: list[Array] = []
    while (name := f"{output.name}[{len(elements)}]") in results:
        elements.append(results[name])
    return None if not elements and output.type.HasField("optional_type") else elements


def _declaration(name: str, x: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def _may_be_a_shape(x: Array) -> bool:
    longest = {"i": _LONGEST_SHAPE, "f": _MOST_SCALES}.get(x.dtype.kind, 1)
    return x.size == 1 or (x.ndim <= 1 and x.size <= longest)
