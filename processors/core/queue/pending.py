"""Waiting jobs, in scheduling classes. The jobs of a class are so alike that if one cannot start, none can."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from paceline.processors.core.base.arrays import ACTIVE, MANY, NEVER, NOBODY, OWNER_AT_LIMIT, UNUSED, Floats, grown
from paceline.processors.core.jobs.asks import Ask, total
from paceline.processors.core.queue.kernels import CLASS, ClassTable, place_in_line, wake_classes
from paceline.processors.core.queue.memory import QueueMemory
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job

SortKey = tuple[float, int, int]  # what is sorted by, then the job and its group


class QueueEntry:
    """An ask's place in its class. It keeps the keys that it was enqueued under, as the job itself changes."""

    __slots__ = ("ask", "by_age", "by_limit", "by_order", "job_class", "want")

    def __init__(self, ask: Ask, key: float, want: Floats) -> None:
        job, group, limit = ask.job, ask.parts[0].group, ask.job.spec.time_limit
        self.ask, self.want = ask, want
        self.by_order: SortKey = (key, job.id, group)
        self.by_limit: SortKey = (NEVER if limit is None else limit, job.id, group)
        self.by_age: SortKey = (job.waiting_since, job.id, group)
        self.job_class: SchedulingClass


class SchedulingClass:
    __slots__ = ("by_age", "by_limit", "by_order", "entries", "index", "key", "pool", "want")

    def __init__(self, index: int, key: Hashable, pool: int, want: Floats) -> None:
        self.index, self.key, self.pool, self.want = index, key, pool, want
        self.entries: dict[tuple[int, int], QueueEntry] = {}
        self.by_order: list[SortKey] = []
        self.by_limit: list[SortKey] = []
        self.by_age: list[SortKey] = []

    @property
    def first(self) -> Ask:
        return self.entries[self.by_order[0][1:]].ask

    @property
    def shortest(self) -> Ask:
        return self.entries[self.by_limit[0][1:]].ask

    @property
    def oldest(self) -> Ask:
        return self.entries[self.by_age[0][1:]].ask

    def __iter__(self) -> Iterator[QueueEntry]:
        return (self.entries[key[1:]] for key in self.by_order)

    def fronts(self) -> tuple[float, int, float, float]:
        return *self.by_order[0][:2], self.by_limit[0][0], self.by_age[0][0]


