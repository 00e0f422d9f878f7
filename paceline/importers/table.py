"""CSV as programs and spreadsheets save it: any common delimiter, titles above the header, empty rows."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from fractions import Fraction
from itertools import islice
from typing import Any

from msgspec import Struct

from paceline.events.errors import InputError
from paceline.events.fields import quote, suggestion
from paceline.files import Source

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_CHARACTERS = 1 << 16
_HEADER_SEARCH_LINES = 50
_WHOLE = re.compile(r"\+?([0-9]{1,18})(?:[.,](?:0{1,2}|0{4,}))?")
_SCIENTIFIC = re.compile(r"[0-9](\.[0-9]{1,18})?[eE]\+?[01]?[0-9]")
_GROUPED = re.compile(r"([1-9][0-9]{0,2}(?:([,. '\u2019\xa0\u202f])[0-9]{3})(?:\2[0-9]{3})*)(?:(?!\2)[.,]0+)?")
_DECIMAL = {
    mark: re.compile(
        rf"\+?([0-9]{{0,18}}|[1-9][0-9]{{0,2}}([{other} '\u2019\xa0\u202f])[0-9]{{3}}(?:\2[0-9]{{3}}){{0,5}})"
        rf"(?:[{mark}]([0-9]{{0,30}}))?([eE][-+]?[0-9]{{1,2}})?"
    )
    for mark, other in (".,", ",.")
}
_DECIMAL_COMMA = {
    ",": re.compile(r'"[0-9. ]+,(?:[0-9]{1,2}|[0-9]{4,})"'),
    **dict.fromkeys(";\t|", re.compile(r"[0-9],(?:[0-9]{1,2}|[0-9]{4,})\b")),
}
_MAYBE_GROUPED = re.compile(r"0|[1-9][0-9]{0,2}(?:([.,])[0-9]{3})?")
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # but not a spreadsheet's error, such as #DIV/0!
_TOTALS = ("total", "totals", "grand total", "sum")
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n")


class Header(Struct, frozen=True):
    line: int
    delimiter: str
    columns: list[str]


class Row(Struct, frozen=True):
    source: Source
    line: int
    cells: dict[str, str]
    decimal_mark: str

    def error(self, cause: str) -> InputError:
        return self.source.error(self.line, cause)

    def text(self, column: str) -> str:
        """Empty if the value or its column is missing."""
        cell = self.cells.get(column, "").strip()
        return "" if cell.lower() in _MISSING else cell

    def whole(self, column: str) -> int:
        cell = self.cells[column].strip()
        if plain := _WHOLE.fullmatch(cell):
            return int(plain[1])
        if _SCIENTIFIC.fullmatch(cell) and Fraction(cell).denominator == 1:
            return int(Fraction(cell))
        grouped = _GROUPED.fullmatch(cell)
        if not grouped or len(cell) > 24:
            raise self.error(f"{column} must be a whole number, zero or more, but is {quote(cell or None)}.")
        if re.fullmatch(r"[0-9]+[.,]000", cell):
            raise self.error(f"{column} is {cell}, which may mean {cell[:-4]} or {cell[:-4]}000. Use digits alone.")
        return int(grouped[1].replace(grouped[2], ""))

    def number(self, column: str) -> float:
        cell = self.cells[column].strip()
        found = _DECIMAL[self.decimal_mark].fullmatch(cell)
        if not found or not (found[1] or found[3]):
            wanted = f"a number such as 12{self.decimal_mark}5, zero or more"
            raise self.error(f"{column} must be {wanted}, but is {quote(cell or None)}.")
        return float(f"{found[1].replace(found[2] or ' ', '')}.{found[3] or 0}{found[4] or ''}")

    def positive(self, column: str) -> float:
        if value := self.number(column):
            return value
        raise self.error(f"{column} must be above zero.")

    def check(self, parse: Callable[[Any], object], value: object) -> None:
        """What the scenario's reader would refuse is refused here, where the row can be named."""
        try:
            parse(value)
        except InputError as error:
            raise self.error(str(error)) from None


def unique(rows: Iterable[Row], column: str) -> Iterator[Row]:
    first: dict[str, Row] = {}
    for row in rows:
        earlier = first.setdefault(row.text(column), row)
        if earlier is not row:
            raise row.error(f"{row.text(column)} is listed already, at {earlier.source.name}:{earlier.line}.")
        yield row


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def find_header(source: Source, columns: Collection[str]) -> Header | None:
    """The first line that names more than half of `columns`."""
    lines = source.text[:_HEADER_SEARCH_CHARACTERS].split("\n")[:_HEADER_SEARCH_LINES]
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            names = [_column_name(cell.strip().strip('"')) for cell in line.split(delimiter)]
            if 2 * sum(column in names for column in columns) > len(columns):
                return Header(number, delimiter, names)
    return None


def read_rows(source: Source, header: Header, required: Collection[str]) -> list[Row]:
    rows = list(_rows(source, header, required))
    if rows and rows[0].decimal_mark == ".":
        for column in required:
            _check_marks(rows, column, "." if header.delimiter == "," else ".,")
    return rows


def _check_marks(rows: list[Row], column: str, marks: str) -> None:
    """Among 107 and 954, a 1.131 is more likely thousands than a fraction, and nothing says which."""
    marked, has_bare = None, False
    for row in rows:
        found = _MAYBE_GROUPED.fullmatch(row.cells[column].strip())
        if not found:
            return
        has_bare |= not found[1] and found[0] != "0"
        marked = marked or (row if found[1] and found[1] in marks else None)
    if marked and has_bare:
        cell = marked.cells[column].strip()
        whole = cell[:-4] + cell[-3:]
        raise marked.error(f"{column} is {cell}, which may mean {whole}. Write that, or {cell}0 for a fraction.")


def _rows(source: Source, header: Header, required: Collection[str]) -> Iterator[Row]:
    for column in required:
        if column not in header.columns:
            near = suggestion(column, set(header.columns) - set(required)).replace("Did you mean", "Is it")
            raise source.error(header.line, f"the column {column} is missing.{near}")
        if header.columns.count(column) > 1:
            raise source.error(header.line, f"the column {column} appears twice.")
    width = max(index for index, column in enumerate(header.columns, 1) if column)
    mark = "," if _DECIMAL_COMMA[header.delimiter].search(source.text) else "."
    lines = islice(io.StringIO(source.text.rstrip("\x1a")), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            line = header.line + reader.line_num
            if not "".join(cells).strip() or _COMMENT.match(cells[0]):
                continue
            if len(cells) < width or "".join(cells[width:]).strip():
                raise source.error(line, f"the header has {width} columns, but this row has {len(cells)}.")
            if cells[0].strip(" :").lower() in _TOTALS:
                raise source.error(line, "this looks like a row of totals. Delete it.")
            if cells[width - 1].strip().lower() != header.columns[width - 1]:  # joined files repeat their header
                yield Row(source, line, dict(zip(header.columns, cells, strict=False)), mark)
    except csv.Error as error:
        raise source.error(header.line + reader.line_num, f"this is not valid CSV: {error}.") from None
