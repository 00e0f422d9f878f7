"""What was held, in resource-seconds. A run holds all that it asked for, from its placement until its end is known."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import aclosing
from typing import Literal

from msgspec import Struct

from paceline.audit.ledger import Ledger, RunRecord
from paceline.events.bus.base import Bus
from paceline.events.errors import InputError
from paceline.events.journal_reader import Progress, read_rounds
from paceline.events.specs import DAY, HOUR, SECOND
from paceline.events.units import json_amount
from paceline.projections.moment import PRESENT, Moment, as_datetime, check_within, microseconds, rfc3339

Period = Literal["hour", "day", "week", "month"]
_FIRST_MONDAY = 4 * DAY


class UsageRow(Struct, kw_only=True, omit_defaults=True):
    """`period` is when it begins. `used` is in core-seconds, byte-seconds, device-seconds or count-seconds."""

    period: str | None = None
    pool: str | None = None
    owner: str | None = None
    used: dict[str, float]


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
        for run in runs:  # like jobs share one decoded `resources`, so that alone does not tell whose a run is
            alike.setdefault((run.job.uid, id(run.resources), run.start, run.end), []).append(run)
        for batch in alike.values():
            run = batch[0]
            pool, owner = run.spec.pool * ("pool" in self._by), run.job.owner * ("owner" in self._by)
            for period, length in self._pieces(max(run.start, since), until if run.end is None else run.end):
                held = self._held[period, pool, owner]
                for resource, amount in run.resources.items():
                    held[resource] += amount * length * len(batch)

    def rows(self) -> list[UsageRow]:
        return [
            UsageRow(
                period=rfc3339(period) if self._period else None, pool=pool or None, owner=owner or None, used=used
            )
            for (period, pool, owner), held in sorted(self._held.items())
            if (used := resource_seconds(held))
        ]

    def _pieces(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        while start < end:
            first, last = period_around(start, self._period) if self._period else (0, end)
            yield first, min(last, end) - start
            start = last


async def measure_usage(
    bus: Bus, meter: Meter, since: Moment = PRESENT, until: Moment = PRESENT, progress: Progress | None = None
) -> list[UsageRow]:
    """Live runs count up to the journal's last round, since it does not say what became of them."""
    if since.time is not None and until.time is not None and since.time > until.time:
        raise InputError(f"--since {since} is past --until.")
    ledger, start, began, now, entries = Ledger(), since.time, None, 0, 0
    async with aclosing(read_rounds(bus, progress=progress)) as rounds:
        async for whole in rounds:
            began, entries = whole.time if began is None else began, whole.position.seq
            if until.precedes(whole.seq, whole.time):
                now = now if until.time is None else until.time
                break
            now = whole.time
            if start is None and not since.follows(entries, now):
                start = now
            ended, _ = ledger.take(now, whole.decisions)
            if start is not None:
                meter.add(ended, start, now)
    check_within(until, began, entries)
    if start is None and since != PRESENT:
        raise InputError(f"--since {since} is past {'the end of the journal' if until == PRESENT else '--until'}.")
    meter.add(ledger.runs.values(), start or 0, now)
    return meter.rows()
