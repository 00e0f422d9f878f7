"""The two records that the journal is made of. docs/journal.md describes them for other readers."""

from msgspec import Struct

from paceline.events.principals import Role

FORMAT = 1
HASH_SIZE = 32
MAX_SLICE_BYTES = 512 * 1024  # of a round's body in one entry; the rest of a record is room for schemas


class Entry(Struct, frozen=True, kw_only=True):
    """One record of the journal, holding a round's body or a slice of it. Its last 32 bytes hash all before them."""

    cell_id: str
    format: int
    seq: int
    epoch: int
    time: int
    engine: str
    part: int
    last: bool
    schemas: dict[str, str]  # writer schemas not recorded before, by fingerprint in hex
    body: bytes
    previous_hash: bytes
    hash: bytes


class RoundBody(Struct, frozen=True, kw_only=True):
    """A round's inputs, as columns, and then its decisions. Each event is an Avro single-object record of its own."""

    topics: list[str]
    partitions: list[int]
    offsets: list[int]
    principals: list[str]
    roles: list[Role]
    inputs: list[bytes]
    decisions: list[bytes]
