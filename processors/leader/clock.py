"""The time that a leader gives its rounds."""

import time
from collections.abc import Callable

from paceline.events.specs import SECOND

PACE_WHEN_AHEAD = 0.9


class JournalClock:
    """The wall clock, but never earlier than before.

    Were it to stand still while the wall clock is behind, no retry, eviction or time limit would come due, and a
    clock that was once a day ahead would stop them for a day. So it runs on, a little slow, until the two meet.
    """

    def __init__(self, wall: Callable[[], int], latest: int) -> None:
        self._wall = wall
        self._last_true, self._last_true_at = latest, time.monotonic()

    def now(self) -> int:
        wall, moment = self._wall(), time.monotonic()
        own = self._last_true + int((moment - self._last_true_at) * SECOND * PACE_WHEN_AHEAD)
        if wall < own:
            return own
        self._last_true, self._last_true_at = wall, moment
        return wall
