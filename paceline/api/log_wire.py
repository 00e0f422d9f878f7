"""A run's output as the API gives it."""

from typing import Literal

from msgspec import Struct


class LogPiece(Struct):
    """Bytes that a run wrote, in base64."""

    stream: Literal["stdout", "stderr"]
    data: bytes


class LogPage(Struct, kw_only=True):
    """Pass `next_offset` back as `offset` until `complete`.

    Output is missing if `skipped`, `dropped` or `cut_off` is set. `skipped` is how far past `offset` the log now
    begins, and `rotated` how many bytes the run wrote before that beginning. `dropped` counts all the bytes that a full
    disk has refused so far. `cut_off` means that the log stops short of the run's end.
    """

    pieces: list[LogPiece]
    next_offset: int
    skipped: int
    complete: bool
    rotated: int = 0
    dropped: int = 0
    cut_off: bool = False
