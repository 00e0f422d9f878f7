"""A place in the journal, and a round as it is read back."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from paceline.events.codec import records as codec
from paceline.events.decisions import Answered, Decision
from paceline.events.entries import HASH_SIZE, Entry, RoundBody
from paceline.events.errors import PacelineError
from paceline.events.incidents import ClockRead, TopicSeen
from paceline.events.inputs import EpochStarted, Input, Request


class JournalError(PacelineError):
    """The journal cannot be read past the entry `seq`."""

    def __init__(self, seq: int, problem: str) -> None:
        super().__init__(f"Journal entry {seq} {problem}")
        self.seq = seq


class NewerJournalError(JournalError):
    """The entry is sound, but was written by a later version."""

    def __init__(self, seq: int, what: str) -> None:
        super().__init__(seq, f"has {what}, which this version of Paceline does not know. Upgrade to read further.")


class Position(Struct, frozen=True, kw_only=True):
    """All that a reader or a writer needs to carry on after the entry `seq`. The default is the journal's start."""

    cell_id: str = ""
    seq: int = 0
    offset: int = 0  # on the bus, of the next record to read
    hash: bytes = bytes(HASH_SIZE)
    epoch: int = 0
    time: int = 0
    leader: str = ""
    consumed: dict[str, int] = {}  # by input topic, the offset of the first record that no round has taken
    topic_ids: dict[str, str] = {}  # by the same keys, the topic that each of those offsets belongs to
    boot: str = ""  # of the latest leader's machine
    booted_at: int = 0
    schemas: frozenset[str] = frozenset()

    def after_entry(self, entry: Entry, offset: int) -> "Position":
        return replace(
            self,
            cell_id=entry.cell_id,
            seq=entry.seq,
            offset=offset,
            hash=entry.hash,
            epoch=entry.epoch,
            time=entry.time,
            schemas=self.schemas.union(entry.schemas) if entry.schemas else self.schemas,
        )

    def after_round(self, body: RoundBody) -> "Position":
        consumed, topic_ids = dict(self.consumed), self.topic_ids
        leader, boot, booted_at = self.leader, self.boot, self.booted_at
        for topic, partition, offset, event in zip(
            body.topics, body.partitions, body.offsets, body.inputs, strict=True
        ):
            if topic:
                consumed[consumed_key(topic, partition)] = offset + 1
            elif (kind := codec.type_of(event)) is EpochStarted:
                leader = codec.decode(event).leader
            elif kind is ClockRead:
                boot, booted_at = astuple(codec.decode(event))
            elif kind is TopicSeen:
                seen = codec.decode(event)
                key = consumed_key(seen.topic, seen.partition)
                consumed[key], topic_ids = seen.offset, topic_ids | {key: seen.id}
        return replace(self, consumed=consumed, topic_ids=topic_ids, leader=leader, boot=boot, booted_at=booted_at)


class Origin(Struct, frozen=True, gc=False):
    """Where an input was read, and who is known to have sent it."""

    topic: str
    partition: int
    offset: int
    principal: str
    is_request: bool


class Round:
    """A whole round. Its `seq` is that of its first entry, and `position` lies just after its last."""

    def __init__(self, first: Entry, body: RoundBody, position: Position, only: Collection[type] | None = None) -> None:
        self.seq = first.seq
        self.epoch = first.epoch
        self.time = first.time
        self.engine = first.engine
        self.position = position
        self._body = body
        wanted = body.decisions if only is None else [each for each in body.decisions if codec.type_of(each) in only]
        self.decisions: list[Decision] = decode_events(self.seq, wanted)

    @cached_property
    def inputs(self) -> list[Input]:
        """Decoded on first use, since most readers need only the decisions."""
        body = self._body
        events = decode_events(self.seq, body.inputs)
        return list(map(Input, events, body.principals, body.topics, body.partitions, body.offsets, body.roles))

    @cached_property
    def origins(self) -> list[Origin]:
        body = self._body
        are_requests = (issubclass(codec.type_of(event), Request) for event in body.inputs)
        return list(map(Origin, body.topics, body.partitions, body.offsets, body.principals, are_requests))

    def answers(self) -> list[tuple[Origin, Answered]]:
        """Each request's origin, with its verdict."""
        requests = [origin for origin in self.origins if origin.is_request]
        verdicts = [decision for decision in self.decisions if isinstance(decision, Answered)]
        return list(zip(requests, verdicts, strict=True))


def consumed_key(topic: str, partition: int) -> str:
    """Only a publisher's topic can have more than one partition."""
    return f"{topic}/{partition}" if partition else topic


def fingerprint_of(event: bytes) -> str:
    return event[len(codec.MARKER) : codec.HEADER_SIZE].hex()


def decode_events(seq: int, events: Iterable[bytes]) -> list[Any]:
    try:
        return [codec.decode(event) for event in events]
    except codec.DecodeError as error:
        raise JournalError(seq, f"cannot be decoded: it holds {error}") from error
