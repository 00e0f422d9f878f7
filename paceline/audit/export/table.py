"""What a table is, and which writer takes which format."""

from collections.abc import Sequence
from typing import Any, BinaryIO, Literal, NamedTuple, Protocol

FORMATS = ("parquet", "csv", "jsonl")

Row = tuple[Any, ...]


class Column(NamedTuple):
    """A `time` is given in microseconds since 1970. Any value may be None."""

    name: str
    kind: Literal["text", "integer", "number", "flag", "time"]


class TableWriter(Protocol):
    def write(self, rows: Sequence[Row]) -> None: ...

    def close(self) -> None:
        """Finish the table. The stream stays open."""


def open_table(stream: BinaryIO, format_name: str, columns: Sequence[Column]) -> TableWriter:
    if format_name == "parquet":
        from paceline.audit.export.parquet import ParquetWriter  # Arrow is slow to import

        return ParquetWriter(stream, columns)
    from paceline.audit.export.text import CsvWriter, JsonLinesWriter

    return (CsvWriter if format_name == "csv" else JsonLinesWriter)(stream, columns)
