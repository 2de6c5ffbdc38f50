"""What a header says of each input, output and dimension."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from glowpy.bundle.contents import Signature, Tensor
from glowpy.bundle.expressions import Expression, encode
from glowpy.bundle.template import fill
from glowpy.graph import DType, Symbol, dims
from glowpy.graph.types import FLOAT32, FLOAT64, INTEGERS
from glowpy.support.c_text import Namespace, comment, legalised, string_literal

_C_TYPES = {FLOAT32: "float", FLOAT64: "double"} | {dtype: f"{dtype}_t" for dtype in INTEGERS}


class _Place(NamedTuple):
    offset: int
    member: str
    """With a shared arena, an input and an output may lie at one offset."""


class Interface:
    """Entries may share a thing in the mutable region, so it is known by its `_Place`."""

    def __init__(self, name: str, entries: Mapping[str, Signature], taken: Iterable[str]) -> None:
        self._name, self._entries = name, entries
        self._prefix = f"{name.upper()}_"
        signatures = entries.values()
        self._slots = {
            s: _Place(at, s.name) for each in signatures for s, at in each.dimensions.items()
        }
        self._tensors = {
            (_Place(tensor.offset, member), kind): tensor
            for signature in signatures
            for kind, tensors in _tensors_by_kind(signature)
            for member, tensor in tensors.items()
        }

        def places(names: Callable[[Signature], Iterable[str]]) -> set[_Place]:
            return {_Place(x.inputs[name].offset, name) for x in signatures for name in names(x)}

        self._states = places(lambda signature: signature.states)
        self._caches = places(lambda signature: signature.growth.caches)
        self._lengths = places(lambda signature: signature.growth.lengths)

        # Offsets are named first and in this order, so that they get the names that Glow gives.
        self._names = names = Namespace(taken)
        every = sorted({*(place for place, _ in self._tensors), *self._slots.values()})
        self._macros = {at: names.claim(self._prefix + legalised(at.member)) for at in every}
        self._claim = cache(lambda _, identifier: names.claim(identifier))

    def declarations(self) -> Iterator[str]:
        for symbol, place in self._slots.items():
            yield self._dimension(symbol, place)
        for (place, kind), tensor in sorted(self._tensors.items()):
            yield self._tensor(kind, place.member, tensor)
        states = {at: self._tensors[at, "input"] for at in sorted(self._states - self._caches)}
        if states:
            rows = [
                [self._macros[at], t.type.max_bytes, t.initial or 0] for at, t in states.items()
            ]
            yield fill("state.h", NAME=self._name, PREFIX=self._name.upper(), ROWS=_rows(rows))
        if lengths := ", ".join(self._macros[place] for place in sorted(self._lengths)):
            yield fill("cache.h", NAME=self._name, PREFIX=self._name.upper(), LENGTHS=lengths)
        yield from self._by_entry()

    def _by_entry(self) -> Iterator[str]:
        """Second names for what differs between entries, though it has one name in them."""
        counts = Counter(place.member for place in self._macros)
        for entry, signature in self._entries.items():
            dimensions = [("dim", x.name, at, [""]) for x, at in signature.dimensions.items()]
            tensors = [
                (kind, member, tensor.offset, ["", "_size"])
                for kind, tensors in _tensors_by_kind(signature)
                for member, tensor in tensors.items()
            ]
            for kind, member, offset, endings in (
                dimensions + tensors if len(self._entries) > 1 else ()
            ):
                if counts[member] > 1:
                    place, name = _Place(offset, member), f"{entry}_{legalised(member)}"
                    macro = self._names.claim(self._prefix + name)
                    aliases = {macro: self._macros[place]}
                    for ending in ("MIN", "MAX") if kind == "dim" else ("ELEMENTS",):
                        aliases[self._names.claim(f"{macro}_{ending}")] = self._macro(place, ending)
                    for ending in endings:
                        alias = self._names.claim(f"{self._name}_{kind}_{name}{ending}")
                        aliases[alias] = self._function(place, kind, ending)
                    about = comment([f'"{member}", as the entry {entry} has it.'])
                    yield "".join(
                        [f"{about}\n", *(f"#define {a} {b}\n" for a, b in aliases.items())]
                    )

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

    def _macro(self, place: _Place, ending: str) -> str:
        return self._claim(place, f"{self._macros[place]}_{ending}")

    def _function(self, place: _Place, kind: str, ending: str = "") -> str:
        member = self._macros[place].removeprefix(self._prefix)
        return self._claim(place, f"{self._name}_{kind}_{member}{ending}")

    def _dimension(self, symbol: Symbol, place: _Place) -> str:
        signatures = self._entries.values()
        about = f'Dimension "{symbol.name}": {symbol.low}..{symbol.high}, at offset {place.offset}.'
        is_measured = any(symbol in signature.measured for signature in signatures)
        lines = [f"{about} {'A call writes it' if is_measured else 'Set it before a call'}."]
        for limit in sorted({each.limits[symbol] for each in signatures if symbol in each.limits}):
            lines.append(f"If a call needs more, compile with a larger --dim {limit}=0..N.")
        return fill(
            "dimension.h",
            COMMENT=comment(lines),
            MACRO=self._macros[place],
            OFFSET=place.offset,
            MIN_MACRO=self._macro(place, "MIN"),
            MIN=symbol.low,
            MAX_MACRO=self._macro(place, "MAX"),
            MAX=symbol.high,
            ACCESSOR=self._function(place, "dim"),
        )

    def _dimension_row(self, symbol: Symbol, signature: Signature) -> list[object]:
        place, limit = self._slots[symbol], signature.limits.get(symbol)
        return [
            *(string_literal(symbol.name), self._macros[place]),
            *(self._macro(place, "MIN"), self._macro(place, "MAX")),
            *(int(symbol in signature.measured), string_literal(limit) if limit else "NULL"),
        ]

    def _tensor(self, kind: str, member: str, tensor: Tensor) -> str:
        type, place = tensor.type, _Place(tensor.offset, member)
        room = f"{'' if type.is_fixed else 'at most '}{type.max_bytes} bytes"
        lines, macros = [f'{kind.title()} "{member}": {type}, {room} at offset {place.offset}.'], {}
        if place in self._caches:
            lines.append("It is a cache: calls fill it, and another state holds its length.")
        elif place in self._states:
            lines.append("It is state: set it before the first call, and each call updates it.")
        if absent := tensor.absent_axes:
            lines.append(f'Its rank varies: it lacks axis k if "{absent.name}" has bit k set.')
        if tensor.quantization:
            lines.append("An element q stands for SCALE * (q - ZERO_POINT).")
            scale, zero_point = _quantization(tensor)
            macros = {"SCALE": scale, "ZERO_POINT": f"({zero_point})"}
        if kind == "output":
            # Glow ends an output's name so if one of the model's nodes has that name too.
            macros["_1"] = self._macros[place]
        slots = {s.name: self._macros[self._slots[s]] for s in dims.symbols_in(type.shape)}
        cases = [
            f"  case {axis}: return {_c_expression(encode(dim), slots)};\n"
            for axis, dim in enumerate(type.shape)
        ]
        return fill(
            "tensor.h",
            COMMENT=comment(lines),
            MACRO=self._macros[place],
            OFFSET=place.offset,
            ELEMENTS_MACRO=self._macro(place, "ELEMENTS"),
            ELEMENTS=type.max_bytes // type.dtype.itemsize,
            MORE_MACROS="".join(f"\n#define {self._macro(place, k)} {macros[k]}" for k in macros),
            TYPE=_c_type(type.dtype),
            ACCESSOR=self._function(place, kind),
            SIZE_FUNCTION=self._function(place, kind, "_size"),
            CASES="".join(cases) + "  default: return 1;",
        )

    def _tensor_row(self, kind: str, member: str, tensor: Tensor) -> list[object]:
        type, place = tensor.type, _Place(tensor.offset, member)
        return [
            *(string_literal(member), self._macros[place], f'"{type.dtype.name}"'),
            *(type.dtype.itemsize, self._macro(place, "ELEMENTS"), type.rank),
            *(self._function(place, kind, "_size"), *_quantization(tensor)),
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
