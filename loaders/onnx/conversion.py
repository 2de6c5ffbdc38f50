"""Turning ONNX graphs into values, node by node."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeGuard

import onnx
from onnx import AttributeProto, helper

from glowpy.errors import ModelError, UnsupportedError
from glowpy.graph import Constant, Dim, Placeholder, Symbol, Value, dims, origin, require
from glowpy.loader.checks import NODE_ERRORS, Expansion, blamed, check_shape, refuse_unsupported
from glowpy.loader.dynamic_sizes import Measurer, size_name
from glowpy.loader.folding import Folder
from glowpy.loaders.onnx.call import Call
from glowpy.loaders.onnx.converters import find_converter, refusal_of
from glowpy.loaders.onnx.forks import ForkError, Question, join, join_outputs
from glowpy.loaders.onnx.functions import LocalFunctions
from glowpy.loaders.onnx.halves import Unrounded, unrounded_names
from glowpy.loaders.onnx.items import Item
from glowpy.loaders.onnx.schemas import Schema, find_schema
from glowpy.loaders.onnx.structure import Body, Step, opset_versions
from glowpy.loaders.onnx.tensors import TensorReader
from glowpy.ops.dynamic.flexible_control import RankVariesError
from glowpy.support import limits
from glowpy.support.limits import Allowance, LimitError


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph or function can see."""

    items: ChainMap[str, Item | None]
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    """Those of the node that called the function."""
    caller: str = ""
    is_standard: bool = False
    """Whether the function is ONNX's own, whose nodes mean nothing to the model's author."""
    depth: int = 0
    loop_depth: int = 0
    iterations: tuple[Dim, ...] = ()
    answers: dict[Question, bool] = field(default_factory=dict)
    needed: Container[str] = ()
    """The names that something reads."""
    unrounded: Container[str] = ()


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
        self._given_symbols: set[Symbol] = set()

    def convert(self, body: Body, scope: Scope, wanted: Sequence[str]) -> list[Item]:
        """The `wanted` tensors of `body`, whose inputs are in `scope`."""
        limits.NESTING.check(scope.depth, "the model")
        steps = body.steps_for(wanted)
        if scope.depth == 0:
            limits.NODES.check(self._functions.inlined_size(steps), "the model")
            given = (x.shape for x in scope.items.values() if isinstance(x, Value))
            self._given_symbols.update(dims.symbols_in(dim for shape in given for dim in shape))
        self._nodes.spend(body.size)
        self._refuse_unsupported(steps, scope.opsets)
        needed = dict.fromkeys([*(name for step in steps for name in step.reads), *wanted])
        for name in needed:
            if name in body.initializers and name not in scope.items.maps[0]:
                scope.items[name] = Constant(self._tensors.read(body.initializers[name]), name)
        scope = replace(scope, needed=needed, unrounded=unrounded_names(steps))
        self._run(steps, scope, wanted, is_last=True)
        return _found(scope, wanted)

    def _run(
        self, steps: Sequence[Step], scope: Scope, wanted: Sequence[str], is_last: bool
    ) -> None:
        """Put the `wanted` tensors into `scope`. Unless `is_last`, other steps will read them."""
        while steps:
            waiting: dict[Step, Question | None] = {}
            undecided: set[str] = set()
            for step in steps:
                try:
                    if undecided.isdisjoint(step.reads):
                        self._apply(step, scope)
                        continue
                    waiting[step] = None
                except ForkError as fork:
                    waiting[step] = fork.question
                undecided.update(step.proto.output)
            question = next(iter(waiting.values()), None)
            steps = self._fork(question, list(waiting), scope, wanted, is_last) if question else ()

    def _fork(
        self,
        question: Question,
        steps: Sequence[Step],
        scope: Scope,
        wanted: Sequence[str],
        is_last: bool,
    ) -> Sequence[Step]:
        """Convert the first steps for both answers, until the ranks agree, and return the rest."""

        def case(answer: bool) -> Sequence[Item]:
            self._subgraphs.spend()
            answers = {**scope.answers, Question(question.truth): answer}
            inner = replace(scope, items=scope.items.new_child(), answers=answers)
            try:
                with self._measurer.body():
                    self._run(steps[:count], inner, live, at_end)
            except (ModelError, UnsupportedError) as error:
                is_final = isinstance(error, RankVariesError | LimitError)
                if answer and question.is_optional and not is_final:
                    raise _InvalidCaseError from error
                raise
            items = _found(inner, live)
            if not at_end and any(map(self._is_known_shape, items)):
                raise RankVariesError  # It would not be known behind the join.
            return items

        name, count = size_name(_origin_name(steps[0], scope)), 1
        while True:
            rest = steps[count:]
            at_end = is_last and not rest
            read = {*wanted, *(name for step in rest for name in step.reads)}
            live = [name for step in steps[:count] for name in step.proto.output if name in read]
            try:
                with origin(_origin_name(steps[0], scope)):
                    if at_end and scope.depth == 0:
                        # Only the outermost fork's dimensions are seen, and named for the outputs.
                        is_inner = len(scope.items.maps) > 1
                        items = join_outputs(
                            question,
                            case,
                            name,
                            [f"inner_{name}"] * len(live) if is_inner else live,
                        )
                    else:
                        items = join(question, case, name)
            except _InvalidCaseError:
                scope.answers[question] = False
                return steps
            except RankVariesError:
                if rest:
                    count *= 2
                    continue
                if at_end and scope.depth > 0 and self._is_known_outside(question.truth):
                    raise ForkError(question) from None
                with self._blaming(steps[0], scope):
                    raise
            _define(scope, live, items)
            return rest

    def _is_known_shape(self, item: Item) -> bool:
        is_small = isinstance(item, Value) and dims.upper_bound(item.size) <= limits.RANK.most
        return is_small and isinstance(item, Value) and self._folder.peek(item) is not None

    def _is_known_outside(self, truth: Value | Dim) -> bool:
        return not isinstance(truth, Value) and self._given_symbols >= {*dims.symbols_in([truth])}

    def _apply(self, step: Step, scope: Scope) -> None:
        with self._blaming(step, scope), origin(_origin_name(step, scope)):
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
        _define(scope, step.proto.output, results)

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
            name=_origin_name(step, scope),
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
        if any(call.outputs[len(results) :]):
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
        caller, is_standard = _origin_name(step, scope), self._functions.called_by(step) is None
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
                self._blamed = blamed(error, _origin_name(step, scope), step.operator)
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


class _InvalidCaseError(Exception):
    """The model cannot run with "yes" as the answer to an optional question."""


def _define(scope: Scope, names: Iterable[str], items: Iterable[Item | None]) -> None:
    for name, item in zip(names, items, strict=False):
        if _is_unnamed(item) and not scope.caller:
            item.name = name
        scope.items[name] = item


def _found(scope: Scope, wanted: Sequence[str]) -> list[Item]:
    missing = [name for name in wanted if scope.items.get(name) is None]
    if missing:
        raise ModelError(f"nothing defines the output {missing[0]!r}")
    return [item for name in wanted if (item := scope.items[name]) is not None]


def _is_unnamed(item: Item | None) -> TypeGuard[Value]:
    """A loop's placeholders stay nameless, which tells them from the model's inputs."""
    return isinstance(item, Value) and not isinstance(item, Placeholder) and not item.name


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


def _origin_name(step: Step, scope: Scope) -> str:
    if scope.is_standard:
        return scope.caller
    return f"{scope.caller}/{step.name}" if scope.caller else step.name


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
