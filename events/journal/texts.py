"""What a user wrote that may hold a secret: commands, environments, and whatever quotes or digests them.

A round keeps these apart from its tables, as lines of JSON. The chain covers only a digest of each line, and a line
begins with a random key. So a line can be removed without breaking the chain, and its digest then confirms no guess.
"""

from collections.abc import Callable, Sequence
from hashlib import sha256
from os import urandom
from typing import Any, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import fields, force_setattr, replace

from paceline.events.codec.columns import NO_ENTRIES
from paceline.events.codec.framing import DecodeError
from paceline.events.codec.tables import FieldName
from paceline.events.decisions import Answered, Reason
from paceline.events.inputs import BadRequest, RequestEvent, RunsExited
from paceline.events.redaction import may_quote_manifest, public_reason
from paceline.events.specs import Group, JobSpec, Override, Probe

KEY_SIZE = DIGEST_SIZE = 16

# The fields that no table has a column for.
PRIVATE_FIELDS: frozenset[FieldName] = frozenset(
    [
        *((kind, "digest") for kind in (*get_args(RequestEvent), Answered)),
        *((kind, "command") for kind in (Group, Override, Probe)),
        *((kind, "env") for kind in (JobSpec, Group, Override)),
    ]
)


class Program(Struct, omit_defaults=True, gc=False):
    command: tuple[str, ...] = ()
    env: dict[str, str] | None = None


class Text(Struct, omit_defaults=True, gc=False):
    """The private part of one event, or of a request with its answer and its spec."""

    key: str = ""
    digest: str = ""
    groups: Sequence[Program] = ()
    env: dict[str, str] | None = None
    overrides: Sequence[Program] = ()
    readiness: tuple[str, ...] = ()
    liveness: tuple[str, ...] = ()
    reason: str = ""
    messages: list[str] | None = None


NO_TEXT = Text()

_encode_lines = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(Text).decode


def text_of_spec(spec: JobSpec, digest: str = "") -> Text:
    text = Text("", digest, [Program(group.command, group.env or None) for group in spec.groups], spec.env or None)
    if spec.overrides:
        text.overrides = [Program(each.command, each.env or None) for each in spec.overrides]
    if spec.readiness:
        text.readiness = spec.readiness.command
    if spec.liveness:
        text.liveness = spec.liveness.command
    return text


def is_text_of(text: Text, spec: JobSpec) -> bool:
    """As JSON, since environments that differ in their order are equal as mappings."""
    return _encode_lines([text]) == _encode_lines([text_of_spec(spec, text.digest)])


def restore_specs(specs: Sequence[JobSpec], texts: Sequence[Text]) -> None:
    """The specs must be fresh from their table."""
    for spec, text in zip(specs, texts, strict=True):
        if text.env:
            force_setattr(spec, "env", text.env)
        _restore_programs(spec.groups, text.groups)
        if spec.overrides:
            _restore_programs(spec.overrides, text.overrides)
        if spec.readiness:
            force_setattr(spec.readiness, "command", text.readiness)
        if spec.liveness:
            force_setattr(spec.liveness, "command", text.liveness)


def _restore_programs(parts: Sequence[Group | Override], programs: Sequence[Program]) -> None:
    if len(parts) != len(programs):
        raise ValueError("a spec and its text differ in their number of commands")
    for place, program in enumerate(programs):
        force_setattr(parts[place], "command", program.command)
        force_setattr(parts[place], "env", program.env or NO_ENTRIES)


Quotation = tuple[Any, Text] | None  # the event without what it quotes, and a text that holds that


def _from_bad_request(event: BadRequest) -> Quotation:
    return replace(event, reason=""), Text(digest=event.digest, reason=event.reason)


def _from_answer(event: Answered) -> Quotation:
    if event.reason and may_quote_manifest(event):
        return replace(event, reason=""), Text(digest=event.digest, reason=event.reason)
    return None


def _from_exits(event: RunsExited) -> Quotation:
    if any(event.messages):
        return replace(event, messages=[""] * len(event.messages)), Text(messages=event.messages)
    return None


def _from_reason(event: Any) -> Quotation:
    if event.reason and public_reason(event.reason) is not event.reason:
        return replace(event, reason=replace(event.reason, text="")), Text(reason=event.reason.text)
    return None


def quotation_finder(kind: type[Struct]) -> Callable[[Any], Quotation] | None:
    """For the types of event that may quote a manifest in a sentence."""
    if any(field.name == "reason" and Reason in (field.type, *get_args(field.type)) for field in fields(kind)):
        return _from_reason
    finders: dict[type, Callable[[Any], Quotation]]
    finders = {BadRequest: _from_bad_request, Answered: _from_answer, RunsExited: _from_exits}
    return finders.get(kind)


def restore_quotations(events: Sequence[Any], texts: Sequence[Text]) -> None:
    """The events must be fresh from their table."""
    for event, text in zip(events, texts, strict=True):
        if text.reason and isinstance(event.reason, Reason):
            force_setattr(event.reason, "text", text.reason)
        elif text.reason and isinstance(event.reason, str):
            force_setattr(event, "reason", text.reason)
        elif text.messages:
            force_setattr(event, "messages", text.messages)


def seal_texts(texts: Sequence[Text]) -> tuple[bytes, bytes]:
    """Gives each text its key, and returns their lines and their digests."""
    if not texts:
        return b"", b""
    for text, key in zip(texts, urandom(KEY_SIZE * len(texts)).hex(" ", KEY_SIZE).split(), strict=True):
        text.key = key
    lines = _encode_lines(texts)
    return lines, _digests(lines.split(b"\n")[:-1])


def open_texts(lines: bytes, digests: bytes) -> list[Text]:
    """By their numbers, which start at 1."""
    *each_line, rest = lines.split(b"\n", len(digests) // DIGEST_SIZE)
    if rest or _digests(each_line) != digests:
        raise DecodeError("a text that does not match its digest")
    try:
        return [NO_TEXT, *map(_decode, each_line)]
    except (ValueError, RecursionError) as error:
        raise DecodeError(f"a damaged text: {error}") from error


def _digests(lines: Sequence[bytes]) -> bytes:
    return b"".join([sha256(line).digest()[:DIGEST_SIZE] for line in lines])
