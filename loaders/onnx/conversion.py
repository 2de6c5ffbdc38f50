"""Turning ONNX graphs into values, node by node."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import onnx
from onnx import AttributeProto, helper

from glowpy.errors import ModelError
from glowpy.graph import Constant, Dim, Value, dims, origin, require
from glowpy.loader.checks import NODE_ERRORS, Expansion, blamed, check_shape, refuse_unsupported
from glowpy.loader.dynamic_sizes import Measurer
from glowpy.loader.folding import Folder
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters import find_converter, refusal_of
from glowpy.loaders.onnx.forks import Forks
from glowpy.loaders.onnx.functions import LocalFunctions
from glowpy.loaders.onnx.halves import Unrounded, unrounded_names
from glowpy.loaders.onnx.items import Item
from glowpy.loaders.onnx.schemas import Schema, find_schema
from glowpy.loaders.onnx.scope import Scope
from glowpy.loaders.onnx.structure import Body, Step, opset_versions
from glowpy.loaders.onnx.tensors import TensorReader
from glowpy.support import limits
from glowpy.support.limits import Allowance


class Conversion:
    """One pass over a model, for one choice of its inputs."""

    def __init__(
        self, model: onnx.ModelProto, tensors: TensorReader, bindable: Container[str] = ()
    ) -> None:
        self._tensors = tensors
        self._folder = Folder()
        self._measurer = Measurer(self._folder, bindable)
        self._blamed: Exception | None = None
        self._functions = LocalFunctions(model.functions)
        self._nodes, self._subgraphs = Allowance(limits.NODES), Allowance(limits.SUBGRAPHS)
        self._expansion, self._unrounded = Expansion(), Unrounded()
        self._forks = Forks(self._apply, self._blaming, self._measurer, self._subgraphs)

    def convert(self, body: Body, scope: Scope, wanted: Sequence[str]) -> list[Item]:
        """The `wanted` tensors of `body`, whose inputs are in `scope`."""
        limits.NESTING.check(scope.depth, "the model")
        steps = body.steps_for(wanted)
        if scope.depth == 0:
            limits.NODES.check(self._functions.inlined_size(steps), "the model")
            given = (x.shape for x in scope.items.values() if isinstance(x, Value))
            self._forks.given.update(dims.symbols_in(dim for shape in given for dim in shape))
        self._nodes.spend(body.size)
        self._refuse_unsupported(steps, scope.opsets)
        needed = dict.fromkeys([*(name for step in steps for name in step.reads), *wanted])
        for name in needed:
            if name in body.initializers and name not in scope.items.maps[0]:
                scope.items[name] = Constant(self._tensors.read(body.initializers[name]), name)
        scope = replace(scope, needed=needed, unrounded=unrounded_names(steps))
        self._forks.run(steps, scope, wanted, is_last=True)
        return scope.found(wanted)

    def _apply(self, step: Step, scope: Scope) -> None:
        with self._blaming(step, scope), origin(scope.origin_of(step)):
            undefined = [name for name in step.reads if name not in scope.items]
            if undefined:
                raise ModelError(f"it reads {undefined[0]!r}, which nothing defines")
            inputs = [scope.items[name] if name else None for name in step.proto.input]
            keeps_result = any(name in scope.unrounded for name in step.proto.output)
            with self._expansion.of_node(has_body=bool(step.subgraphs)):
                convert = partial(self._convert_step, step, scope)
                results = self._unrounded.convert(step.operator, inputs, convert, keeps_result)
            for result in results:
                if isinstance(result, Value):
                    check_shape(result.shape, "its result")
        scope.define(step.proto.output, results)

    def _convert_step(
        self, step: Step, scope: Scope, inputs: Sequence[Item | None]
    ) -> Sequence[Item | None]:
        attributes = _resolve_references(step.proto.attribute, scope.attributes)
        if function := self._functions.called_by(step):
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return self._call(function, step, inputs, defaults | attributes, scope)

        schema = _schema_of(step, scope.opsets)
        assert schema is not None
        schema.check(inputs, attributes, len(step.proto.output))
        converter = find_converter(step.operator, schema.since)
        if converter is None:
            node = helper.make_node(step.proto.op_type, step.proto.input, step.proto.output)
            node.attribute.extend(_renamed(name, a) for name, a in attributes.items())
            function = schema.body(node, inputs)
            return self._call(function, step, inputs, schema.defaults | attributes, scope)

        def inline(
            graph: onnx.GraphProto, operands: Sequence[Item], iteration: Dim | None = None
        ) -> list[Item]:
            self._subgraphs.spend()
            body = Body.of(graph)
            names = body.inputs if len(body.inputs) == len(operands) else body.parameters
            require(len(names) == len(operands), "its body does not take its inputs")
            items = scope.items.new_child(dict(zip(names, operands, strict=True)))
            loop_depth = scope.loop_depth + (step.operator != "If")
            limits.LOOP_NESTING.check(loop_depth, "the model")
            inner = replace(scope, items=items, depth=scope.depth + 1, loop_depth=loop_depth)
            if iteration is not None:
                inner = replace(inner, iterations=(*scope.iterations, iteration))
            return self.convert(body, inner, body.outputs)

        named = zip(schema.parameters, inputs, strict=False)
        call = Call(
            name=scope.origin_of(step),
            opset=scope.opsets[step.domain],
            inputs={parameter.name: item for parameter, item in named if item is not None},
            attributes={k: self._decode(a) for k, a in (schema.defaults | attributes).items()},
            outputs=list(step.proto.output),
            needed=scope.needed,
            folder=self._folder,
            measurer=self._measurer,
            inline=inline,
            answers=scope.answers,
            iterations=scope.iterations,
        )
        results = converter(call, inputs)
        if any(map(call.wants, range(len(results), len(call.outputs)))):
            raise ModelError(f"it has {len(call.outputs)} outputs, but gives {len(results)}")
        return results

    def _call(
        self,
        function: onnx.FunctionProto,
        step: Step,
        inputs: Sequence[Item | None],
        attributes: Mapping[str, AttributeProto],
        scope: Scope,
    ) -> list[Item | None]:
        body = Body.of(function)
        if len(inputs) > len(body.inputs) or any(step.proto.output[len(body.outputs) :]):
            raise ModelError("it has more inputs or outputs than its function")
        items = dict.fromkeys(body.inputs) | dict(zip(body.inputs, inputs, strict=False))
        opsets = {**scope.opsets, **opset_versions(function.opset_import)}
        caller, is_standard = scope.origin_of(step), self._functions.called_by(step) is None
        depths = scope.depth + 1, scope.loop_depth, scope.iterations, scope.answers
        inner = Scope(ChainMap(items), opsets, attributes, caller, is_standard, *depths)
        wanted = [name for name, used in zip(body.outputs, step.proto.output, strict=False) if used]
        results = iter(self.convert(body, inner, wanted))
        return [next(results) if used else None for used in step.proto.output]

    @contextmanager
    def _blaming(self, step: Step, scope: Scope) -> Iterator[None]:
        """Make any error name the innermost node that the model's author wrote."""
        try:
            yield
        except NODE_ERRORS as error:
            if not scope.is_standard and error is not self._blamed:
                self._blamed = blamed(error, scope.origin_of(step), step.operator)
                raise self._blamed from self._blamed.__cause__
            raise

    def _decode(self, attribute: AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return self._tensors.read(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _refuse_unsupported(self, steps: Iterable[Step], opsets: Mapping[str, int]) -> None:
        """List them all at once. A body is looked at only if it may run."""
        problems = []
        visited: set[int] = set()
        pending = [(steps, opsets)]
        while pending:
            steps, opsets = pending.pop()
            for step in steps:
                if function := self._functions.called_by(step):
                    if id(function) not in visited:
                        visited.add(id(function))
                        body, imports = Body.of(function), opset_versions(function.opset_import)
                        pending.append((body.steps_for(body.outputs), {**opsets, **imports}))
                elif problem := _why_unsupported(step, opsets):
                    problems.append((step.operator, step.name, problem))
        refuse_unsupported(problems)


def _schema_of(step: Step, opsets: Mapping[str, int]) -> Schema | None:
    return find_schema(step.domain, step.proto.op_type, opsets.get(step.domain, 0))


def _why_unsupported(step: Step, opsets: Mapping[str, int]) -> str | None:
    if refusal := refusal_of(step.operator):
        return refusal
    if not step.domain and opsets.get("", 0) > onnx.defs.onnx_opset_version():
        return f"opset {opsets['']} is newer than the installed onnx package knows; upgrade that"
    schema = _schema_of(step, opsets)
    if schema is None:
        if step.domain == "com.microsoft":
            return "not among the operators of ONNX Runtime that glowpy has"
        if step.domain:
            return "not a standard operator; export the model without custom operators"
        return f"not an operator of ONNX's opset {opsets.get('', 0)}"
    if find_converter(step.operator, schema.since) or schema.has_body:
        return None
    return f"not implemented as opset {schema.since} defines it"


def _resolve_references(
    attributes: Iterable[AttributeProto], of_caller: Mapping[str, AttributeProto]
) -> dict[str, AttributeProto]:
    """In a function, an attribute may stand for one of the caller's, and is absent if that is."""
    resolved = {
        a.name: of_caller.get(a.ref_attr_name) if a.ref_attr_name else a for a in attributes
    }
    return {name: attribute for name, attribute in resolved.items() if attribute is not None}


def _renamed(name: str, attribute: AttributeProto) -> AttributeProto:
    copy = AttributeProto()
    copy.CopyFrom(attribute)
    copy.name = name
    return copy
