"""Parquet, compressed with zstd. Each `write` is a row group."""

from collections.abc import Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from paceline.audit.export.table import Column, Row

_TYPES = {
    "text": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "flag": pa.bool_(),
    "time": pa.timestamp("us", tz="UTC"),
}


class ParquetWriter:
    def __init__(self, stream: BinaryIO, columns: Sequence[Column]) -> None:
        self._schema = pa.schema([(column.name, _TYPES[column.kind]) for column in columns])
        self._writer = pq.ParquetWriter(stream, self._schema, compression="zstd")

    def write(self, rows: Sequence[Row]) -> None:
        if rows:
            columns = zip(zip(*rows, strict=True), self._schema.types, strict=True)
            self._writer.write_batch(pa.record_batch([pa.array(*column) for column in columns], schema=self._schema))

    def close(self) -> None:
        self._writer.close()
