"""Ticks in time zones, and the clock that gives them to the core."""

from datetime import datetime

import pytest

from paceline.events import cron
from paceline.events.decisions import JobAccepted, ScheduleFired
from paceline.events.manifests import parse_job
from paceline.events.specs import DAY, HOUR, MINUTE, SECOND, Schedule
from paceline.processors.leader.cron_clock import CronClock
from paceline.projections.evolve import evolve
from paceline.projections.state import State


def at(text: str) -> int:
    return int(datetime.fromisoformat(text).timestamp()) * SECOND


def labels(expression: str, zone: str, start: str, count: int) -> list[str]:
    schedule, tick, found = Schedule(cron=expression, time_zone=zone), at(start), []
    for _ in range(count):
        following = cron.next_tick(schedule, tick)
        assert following is not None
        assert following > tick
        found.append(cron.tick_label(schedule, tick := following))
    return found


def test_a_time_that_spring_skips_runs_right_after_the_change() -> None:
    found = labels("30 2 * * *", "Europe/Paris", "2026-03-28T00:00Z", 3)
    assert found == ["20260328-0230", "20260329-0300", "20260330-0230"]


def test_a_time_that_autumn_repeats_runs_once() -> None:
    assert labels("30 1 * * *", "America/New_York", "2026-11-01T00:00Z", 2) == ["20261101-0130", "20261102-0130"]


def test_a_start_in_the_repeated_hour_does_not_go_back() -> None:
    assert labels("30 1 * * *", "America/New_York", "2026-11-01T01:10-05:00", 1) == ["20261102-0130"]


def test_a_frequent_schedule_runs_through_both_passes_under_different_names() -> None:
    found = labels("*/30 * * * *", "America/New_York", "2026-11-01T00:45-04:00", 5)
    assert found == ["20261101-0100", "20261101-0130", "20261101-0100b", "20261101-0130b", "20261101-0200"]


def test_macros_seconds_and_rare_days() -> None:
    assert labels("@weekly", "Asia/Kolkata", "2026-01-01T00:00Z", 1) == ["20260104-0000"]
    assert labels("*/20 * * * * *", "UTC", "2026-01-01T00:00Z", 2) == ["20260101-000020", "20260101-000040"]
    assert labels("0 0 29 2 *", "UTC", "2026-01-01T00:00Z", 2) == ["20280229-0000", "20320229-0000"]


@pytest.mark.parametrize("expression", ["*/7 * * * *", "30 1 * * *", "0 9-17 * * mon-fri"])
@pytest.mark.parametrize("downtime", [0, 20 * MINUTE, 6 * HOUR + 10 * MINUTE, 5 * DAY])
def test_the_latest_tick_is_the_one_that_stepping_finds(expression: str, downtime: int) -> None:
    schedule, start = Schedule(cron=expression, time_zone="America/New_York"), at("2026-11-01T00:00Z")
    latest = None
    while (tick := cron.next_tick(schedule, latest or start)) and tick <= start + downtime:
        latest = tick
    assert cron.latest_tick(schedule, start, start + downtime) == latest


def hourly() -> State:
    spec = parse_job({"name": "report", "command": "true", "schedule": "@hourly"})
    evolve(state := State(), JobAccepted(job=1, spec=spec, owner="", principal="", request=""))
    return state


def test_the_clock_gives_each_tick_once_even_if_the_core_ignores_it() -> None:
    state, clock = hourly(), CronClock()
    assert (clock.due(state, HOUR - 1), clock.next_time(state)) == ([], HOUR)
    assert [(due.job, due.tick, due.label) for due in clock.due(state, HOUR)] == [(1, HOUR, "19700101-0100")]
    assert (clock.due(state, HOUR + 1), clock.next_time(state)) == ([], 2 * HOUR)
    assert clock.next_time(State()) is None


def test_after_downtime_only_the_latest_tick_fires() -> None:
    assert [due.tick for due in CronClock().due(hourly(), 1000 * DAY + 90 * MINUTE)] == [1000 * DAY + HOUR]


def test_a_new_clock_goes_on_from_the_last_tick_in_the_state() -> None:
    state = hourly()
    evolve(state, ScheduleFired(job=1, tick=HOUR))
    assert CronClock().due(state, HOUR + MINUTE) == []
