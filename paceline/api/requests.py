"""POST /v1/requests: publish requests, and answer with what the journal says of them."""

import asyncio
import secrets
from typing import Annotated, Any

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from paceline.api.calls import Call, Params
from paceline.api.problems import CallError, json_response
from paceline.api.wire import MAX_BATCH, MAX_WAIT_SECONDS, Verdict
from paceline.events.bus.base import PRINCIPAL_HEADER, BusUnavailableError, Message
from paceline.events.decisions import Answered
from paceline.events.inputs import BadRequest, RequestEvent
from paceline.events.requests import parse_request

REJECTED_STATUS = 422

_MAY_STILL_APPLY = "It may still be applied: send it again with the same id to get its verdict."


class Scale(Struct):
    """How many instances a job is to have."""

    job: str
    instances: int


class Request(Struct, kw_only=True):
    """Exactly one of `apply` (a manifest), `cancel`, `scale`, `delete_pool` and `configure` (settings).

    A repeated `id` changes nothing and gets the first answer. Without one, the server makes one up.
    """

    id: str | None = None
    owner: str | None = None
    apply: dict[str, Any] | None = None
    cancel: str | None = None
    scale: Scale | None = None
    delete_pool: str | None = None
    configure: dict[str, Any] | None = None


class SendParams(Params):
    timeout: Annotated[float, Meta(gt=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for the verdict.")] = 30


async def send_requests(call: Call, params: SendParams) -> web.Response:
    """Send a request, or a list of them to be applied in order, and get the journal's verdict on each."""
    body = await call.request.read()
    is_list = body.lstrip().startswith(b"[")
    items = _split(body) if is_list else [body]
    requests = [_prepare(item, f"Item {index}: " if is_list else "") for index, item in enumerate(items)]
    verdicts = await _publish_and_wait(call, requests, params.timeout) if requests else []
    if is_list:
        return json_response(verdicts)
    return json_response(verdicts[0], REJECTED_STATUS if verdicts[0].state == "rejected" else 200)


def _split(body: bytes) -> list[bytes]:
    try:
        items = msgspec.json.decode(body, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        raise CallError("malformed", f"The body is not valid JSON: {error}.") from None
    if len(items) > MAX_BATCH:
        raise CallError("too_large", f"The list has {len(items)} requests, and the limit is {MAX_BATCH}.")
    return [bytes(item) for item in items]


def _prepare(raw: bytes, place: str) -> tuple[bytes, RequestEvent]:
    """An invalid request goes on, to be rejected on record. One whose verdict could not be found stops here."""
    event = parse_request(raw)
    if not event.id and (named := _with_new_id(raw)):
        raw, event = named, parse_request(named)
    if isinstance(event, BadRequest) and (event.code != "invalid" or not event.id):
        raise CallError(event.code, place + event.reason)
    if not event.id:
        raise CallError("invalid", f"{place}The request needs an id.")
    return raw, event


def _with_new_id(raw: bytes) -> bytes | None:
    try:
        fields = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        return None
    if bytes(fields.get("id", b"null")) not in (b"null", b'""'):
        return None
    return msgspec.json.encode(fields | {"id": secrets.token_hex(12)})


async def _publish_and_wait(call: Call, requests: list[tuple[bytes, RequestEvent]], timeout: float) -> list[Verdict]:
    principal, since = call.principal.name, call.queries.position.seq
    headers = ((PRINCIPAL_HEADER, principal.encode()),)
    verdicts: list[Verdict] = []
    try:
        async with asyncio.timeout(timeout):
            await call.bus.publish_many(
                [Message(call.bus.topics.api_requests, raw, headers=headers) for raw, _ in requests]
            )
            for _, event in requests:
                seq, answer = await call.queries.answered(principal, event.id, digest=event.digest, since=since)
                verdicts.append(_verdict(seq, answer))
    except TimeoutError:
        code, cause = "timeout", f"No verdict came within {timeout:g}s."
    except BusUnavailableError as error:
        code, cause = "unavailable", str(error)
    else:
        return verdicts
    raise CallError(code, f"{cause} {_MAY_STILL_APPLY}", [event.id for _, event in requests])


def _verdict(seq: int, answer: Answered) -> Verdict:
    return Verdict(
        seq=seq if answer.first_seq is None else answer.first_seq,
        request=answer.request,
        job=answer.name or None if answer.kind == "job" else None,
        pool=answer.name if answer.kind == "pool" else None,
        uid=answer.uid or None,
        state=answer.state,
        change=answer.change or None,
        code=answer.code or None,
        reason=answer.reason or None,
    )
