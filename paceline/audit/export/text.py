"""CSV and JSON Lines. Times are RFC 3339, in UTC."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, BinaryIO

import msgspec

from paceline.audit.export.table import Column, Row, Write
from paceline.projections.timeline.moment import as_datetime

_BEGINS_A_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # and their full-width forms


@lru_cache(maxsize=4096)
def _show_time(time: int) -> str:
    return f"{as_datetime(time):%Y-%m-%dT%H:%M:%S.%fZ}"


def _show_flag(flag: bool) -> str:
    return "true" if flag else "false"


def _as_plain_text(text: str) -> str:
    """A spreadsheet takes what follows an apostrophe as text. An apostrophe gets one too, so it can be undone."""
    return "'" + text if text.startswith(("'", "\t", "\r")) or text.lstrip().startswith(_BEGINS_A_FORMULA) else text


def _shown(rows: Sequence[Row], columns: Sequence[Column], forms: Mapping[str, Callable[[Any], Any]]) -> Iterator[Row]:
    cells = []
    for column, values in zip(columns, zip(*rows, strict=True), strict=False):
        show = forms.get(column.kind)
        cells.append([None if value is None else show(value) for value in values] if show else values)
    return zip(*cells, strict=True)


def csv_writer(stream: BinaryIO, columns: Sequence[Column]) -> Write:
    def put(rows: Iterable[Sequence[object]]) -> None:
        csv.writer(text := io.StringIO()).writerows(rows)
        stream.write(text.getvalue().encode())

    put([[column.name for column in columns]])
    return lambda rows: put(_shown(rows, columns, {"text": _as_plain_text, "time": _show_time, "flag": _show_flag}))


def json_lines_writer(stream: BinaryIO, columns: Sequence[Column]) -> Write:
    names = [column.name for column in columns]

    def write(rows: Sequence[Row]) -> None:
        objects = [dict(zip(names, row, strict=True)) for row in _shown(rows, columns, {"time": _show_time})]
        stream.write(msgspec.json.Encoder().encode_lines(objects))

    return write
