"""A run's output as the API gives it."""

from typing import Literal

from msgspec import Struct


class LogPiece(Struct):
    """Bytes that a run wrote, in base64."""

    stream: Literal["stdout", "stderr"]
    data: bytes


class LogPage(Struct, kw_only=True):
    """Pass `next_offset` back as `offset` until `complete`. `skipped` bytes before these were rotated away."""

    pieces: list[LogPiece]
    next_offset: int
    skipped: int
    complete: bool
