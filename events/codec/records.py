"""Events to and from Avro records of their own."""

import json
from functools import cache
from io import BytesIO
from typing import Any, NamedTuple, get_args

import msgspec
from fastavro import parse_schema, schemaless_reader, schemaless_writer
from msgspec import Struct

from paceline.events.codec.framing import DAMAGE, header_of, unknown_header
from paceline.events.codec.framing import HEADER_SIZE as HEADER_SIZE
from paceline.events.codec.framing import MARKER as MARKER
from paceline.events.codec.framing import DecodeError as DecodeError
from paceline.events.codec.framing import UnknownSchemaError as UnknownSchemaError
from paceline.events.codec.tables import Table
from paceline.events.commands import Commands, Heartbeats
from paceline.events.decisions import Decision
from paceline.events.entries import Entry, Origin, RoundBody, RoundTables, chain_hash
from paceline.events.inputs import InputEvent
from paceline.events.specs import NodeSpec
from paceline.schemas import Schema, event_schemas

# Every type that has a schema of its own.
WIRE_TYPES: tuple[type[Struct], ...] = (
    *get_args(InputEvent),
    *get_args(Decision),
    Commands,
    Heartbeats,
    NodeSpec,
    Entry,
    Origin,
    RoundBody,
    RoundTables,
)


_FEWEST_STARTS_IN_COLUMNS = 6
_LARGEST_IN_COLUMNS = 900_000  # bytes; the dispatcher has sized its records as rows, which are rarely the smaller


class _Format(NamedTuple):
    event_type: type[msgspec.Struct]
    header: bytes
    schema: Schema
    parsed: Any


schema_versions = cache(event_schemas)


@cache
def _formats() -> tuple[dict[type, _Format], dict[bytes, _Format]]:
    """The newest format of each type, for writing, and all formats by header, for reading."""
    formats = [
        _Format(event_type, header_of(schema), schema, parse_schema(schema))
        for event_type in WIRE_TYPES
        for schema in schema_versions()[event_type.__name__]
    ]
    return {each.event_type: each for each in formats}, {each.header: each for each in formats}


@cache
def _command_tables() -> list[Table]:
    """`Commands` that start many jobs travel as a table of one row, in which the starts are columns."""
    return [Table(Commands, schema) for schema in schema_versions()[Commands.__name__]]


def encode(event: msgspec.Struct) -> bytes:
    if isinstance(event, Commands) and len(event.starts) >= _FEWEST_STARTS_IN_COLUMNS:
        record = _command_tables()[-1].encode([event])
        if len(record) <= _LARGEST_IN_COLUMNS:
            return record
    newest = _formats()[0][type(event)]
    out = BytesIO()
    out.write(newest.header)
    fields = msgspec.to_builtins(event, builtin_types=(bytes,))
    schemaless_writer(out, newest.parsed, fields, disable_tuple_notation=True)  # here a tuple is always an array
    return out.getvalue()


def decode(data: bytes) -> Any:
    """Read any version of any event. Fields that an older version lacks take their defaults."""
    if (written := _formats()[1].get(data[:HEADER_SIZE])) is None:
        return _table_of(data).decode(data, 1)[0][0]
    body = BytesIO(data)
    body.seek(HEADER_SIZE)
    try:
        event = msgspec.convert(schemaless_reader(body, written.parsed), written.event_type)
    except DAMAGE as error:
        raise DecodeError(f"a damaged {written.event_type.__name__} record: {error}") from error
    if body.tell() != len(data):
        raise DecodeError(f"a {written.event_type.__name__} record with {len(data) - body.tell()} bytes after its end")
    return event


def type_of(data: bytes) -> type[msgspec.Struct]:
    """The type of an encoded event, without decoding it."""
    written = _formats()[1].get(data[:HEADER_SIZE])
    return written.event_type if written else _table_of(data).kind


def schema_text(kind: type[Struct]) -> str:
    """The schema that this type is written with, as JSON."""
    return json.dumps(_formats()[0][kind].schema, separators=(",", ":"))


def entry_hash(record: bytes) -> bytes | None:
    """The chain's hash at this record of the journal, or None if it is no entry."""
    try:
        entry = decode(record)
    except DecodeError:
        return None
    return chain_hash(entry, record) if isinstance(entry, Entry) else None


def _table_of(data: bytes) -> Table:
    for table in _command_tables():
        if data.startswith(table.header):
            return table
    raise unknown_header(data)
