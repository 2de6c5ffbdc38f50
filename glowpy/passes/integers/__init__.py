"""From floats between Quantize and Dequantize, to integer arithmetic.

Lowering leaves those two whole, so a weight is not folded to floats. Each Dequantize moves down and
each Quantize up, until they cancel or only element-wise work parts them. A product takes the
integers themselves, and hands its int32 sums to another Dequantize.
"""

from collections.abc import Sequence

from glowpy.graph import Composite, DType, Function, Op
from glowpy.graph.types import UINT8
from glowpy.ops.layers.blocks import RoundBlocks
from glowpy.ops.layers.quantization import Dequantize, FlipSign, Quantize
from glowpy.passes.integers import blocks, conversions, fixed_point, moves, products
from glowpy.passes.integers.scales import divide_early
from glowpy.passes.rewrite import Rule, rewrite, rule

_HELD = (Quantize, Dequantize, FlipSign, RoundBlocks)


def lowering_all_but(routines: tuple[type[Op], ...]) -> Rule:
    """The rule for every composite but these, and those that this pass needs whole."""
    held = (*_HELD, *routines)
    return rule(Composite)(lambda op, *xs: None if isinstance(op, held) else op.lower(*xs))


def use_integers(
    function: Function, simplify: Sequence[Rule], dtype: DType | None, has_floats: bool = True
) -> Function:
    """Products get their left operands in `dtype`. What remains is a `Conversion`, or in blocks."""
    if not any(isinstance(node.op, _HELD) for node in function.nodes):
        return function
    moving = (
        *simplify,
        *blocks.RULES,
        *moves.RULES,
        moves.prefer(UINT8 if dtype is None else dtype),
    )
    function = rewrite(function, (*moving, *products.RULES))
    if not has_floats:
        function = rewrite(function, (*simplify, fixed_point.quantize_without_floats))
    function = rewrite(function, (*simplify, divide_early))
    return rewrite(
        function,
        (
            conversions.hold_or_lower,
            *simplify,
            fixed_point.drop_needless_step,
            fixed_point.join_offsets,
        ),
    )
