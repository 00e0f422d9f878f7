"""From records on the input topics to inputs. Every record becomes exactly one, however bad it is."""

from typing import get_args

from msgspec.structs import astuple

from paceline.events import codec, limits
from paceline.events.bus.base import PRINCIPAL_HEADER, Record
from paceline.events.bus.topics import Partition, Topics
from paceline.events.inputs import BadRequest, Input, InputEvent, NodesSilent, NodesUp, ReportEvent, Skipped
from paceline.events.journal import Position
from paceline.events.requests import parse_request


def input_starts(topics: Topics, position: Position) -> dict[Partition, int]:
    """Where a leader resumes. Reports come first, since they free room for the rest."""
    names = (topics.reports, topics.signals, topics.api_requests, topics.requests)
    return {Partition(name): position.consumed.get(name, 0) for name in names}


def to_input(record: Record, topics: Topics, cell_id: str) -> Input:
    event: InputEvent
    if record.topic == topics.reports:
        event = _report(record, cell_id)
    elif record.topic == topics.signals:
        event = _decoded(record, (NodesUp, NodesSilent))
    elif record.damage:
        event = BadRequest(code="malformed", reason=_brief(f"The record cannot be unpacked: {record.damage}"))
    else:
        event = parse_request(record.value)
    return Input(event, _principal(record, topics), record.topic, record.partition, record.offset)


def _principal(record: Record, topics: Topics) -> str:
    """Any publisher can set a header, so it counts only on the topic that the API alone may write."""
    if record.topic == topics.api_requests and (vouched := dict(record.headers).get(PRINCIPAL_HEADER)):
        return vouched.decode(errors="replace")
    return f"topic:{record.topic}"


def _report(record: Record, cell_id: str) -> InputEvent:
    if record.key and record.key != cell_id.encode():
        return Skipped(
            reason=_brief(f"It is about the runs of another journal, {record.key.decode(errors='replace')}.")
        )
    event = _decoded(record, get_args(ReportEvent))
    if len({len(column) for column in astuple(event) if isinstance(column, list)}) > 1:
        return Skipped(reason="Its columns differ in length.")
    return event


def _decoded(record: Record, allowed: tuple[type, ...]) -> InputEvent:
    try:
        if (kind := codec.type_of(record.value)) not in allowed:
            return Skipped(reason=f"A {kind.__name__} does not belong on {record.topic}.")
        event: InputEvent = codec.decode(record.value)
    except codec.DecodeError as error:
        return Skipped(reason=_brief(f"It cannot be decoded: {record.damage or error}"))
    return event


def _brief(reason: str) -> str:
    return reason[: limits.MAX_REASON]
