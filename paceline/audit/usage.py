"""What was held, in resource-seconds. A run holds all that it asked for, from its placement until its end is known."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import aclosing
from typing import Literal, NamedTuple

from msgspec import Struct

from paceline.audit.records import RecordBuilder, RunRecord, current_until
from paceline.events.bus.base import Bus
from paceline.events.errors import InputError
from paceline.events.incidents import ClockFollowed
from paceline.events.journal.reader import Progress, read_rounds
from paceline.events.specs import DAY, HOUR, SECOND
from paceline.events.units import json_amount
from paceline.projections.timeline.moment import PRESENT, Moment, as_datetime, check_within, microseconds, rfc3339

Period = Literal["hour", "day", "week", "month"]
_FIRST_MONDAY = 4 * DAY
COMMIT_TIME = 5 * SECOND  # allowed for a round to reach the journal, and for the leader's clock to lag


class UsageRow(Struct, kw_only=True, omit_defaults=True):
    """`period` is when it begins. `used` is in core-seconds, byte-seconds, device-seconds or count-seconds.

    An `open` row is for a period or a window that the journal does not cover to its end, so it may still change.
    """

    period: str | None = None
    pool: str | None = None
    owner: str | None = None
    used: dict[str, float]
    open: bool = False


class Usage(NamedTuple):
    """`open_from` is the time up to which the journal is final, if the window or a period ends after it."""

    rows: list[UsageRow]
    open_from: int | None


def period_around(time: int, period: Period) -> tuple[int, int]:
    """In UTC. A week begins on Monday."""
    if period == "month":
        first = as_datetime(time - time % DAY).replace(day=1)
        years, month = divmod(first.month, 12)
        return microseconds(first), microseconds(first.replace(year=first.year + years, month=month + 1))
    length = {"hour": HOUR, "day": DAY, "week": 7 * DAY}[period]
    start = time - (time - _FIRST_MONDAY) % length
    return start, start + length


def resource_seconds(held: Mapping[str, int]) -> dict[str, float]:
    """From stored units times microseconds."""
    return {resource: json_amount(resource, amount) / SECOND for resource, amount in sorted(held.items()) if amount}


class Meter:
    """Sums are exact integers until they are shown."""

    def __init__(self, by: Collection[str], period: Period | None = None) -> None:
        self._by, self._period = by, period
        self._held: defaultdict[tuple[int, str, str], Counter[str]] = defaultdict(Counter)

    def add(self, runs: Iterable[RunRecord], since: int, until: int) -> None:
        alike: dict[tuple[str, int, int, int | None], list[RunRecord]] = {}
        for run in runs:  # identical jobs share one decoded `resources`, so it does not identify a run's job
            alike.setdefault((run.job.uid, id(run.resources), run.start, run.end), []).append(run)
        for batch in alike.values():
            run = batch[0]
            pool, owner = run.spec.pool * ("pool" in self._by), run.job.owner * ("owner" in self._by)
            for period, length in self._pieces(max(run.start, since), until if run.end is None else run.end):
                held = self._held[period, pool, owner]
                for resource, amount in run.resources.items():
                    held[resource] += amount * length * len(batch)

    def rows(self, closed: int | None = None, until: int | None = None) -> list[UsageRow]:
        """A row is open if it ends after `closed`. It ends with its period, or at `until` if that is sooner."""
        return [
            UsageRow(
                period=rfc3339(period) if self._period else None,
                pool=pool or None,
                owner=owner or None,
                used=used,
                open=closed is not None and self._end(period, until) > closed,
            )
            for (period, pool, owner), held in sorted(self._held.items())
            if (used := resource_seconds(held))
        ]

    def _end(self, period: int, until: int | None) -> int:
        """0 for a running total, which has no end."""
        ends = (period_around(period, self._period)[1] if self._period else None, until)
        return min((end for end in ends if end is not None), default=0)

    def _pieces(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        while start < end:
            first, last = period_around(start, self._period) if self._period else (0, end)
            yield first, min(last, end) - start
            start = last


async def measure_usage(
    bus: Bus, meter: Meter, since: Moment = PRESENT, until: Moment = PRESENT, progress: Progress | None = None
) -> Usage:
    """Live runs count to the end of the window, or else to the present. An archive's present is its last round."""
    if since.time is not None and until.time is not None and since.time > until.time:
        raise InputError(f"--since {since} is past --until.")
    if until.time is not None and 0 <= (age := current_until(bus) - until.time) < COMMIT_TIME:
        await asyncio.sleep((COMMIT_TIME - age) / SECOND)
    current, present = current_until(bus), time.time_ns() // 1000
    records, start, began, reached, entries, end = RecordBuilder(), since.time, None, 0, 0, until.time
    async with aclosing(read_rounds(bus, progress=progress)) as rounds:
        async for whole in rounds:
            began, entries = whole.time if began is None else began, whole.position.seq
            for event in () if until.precedes(whole.seq, 0) else whole.decisions:
                if isinstance(event, ClockFollowed) and (event.measured or event.by < 0):
                    # Nobody is billed for a clock step: live runs are charged up to it, and again from where it lands.
                    left = whole.time - event.by * event.measured
                    if start is not None:
                        meter.add(records.runs.values(), start, min(left, until.time or left))
                        start = min(start, whole.time) if since.time is None else start
                    for run in records.runs.values():
                        run.start = whole.time
            if until.precedes(whole.seq, whole.time):
                reached = reached if end is None else end
                break
            reached = whole.time
            if start is None and not since.follows(entries, reached):
                start = reached
            ended, _ = records.take(reached, whole.decisions)
            if start is not None:
                meter.add(ended, start, reached)
    check_within(until, began, entries)
    end = reached if until.seq is not None else end
    counted = max(reached, current) if end is None else min(end, max(reached, present))
    if since != PRESENT and (start is None or (end is None and start > counted)):
        raise InputError(f"--since {since} is past {'the end of the journal' if until == PRESENT else '--until'}.")
    meter.add(records.runs.values(), start or 0, counted)
    closed = max(reached, current - COMMIT_TIME)
    rows = meter.rows(closed, end)
    return Usage(rows, closed if (end or 0) > closed or any(row.open for row in rows) else None)
