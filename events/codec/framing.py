"""Avro single-object encoding: a marker, the writer schema's fingerprint, then the body."""

from fastavro.schema import fingerprint, to_parsing_canonical_form

from paceline.events.errors import PacelineError
from paceline.schemas import Schema

MARKER = b"\xc3\x01"
HEADER_SIZE = 10

# What fastavro and msgspec raise at bytes that are not what their schema says.
DAMAGE = (EOFError, ValueError, LookupError, OverflowError, TypeError, MemoryError)


class DecodeError(PacelineError):
    """The bytes are not an event."""


class UnknownSchemaError(DecodeError):
    """The bytes were written with a schema that this version does not have, most likely by a later one."""

    def __init__(self, fingerprint: str) -> None:
        super().__init__(
            f"a record with the schema fingerprint {fingerprint}, which this version of Paceline "
            "does not know. If a newer version wrote it, upgrade."
        )
        self.fingerprint = fingerprint


def header_of(schema: Schema) -> bytes:
    """The ten bytes that begin every record written with this schema."""
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def fingerprint_of(record: bytes) -> str:
    return record[len(MARKER) : HEADER_SIZE].hex()


def unknown_header(record: bytes) -> DecodeError:
    if len(record) < HEADER_SIZE or not record.startswith(MARKER):
        return DecodeError("not an Avro single-object record: it does not begin with C3 01 and a fingerprint")
    return UnknownSchemaError(fingerprint_of(record))
