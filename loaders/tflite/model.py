"""A parsed TensorFlow Lite model."""

from collections.abc import Iterator, Mapping, Sequence

from glowpy.errors import ModelError, UsageError
from glowpy.graph import Value
from glowpy.loader import DeclaredInput, Model, Outline, update_name
from glowpy.loader.checks import check_tensor_names, refuse_unsupported
from glowpy.loader.dynamic_sizes import reserve_size_names
from glowpy.loaders.tflite.conversion import Item, Scope
from glowpy.loaders.tflite.converters import CONVERTERS
from glowpy.loaders.tflite.file import Operator, Subgraph, Tensor
from glowpy.loaders.tflite.numbers import Numbers
from glowpy.loaders.tflite.variables import declared_state
from glowpy.ops.arrays.shaping import expect
from glowpy.ops.layers.quantization import Scaled


class TfliteModel(Model):
    companions = ()

    def __init__(self, name: str, subgraphs: Sequence[Subgraph]) -> None:
        self.name, self._subgraphs, self._main = name, subgraphs, subgraphs[0]
        refuse_unsupported(_problems([x for each in subgraphs[1:] for x in each.operators]))
        self._state = declared_state(subgraphs)
        own = {x.name: DeclaredInput(Numbers.of(x).dtype, x.signature) for x in self._main.inputs}
        if clashes := own.keys() & self._state.keys():
            raise ModelError(f"{min(clashes)!r} is both an input and a variable")
        self.inputs = own | self._state

    def outline(self, outputs: Sequence[str] | None = None) -> Outline:
        wanted = self._wanted(outputs)
        return Outline(outputs or list(wanted), [x.kind for x in self._needed(wanted)])

    def convert(
        self, inputs: Mapping[str, Value], outputs: Sequence[str] | None = None
    ) -> dict[str, Value]:
        wanted = self._wanted(outputs)
        reserve_size_names(inputs.values())
        scope = Scope(self._subgraphs, {name: inputs[name] for name in self._state})
        given = {x: _described(inputs[x.name], x) for x in self._main.inputs}
        items = scope.run(self._needed(wanted), given, wanted.values())
        results = {name: _described(y, wanted[name]) for name, y in zip(wanted, items, strict=True)}
        for name in self._state:
            results[update_name(name)] = expect(scope.variables[name], inputs[name].shape)
        return {name: results[name] for name in outputs or results}

    def _wanted(self, outputs: Sequence[str] | None) -> dict[str, Tensor]:
        own = {x.name: x for x in self._main.outputs}
        if not own and not outputs:
            raise ModelError("the model has no outputs")
        updates, tensors = (
            set(map(update_name, self._state)),
            {x.name: x for x in self._main.tensors},
        )
        names = [name for name in outputs or own if name not in updates]
        check_tensor_names(names, tensors, list(own))
        return {name: tensors[name] for name in names}

    def _needed(self, wanted: Mapping[str, Tensor]) -> list[Operator]:
        """Any operator may change a variable."""
        needed: set[Tensor | None] = set(wanted.values())
        operators = []
        for operator in reversed(self._main.operators):
            if self._state or needed.intersection(operator.outputs):
                operators.append(operator)
                needed.update(operator.inputs)
        refuse_unsupported(_problems(operators[::-1]))
        return operators[::-1]


def _problems(operators: Sequence[Operator]) -> Iterator[tuple[str, str, str]]:
    for operator in operators:
        if (
            operator.kind in CONVERTERS
            and CONVERTERS[operator.kind].is_custom == operator.is_custom
        ):
            continue
        reason = "not among the TensorFlow Lite operators that glowpy converts"
        if operator.is_custom:
            reason = "a custom operator, whose code is not in the file"
            reason += "; convert without SELECT_TF_OPS" * operator.kind.startswith("Flex")
        yield operator.kind, operator.name, reason


def _described(item: Item, tensor: Tensor) -> Value:
    if not isinstance(item, Value):
        raise UsageError(f"{tensor.name!r} is a variable's handle, not a tensor")
    numbers = Numbers.of(tensor)
    is_scaled = numbers.is_quantized and len(numbers.scales) == 1
    return Scaled(numbers.scale, numbers.zero)(item) if is_scaled else item
