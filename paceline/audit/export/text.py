"""CSV and JSON Lines. Times are RFC 3339, in UTC."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, BinaryIO

import msgspec

from paceline.audit.export.table import Column, Row

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BEGINS_A_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # and their full-width forms


@lru_cache(maxsize=4096)
def _show_time(time: int) -> str:
    return f"{_EPOCH + timedelta(microseconds=time):%Y-%m-%dT%H:%M:%S.%fZ}"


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


class CsvWriter:
    def __init__(self, stream: BinaryIO, columns: Sequence[Column]) -> None:
        self._stream, self._columns = stream, columns
        self._put([[column.name for column in columns]])

    def write(self, rows: Sequence[Row]) -> None:
        self._put(_shown(rows, self._columns, {"text": _as_plain_text, "time": _show_time, "flag": _show_flag}))

    def close(self) -> None:
        self._stream.flush()

    def _put(self, rows: Iterable[Sequence[object]]) -> None:
        csv.writer(text := io.StringIO()).writerows(rows)
        self._stream.write(text.getvalue().encode())


class JsonLinesWriter:
    def __init__(self, stream: BinaryIO, columns: Sequence[Column]) -> None:
        self._stream, self._columns = stream, columns
        self._names = [column.name for column in columns]

    def write(self, rows: Sequence[Row]) -> None:
        objects = [
            dict(zip(self._names, row, strict=True)) for row in _shown(rows, self._columns, {"time": _show_time})
        ]
        self._stream.write(msgspec.json.Encoder().encode_lines(objects))

    def close(self) -> None:
        self._stream.flush()
