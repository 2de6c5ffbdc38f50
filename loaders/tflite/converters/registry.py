"""The table of converters. One gets an `Operand` where it says so, and else the bare item."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from glowpy.errors import ModelError
from glowpy.graph import Value
from glowpy.loaders.tflite.call import Call
from glowpy.loaders.tflite.file import Operator
from glowpy.loaders.tflite.numbers import Numbers
from glowpy.loaders.tflite.tables import Fields, fields

if TYPE_CHECKING:
    from glowpy.loaders.tflite.conversion import Item, Scope

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    parameters: Sequence[inspect.Parameter]
    options: Fields
    is_custom: bool
    has_body: bool

    def __call__(self, operator: Operator, scope: Scope, items: Sequence[Any]) -> Sequence[Item]:
        parameters, operands = list(self.parameters), list(items)
        if parameters and parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL:
            rest = parameters.pop()
            parameters += [rest] * (len(items) - len(parameters))
        if len(items) > len(parameters):
            raise ModelError(f"it has {len(items)} inputs, but takes at most {len(parameters)}")
        for at, parameter in enumerate(parameters):
            tensor, kind = (
                operator.inputs[at] if at < len(items) else None,
                str(parameter.annotation),
            )
            if tensor is None and "None" not in kind:
                raise ModelError(f"it lacks its input {parameter.name!r}")
            if tensor and "Operand" in kind:
                operands[at] = Numbers.of(tensor).holding(items[at])
        given = self.function(Call(operator, self.options, scope), *operands)
        results = [given] if isinstance(given, Value | str) else given
        if len(results) != len(operator.outputs):
            raise ModelError(f"it has {len(operator.outputs)} outputs, but gives {len(results)}")
        return results


CONVERTERS: dict[str, Converter] = {}


def converter(
    *operators: str, options: str = "", is_custom: bool = False, has_body: bool = False
) -> Callable[[_Function], _Function]:
    """Register a function of a `Call` and the inputs. `options` are the fields of their table."""

    def register(function: _Function) -> _Function:
        _, *parameters = inspect.signature(function).parameters.values()
        entry = Converter(function, parameters, fields(options), is_custom, has_body)
        CONVERTERS.update(dict.fromkeys(operators, entry))
        return function

    return register
