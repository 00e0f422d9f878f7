"""The time that a leader gives its rounds. It advances as the machine's uptime does, which nobody can set."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from paceline.events.incidents import ClockFollowed, ClockRead, ClockStepped
from paceline.events.journal import Position
from paceline.events.specs import MINUTE, SECOND
from paceline.projections.state.incidents import Incidents

TOLERANCE = SECOND  # a smaller difference from the wall clock is no step
FOLLOW_AFTER = 5 * MINUTE  # a step that lasts this long is a correction
PROBATION = MINUTE  # how long a wall clock that could not be checked must hold before schedules fire by it
_ARRIVALS_KEPT = 16


def uptime() -> int:
    """Unlike `time.monotonic`, it counts the time that the machine was suspended."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1000


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class JournalClock:
    """The clock of one scheduler, through all its epochs. The journal's time jumps only in `begin_epoch`."""

    def __init__(self, wall: Callable[[], int], uptime: Callable[[], int], boot: str) -> None:
        self._wall, self._uptime, self._boot = wall, uptime, boot
        self._booted_at = self.latest = 0
        self._arrivals: deque[tuple[int, int]] = deque(maxlen=_ARRIVALS_KEPT)  # an epoch, and a bound on `_booted_at`

    def hear(self, position: Position) -> None:
        """A standby has just received this round, so the journal's time is now at least that round's."""
        self._arrivals.append((position.epoch, position.time - self._uptime()))

    def begin_epoch(self, tip: Position, incidents: Incidents) -> list[ClockRead | ClockFollowed]:
        """Set the clock, and give what the epoch's marker must record of that."""
        heard = [bound for epoch, bound in self._arrivals if epoch == tip.epoch]
        known = tip.booted_at if tip.boot == self._boot else max(heard, default=None)
        uptime, wall = self._uptime(), self._wall()
        now = wall if not tip.seq else tip.time if known is None else max(known + uptime, tip.time)
        followed, step = [], wall - now
        if abs(step) <= TOLERANCE:
            now = max(wall, tip.time)
        elif (is_gap := known is None and step > 0) or _is_correction(step, now, incidents):
            now, followed = wall, [ClockFollowed(by=step, measured=not (is_gap or is_on_probation(now, incidents)))]
        self._booted_at, self.latest = now - uptime, now
        return [ClockRead(boot=self._boot, booted_at=self._booted_at), *followed]

    def now(self) -> int:
        """The wall clock's time while that is within the tolerance, and never earlier than before."""
        elapsed, step = self._read()
        self.latest = max(self.latest, elapsed + step if abs(step) <= TOLERANCE else elapsed)
        return self.latest

    def news(self, incidents: Incidents) -> ClockStepped | None:
        """A step that the journal does not have yet, or the end of one that it has."""
        _, step = self._read()
        if incidents.clock_step and abs(step) <= TOLERANCE // 2:  # half, so that a step on the edge does not flicker
            return ClockStepped(by=0)
        return ClockStepped(by=step) if abs(step - incidents.clock_step) > TOLERANCE else None

    def must_follow(self, incidents: Incidents) -> bool:
        elapsed, step = self._read()
        return _is_correction(step, elapsed, incidents)

    def _read(self) -> tuple[int, int]:
        elapsed = self._booted_at + self._uptime()
        return elapsed, self._wall() - elapsed


def is_on_probation(now: int, incidents: Incidents) -> bool:
    followed = incidents.clock_followed
    return followed is not None and not followed.measured and now < incidents.clock_followed_at + PROBATION


def _is_correction(step: int, now: int, incidents: Incidents) -> bool:
    """Whether to follow a step. If an unchecked jump forward is undone, the journal follows at once."""
    gap = incidents.clock_followed.by if incidents.clock_followed else 0
    if is_on_probation(now, incidents) and -gap - TOLERANCE <= step < -TOLERANCE:
        return True
    is_recorded = incidents.clock_step != 0 and abs(step - incidents.clock_step) <= TOLERANCE
    return is_recorded and now >= incidents.clock_stepped_at + FOLLOW_AFTER
