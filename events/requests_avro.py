"""The publishers' request record in Avro single-object encoding."""

import io
import json
from functools import cache
from importlib import resources
from typing import Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from paceline.events.json_text import DECODER

_HEADER_BYTES = 10


@cache
def _schema() -> Any:
    return fastavro.parse_schema(json.loads((resources.files("paceline.schemas") / "request.v1.avsc").read_bytes()))


@cache
def _header() -> bytes:
    return b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(_schema()), "CRC-64-AVRO"))


def decode_avro_request(raw: bytes) -> Any:
    """The request in the shape of its JSON. Raises ValueError for anything else."""
    if not raw.startswith(_header()):
        found, known = raw[2:_HEADER_BYTES].hex(), _header()[2:].hex()
        raise ValueError(f"its schema fingerprint is {found}, and that of request.v1.avsc is {known}")
    body = io.BytesIO(raw[_HEADER_BYTES:])
    try:
        record: Any = fastavro.schemaless_reader(body, _schema(), None)
    except (EOFError, IndexError, OverflowError, StopIteration, TypeError, ValueError):
        raise ValueError("its body is cut short or does not follow request.v1.avsc") from None
    if body.read(1):
        raise ValueError("bytes follow the end of its record")
    if isinstance(record["apply"], str):
        record["apply"] = DECODER.decode(record["apply"])
    return record
