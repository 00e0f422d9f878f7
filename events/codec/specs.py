"""Avro for the events that end in a job spec. The bytes are the usual ones, made with less work.

A record is its fields one after another, and a spec begins with its name. Many specs differ in nothing else, so what
follows the name is remembered, in both directions.
"""

from functools import lru_cache
from io import BytesIO
from typing import Any

import msgspec
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from msgspec.structs import replace

from paceline.events.specs import JobSpec
from paceline.schemas import Schema

SPECS_REMEMBERED = 1024
LARGEST_REMEMBERED = 4096  # bytes


def ends_in_spec(schema: Schema) -> bool:
    last = schema["fields"][-1] if schema["fields"] else {"type": None}
    return isinstance(last["type"], dict) and last["type"].get("name") == JobSpec.__name__


class SpecCodec:
    def __init__(self, schema: Schema) -> None:
        *first, last = schema["fields"]
        name, *rest = last["type"]["fields"]
        self._field = last["name"]
        self._head = parse_schema({**schema, "fields": [*first, {**name, "name": self._field}]})
        self._tail = parse_schema({**last["type"], "fields": rest})
        self._write_known = lru_cache(SPECS_REMEMBERED)(self._write_tail)
        self._read_known = lru_cache(SPECS_REMEMBERED)(self._read_tail)

    def write(self, out: BytesIO, event: msgspec.Struct) -> None:
        spec: JobSpec = getattr(event, self._field)
        head = msgspec.to_builtins(replace(event, **{self._field: spec.name}))
        schemaless_writer(out, self._head, head, disable_tuple_notation=True)
        packed = msgspec.msgpack.encode(replace(spec, name=""))
        out.write(self._write_known(packed) if len(packed) <= LARGEST_REMEMBERED else self._write_tail(packed))

    def read(self, body: BytesIO) -> dict[str, Any]:
        """The event's fields. `body` is left at the record's end."""
        fields: Any = schemaless_reader(body, self._head)
        start, tail = body.tell(), body.read()
        spec, size = self._read_known(tail) if len(tail) <= LARGEST_REMEMBERED else self._read_tail(tail)
        body.seek(start + size)
        return {**fields, self._field: replace(spec, name=fields[self._field])}

    def _write_tail(self, packed: bytes) -> bytes:
        out = BytesIO()
        schemaless_writer(out, self._tail, msgspec.msgpack.decode(packed))
        return out.getvalue()

    def _read_tail(self, tail: bytes) -> tuple[JobSpec, int]:
        body = BytesIO(tail)
        fields: Any = schemaless_reader(body, self._tail)
        return msgspec.convert({**fields, "name": ""}, JobSpec), body.tell()
