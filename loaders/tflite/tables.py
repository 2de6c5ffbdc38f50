"""FlatBuffers' tables, read by the names of their fields. Python's library checks no bounds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from flatbuffers import number_types, table

from glowpy.errors import ModelError
from glowpy.graph import Array

Fields: TypeAlias = Mapping[str, tuple[int, str, float]]
"""Each one's slot, its type as NumPy spells it, and its default."""

_OFFSET = "u4"
_FLAGS = {
    "?": number_types.BoolFlags,
    "i1": number_types.Int8Flags,
    "u1": number_types.Uint8Flags,
    "u2": number_types.Uint16Flags,
    "i4": number_types.Int32Flags,
    "u4": number_types.Uint32Flags,
    "u8": number_types.Uint64Flags,
    "f4": number_types.Float32Flags,
}


def fields(text: str) -> Fields:
    """From `name:type=default` for each slot in turn. A field with no type holds an offset."""
    found = {}
    for slot, word in enumerate(text.split()):
        field, _, default = word.partition("=")
        name, _, kind = field.partition(":")
        found[name] = slot, kind or _OFFSET, int(default or 0)
    return found


class DamagedError(ModelError):
    """A file that is not the FlatBuffer that it claims to be."""


class Table:
    def __init__(self, data: memoryview, reference: int, own: Fields) -> None:
        """`reference` is where the offset to it lies."""
        self.data, self._fields = data, own
        self._table = table.Table(data, 0)
        self._table.Pos = start = self._followed(reference)
        slots = start - self._read(start, "i4")
        self._check(slots, self._read(slots, "u2") + 1 & ~1)

    def __contains__(self, name: str) -> bool:
        return name in self._fields and bool(self._place(name))

    def __getitem__(self, name: str) -> Any:
        _, kind, default = self._fields[name]
        return self._read(place, kind) if (place := self._place(name)) else default

    def array(self, name: str, kind: str = "i4") -> Array:
        dtype, (start, count) = np.dtype(f"<{kind}"), self._vector(name)
        self._check(start, count * dtype.itemsize)
        return np.frombuffer(self.data, dtype, count, start)

    def text(self, name: str) -> str:
        return self.array(name, "u1").tobytes().decode(errors="replace")

    def table(self, name: str, own: Fields) -> Table | None:
        return Table(self.data, self._place(name), own) if name in self else None

    def tables(self, name: str, own: Fields) -> list[Table]:
        start, count = self._vector(name)
        self._check(start, 4 * count)
        return [Table(self.data, start + 4 * at, own) for at in range(count)]

    def stretch(self, start: int, size: int) -> Array:
        """Bytes of the file that lie outside its tables."""
        self._check(start, size)
        return np.frombuffer(self.data, np.uint8, size, start)

    def _place(self, name: str) -> int:
        offset = self._table.Offset(4 + 2 * self._fields[name][0])
        return int(offset and self._table.Pos + offset)

    def _vector(self, name: str) -> tuple[int, int]:
        if name not in self:
            return 0, 0
        start = self._followed(self._place(name))
        return start + 4, self._read(start, _OFFSET)

    def _followed(self, place: int) -> int:
        return int(place + self._read(place, _OFFSET))

    def _read(self, place: int, kind: str) -> Any:
        self._check(place, _FLAGS[kind].bytewidth)
        return self._table.Get(_FLAGS[kind], place)

    def _check(self, start: int, size: int) -> None:
        if not 0 <= start <= start + size <= len(self.data):
            raise DamagedError(
                f"an offset points to byte {start + size:,}, outside its {len(self.data):,} bytes"
            )
