"""Merging LLVM's ELF objects into one, as `ld -r` would, so that users need no linker to compile.

Sections of one name are joined. A relocation only moves and gets a new symbol number, so nothing
here knows an architecture. Hidden symbols become local.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from glowpy.graph import Array

_SYMTAB, _STRTAB, _RELA, _NOBITS, _REL, _ATTRIBUTES = 2, 3, 4, 8, 9, 0x70000003
_SECTION_SYMBOL, _FILE_SYMBOL = 3, 4
_HIDDEN, _MERGEABLE = 2, 0x30
_UNDEFINED, _FIRST_RESERVED = 0, 0xFF00


class _Format:
    """The records of a little-endian file with words of 32 or 64 bits."""

    def __init__(self, contents: bytes) -> None:
        is_wide = contents[4] == 2
        word, self.word_bytes = ("<u8", 8) if is_wide else ("<u4", 4)
        self.header = struct.Struct("<24s3QI6H" if is_wide else "<24s3II6H")
        self.section = struct.Struct("<2I4Q2I2Q" if is_wide else "<10I")
        place, kind = [("value", word), ("size", word)], [("info", "u1"), ("other", "u1")]
        kind.append(("section", "<u2"))
        self.symbol = np.dtype([("name", "<u4"), *(kind + place if is_wide else place + kind)])
        self.word, self.symbol_shift = np.dtype(word), 32 if is_wide else 8


@dataclass
class _Section:
    name: bytes
    type: int
    flags: int = 0
    link: int = 0
    info: int = 0
    alignment: int = 1
    entry_size: int = 0
    data: bytearray = field(default_factory=bytearray)


@dataclass(eq=False)
class _Symbol:
    name: bytes
    value: int = 0
    size: int = 0
    info: int = 0
    other: int = 0
    section: int = _UNDEFINED

    @property
    def is_local(self) -> bool:
        return self.info >> 4 == 0


def merge(objects: Sequence[bytes]) -> bytes:
    """The first gives the header, and the attributes that describe the target."""
    merged = _Merged(objects[0])
    for contents in objects:
        merged.add(contents)
    return merged.contents()


class _Merged:
    def __init__(self, first: bytes) -> None:
        self._format = _Format(first)
        self._header = list(self._format.header.unpack_from(first))
        self._sections = [_Section(b"", 0, alignment=0), _Section(b".strtab", _STRTAB)]
        self._sections.append(_Section(b".symtab", _SYMTAB, link=1))
        self._numbers = {section.name: at for at, section in enumerate(self._sections)}
        self._locals, self._globals = [_Symbol(b"")], dict[bytes, _Symbol]()
        self._relocations: list[tuple[_Section, Array, list[_Symbol]]] = []

    def add(self, contents: bytes) -> None:
        sections = _read_sections(contents, self._format)
        numbers = [self._number_of(section) for section in sections]
        starts = [self._append(numbers[at], section) for at, section in enumerate(sections)]
        table = next(section for section in sections if section.type == _SYMTAB)
        symbols = self._add_symbols(table, sections[table.link].data, numbers, starts)
        for section, number in zip(sections, numbers, strict=True):
            whole = self._sections[number]
            whole.link = numbers[section.link]
            if section.type in (_REL, _RELA):
                words = section.entry_size // self._format.word_bytes
                rows = np.frombuffer(section.data, self._format.word).reshape(-1, words)
                rows[:, 0] += starts[section.info]
                whole.info = numbers[section.info]
                self._relocations.append((whole, rows, symbols))

    def _number_of(self, section: _Section) -> int:
        if section.name not in self._numbers:
            self._numbers[section.name] = len(self._sections)
            # A linker that merged equal constants would misplace those at `.Lpart` plus an addend.
            new = _Section(section.name, section.type, section.flags & ~_MERGEABLE)
            self._sections.append(new)
        return self._numbers[section.name]

    def _append(self, number: int, section: _Section) -> int:
        """Where its contents now start."""
        whole = self._sections[number]
        whole.alignment = max(whole.alignment, section.alignment)
        whole.entry_size = 0 if section.flags & _MERGEABLE else section.entry_size
        is_rebuilt = section.type in (0, _SYMTAB, _STRTAB, _REL, _RELA)
        if is_rebuilt or (section.type == _ATTRIBUTES and whole.data):
            return 0
        whole.data += bytes(-len(whole.data) % max(section.alignment, 1))
        whole.data += section.data
        return len(whole.data) - len(section.data)

    def _add_symbols(
        self, table: _Section, strings: bytearray, numbers: list[int], starts: list[int]
    ) -> list[_Symbol]:
        symbols = self._locals[:1]
        columns = ["name", "value", "size", "info", "other", "section"]
        for name, *rest in np.frombuffer(table.data, self._format.symbol)[columns][1:].tolist():
            symbol = _Symbol(_string(strings, name), *rest)
            if _UNDEFINED < (own := symbol.section) < _FIRST_RESERVED:
                symbol.section, symbol.value = numbers[own], symbol.value + starts[own]
                if symbol.info == _SECTION_SYMBOL and starts[own]:
                    symbol.name, symbol.info = b".Lpart", 0  # It no longer starts its section.
            if not symbol.is_local:
                known = self._globals.setdefault(symbol.name, symbol)
                if symbol.section != _UNDEFINED:
                    vars(known).update(vars(symbol))
                symbol = known
            elif symbol.info != _FILE_SYMBOL or len(self._locals) == 1:
                self._locals.append(symbol)
            symbols.append(symbol)
        return symbols

    def contents(self) -> bytes:
        form, (_, strings, table, *_) = self._format, self._sections
        for symbol in self._globals.values():
            if symbol.other & 3 == _HIDDEN and symbol.section != _UNDEFINED:
                symbol.info, symbol.other = symbol.info & 15, symbol.other & ~3
        symbols = sorted([*self._locals, *self._globals.values()], key=lambda x: not x.is_local)
        places: dict[bytes, int] = {}
        for name in dict.fromkeys([*(x.name for x in symbols), *(x.name for x in self._sections)]):
            places[name] = len(strings.data)
            strings.data += name + b"\0"

        rows = np.zeros(len(symbols), form.symbol)
        for column in form.symbol.names or ():
            values = (getattr(symbol, column) for symbol in symbols)
            rows[column] = [places[x] if column == "name" else x for x in values]
        table.data, table.info = bytearray(rows.tobytes()), sum(x.is_local for x in symbols)
        numbers = {symbol: at for at, symbol in enumerate(symbols)}
        for section, entries, own in self._relocations:
            renumbered = np.array([numbers.get(symbol, 0) for symbol in own], form.word)
            old, kinds = np.divmod(entries[:, 1], 1 << form.symbol_shift)
            entries[:, 1] = renumbered[old] << form.symbol_shift | kinds
            section.data += entries.tobytes()
        return self._file(places)

    def _file(self, places: dict[bytes, int]) -> bytes:
        form = self._format
        pieces: list[bytes | bytearray] = []
        headers, end = [bytes(form.section.size)], form.header.size
        for x in self._sections[1:]:
            gap = -end % max(x.alignment, 1)
            place = 0, end + gap, len(x.data)
            details = x.link, x.info, x.alignment, x.entry_size
            headers.append(form.section.pack(places[x.name], x.type, x.flags, *place, *details))
            pieces += [bytes(gap), x.data]
            end += gap + len(x.data)
        gap = -end % form.word_bytes
        header = [*self._header[:3], end + gap, *self._header[4:-2], len(headers), 1]
        return b"".join([form.header.pack(*header), *pieces, bytes(gap), *headers])


def _read_sections(contents: bytes, form: _Format) -> list[_Section]:
    _, _, _, start, *_, size, count, names = form.header.unpack_from(contents)
    rows = [form.section.unpack_from(contents, start + at * size) for at in range(count)]
    view = memoryview(contents)
    strings = bytearray(view[rows[names][4] :][: rows[names][5]])
    sections = []
    for name, type, flags, _, offset, length, *rest in rows:
        assert type != _NOBITS, "a bundle has no variables"
        section = _Section(_string(strings, name), type, flags, *rest)
        section.data = bytearray(view[offset : offset + length])
        sections.append(section)
    return sections


def _string(strings: bytearray, start: int) -> bytes:
    return bytes(strings[start : strings.index(0, start)])
