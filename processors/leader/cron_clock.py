"""Makes the inputs that tell the core that a schedule is due."""

from typing import NamedTuple

from paceline.events import cron
from paceline.events.inputs import ScheduleDue
from paceline.events.specs import Schedule
from paceline.projections.state import State


class _Alarm(NamedTuple):
    schedule: Schedule
    after: int
    at: int | None


def _alarm(schedule: Schedule, after: int) -> _Alarm:
    return _Alarm(schedule, after, cron.next_tick(schedule, after))


class CronClock:
    """Gives each tick once. A new clock goes on from the last ticks in the state, so it suits a new leader."""

    def __init__(self) -> None:
        self._alarms: dict[int, _Alarm] = {}

    def due(self, state: State, now: int) -> list[ScheduleDue]:
        """The ticks that have come. Of several that one job has missed, only the latest counts."""
        self._follow(state)
        ticks = []
        for job, (schedule, after, at) in self._alarms.items():
            if at is not None and at <= now:
                tick = cron.latest_tick(schedule, after, now) or at
                ticks.append(ScheduleDue(job=job, tick=tick, label=cron.tick_label(schedule, tick)))
                self._alarms[job] = _alarm(schedule, tick)
        return ticks

    def next_time(self, state: State) -> int | None:
        self._follow(state)
        return min((alarm.at for alarm in self._alarms.values() if alarm.at is not None), default=None)

    def _follow(self, state: State) -> None:
        known, self._alarms = self._alarms, {}
        for number, job in state.scheduled.items():
            if schedule := job.spec.schedule:
                alarm = known.get(number)
                if alarm is None or alarm.schedule != schedule or alarm.after < job.last_tick:
                    alarm = _alarm(schedule, job.last_tick)
                self._alarms[number] = alarm
