"""Converting the operators of a subgraph, in their order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from glowpy.errors import ModelError
from glowpy.graph import Constant, Placeholder, Value, origin, require
from glowpy.loader.checks import NODE_ERRORS, Expansion, blamed, check_shape
from glowpy.loader.dynamic_sizes import Measurer
from glowpy.loader.folding import Folder
from glowpy.loaders.tflite.converters import CONVERTERS
from glowpy.loaders.tflite.file import Operator, Subgraph, Tensor
from glowpy.loaders.tflite.numbers import Numbers
from glowpy.support import limits
from glowpy.support.limits import Allowance

Item: TypeAlias = Value | str
"""A tensor, or the name of a resource variable."""


@dataclass
class Scope:
    """What one conversion's subgraphs share."""

    subgraphs: Sequence[Subgraph]
    variables: dict[str, Value]
    """Each one's latest value: those that are tensors, and the resources."""
    measurer: Measurer = field(default_factory=lambda: Measurer(Folder()))
    depth: int = 0
    expansion: Expansion = field(default_factory=Expansion)
    traces: Allowance = field(default_factory=lambda: Allowance(limits.SUBGRAPHS))
    constants: dict[Tensor, Value] = field(default_factory=dict)

    def call(
        self, number: int, operands: Sequence[Item], variables: Mapping[str, Value]
    ) -> tuple[list[Item], dict[str, Value]]:
        """A subgraph's results, and the variables as it leaves them."""
        require(0 < number < len(self.subgraphs), f"the model has no subgraph {number}")
        limits.NESTING.check(self.depth + 1, "the model")
        self.traces.spend()
        inner = replace(self, variables=dict(variables), depth=self.depth + 1)
        subgraph = self.subgraphs[number]
        require(len(operands) == len(subgraph.inputs), f"subgraph {number} has other inputs")
        given = dict(zip(subgraph.inputs, operands, strict=True))
        return inner.run(subgraph.operators, given, subgraph.outputs), inner.variables

    def run(
        self, operators: Iterable[Operator], given: Mapping[Tensor, Item], wanted: Iterable[Tensor]
    ) -> list[Item]:
        items = dict(given)
        for operator in operators:
            converter = CONVERTERS[operator.kind]
            try:
                with origin(operator.name), self.expansion.of_node(converter.has_body):
                    operands = [x and self._read(x, items) for x in operator.inputs]
                    results = converter(operator, self, operands)
                for tensor, result in zip(operator.outputs, results, strict=True):
                    items[tensor] = _named(result, tensor)
            except NODE_ERRORS as error:
                raise (fault := blamed(error, operator.name, operator.kind)) from fault.__cause__
        return [self._read(tensor, items) for tensor in wanted]

    def _read(self, tensor: Tensor, items: Mapping[Tensor, Item]) -> Item:
        if tensor in items:
            return items[tensor]
        if tensor.is_variable:
            return self.variables[tensor.name]
        if not tensor.is_constant:
            raise ModelError(f"nothing computes the tensor {tensor.name!r} before it is read")
        if tensor not in self.constants:
            self.constants[tensor] = Constant(tensor.array, tensor.name)
        return self.constants[tensor]


def _named(result: Item, tensor: Tensor) -> Item:
    if isinstance(result, Value):
        dtype = Numbers.of(tensor).dtype
        require(result.dtype == dtype, f"it gives {result.dtype}, where the file has {dtype}")
        check_shape(result.shape, "its result")
        if not result.name and not isinstance(result, Placeholder):
            result.name = tensor.name
    return result
