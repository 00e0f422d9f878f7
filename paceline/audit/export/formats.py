"""Which writer takes which format."""

from collections.abc import Sequence
from typing import BinaryIO

from paceline.audit.export.table import Column, TableWriter
from paceline.audit.export.text import CsvWriter, JsonLinesWriter

FORMATS = ("parquet", "csv", "jsonl")


def open_table(stream: BinaryIO, format_name: str, columns: Sequence[Column]) -> TableWriter:
    if format_name == "parquet":
        from paceline.audit.export.parquet import ParquetWriter  # Arrow is slow to import

        return ParquetWriter(stream, columns)
    return (CsvWriter if format_name == "csv" else JsonLinesWriter)(stream, columns)
