"""A line of a watch stream."""

from typing import Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")

STREAM_MEDIA = "application/x-ndjson"
QUIET_SECONDS = 5  # after this long without a change, a stream sends an empty update


class Update(Struct, Generic[T], kw_only=True):
    """As of `seq`: the `items` that are new or changed, and the keys of those that are `gone` from the filter.

    A stream begins with all that matches. Its first line has `reset`: forget whatever was known before.
    """

    seq: int
    time: float
    reset: bool = False
    items: list[T] = []
    gone: list[str] = []
