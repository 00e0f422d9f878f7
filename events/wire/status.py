"""The answer of GET /v1/status."""

from msgspec import Struct

from paceline.events.wire.views import Amounts


class Restore(Struct, kw_only=True):
    """The latest restore. `lost_entries` is set if it restored the remains of a damaged log."""

    time: float
    lost_entries: int | None


class Gap(Struct, kw_only=True):
    """`count` inputs expired unread. With no count, the topic was recreated and its unread inputs are lost."""

    time: float
    topic: str
    partition: int
    count: int | None


class ClockStep(Struct, kw_only=True):
    """The leader's clock stepped `seconds` forward. Unless it returns, the journal follows it at `followed`."""

    seconds: float
    followed: float
    pending: bool


class Status(Struct, kw_only=True):
    """`lag` counts the journal offsets that this server has yet to read, and `backlog` the undecided requests.

    A `paused` cell can be `ready`: it answers and accepts jobs, but starts none.
    `gaps` and `clock_step` are of the last week.
    """

    ready: bool
    reason: str | None
    version: str
    cell: str
    leader: str | None
    epoch: int
    seq: int
    lag: int | None
    backlog: int | None
    nodes: dict[str, int]
    jobs: dict[str, int]
    capacity: Amounts
    used: Amounts
    paused: bool = False
    restored: Restore | None = None
    gaps: list[Gap] = []
    clock_step: ClockStep | None = None
