"""The rows of a table, as text: CSV and TSV however they were saved, and Parquet."""

import csv
import re
import tempfile
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from glowpy.errors import UsageError

SUFFIXES = (".csv", ".tsv", ".parquet")

_SNIFFED_CHARACTERS = 1 << 16
_MOST_TITLE_ROWS = 50
_MARKS = {b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}


class Row(NamedTuple):
    place: str
    cells: list[str]


def folded(text: str) -> str:
    """What is left of a name or a word when its case and its spacing do not count."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def unit_of(path: Path) -> str:
    return "row" if path.suffix.lower() == ".parquet" else "line"


def read_rows(path: Path, expected: Collection[str], encoding: str | None) -> Iterator[Row]:
    """The header, which has one of the `expected` names, and then every row that is not empty."""
    rows = _parquet(path) if unit_of(path) == "row" else _delimited(path, encoding)
    rows = (row for row in rows if any(cell.strip() for cell in row.cells))
    header = _header(path, rows, set(map(folded, expected)))
    width = max(at + 1 for at, name in enumerate(header.cells) if name.strip())
    yield Row(header.place, header.cells[:width])
    for place, cells in rows:
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            raise UsageError(f"{place} has {len(cells)} cells, and the header has {width}")
        yield Row(place, cells[:width])


def _header(path: Path, rows: Iterator[Row], expected: set[str]) -> Row:
    """A title may stand above it."""
    seen = []
    for row, _ in zip(rows, range(_MOST_TITLE_ROWS), strict=False):
        seen.append(row)
        names = [folded(cell) for cell in row.cells if cell.strip()]
        if not expected or (expected.intersection(names) and len(names) >= min(2, len(row.cells))):
            return row
    if not seen:
        raise UsageError(f"{path} is empty: it holds no samples")
    likeliest = max(seen, key=lambda row: sum(bool(cell.strip()) for cell in row.cells))
    raise UsageError(
        f"{path} has no column {min(expected)!r}; {likeliest.place} has "
        f"{', '.join(map(repr, likeliest.cells[:30]))}"
    )


def _delimited(path: Path, encoding: str | None) -> Iterator[Row]:
    with decoding(path, encoding), path.open(encoding=encoding or "utf-8-sig") as file:
        delimiter = _delimiter(path, file.read(_SNIFFED_CHARACTERS))
        file.seek(0)
        reader, line = csv.reader(file, delimiter=delimiter, skipinitialspace=True), 1
        try:
            for cells in reader:
                yield Row(f"line {line} of {path}", cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise UsageError(f"line {line} of {path}: {error}; is a quote left open?") from None


@contextmanager
def decoding(path: Path, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except LookupError as error:
        raise UsageError(f"there is no text encoding {encoding!r}") from error
    except UnicodeError:
        with path.open("rb") as file:
            likely = _MARKS.get(file.read(2), "cp1252")
        raise UsageError(
            f"{path} is not in the encoding {encoding or 'UTF-8'}; save it as UTF-8, or say which "
            f"it is in, as with encoding = {likely} in a job or --encoding {likely}"
        ) from None


def _delimiter(path: Path, start: str) -> str:
    if declared := re.match(r'"?sep=(.)"?\n', start):
        return declared[1]
    lines = start.split("\n")[: -1 if len(start) == _SNIFFED_CHARACTERS else None]
    with _database(path) as database, tempfile.TemporaryDirectory() as folder:
        (sample := Path(folder, "sample.csv")).write_text("\n".join(lines) + "\n", "utf-8")
        query = "SELECT Delimiter FROM sniff_csv(?, all_varchar = true, ignore_errors = true)"
        return str(database.execute(query, [str(sample)]).fetchone()[0])


def _parquet(path: Path) -> Iterator[Row]:
    with _database(path) as database:
        path.stat()
        literal = re.sub(r"([*?[])", r"[\1]", str(path.absolute()))
        query = "SELECT coalesce(COLUMNS(*)::VARCHAR, '') AS '\\0' FROM read_parquet(?)"
        found, number = database.execute(query, [literal]), 0
        yield Row(f"the header of {path}", [column[0] for column in found.description])
        while rows := found.fetchmany(1024):
            for cells in rows:
                yield Row(f"row {(number := number + 1)} of {path}", list(cells))


@contextmanager
def _database(path: Path) -> Iterator[Any]:
    try:
        import duckdb
    except ImportError:
        raise UsageError("reading tables needs DuckDB: pip install duckdb") from None
    settings: Any = {"threads": 1, "autoinstall_known_extensions": False, "temp_directory": ""}
    try:
        with duckdb.connect(config=settings | {"enable_external_file_cache": False}) as database:
            yield database
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"cannot read {path} as a table: {cause}") from None
