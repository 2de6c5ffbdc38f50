"""The code that asks a CPU which of a bundle's levels it can run."""

import struct
from collections.abc import Sequence, Set

from llvmlite import ir

from glowpy.backends.cpu.codegen.emitter import I8, I32, I64, Counter, Emitter, constant_global
from glowpy.backends.cpu.codegen.index import Index, Truth, choose, equals, negated
from glowpy.backends.cpu.codegen.machine_code import define_cpuid, define_isar0
from glowpy.errors import Status

_EAX, _EBX, _ECX = 0, 1, 2
# Each feature's leaf, subleaf, register and bit.
_BITS = {
    "sse3": (1, 0, _ECX, 0),
    "ssse3": (1, 0, _ECX, 9),
    "fma": (1, 0, _ECX, 12),
    "sse4.1": (1, 0, _ECX, 19),
    "sse4.2": (1, 0, _ECX, 20),
    "avx": (1, 0, _ECX, 28),
    "f16c": (1, 0, _ECX, 29),
    "avx2": (7, 0, _EBX, 5),
    "avx512f": (7, 0, _EBX, 16),
    "avx512dq": (7, 0, _EBX, 17),
    "avx512bw": (7, 0, _EBX, 30),
    "avx512vl": (7, 0, _EBX, 31),
    "avx512vnni": (7, 0, _ECX, 11),
    "avxvnni": (7, 1, _EAX, 4),
    "avx512bf16": (7, 1, _EAX, 5),
}
_WORDS = sorted({place[:3] for place in _BITS.values()})
# In the first word: whether the operating system has turned XSAVE on, without which XCR0 faults.
_OSXSAVE = 1 << 27
# The registers that the operating system must save, as bits of XCR0.
_SAVED_STATE = {"avx": 0b110, "avx512f": 0b11100110}


def requirement(features: Sequence[str]) -> bytes:
    """A row of the table of levels: the bits to be found in each of `_WORDS`, and then in XCR0."""
    state = max((_SAVED_STATE.get(name, 0) for name in features), default=0)
    masks = dict.fromkeys(_WORDS, 0)
    for name in features:
        leaf, subleaf, register, bit = _BITS[name]
        masks[leaf, subleaf, register] |= 1 << bit
    return struct.pack(f"<{len(masks) + 1}I", *masks.values(), state)


def choose_level(e: Emitter, levels: Sequence[Sequence[str]]) -> Index:
    """The first of these lists of features that the CPU has, or else return the error."""
    found = _ask_cpu(e, {_BITS[name][:2] for features in levels for name in features})
    rows = b"".join(map(requirement, levels))
    table = constant_global(e.module, "levels", ir.ArrayType(I8, len(rows))(bytearray(rows)))
    level = Counter(e, 0)

    def lacks_some() -> Truth:
        e.fail_when(equals(level.value, len(levels)), Status.UNSUPPORTED_CPU)
        row = e.offset(table, level.value * (len(rows) // len(levels)))
        missing = e.builder.and_(
            e.builder.load(row, align=4, typ=found.type), e.builder.not_(found)
        )
        return negated(equals(e.integer(e.call("llvm.vector.reduce.or", I32, missing)), 0))

    for _ in e.repeat_while(lacks_some):
        level.value += 1
    return level.value


def choose_arm_level(e: Emitter, levels: Sequence[Sequence[str]]) -> Index:
    """AArch64 has two levels: with `dotprod`, and without."""
    assert [bool(features) for features in levels] == [True, False]
    attributes = e.builder.call(define_isar0(e.module), [])
    dot_products = e.builder.and_(e.builder.lshr(attributes, I64(44)), I64(15))
    return choose(equals(e.integer(dot_products), 0), 1, 0)


def _ask_cpu(e: Emitter, leaves: Set[tuple[int, int]]) -> ir.Value:
    """The CPU's own row, as a vector. Questions are slow, so only these leaves are filled in."""
    type = ir.VectorType(I32, len(_WORDS) + 1)
    cpuid, registers, row = define_cpuid(e.module), e.stack(ir.ArrayType(I32, 3)), e.stack(type)
    e.write(type(None), row)

    def ask(leaf: int, subleaf: int) -> None:
        e.builder.call(cpuid, [I32(leaf), registers, I32(subleaf)])
        for position, word in enumerate(_WORDS):
            if word[:2] == (leaf, subleaf):
                e.write(e.read(I32, registers, 4 * word[2]), row, 4 * position)

    ask(1, 0)
    # Whatever a later leaf reports builds on AVX, and a CPU with XSAVE has leaves up to 13.
    for _ in e.unless(equals(e.integer(e.builder.and_(e.read(I32, row), I32(_OSXSAVE))), 0)):
        state = e.call("llvm.x86.xgetbv", I64, I32(0))
        e.write(e.builder.trunc(state, I32), row, 4 * len(_WORDS))
        for leaf, subleaf in sorted(leaves - {(1, 0)}):
            ask(leaf, subleaf)
    return e.read(type, row)
