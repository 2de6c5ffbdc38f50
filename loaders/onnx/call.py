"""What a converter sees of a node."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import onnx

from glowpy.errors import ModelError, UnsupportedError
from glowpy.graph import Array, Constant, Dim, DType, Value, require
from glowpy.graph.types import INTEGERS
from glowpy.loader.dynamic_sizes import Measurer, size_name
from glowpy.loader.folding import Folder
from glowpy.loaders.onnx.items import Item
from glowpy.loaders.onnx.scope import ForkError, Question
from glowpy.loaders.onnx.tensors import element_type
from glowpy.support import limits


class Inline(Protocol):
    def __call__(
        self, graph: onnx.GraphProto, operands: Sequence[Item], /, iteration: Dim | None = None
    ) -> list[Item]:
        """Convert a subgraph on the given inputs, perhaps as one iteration of a loop."""


@dataclass(frozen=True)
class Call:
    """A node with its operands.

    Its arguments are read by the names in ONNX's schema. Many attributes became inputs in a later
    opset, and the methods here find them in either place.
    """

    name: str
    opset: int
    inputs: Mapping[str, Item]
    attributes: Mapping[str, Any]
    """As Python values, with this opset's defaults filled in."""
    outputs: Sequence[str]
    needed: Container[str]
    """The names that something reads."""
    folder: Folder
    measurer: Measurer
    inline: Inline
    answers: Mapping[Question, bool]
    """The case that is being converted, where a rank varies."""
    iterations: Sequence[Dim]
    """The indices of the loops around the node."""

    def __getitem__(self, attribute: str) -> Any:
        if attribute not in self.attributes:
            raise ModelError(f"it lacks the attribute {attribute!r}")
        return self.attributes[attribute]

    def __contains__(self, argument: str) -> bool:
        return argument in self.inputs or argument in self.attributes

    @property
    def size_name(self) -> str:
        """What `--dim` calls a size that this node's data decides."""
        return size_name(self.name)

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def choice(self, attribute: str, *options: str) -> str:
        """A string attribute. The first option is for opsets that do not have it."""
        chosen: str = self.get(attribute, options[0])
        if chosen not in options:
            raise ModelError(f"its {attribute} is {chosen!r}, not one of {', '.join(options)}")
        return chosen

    def dtype(self, attribute: str, default: DType | None = None) -> DType:
        if default is not None and not self.get(attribute):
            return default
        return element_type(self[attribute])

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and self.outputs[output] in self.needed

    def refuse(self, *inputs: str, **defaults: object) -> None:
        """These inputs are unsupported, and so is any other value of these attributes."""
        changed = [name for name, value in defaults.items() if self[name] != value]
        for name in [name for name in inputs if name in self] + changed:
            raise UnsupportedError(f"its {name} is unsupported")

    def optional(self, argument: str) -> Value | None:
        return self.tensor(argument) if argument in self else None

    def truth(self, test: Value) -> bool | Dim | Value:
        """A bool if it is known; 0 or 1 as a dimension if sizes decide it; or else the test."""
        known = self.folder.peek(test.reshape(()))
        if known is not None and known.dtype != object:
            return bool(known)
        truth: Dim | Value = test if known is None else known.item()
        return self.answers.get(Question(truth), truth)

    def decide(self, test: Value, is_optional: bool = False) -> bool:
        """The answer to a test that decides a rank. The node may be converted once for each."""
        if isinstance(truth := self.truth(test), bool):
            return truth
        if (question := Question(truth, is_optional)) not in self.answers:
            raise ForkError(question)
        return self.answers[question]

    def tensor(self, argument: str, dtype: DType | None = None) -> Value:
        """An argument that may vary at run time. `dtype` is for when it is an attribute."""
        if argument not in self.inputs:
            with np.errstate(over="ignore"):
                return Constant(np.array(self[argument], dtype))
        value = self.inputs[argument]
        assert isinstance(value, Value)
        return value

    def array(self, argument: str) -> Array:
        """An argument that must be a constant."""
        array = self.folder.fold(self.tensor(argument), argument)
        if array.dtype == object:
            raise UnsupportedError(
                f"its {argument} must be constant, but depends on a size that is chosen at run "
                "time; give the model's inputs fixed sizes"
            )
        return array

    def scalar(self, argument: str) -> Any:
        array = self.array(argument)
        require(array.size == 1, f"its {argument} must be one number, not {array.size}")
        return array.item()

    def ints(self, argument: str) -> list[int]:
        self._require_integers(argument)
        array = self.array(argument)
        limits.LIST.check(array.size, f"its {argument}")
        return list(map(int, array.flat))

    def dims(self, argument: str, most: int | None = None, is_signed: bool = False) -> list[Dim]:
        """An argument that holds sizes. Those that data decides are measured, up to `most`."""
        self._require_integers(argument)
        return self.measurer.sizes(self.tensor(argument), argument, most, is_signed)

    def dims_or_scalars(self, argument: str) -> list[Dim | Value]:
        """For an argument that may be negative: what data decides is left as int64 scalars."""
        self._require_integers(argument)
        return self.measurer.known(self.tensor(argument), argument)

    def dim(self, argument: str, most: int | None = None, is_signed: bool = False) -> Dim:
        found = self.dims(argument, most, is_signed)
        require(len(found) == 1, f"its {argument} must be one number, not {len(found)}")
        return found[0]

    def _require_integers(self, argument: str) -> None:
        value = self.tensor(argument)
        is_valid = value.dtype in INTEGERS or value.size == 0
        require(is_valid, f"its {argument} must be integers, not {value.dtype}")
