"""From floats between Quantize and Dequantize, to integer arithmetic.

Lowering leaves those two whole until this pass is done, so a weight is not folded to floats. Each
Dequantize moves down and each Quantize up, until they cancel or only element-wise work parts them.
A product takes the codes themselves, and hands its int32 sums to another Dequantize.
"""

from collections.abc import Sequence

from glowpy.graph import Composite, DType, Function, Value
from glowpy.graph.types import UINT8
from glowpy.ops.layers.quantization import Dequantize, Quantize, Recode
from glowpy.passes import lowering
from glowpy.passes.integers import moves, products
from glowpy.passes.integers.scales import divide_early
from glowpy.passes.rewrite import Replacement, Rule, rewrite, rule

_HELD = (Quantize, Dequantize, Recode)


@rule(Composite)
def lower_the_rest(op: Composite, *operands: Value) -> Replacement:
    return None if isinstance(op, _HELD) else op.lower(*operands)


def use_integers(function: Function, simplify: Sequence[Rule], codes: DType | None) -> Function:
    """Lower the rest of `function`. Products get their left operands in the type `codes`."""
    if not any(isinstance(node.op, _HELD) for node in function.nodes):
        return function
    moving = (*simplify, *moves.RULES, moves.prefer(UINT8 if codes is None else codes))
    function = rewrite(function, (*moving, *products.RULES))
    function = rewrite(function, (*simplify, divide_early))
    return rewrite(function, (*lowering.RULES, *simplify))
