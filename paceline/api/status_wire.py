"""The answer of GET /v1/status."""

from msgspec import Struct

from paceline.projections.views import Amounts


class Status(Struct, kw_only=True):
    """`lag` counts the journal offsets that this server has yet to read, and `backlog` the undecided requests."""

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
