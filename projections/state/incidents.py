"""What has befallen the cell, as far as `status` shows it and the leader's clock needs it."""

from msgspec import Struct

from paceline.events.incidents import CellRestored, ClockFollowed, InputsMissed


class Incidents(Struct, kw_only=True):
    """Each time is the journal's, as of the round that recorded the incident."""

    restored: CellRestored | None = None
    missed: list[tuple[int, InputsMissed]] = []  # the latest few, oldest first
    clock_step: int = 0  # how far the leader's wall clock is ahead of the journal's time
    clock_stepped_at: int = 0
    clock_followed: ClockFollowed | None = None
    clock_followed_at: int = 0
