"""A run's output as a node gives it to the API, and the API to its callers."""

from typing import Literal

from msgspec import Struct

Stream = Literal["stdout", "stderr"]


class LogPiece(Struct):
    """Bytes that a run wrote, in base64. A piece may end in the middle of a line or a character."""

    stream: Stream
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
