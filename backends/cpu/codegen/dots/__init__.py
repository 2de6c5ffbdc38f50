"""One step of a sum of products: each lane adds those of `depth` neighbouring pairs of elements.

Every way to multiply bytes is exact, so all of them give the same bits.
"""

from glowpy.backends.cpu.codegen.dots.arm import (
    AcrossVector,
    ArmDsp,
    MatrixDot,
    NeonDot,
    NeonHalves,
)
from glowpy.backends.cpu.codegen.dots.portable import (
    INT16,
    AlongDepth,
    Bfloat16Halves,
    Dot,
    Factor,
    Halves,
    Paired,
    Quarters,
    Words,
    words_at,
)
from glowpy.backends.cpu.codegen.dots.x86 import Bfloat16Pairs, SevenBits, ShortSums, Vnni
from glowpy.backends.cpu.targets.target import Target
from glowpy.graph import Array, DType
from glowpy.graph.types import BFLOAT16, INT8, INT32, UINT8
from glowpy.ops.linalg import has_wide_sums

__all__ = [
    "INT16",
    "AlongDepth",
    "Dot",
    "Factor",
    "Paired",
    "Words",
    "activation_type",
    "choose_dot",
    "dot_for_codes",
    "dot_for_tiles",
    "retargeted",
    "words_at",
]


def activation_type(target: Target) -> DType:
    """The 8-bit type that the target's instructions multiply by int8."""
    return INT8 if target.architecture in ("arm", "aarch64") else UINT8


def choose_dot(target: Target, left: DType, right: DType, weights: Array | None = None) -> Dot:
    """`weights` are the right operand's elements, if they are known."""
    features = set(target.features)
    if not has_wide_sums(left, right):
        return Bfloat16Pairs() if left == BFLOAT16 and "avx512bf16" in features else Dot()
    if left == UINT8 and ("avx512vnni" if target.vector_bytes == 64 else "avxvnni") in features:
        return Vnni()
    can_pair_bytes = left == UINT8 and "ssse3" in features
    if can_pair_bytes and weights is not None and ((weights >= -64) & (weights <= 64)).all():
        return SevenBits()
    if left == INT8 and "dotprod" in features:
        return NeonDot()
    if "dsp" in features and target.lanes(INT32) == 1:
        return ArmDsp()
    if target.architecture == "aarch64":
        return NeonHalves()
    has_pairs = target.is_x86 or features & {"neon", "simd128"}
    return Halves() if has_pairs else Dot()


def dot_for_tiles(
    target: Target, left: DType, right: DType, weights: Array | None, rows: int
) -> Dot:
    """The same, or one that works only on whole tiles."""
    if left == right == INT8 and "mve" in target.features:
        return AcrossVector()
    if left == right == INT8 and "i8mm" in target.features and rows > 1:
        return MatrixDot()
    return choose_dot(target, left, right, weights)


def dot_for_codes(target: Target, bits: int) -> Words:
    """For packed codes on the left, of `activation_type`, and int8 within 127 of zero."""
    dot = choose_dot(target, activation_type(target), INT8)
    if isinstance(dot, Halves) and "ssse3" in target.features and bits < 8:
        return ShortSums(bits=bits)
    return dot if isinstance(dot, Words) else Quarters()


def retargeted(dot: Dot, target: Target, left: DType, right: DType) -> Dot:
    """For panels that were packed for `dot`, on another CPU of the same architecture."""
    dots = choose_dot(target, left, right), Dot(), Bfloat16Halves()
    return dot if isinstance(dot, AlongDepth) else next(x for x in dots if x.depth == dot.depth)
