"""Schemas for ONNX Runtime's own operators.

They are not registered with ONNX, where they would change what the caller's own checks accept.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from onnx import helper
from onnx.defs import OpSchema

from glowpy.loaders.onnx.converters.registry import converter

DOMAIN = "com.microsoft"

INT, INTS = OpSchema.AttrType.INT, OpSchema.AttrType.INTS
FLOAT, FLOATS = OpSchema.AttrType.FLOAT, OpSchema.AttrType.FLOATS
STRING, STRINGS = OpSchema.AttrType.STRING, OpSchema.AttrType.STRINGS

WINDOW = {"auto_pad": "NOTSET", "kernel_shape": INTS, "pads": INTS, "strides": INTS}
CONVOLUTION = WINDOW | {"dilations": INTS, "group": 1}

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Option = OpSchema.FormalParameterOption

_DECLARED: dict[tuple[str, str], tuple[str, Mapping[str, object]]] = {}


def declare(operator: str, signature: str, domain: str = DOMAIN, /, **attributes: object) -> None:
    """A signature is like "x bias? rest* -> y z", where ? is optional and * is repeated.

    With no arrow there is one output. An attribute has a default, or else a type.
    """
    _DECLARED[domain, operator] = signature, attributes


def contributed(
    operator: str, signature: str, domain: str = DOMAIN, /, **attributes: object
) -> Callable[[_Function], _Function]:
    """Declare an operator, and register its converter."""
    declare(operator, signature, domain, **attributes)
    return converter(f"{domain}.{operator}" if domain else operator)


def contributed_schema(domain: str, operator: str) -> OpSchema | None:
    if (domain, operator) not in _DECLARED:
        return None
    signature, attributes = _DECLARED[domain, operator]
    inputs, _, outputs = signature.partition("->")
    return OpSchema(
        operator,
        domain,
        1,
        inputs=list(map(_parameter, inputs.split())),
        outputs=[_parameter(f"{name}?") for name in outputs.split() or ["output"]],
        type_constraints=[("T", ["tensor(float)"], "Any tensor: the converter checks its type.")],
        attributes=[
            OpSchema.Attribute(name, given, required=False)
            if isinstance(given, OpSchema.AttrType)
            else OpSchema.Attribute(name, helper.make_attribute(name, given))
            for name, given in attributes.items()
        ],
    )


def _parameter(spelling: str) -> OpSchema.FormalParameter:
    option = {"?": _Option.Optional, "*": _Option.Variadic}.get(spelling[-1], _Option.Single)
    return OpSchema.FormalParameter(spelling.rstrip("?*"), "T", param_option=option)
