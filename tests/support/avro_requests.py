"""Requests in Avro, encoded as docs/publishing.md tells a publisher to."""

import io
import json
from importlib import resources

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

_SCHEMA = fastavro.parse_schema(json.loads((resources.files("paceline.schemas") / "request.v1.avsc").read_bytes()))
_HEADER = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(_SCHEMA), "CRC-64-AVRO"))


def encode_avro_request(request):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, _SCHEMA, request)
    return _HEADER + body.getvalue()
