"""Inputs that suit the model, but not what compiling assumed of them.

It assumes that an input with a default is not given, and that sizes which share a name, or which
broadcast, are equal. Another compilation serves a run that breaks those.
"""

import os
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import TypeAlias

from numpy.typing import ArrayLike

from glowpy.compiler.cache import Cache
from glowpy.device.dlpack import host_or_device_array
from glowpy.errors import ModelError, ShapeError, UsageError
from glowpy.frontend import SizedModel
from glowpy.frontend.arguments import Arguments
from glowpy.graph import dims
from glowpy.graph.arrays import as_arrays
from glowpy.runtime import Runnable

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]


def assumes_anything(model: SizedModel) -> bool:
    varying = [shape for shape in model.shapes.values() if dims.symbols_in(shape or ())]
    return bool(model.model.defaults) or len(varying) > 1


class Fallback:
    def __init__(
        self, model: SizedModel, source: object, compile: Callable[[Shapes], Runnable]
    ) -> None:
        """`compile` opens the source again, so that meanwhile its weights are not held twice."""
        self._arguments, self._cache = Arguments.of(model), Cache[Runnable]()
        self._source, self._stamp, self._compile = source, _stamp(source), compile

    def __call__(self, inputs: Mapping[str, ArrayLike]) -> Runnable | None:
        if not isinstance(inputs, Mapping):
            return None
        try:
            arrays = as_arrays(inputs, inputs, host_or_device_array)
            if shapes := self._arguments.shapes_to_fix(dict(zip(inputs, arrays, strict=True))):
                return self._cache.get(tuple(shapes.items()), lambda: self._compiled(shapes))
        except (UsageError, ShapeError):
            pass  # The inputs are wrong after all, and the first error says it better.
        return None

    def _compiled(self, shapes: Shapes) -> Runnable:
        if _stamp(self._source) != self._stamp:
            raise ModelError(f"these inputs need {self._source} compiled again, and it has changed")
        return self._compile(shapes)


def _stamp(source: object) -> Hashable:
    if not isinstance(source, str | os.PathLike) or not Path(source).exists():
        return None
    status = Path(source).stat()
    return status.st_size, status.st_mtime_ns
