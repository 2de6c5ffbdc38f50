"""A table's rows as samples: numbers scaled, and words as categories."""

from __future__ import annotations

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from glowpy.data.preparation import Column, Preparation, class_names
from glowpy.data.rows import Row, folded, read_rows
from glowpy.errors import UsageError

_MOST_WORDS = 1000
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "?"}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# An amount with grouped digits, a currency or a percent sign is still no category.
_AMOUNT = re.compile(r"[^\w<>]*\d[\d.,'\s]*[^\w+]*")
_LARGEST = 3e38


@dataclass(frozen=True)
class TableOptions:
    ignore: Sequence[str] = ()
    """Columns that are no features."""
    categories: Sequence[str] = ()
    """Columns whose numbers are only names."""
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None


class Sample(NamedTuple):
    place: str
    features: list[float]
    label: str | None
    others: dict[str, str]
    """The cells that are neither features nor the label, by their column's name."""


def learn(
    files: Sequence[Path], labels: str, options: TableOptions, has_classes: bool
) -> Preparation:
    """Read every row, to find which columns are numbers, their scales, and the words."""
    surveys: dict[str, _Survey] = {}
    targets: dict[str, None] = {}
    for file in files:
        table = _Table(file, [labels], options)
        at, ignored = table.position(labels), set(map(table.position, options.ignore))
        for name in options.categories:
            table.position(name)
        names = [name for n, name in enumerate(table.names) if n != at and n not in ignored]
        surveys = surveys or {name: _Survey() for name in names}
        places = [(table.position(name), survey) for name, survey in surveys.items()]
        for place, cells in table.rows:
            for position, survey in places:
                survey.add(cells[position], table.number(cells[position], place))
            if has_classes and cells[at].strip():
                targets[cells[at]] = None
                if len(targets) > 100 * _MOST_WORDS:
                    break
    if not surveys:
        raise UsageError(f"{files[0]} has no column of features")
    if not any(survey.rows for survey in surveys.values()):
        raise UsageError(f"{files[0]} is empty: it holds no samples")
    if fraction := next((x for x in targets if re.fullmatch(r"[+-]?\d*[.,]\d*[1-9]\d*", x)), None):
        raise UsageError(
            f"{labels!r} holds {fraction}, which is no class; set loss = squared_error"
        )
    if has_classes and not targets:
        raise UsageError(f"{labels!r} is empty in {files[0]}")
    named = set(map(folded, options.categories))
    columns = [survey.column(name, folded(name) in named) for name, survey in surveys.items()]
    shape = [sum(column.width for column in columns)]
    return Preparation(columns, None, shape, labels, class_names(targets) if has_classes else None)


def samples(
    file: Path, columns: Sequence[Column] | None, labels: str | None, options: TableOptions
) -> Iterator[Sample]:
    """Without `columns`, all that are not ignored are numbers, and are taken as they are."""
    wanted = [x.name for x in columns] if columns else [*filter(None, [labels]), *options.ignore]
    table, unknown = _Table(file, wanted, options), Counter[str]()
    label = table.position(labels) if labels else None
    if columns is None:
        left_out = {label, *map(table.position, options.ignore)}
        columns = [Column(name) for at, name in enumerate(table.names) if at not in left_out]
    places = [table.position(column.name) for column in columns]
    others = {name: at for at, name in enumerate(table.names) if at not in (*places, label)}
    words = [{word: at for at, word in enumerate(x.categories or ())} for x in columns]
    for place, cells in table.rows:
        features = []
        for column, at, positions in zip(columns, places, words, strict=True):
            if column.categories is None:
                features.append(
                    (table.required(cells[at], column.name, place) - column.mean) / column.std
                )
                continue
            features += (ones := [0.0] * len(positions))
            if (found := positions.get(folded(cells[at]))) is None:
                unknown[column.name] += 1
            else:
                features[found - len(ones)] = 1.0
        given = None if label is None else cells[label]
        yield Sample(place, features, given, {name: cells[at] for name, at in others.items()})
    for name, count in unknown.items():
        logging.getLogger("glowpy").warning(
            f"In {count:,} rows of {file}, {name!r} has a category that training never saw"
        )


