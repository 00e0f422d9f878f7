"""What each job has put into the arrays, so that a change to it costs only the difference."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from paceline.events.decisions import RoomKept
from paceline.processors.core.asks import by_group
from paceline.processors.core.fleet import Fleet, RunTerms
from paceline.processors.core.ledger import Ledger
from paceline.processors.core.queue import Ticket
from paceline.processors.core.share_kernels import BOOK_ROWS, FIRM, LEAVING, PROMISED, USED, WANTED
from paceline.processors.core.tables import NEVER, PREEMPTIBLE, REVOCABLE, SOME_DAY, UNEVICTABLE, Floats, Ints
from paceline.projections.state import Job, Run

Batch = tuple[int, int, bool]  # a version, a group, and whether its runs are stopping


class Kept(NamedTuple):
    """Kept room as the arrays have it: a node and a need for each instance."""

    event: RoomKept
    nodes: Ints
    needs: Ints


class Account:
    __slots__ = (
        "_saved_room",
        "active",
        "book",
        "evictable_at",
        "job",
        "kept",
        "pool",
        "reach",
        "reach_keys",
        "runs",
        "saved",
        "tickets",
    )

    def __init__(self, job: Job) -> None:
        self.job = job
        self.pool = job.spec.pool
        self.runs: dict[Batch, int] = {}
        self.book: Floats | None = None
        self.active = False  # whether it counts as a running job
        self.evictable_at: int | None = None  # the priority at which it counts as evictable
        self.kept: Kept | None = None
        self.tickets: list[Ticket] = []
        self.reach_keys: list[Hashable] = []
        self.reach = 0  # of a training job
        self.saved: list[tuple[int, int, bool]] = []  # node, group and whether it rests, for instances due back there
        self._saved_room: tuple[Ints, Ints] | None = None

    def add_runs(self, runs: Iterable[Run], fleet: Fleet, ledger: Ledger) -> None:
        job, batches = self.job, defaultdict(list)
        for run in runs:
            batches[run.version, run.started].append(run)
        for (version, started), batch in batches.items():
            spec = job.specs[version]
            open_ended = SOME_DAY if spec.type == "batch" else NEVER
            ends = open_ended if spec.time_limit is None else started + spec.time_limit
            evictable = REVOCABLE if spec.revocable else PREEMPTIBLE if spec.preemptible else UNEVICTABLE
            terms = RunTerms(ledger.index[spec.pool], ends, started, job.spec.priority, evictable)
            for group, alike in by_group(spec, batch).items():
                fleet.add_runs(alike, fleet.columns.held_by(spec, group), terms)
                self._count((version, group, False), len(alike))

    def mark_stopping(self, runs: list[Run], fleet: Fleet) -> None:
        """Call it before the runs' `stop` is set, or for runs that were just added."""
        fleet.mark_stopping([run.id for run in runs])
        for (version, group, _), count in self._batches(runs).items():
            self._count((version, group, False), -count)
            self._count((version, group, True), count)

    def remove_runs(self, ids: list[int], fleet: Fleet) -> None:
        fleet.remove_runs(ids)
        for batch, count in self._batches([self.job.runs[run] for run in ids]).items():
            self._count(batch, -count)

    def save_room(self, homes: dict[int, str], fleet: Fleet) -> bool:
        """Keep the room of instances that will start again where they were. Says whether any was given up."""
        job, old = self.job, self.saved
        returning = [run.instance for run in job.runs.values() if run.stop and run.stop.outcome != "preempted"]
        self.saved = [
            (fleet.index[homes[instance]], job.spec.group_index(instance), instance in job.resting)
            for instance in (() if job.ending or job.end else (*job.resting, *returning))
            if instance in homes
        ]
        if self._saved_room:
            fleet.promise(*self._saved_room, -1)
        nodes = np.array([node for node, _, _ in self.saved], np.int64)
        needs = np.array([fleet.columns.held_by(job.spec, group) for _, group, _ in self.saved])
        self._saved_room = (nodes, needs) if self.saved else None
        if self._saved_room:
            fleet.promise(nodes, needs, 1)
        given_up = {node for node, _, _ in set(old) - set(self.saved)}
        fleet.opened |= given_up
        return bool(given_up)

    def running(self, group: int) -> int:
        return sum(count for (_, its_group, _), count in self.runs.items() if its_group == group)

    def post(self, waiting: Floats | None, fleet: Fleet, ledger: Ledger) -> bool:
        """Bring the ledger up to date, and say whether the job now takes less than it did."""
        job = self.job
        book, evictable = np.zeros((BOOK_ROWS, len(fleet.columns))), False
        for (version, group, stopping), count in () if job.spec.revocable else self.runs.items():
            spec = job.specs[version]
            amounts = fleet.columns.vector(spec.groups[group].resources) * count
            book[USED] += amounts
            if stopping:
                book[LEAVING] += amounts
            elif spec.preemptible:
                evictable = True
            elif spec.type != "daemon":
                book[FIRM] += amounts
        promised = self.kept is not None and self.kept.event.kind == "promise"
        if self.kept and promised:
            book[PROMISED] = self.kept.needs.sum(axis=0)
            book[FIRM] += book[PROMISED] * (not job.spec.preemptible)
        for _, group, resting in self.saved:
            book[PROMISED] += resting * fleet.columns.vector(job.spec.groups[group].resources)
        if waiting is not None:
            book[WANTED] = waiting
        change, active = (
            book if self.book is None else book - self.book,
            (bool(job.runs or self.saved) or promised) and not job.spec.revocable,
        )
        ledger.post(self.pool, job.owner, change, active - self.active)
        shrank = active < self.active or bool(ledger.capping(self.pool) and (change[USED] + change[PROMISED] < 0).any())
        self.book, self.active = book, active
        self._count_evictable(job.spec.priority if evictable else None, ledger)
        return shrank

    def _count(self, batch: Batch, change: int) -> None:
        if count := self.runs.get(batch, 0) + change:
            self.runs[batch] = count
        else:
            del self.runs[batch]

    def _count_evictable(self, priority: int | None, ledger: Ledger) -> None:
        if priority != self.evictable_at:
            if self.evictable_at is not None:
                ledger.count_evictable(ledger.index[self.pool], self.evictable_at, -1)
            if priority is not None:
                ledger.count_evictable(ledger.index[self.pool], priority, 1)
            self.evictable_at = priority

    def _batches(self, runs: list[Run]) -> Counter[Batch]:
        specs = self.job.specs
        if len(self.job.spec.groups) == 1:
            return Counter([(run.version, 0, run.stop is not None) for run in runs])
        return Counter(
            (run.version, specs[run.version].group_index(run.instance), run.stop is not None) for run in runs
        )
