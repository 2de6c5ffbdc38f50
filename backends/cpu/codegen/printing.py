"""llvmlite's builder, with the commonest instructions printed as they are made.

Its own objects, and printing them later, took half of the time spent writing kernels.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

_POINTER = ir.PointerType()


class _Printed(ir.Value):  # type: ignore[misc]
    def __init__(self, type: ir.Type, reference: str, line: str) -> None:
        self.type, self._reference, self._line = type, reference, line

    def get_reference(self) -> str:
        return self._reference

    def __str__(self) -> str:
        return self._line


def _typed(value: ir.Value) -> str:
    return f"{value.type} {value.get_reference()}"


def _aligned(align: int | None) -> str:
    return f", align {align}" if align else ""


def _binary(opcode: str) -> Callable[..., ir.Value]:
    def emit(self: "PrintingBuilder", a: ir.Value, b: ir.Value, flags: Sequence[str] = ()) -> Any:
        return self._print(a.type, " ".join([opcode, *flags, f"{_typed(a)}, {b.get_reference()}"]))

    return emit


class PrintingBuilder(ir.IRBuilder):  # type: ignore[misc]
    """A function may have only one of these, as it numbers the results."""

    _count = 0

    add, sub, mul, udiv, urem = map(_binary, ("add", "sub", "mul", "udiv", "urem"))
    fadd, fsub, fmul = map(_binary, ("fadd", "fsub", "fmul"))

    def load(self, address: ir.Value, typ: ir.Type, align: int | None = None) -> ir.Value:
        return self._print(typ, f"load {typ}, ptr {address.get_reference()}{_aligned(align)}")

    def store(self, value: ir.Value, address: ir.Value, align: int | None = None) -> None:
        self._print(None, f"store {_typed(value)}, ptr {address.get_reference()}{_aligned(align)}")

    def offset(self, address: ir.Value, size: ir.Value) -> ir.Value:
        return self._print(
            _POINTER, f"getelementptr i8, ptr {address.get_reference()}, {_typed(size)}"
        )

    def allocate(self, type: ir.Type, align: int | None, entry: ir.Block) -> ir.Value:
        """Stack memory, taken at the start of the entry block."""
        self._count += 1
        reference = f"%v{self._count}"
        memory = _Printed(_POINTER, reference, f"{reference} = alloca {type}{_aligned(align)}")
        entry.instructions.insert(0, memory)
        self._anchor += self._block is entry
        return memory

    def select(self, condition: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
        return self._print(a.type, f"select {_typed(condition)}, {_typed(a)}, {_typed(b)}")

    def call_by_name(self, name: str, result: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
        line = f"call {result} @{name}({', '.join(map(_typed, arguments))})"
        return self._print(None if isinstance(result, ir.VoidType) else result, line)

    def splat(self, scalar: ir.Value, type: ir.VectorType) -> ir.Value:
        single = self._print(type, f"insertelement {type} poison, {_typed(scalar)}, i32 0")
        order = f"<{type.count} x i32> zeroinitializer"
        return self._print(type, f"shufflevector {_typed(single)}, {type} poison, {order}")

    def _print(self, type: ir.Type | None, text: str) -> ir.Value:
        self._count += 1
        reference = f"%v{self._count}"
        value = _Printed(type, reference, text if type is None else f"{reference} = {text}")
        self._block.instructions.insert(self._anchor, value)
        self._anchor += 1
        return value