def has_column(file: Path, name: str, known: Preparation, options: TableOptions) -> bool:
    names = _Table(file, [x.name for x in known.columns or ()], options).names
    return folded(name) in map(folded, names)


def target(label: str, name: str, place: str) -> float:
    """A label that is a number."""
    if not _NUMBER.fullmatch(text := label.strip()) or _MAY_BE_THOUSANDS.fullmatch(text):
        raise UsageError(f"{place}: {name!r} is {label!r}, where a plain number is needed")
    return float(text.replace(",", "."))


class _Table:
    def __init__(self, file: Path, expected: Sequence[str], options: TableOptions) -> None:
        self._file, self._expected, self._options = file, expected, options
        self.rows: Iterator[Row] = read_rows(file, expected, options.encoding)
        self.names = [
            name.strip() or f"column {at}" for at, name in enumerate(next(self.rows).cells, 1)
        ]
        self._decimal = options.decimal

    def position(self, name: str) -> int:
        found = [at for at, own in enumerate(self.names) if folded(own) == folded(name)]
        if len(found) != 1:
            count = "several columns" if found else "no column"
            raise UsageError(
                f"{self._file} has {count} {name!r}; it has {', '.join(map(repr, self.names))}"
            )
        return found[0]

    def number(self, cell: str, place: str) -> float | None:
        if not _NUMBER.fullmatch(text := cell.strip().replace("\N{MINUS SIGN}", "-")):
            return None
        if "," in text or "." in text:
            self._decimal = self._decimal or self._find_decimal()
            if self._decimal not in text:
                raise UsageError(
                    f"{place}: {cell!r} is not clear, as this file's decimal mark seems to be "
                    f"{self._decimal!r}; save numbers with no grouping of thousands, or set decimal"
                )
        number = float(text.replace(",", "."))
        return number if abs(number) < _LARGEST else None

    def required(self, cell: str, name: str, place: str) -> float:
        if (number := self.number(cell, place)) is None:
            raise UsageError(
                f"{place}: {name!r} is {cell!r}, where a plain number is needed; "
                "mend or remove the row, or ignore the column"
            )
        return number

    def _find_decimal(self) -> Literal[".", ","]:
        """That of the first number that can be read in only one way."""
        for _, cells in read_rows(self._file, self._expected, self._options.encoding):
            for text in filter(_NUMBER.fullmatch, map(str.strip, cells)):
                if not _MAY_BE_THOUSANDS.fullmatch(text.replace(".", ",")) and set(text) & set(
                    ".,"
                ):
                    return "," if "," in text else "."
        return "."


@dataclass
class _Survey:
    """Of one column, in memory that does not grow with its rows."""

    rows: int = 0
    numbers: int = 0
    amounts: int = 0
    missing: int = 0
    mean: float = 0.0
    squares: float = 0.0
    words: set[str] = field(default_factory=set)

    def add(self, cell: str, number: float | None) -> None:
        self.rows += 1
        if len(self.words) <= _MOST_WORDS:
            self.words.add(folded(cell))
        if number is None:
            self.missing += (is_missing := folded(cell) in _MISSING)
            self.amounts += not is_missing and bool(_AMOUNT.fullmatch(cell))
            return
        self.numbers += 1
        step = number - self.mean
        self.mean += step / self.numbers
        self.squares += step * (number - self.mean)

    def column(self, name: str, is_category: bool) -> Column:
        """Among numbers, a word is more likely a mistake than a category."""
        if not is_category and 2 * (self.numbers + self.amounts) > self.rows - self.missing:
            return Column(name, self.mean, math.sqrt(self.squares / max(self.numbers, 1)) or 1.0)
        if len(self.words) > _MOST_WORDS or len(self.words) == self.rows > 20:
            raise UsageError(
                f"the column {name!r} has too many different words to be categories; "
                f"if it is an id or a remark, add ignore = {name}"
            )
        return Column(name, categories=sorted(self.words))
