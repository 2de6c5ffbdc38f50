"""An output whose rank varies. It is stored at its highest, and a dimension says what to drop."""

from dataclasses import dataclass

from glowpy.graph import Composite, Dim, Function, Symbol, Value, dims
from glowpy.ops.elementwise import Elementwise


@dataclass(frozen=True)
class Squeezable(Composite):
    """The operand itself. Bit k of `absent` marks axis k, of size one, as not really there."""

    absent: Dim

    def lower(self, x: Value) -> Value:
        return x


def absent_axes(function: Function) -> dict[str, Symbol]:
    """For each such output, that dimension."""
    found = {}
    for name, y in function.outputs.items():
        while isinstance(y.op, Elementwise) and len(y.operands) == 1:  # as --precision adds
            y = y.operands[0]
        if isinstance(y.op, Squeezable) and (symbol := dims.as_symbol(y.op.absent)):
            found[name] = symbol
    return found
