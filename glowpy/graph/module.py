"""Modules: functions that share placeholders and constants."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from glowpy.errors import UsageError
from glowpy.graph import types
from glowpy.graph.dims import Dim, Expr, Symbol
from glowpy.graph.function import Function
from glowpy.graph.text import function_text
from glowpy.graph.types import DType, TensorType
from glowpy.graph.value import Constant, Placeholder, Value
from glowpy.graph.verify import verify_function


class Module:
    """A model, loaded from a file or built in Python.

    >>> module = Module()
    >>> x = module.input("x", (module.dim("batch", 1, 8), 4))
    >>> _ = module.define({"y": x @ module.constant(np.ones((4, 2), np.float32)) + 1})
    """

    def __init__(self, name: str = "model") -> None:
        self.name = name
        self.preparation = ""
        """A record, by the job that trained it, of how data becomes its input."""
        self.placeholders: dict[str, Placeholder] = {}
        self.functions: dict[str, Function] = {}
        self._symbols: dict[str, Symbol] = {}

    @staticmethod
    def of(function: Function, name: str = "model") -> "Module":
        """A module whose main function is this one."""
        module = Module(name)
        module._symbols.update({symbol.name: symbol for symbol in function.symbols})
        module.placeholders.update({value.name: value for value in function.inputs})
        module.add(function)
        return module

    def dim(self, name: str, low: int = 1, high: int | None = None) -> Dim:
        """A size that is chosen at run time, from `low` to `high` inclusive."""
        symbol = Symbol(name, low) if high is None else Symbol(name, low, high)
        if not 0 <= symbol.low <= symbol.high:
            raise UsageError(f"dimension {name!r} has the empty range {low}..{high}")
        if self._symbols.setdefault(name, symbol) != symbol:
            raise UsageError(f"dimension {name!r} already has another range")
        return symbol.dim

    def input(self, name: str, shape: Iterable[Dim], dtype: DTypeLike = np.float32) -> Placeholder:
        """A tensor that the caller supplies."""
        if name in self.placeholders:
            raise UsageError(f"there is already an input named {name!r}")
        sizes = tuple(int(dim) if isinstance(dim, np.integer) else dim for dim in shape)
        if not all(isinstance(dim, int | Expr) for dim in sizes):
            raise UsageError(f"input {name!r} has the shape {sizes}; use integers or Module.dim()")
        if any(isinstance(dim, int) and dim < 0 for dim in sizes):
            raise UsageError(f"input {name!r} has a negative size: {sizes}")
        type = TensorType(_element_type(np.dtype(dtype), name), sizes)
        return self.placeholders.setdefault(name, Placeholder(type, name))

    def constant(self, array: ArrayLike, name: str = "") -> Constant:
        """A copy of `array`, such as a weight."""
        copy = np.array(array)
        _element_type(copy.dtype, name)
        return Constant(copy, name)

    def define(
        self,
        outputs: Mapping[str, Value],
        inputs: Iterable[Placeholder] | None = None,
        name: str = "main",
    ) -> Function:
        """Add the function that computes `outputs`. By default it takes every input."""
        if not isinstance(outputs, Mapping):
            raise UsageError("outputs must be a dict of values by name, such as {'y': y}")
        for output, value in outputs.items():
            if not isinstance(value, Value):
                kind = type(value).__name__
                raise UsageError(f"output {output!r} is a {kind}, not a value of the graph")
        taken = self.placeholders.values() if inputs is None else inputs
        return self.add(Function(taken, outputs, name))

    def add(self, function: Function) -> Function:
        """Check a function and add it, in place of any that has its name."""
        verify_function(function)
        self.functions[function.name] = function
        return function

    @property
    def main(self) -> Function:
        """The function that `glowpy.compile` compiles: the first to be defined."""
        if not self.functions:
            raise UsageError("the module has no function: call define() with its outputs")
        return next(iter(self.functions.values()))

    def __str__(self) -> str:
        return "\n\n".join(map(function_text, self.functions.values()))


def _element_type(dtype: DType, name: str) -> DType:
    if dtype not in types.TENSOR_TYPES:
        raise UsageError(f"tensor {name!r} has the unsupported element type {dtype}")
    return dtype
