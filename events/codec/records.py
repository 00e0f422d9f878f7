"""Events to and from Avro single-object encoding: a marker, the writer schema's fingerprint, then the body."""

import json
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple, get_args

import msgspec
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.schema import fingerprint, to_parsing_canonical_form
from msgspec import Struct

from paceline.events.codec.specs import SpecCodec, ends_in_spec
from paceline.events.commands import Commands, Heartbeats
from paceline.events.decisions import Decision
from paceline.events.entries import Entry, RoundBody
from paceline.events.errors import PacelineError
from paceline.events.inputs import InputEvent
from paceline.events.specs import NodeSpec
from paceline.schemas import Schema, event_schemas

MARKER = b"\xc3\x01"
HEADER_SIZE = 10


# Every type that travels as an Avro record of its own.
WIRE_TYPES: tuple[type[Struct], ...] = (
    *get_args(InputEvent),
    *get_args(Decision),
    Commands,
    Heartbeats,
    NodeSpec,
    Entry,
    RoundBody,
)


class DecodeError(PacelineError):
    """The bytes are not an event."""


class UnknownSchemaError(DecodeError):
    """The bytes were written with a schema that this version does not have, most likely by a later one."""


class _Format(NamedTuple):
    event_type: type[msgspec.Struct]
    header: bytes
    schema: Schema
    parsed: Any
    shortcut: SpecCodec | None


def header_of(schema: Schema) -> bytes:
    """The ten bytes that begin every record written with this schema."""
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


@cache
def _formats() -> tuple[dict[type, _Format], dict[bytes, _Format]]:
    """The newest format of each type, for writing, and all formats by header, for reading."""
    versions = event_schemas()
    formats = [
        _Format(event_type, header_of(schema), schema, parse_schema(schema), _shortcut(schema))
        for event_type in WIRE_TYPES
        for schema in versions[event_type.__name__]
    ]
    return {each.event_type: each for each in formats}, {each.header: each for each in formats}


def _shortcut(schema: Schema) -> SpecCodec | None:
    return SpecCodec(schema) if ends_in_spec(schema) else None


def encode(event: msgspec.Struct) -> bytes:
    newest = _formats()[0][type(event)]
    out = BytesIO()
    out.write(newest.header)
    if newest.shortcut:
        newest.shortcut.write(out, event)
    else:
        fields = msgspec.to_builtins(event, builtin_types=(bytes,))
        schemaless_writer(out, newest.parsed, fields, disable_tuple_notation=True)  # here a tuple is always an array
    return out.getvalue()


def decode(data: bytes) -> Any:
    """Read any version of any event. Fields that an older version lacks take their defaults."""
    written = _format_of(data)
    body = BytesIO(data)
    body.seek(HEADER_SIZE)
    try:
        fields = written.shortcut.read(body) if written.shortcut else schemaless_reader(body, written.parsed)
        event = msgspec.convert(fields, written.event_type)
    except (EOFError, ValueError, LookupError, OverflowError, TypeError, MemoryError) as error:
        raise DecodeError(f"a damaged {written.event_type.__name__} record: {error}") from error
    if body.tell() != len(data):
        raise DecodeError(f"a {written.event_type.__name__} record with {len(data) - body.tell()} bytes after its end")
    return event


def type_of(data: bytes) -> type[msgspec.Struct]:
    """The type of an encoded event, without decoding it."""
    return _format_of(data).event_type


def schema_text(data: bytes) -> str:
    """The writer schema of an encoded event, as JSON."""
    return json.dumps(_format_of(data).schema, separators=(",", ":"))


def _format_of(data: bytes) -> _Format:
    known = _formats()[1].get(data[:HEADER_SIZE])
    if known is not None:
        return known
    if len(data) < HEADER_SIZE or not data.startswith(MARKER):
        raise DecodeError("not an Avro single-object record: it does not begin with C3 01 and a fingerprint")
    raise UnknownSchemaError(
        f"a record with the schema fingerprint {data[2:HEADER_SIZE].hex()}, which this version of Paceline "
        "does not know. If a newer version wrote it, upgrade."
    )
