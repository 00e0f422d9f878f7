"""The publishers' request record in Avro single-object encoding."""

import io
import json
from importlib import resources
from typing import Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from paceline.events.json_text import DECODER

_SCHEMA = fastavro.parse_schema(json.loads((resources.files("paceline.schemas") / "request.v1.avsc").read_bytes()))
_HEADER = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(_SCHEMA), "CRC-64-AVRO"))


def decode_avro_request(raw: bytes) -> Any:
    """The request in the shape of its JSON. Raises ValueError for anything else."""
    if not raw.startswith(_HEADER):
        found, known = raw[2 : len(_HEADER)].hex(), _HEADER[2:].hex()
        raise ValueError(f"its schema fingerprint is {found}, and that of request.v1.avsc is {known}")
    body = io.BytesIO(raw[len(_HEADER) :])
    try:
        record: Any = fastavro.schemaless_reader(body, _SCHEMA, None)
    except (EOFError, IndexError, OverflowError, StopIteration, TypeError, ValueError):
        raise ValueError("its body is cut short or does not follow request.v1.avsc") from None
    if body.read(1):
        raise ValueError("bytes follow the end of its record")
    if isinstance(record["apply"], str):
        record["apply"] = DECODER.decode(record["apply"])
    return record
