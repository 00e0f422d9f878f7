"""Reading the heartbeats topic, where one sink's bad record must not stop the rest."""

from collections.abc import Iterable, Iterator

import structlog

from paceline.events.bus.base import Record
from paceline.events.codec.records import DecodeError, decode, type_of
from paceline.events.commands import Heartbeats

log = structlog.get_logger()


def sound_heartbeats(records: Iterable[Record]) -> Iterator[Heartbeats]:
    for record in records:
        try:
            yield _decode(record.value)
        except DecodeError as error:
            log.warning("skipped a heartbeat", partition=record.partition, offset=record.offset, cause=str(error))


def _decode(value: bytes) -> Heartbeats:
    if (found := type_of(value)) is not Heartbeats:
        raise DecodeError(f"a {found.__name__} record where Heartbeats belong")
    beats: Heartbeats = decode(value)
    if not len(beats.nodes) == len(beats.specs) == len(beats.seqs) == len(beats.digests):
        raise DecodeError("a Heartbeats record whose columns differ in length")
    return beats
