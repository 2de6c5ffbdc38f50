"""The functions that a model defines for itself."""

from collections.abc import Iterable

import onnx

from glowpy.errors import ModelError
from glowpy.loaders.onnx.structure import Body, Step, domain_name
from glowpy.support import limits


class LocalFunctions:
    def __init__(self, functions: Iterable[onnx.FunctionProto]) -> None:
        self._functions = {(domain_name(f.domain), f.name, f.overload): f for f in functions}
        self._sizes: dict[int, int | None] = {}
        """By the function's identity. None while it is being counted."""

    def called_by(self, step: Step) -> onnx.FunctionProto | None:
        return self._functions.get((step.domain, step.proto.op_type, step.proto.overload))

    def inlined_size(self, steps: Iterable[Step], depth: int = 0) -> int:
        """How many nodes these stand for, found without inlining any."""
        limits.NESTING.check(depth, "the model")
        size = 0
        for step in steps:
            function = self.called_by(step)
            size += 1 if function is None else 1 + self._size_of(function, step, depth + 1)
            size += sum(self._needed(body, depth + 1) for body in step.subgraphs)
        return size

    def _needed(self, body: Body, depth: int) -> int:
        return self.inlined_size(body.steps_for(body.outputs), depth)

    def _size_of(self, function: onnx.FunctionProto, caller: Step, depth: int) -> int:
        if id(function) not in self._sizes:
            self._sizes[id(function)] = None
            self._sizes[id(function)] = self._needed(Body.of(function), depth)
        if (size := self._sizes[id(function)]) is None:
            raise ModelError(f"node {caller.name!r} ({caller.operator}): a function calls itself")
        return size
