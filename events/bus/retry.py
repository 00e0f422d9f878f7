"""Waiting out an outage of the bus."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import structlog
from tenacity import retry, retry_if_exception_type, wait_random

from paceline.events.bus.base import Bus, BusUnavailableError, Message

T = TypeVar("T")

log = structlog.get_logger()


async def until_done(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat the attempt while the bus is unavailable. The pauses are random, so that nodes do not retry in step."""
    try:
        return await attempt()  # outside tenacity, which costs 40 microseconds a call
    except BusUnavailableError as error:
        log.warning("the bus is unavailable; retrying", cause=str(error))
    return await _retry(attempt)


@retry(retry=retry_if_exception_type(BusUnavailableError), wait=wait_random(0.25, 1.0))
async def _retry(attempt: Callable[[], Awaitable[T]]) -> T:
    return await attempt()


async def publish_surely(bus: Bus, messages: Sequence[Message]) -> list[int]:
    """Publish at least once, however long the bus is away, and return the offsets of the last attempt."""
    return await until_done(lambda: bus.publish_many(messages)) if messages else []
