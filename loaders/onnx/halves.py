"""Arithmetic on 16-bit floats keeps float32 from node to node, as in ONNX Runtime.

A norm that is spelled out would otherwise overflow where it squares.
"""

from collections.abc import Callable, Sequence

from glowpy.graph import Value
from glowpy.graph.types import FLOAT32, FLOATS, HALVES
from glowpy.loaders.onnx.items import Item
from glowpy.loaders.onnx.structure import Step

_ARITHMETIC = {
    *("Abs", "Add", "Clip", "Div", "Erf", "Exp", "Log", "Max", "Mean", "Min", "Mul", "Neg", "Pow"),
    *("Reciprocal", "Relu", "Sigmoid", "Softmax", "Sqrt", "Sub", "Sum", "Tanh", "Where", "Cast"),
    *(f"Reduce{kind}" for kind in ("L1", "L2", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")),
}
_VIEWS = {"Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


def unrounded_names(steps: Sequence[Step]) -> set[str]:
    """The results that only more arithmetic reads. Any other is stored in 16 bits anyway."""
    names: set[str] = set()
    is_wide: dict[str, bool] = {}
    for step in reversed(steps):
        own = [name for name in step.proto.output[:1] if is_wide.get(name)]
        names.update(own)
        reads_wide = step.operator in _ARITHMETIC or (step.operator in _VIEWS and bool(own))
        for name in step.reads:
            is_wide[name] = reads_wide and is_wide.get(name, True)
    return names


class Unrounded:
    """The float32 values behind 16-bit ones."""

    def __init__(self) -> None:
        self._wide: dict[Value, Value] = {}

    def convert(
        self,
        operator: str,
        inputs: Sequence[Item | None],
        convert: Callable[[Sequence[Item | None]], Sequence[Item | None]],
        keeps_result: bool,
    ) -> Sequence[Item | None]:
        floats = [x for x in inputs if isinstance(x, Value) and x.dtype in FLOATS]
        starts_run = keeps_result and operator in _ARITHMETIC and operator != "Cast"
        if not floats or floats[0].dtype not in HALVES:
            return convert(inputs)
        if not starts_run and not any(x in self._wide for x in floats):
            return convert(inputs)
        half = floats[0].dtype
        wide = {x: self._wide.get(x, x).astype(FLOAT32) for x in floats if x.dtype == half}
        (result,) = convert([wide.get(x, x) if isinstance(x, Value) else x for x in inputs])
        if operator == "Cast" or not isinstance(result, Value) or result.dtype != FLOAT32:
            return [result]
        rounded = result.astype(half)
        if keeps_result:
            self._wide[rounded] = result
        return [rounded]
