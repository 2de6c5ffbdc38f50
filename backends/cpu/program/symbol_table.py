"""NAME_config, from which a program learns a bundle's layout at run time: Glow's dynamic API."""

from llvmlite import ir

from glowpy.backends.cpu.codegen.emitter import I8, I64, POINTER, constant_global
from glowpy.ir import Program, Region
from glowpy.support.c_text import Namespace, legalised
from glowpy.support.regions import ALIGNMENT

_ROW = ir.LiteralStructType([POINTER, I64, I64, I8])
_MUTABLE_KIND = 1


def config(module: ir.Module, program: Program) -> ir.Constant:
    """LLVM lays out the structs as the target's C compiler does, whatever a pointer's width."""
    buffers = {buffer.offset: buffer for buffer in program.interface}
    names = Namespace(())
    symbols = {names.claim(legalised(buffers[at].name)): buffers[at] for at in sorted(buffers)}
    rows = [
        _ROW(
            [
                _string(module, f"symbol{buffer.offset}", symbol),
                I64(buffer.offset),
                I64(buffer.type.max_bytes // buffer.type.dtype.itemsize),
                I8(_MUTABLE_KIND),
            ]
        )
        # Programs often take the first name that begins as they ask: input1 before input10.
        for symbol, buffer in sorted(symbols.items())
    ]
    table = constant_global(module, "symbols", ir.ArrayType(_ROW, len(rows))(rows))
    sizes = [program.region_sizes[r] for r in (Region.CONSTANT, Region.MUTABLE, Region.ARENA)]
    return ir.Constant.literal_struct([*map(I64, [*sizes, ALIGNMENT, len(rows)]), table])


def _string(module: ir.Module, name: str, text: str) -> ir.Value:
    data = bytearray(text.encode() + b"\0")
    string = constant_global(module, name, ir.ArrayType(I8, len(data))(data))
    string.align = 1
    return string
