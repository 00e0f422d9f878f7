"""Parquet, compressed with zstd. Each `write` is a row group."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from paceline.audit.export.table import Column, Row, Write

_TYPES = {
    "text": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "flag": pa.bool_(),
    "time": pa.timestamp("us", tz="UTC"),
}


@contextmanager
def parquet_writer(stream: BinaryIO, columns: Sequence[Column]) -> Iterator[Write]:
    schema = pa.schema([(column.name, _TYPES[column.kind]) for column in columns])

    def write(rows: Sequence[Row]) -> None:
        if rows:
            arrays = [pa.array(*column) for column in zip(zip(*rows, strict=True), schema.types, strict=True)]
            writer.write_batch(pa.record_batch(arrays, schema=schema))

    with pq.ParquetWriter(stream, schema, compression="zstd") as writer:
        yield write
