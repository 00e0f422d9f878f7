"""Events of the cell itself, and not of a job or a node. The leader notices them, and the journal records them."""

from msgspec import Struct


class TopicSeen(Struct, frozen=True, kw_only=True):
    """An input partition is read on from `offset`. `id` is Kafka's for its topic, and empty where there is none."""

    topic: str
    partition: int = 0
    id: str = ""
    offset: int = 0


class InputsMissed(Struct, frozen=True, kw_only=True):
    """Records left an input partition unread: `count` expired, or with no count, its topic was made again."""

    topic: str
    partition: int = 0
    count: int | None = None


class ClockRead(Struct, frozen=True, kw_only=True):
    """The journal's time at which the leader's machine booted, so that its next leader can tell how much has passed."""

    boot: str
    booted_at: int


class ClockStepped(Struct, frozen=True, kw_only=True):
    """The leader's wall clock is `by` ahead of the journal's time, which does not follow it. 0 says that they agree."""

    by: int


class ClockFollowed(Struct, frozen=True, kw_only=True):
    """The journal's time moves `by` to meet the wall clock, and no deadline comes any nearer for it.

    If `measured`, it is known that this time did not pass. If not, it lay between two leaders and may be downtime.
    """

    by: int
    measured: bool


class CellRestored(Struct, frozen=True, kw_only=True):
    """The journal carries on from a copy, so what came after that copy is unknown to it.

    `at` is the wall clock's time. `lost_entries` is set where the copy is what was left of a damaged log.
    """

    at: int
    fence_base: int
    next_run: int
    lost_entries: int | None = None


IncidentInput = TopicSeen | ClockRead | InputsMissed | ClockStepped | ClockFollowed
IncidentDecision = InputsMissed | ClockStepped | ClockFollowed | CellRestored
