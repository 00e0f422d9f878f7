"""The ticks of scheduled jobs. The virtual clock starts at midnight UTC on Thursday, 1 January 1970."""

from paceline.events.cron import next_tick, tick_label
from paceline.events.inputs import InputEvent, ScheduleDue
from paceline.events.specs import Schedule
from paceline.projections.state import State


class Ticks:
    def __init__(self, state: State) -> None:
        self._state = state
        self._coming: dict[int, tuple[Schedule, int | None]] = {}

    def next_due(self, now: int) -> int | None:
        known, self._coming = self._coming, {}
        for job in self._state.scheduled.values():
            if schedule := job.spec.schedule:
                is_known = job.id in known and known[job.id][0] == schedule
                self._coming[job.id] = known[job.id] if is_known else (schedule, next_tick(schedule, now))
        return min((tick for _, tick in self._coming.values() if tick is not None), default=None)

    def take_due(self, now: int) -> list[InputEvent]:
        due: list[InputEvent] = []
        for job, (schedule, tick) in list(self._coming.items()):
            if tick is not None and tick <= now:
                due.append(ScheduleDue(job=job, tick=tick, label=tick_label(schedule, tick)))
                del self._coming[job]
        return due
