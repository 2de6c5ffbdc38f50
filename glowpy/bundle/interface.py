"""What a header says of each input, output and dimension."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache

import numpy as np

from glowpy.bundle.contents import Signature, Tensor
from glowpy.bundle.expressions import Expression, encode
from glowpy.bundle.template import fill
from glowpy.graph import DType, Symbol, dims
from glowpy.graph.types import FLOAT32, FLOAT64, INTEGERS
from glowpy.support.c_text import Namespace, comment, legalised, string_literal

_C_TYPES = {FLOAT32: "float", FLOAT64: "double"} | {dtype: f"{dtype}_t" for dtype in INTEGERS}


class Interface:
    """Each thing in the mutable region is known by its offset, as entries may share it."""

    def __init__(self, name: str, entries: Mapping[str, Signature], taken: Iterable[str]) -> None:
        self._name, self._entries = name, entries
        self._prefix = f"{name.upper()}_"
        signatures = entries.values()
        self._slots = {s: at for each in signatures for s, at in each.dimensions.items()}
        self._tensors = {
            (tensor.offset, kind): (member, tensor)
            for signature in signatures
            for kind, tensors in _tensors_by_kind(signature)
            for member, tensor in tensors.items()
        }
        members = {offset: member for (offset, _), (member, _) in self._tensors.items()}
        members |= {offset: symbol.name for symbol, offset in self._slots.items()}
        self._states = {each.inputs[s].offset for each in signatures for s in each.states}
        self._caches = {each.inputs[s].offset for each in signatures for s in each.growth.caches}
        self._lengths = {each.inputs[s].offset for each in signatures for s in each.growth.lengths}

        # Offsets are named first and in this order, so that they get the names that Glow gives.
        names = Namespace(taken)
        self._macros = {
            at: names.claim(self._prefix + legalised(members[at])) for at in sorted(members)
        }
        self._claim = cache(lambda _, identifier: names.claim(identifier))

    def declarations(self) -> Iterator[str]:
        for symbol, offset in self._slots.items():
            yield self._dimension(symbol, offset)
        for (_, kind), (member, tensor) in sorted(self._tensors.items()):
            yield self._tensor(kind, member, tensor)
        states = [
            self._tensors[offset, "input"][1] for offset in sorted(self._states - self._caches)
        ]
        if states:
            rows = [[self._macros[t.offset], t.type.max_bytes, t.initial or 0] for t in states]
            yield fill("state.h", NAME=self._name, PREFIX=self._name.upper(), ROWS=_rows(rows))
        if lengths := ", ".join(self._macros[offset] for offset in sorted(self._lengths)):
            yield fill("cache.h", NAME=self._name, PREFIX=self._name.upper(), LENGTHS=lengths)

    def tables(self, entry: str) -> str:
        signature = self._entries[entry]
        inputs, outputs = (
            [self._tensor_row(kind, member, tensor) for member, tensor in tensors.items()]
            for kind, tensors in _tensors_by_kind(signature)
        )
        dimensions = [self._dimension_row(symbol, signature) for symbol in signature.dimensions]
        return fill(
            "tables.h",
            ENTRY=entry,
            ENTRY_PREFIX=entry.upper(),
            INPUT_COUNT=len(inputs),
            OUTPUT_COUNT=len(outputs),
            DIMENSION_COUNT=len(dimensions),
            INPUT_ROWS=_rows([*inputs, [0] * 9]),
            OUTPUT_ROWS=_rows([*outputs, [0] * 9]),
            DIMENSION_ROWS=_rows([*dimensions, [0] * 6]),
        )

    def _macro(self, offset: int, ending: str) -> str:
        return self._claim(offset, f"{self._macros[offset]}_{ending}")

    def _function(self, offset: int, kind: str, ending: str = "") -> str:
        member = self._macros[offset].removeprefix(self._prefix)
        return self._claim(offset, f"{self._name}_{kind}_{member}{ending}")

    def _dimension(self, symbol: Symbol, offset: int) -> str:
        signatures = self._entries.values()
        about = f'Dimension "{symbol.name}": {symbol.low}..{symbol.high}, at offset {offset}.'
        is_measured = any(symbol in signature.measured for signature in signatures)
        lines = [f"{about} {'A call writes it' if is_measured else 'Set it before a call'}."]
        for limit in sorted({each.limits[symbol] for each in signatures if symbol in each.limits}):
            lines.append(f"If a call needs more, compile with a larger --dim {limit}=0..N.")
        return fill(
            "dimension.h",
            COMMENT=comment(lines),
            MACRO=self._macros[offset],
            OFFSET=offset,
            MIN_MACRO=self._macro(offset, "MIN"),
            MIN=symbol.low,
            MAX_MACRO=self._macro(offset, "MAX"),
            MAX=symbol.high,
            ACCESSOR=self._function(offset, "dim"),
        )

    def _dimension_row(self, symbol: Symbol, signature: Signature) -> list[object]:
        offset, limit = self._slots[symbol], signature.limits.get(symbol)
        return [
            *(string_literal(symbol.name), self._macros[offset]),
            *(self._macro(offset, "MIN"), self._macro(offset, "MAX")),
            *(int(symbol in signature.measured), string_literal(limit) if limit else "NULL"),
        ]

    def _tensor(self, kind: str, member: str, tensor: Tensor) -> str:
        type, offset = tensor.type, tensor.offset
        room = f"{'' if type.is_fixed else 'at most '}{type.max_bytes} bytes"
        lines, macros = [f'{kind.title()} "{member}": {type}, {room} at offset {offset}.'], {}
        if offset in self._caches:
            lines.append("It is a cache: calls fill it, and another state holds its length.")
        elif offset in self._states:
            lines.append("It is state: set it before the first call, and each call updates it.")
        if absent := tensor.absent_axes:
            lines.append(f'Its rank varies: it lacks axis k if "{absent.name}" has bit k set.')
        if tensor.quantization:
            lines.append("An element q stands for SCALE * (q - ZERO_POINT).")
            scale, zero_point = _quantization(tensor)
            macros = {"SCALE": scale, "ZERO_POINT": f"({zero_point})"}
        if kind == "output":
            # Glow ends an output's name so if one of the model's nodes has that name too.
            macros["_1"] = self._macros[offset]
        slots = {s.name: self._macros[self._slots[s]] for s in dims.symbols_in(type.shape)}
        cases = [
            f"  case {axis}: return {_c_expression(encode(dim), slots)};\n"
            for axis, dim in enumerate(type.shape)
        ]
        return fill(
            "tensor.h",
            COMMENT=comment(lines),
            MACRO=self._macros[offset],
            OFFSET=offset,
            ELEMENTS_MACRO=self._macro(offset, "ELEMENTS"),
            ELEMENTS=type.max_bytes // type.dtype.itemsize,
            MORE_MACROS="".join(f"\n#define {self._macro(offset, k)} {macros[k]}" for k in macros),
            TYPE=_c_type(type.dtype),
            ACCESSOR=self._function(offset, kind),
            SIZE_FUNCTION=self._function(offset, kind, "_size"),
            CASES="".join(cases) + "  default: return 1;",
        )

    def _tensor_row(self, kind: str, member: str, tensor: Tensor) -> list[object]:
        type, offset = tensor.type, tensor.offset
        return [
            *(string_literal(member), self._macros[offset], f'"{type.dtype.name}"'),
            *(type.dtype.itemsize, self._macro(offset, "ELEMENTS"), type.rank),
            *(self._function(offset, kind, "_size"), *_quantization(tensor)),
        ]


def _tensors_by_kind(signature: Signature) -> list[tuple[str, Mapping[str, Tensor]]]:
    return [("input", signature.inputs), ("output", signature.outputs)]


def _quantization(tensor: Tensor) -> tuple[str, int]:
    if tensor.quantization is None:
        return "0", 0
    return f"{np.float32(tensor.quantization.scale)!s}f", tensor.quantization.zero_point


def _rows(rows: Iterable[Iterable[object]]) -> str:
    return "\n".join(f"      {{{', '.join(map(str, row))}}}," for row in rows)


def _c_type(dtype: DType) -> str:
    """A type that C lacks, such as float16 or a one-byte bool, is given as its bits."""
    return _C_TYPES.get(dtype, f"uint{8 * dtype.itemsize}_t")


def _c_expression(expression: Expression, slots: Mapping[str, str]) -> str:
    if isinstance(expression, int):
        return str(expression)
    if isinstance(expression, str):
        return f"glowpy_slot(mutableWeight, {slots[expression]})"
    operator, *operands = expression
    left, right = (_c_expression(operand, slots) for operand in operands)
    if operator.isidentifier():
        return f"glowpy_{operator}({left}, {right})"
    return f"({left} {operator} {right})"