class Queue:
    def __init__(self, usage: PoolUsage, memory: QueueMemory, width: int) -> None:
        self.usage, self.memory = usage, memory
        smallest, amounts = np.zeros((2, 0, width), np.int64)
        self.table = self._rows = ClassTable(np.zeros(0, CLASS), smallest, amounts, memory.tries, memory.owner_use)
        self.classes: dict[int, SchedulingClass] = {}
        self.of_pool: defaultdict[int, dict[int, SchedulingClass]] = defaultdict(
            dict
        )  # only pools where something waits
        self.owners: dict[tuple[str, str], int] = {}  # rows of `owner_use`, by pool and owner; row 0 is nobody's
        self._by_key: dict[Hashable, SchedulingClass] = {}
        self._spare: list[int] = []

    def begin_epoch(self, bit_of: Callable[[Job], int]) -> None:
        """Number the classes by their first jobs, as kernels scan them in the order of rows. None was tried yet."""
        ordered = sorted(self.classes.values(), key=lambda job_class: job_class.by_order[0][1:])
        rows, count, tops = [job_class.index for job_class in ordered], len(ordered), self.usage.pools["top_class"]
        for column in (self._rows.classes, self._rows.smallest, self._rows.amounts, self._rows.tries):
            column[:count] = column[rows]
        self.table = self.table._replace(classes=self._rows.classes[:count], tries=self._rows.tries[:count])
        tops[tops != NOBODY] = [rows.index(top) for top in tops[tops != NOBODY].tolist()]
        self.memory.pools["turn"], self.memory.pools["review_at"] = 0, NEVER
        self.classes, self._spare = dict(enumerate(ordered)), []
        self.of_pool.clear()
        for index, job_class in self.classes.items():
            if job_class.pool not in self.of_pool:
                self.memory.take_turn(job_class.pool)
                self.memory.review_backfill(job_class.pool)
            job_class.index, self.of_pool[job_class.pool][index] = index, job_class
            self.table.classes["bit"][index] = bit_of(job_class.first.job)

    def last_try(self, job_class: SchedulingClass) -> Any:
        return self.table.tries[job_class.index]

    def add(self, entry: QueueEntry, key: Hashable, pool: int, bit: int, owner: int) -> None:
        job_class = self._by_key.get(key)
        before = job_class.fronts() if job_class else None
        entry.job_class = job_class = job_class or self._open(entry, key, pool, bit, owner)
        job_class.entries[entry.by_order[1:]] = entry
        job_class.want += entry.want
        insort(job_class.by_order, entry.by_order)
        insort(job_class.by_limit, entry.by_limit)
        insort(job_class.by_age, entry.by_age)
        if job_class.fronts() != before:
            self._publish(job_class)
            self.retry(job_class)

    def replace(self, old: QueueEntry, new: QueueEntry, key: Hashable) -> bool:
        """Let an entry take another's place if nothing but its size differs."""
        job_class = old.job_class
        if (job_class.key, old.by_order, old.by_limit, old.by_age) != (key, new.by_order, new.by_limit, new.by_age):
            return False
        new.job_class, job_class.entries[new.by_order[1:]] = job_class, new
        job_class.want += new.want - old.want
        return True

    def remove(self, entry: QueueEntry) -> None:
        job_class = entry.job_class
        del job_class.entries[entry.by_order[1:]]
        if not job_class.entries:
            self._close(job_class)
            return
        before = job_class.fronts()
        job_class.want -= entry.want
        del job_class.by_order[bisect_left(job_class.by_order, entry.by_order)]
        del job_class.by_limit[bisect_left(job_class.by_limit, entry.by_limit)]
        del job_class.by_age[bisect_left(job_class.by_age, entry.by_age)]
        if job_class.fronts() != before:
            self._publish(job_class)

    def retry(self, job_class: SchedulingClass) -> None:
        """Forget why the class was blocked."""
        last = self.last_try(job_class)
        last["status"], last["fitting"] = ACTIVE, MANY

    def wake(self) -> None:
        wake_classes(self.table.tries)

    def wake_limited(self, scope: str) -> None:
        """Usage dropped in a pool that limits owners or running jobs."""
        tries = self.table.tries
        limited = np.flatnonzero(tries["status"] >= OWNER_AT_LIMIT)
        if len(limited):
            limited = limited[self.usage.below(scope)[self.table.classes["pool"][limited]]]
            tries["status"][limited], tries["fitting"][limited] = ACTIVE, MANY

    def weigh_owner(self, pool: str, owner: str, recent_share: float) -> int:
        """Note an owner's recent use under the order `fair`, and give its row."""
        row = self.owners.setdefault((pool, owner), len(self.owners) + 1)
        if row >= len(self.memory.owner_use):
            self.memory.owner_use = grown(self.memory.owner_use, row + 1)
            self.table = self.table._replace(owner_use=self.memory.owner_use)
        self.memory.owner_use[row] = recent_share
        return row

    def _open(self, entry: QueueEntry, key: Hashable, pool: int, bit: int, owner: int) -> SchedulingClass:
        index = self._spare.pop() if self._spare else self._add_row()
        job_class = self.classes[index] = self._by_key[key] = SchedulingClass(
            index, key, pool, np.zeros_like(entry.want)
        )
        if pool not in self.of_pool:
            self.memory.take_turn(pool)
        self.of_pool[pool][index] = job_class
        ask, table = entry.ask, self.table
        spec, least = ask.job.spec, ask.least
        table.classes[index] = table.tries[index] = 0
        row = table.classes[index]
        row["pool"], row["non_preemptible"], row["priority"] = pool, not spec.preemptible, spec.priority
        row["bit"], row["owner"], row["size"] = bit, owner, sum(part.size for part in least)
        row["training"] = ask.job.training is not None
        if ask.restarting:  # the resources and quota that its own runs still take would hide it
            table.smallest[index] = table.amounts[index] = 0
        else:
            table.smallest[index] = least[0].need if len(least) == 1 else np.min([p.need for p in least], axis=0)
            table.amounts[index] = total(least)
        return job_class

    def _add_row(self) -> int:
        count = len(self.table.classes) + 1
        classes, tries = grown(self._rows.classes, count), grown(self._rows.tries, count)
        smallest, amounts = grown(self._rows.smallest, count), grown(self._rows.amounts, count)
        self._rows, self.memory.tries = ClassTable(classes, smallest, amounts, tries, self.memory.owner_use), tries
        self.table = self._rows._replace(classes=classes[:count], tries=tries[:count])
        return count - 1

    def _close(self, job_class: SchedulingClass) -> None:
        last = self.last_try(job_class)
        last["status"] = last["told"] = UNUSED
        del self.classes[job_class.index], self._by_key[job_class.key], self.of_pool[job_class.pool][job_class.index]
        if not self.of_pool[job_class.pool]:
            del self.of_pool[job_class.pool]
        self._spare.append(job_class.index)
        self._review_backfill(job_class)

    def _publish(self, job_class: SchedulingClass) -> None:
        row = self.table.classes[job_class.index]
        row["key"], row["job"], row["shortest"], row["since"] = job_class.fronts()
        self.last_try(job_class)["preempted_in"] = 0
        self._review_backfill(job_class)

    def is_ahead(self, job_class: SchedulingClass) -> bool:
        """Whether the class is not behind its pool's top job."""
        top, table = self.usage.pools["top_class"][job_class.pool], self.table
        return top in (NOBODY, job_class.index) or place_in_line(table, job_class.index) < place_in_line(table, top)

    def _review_backfill(self, job_class: SchedulingClass) -> None:
        if self.is_ahead(job_class):
            self.memory.review_backfill(job_class.pool)
