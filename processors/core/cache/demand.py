"""Works out each pool's entitlement from what it runs and what it could start."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from paceline.processors.core.base.arrays import Floats
from paceline.processors.core.base.changes import ChangeLog
from paceline.processors.core.cache.index import JobIndex
from paceline.processors.core.cache.job_rows import JobRow
from paceline.processors.core.queue.pending import Queue
from paceline.processors.core.queue.table import AMOUNTS, WANT
from paceline.processors.core.quota.charges import difference
from paceline.processors.core.quota.share_kernels import NOMINATED, WANTED
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job


class Demand:
    def __init__(
        self, usage: PoolUsage, queue: Queue, changes: ChangeLog, index: JobIndex, job_rows: dict[int, JobRow]
    ) -> None:
        self._usage, self._queue, self._changes, self._index, self._job_rows = usage, queue, changes, index, job_rows
        self._jobs, self._pools, self._version = changes.jobs.follow(), changes.pools.follow(), 0
        self._could_start: dict[int, Floats] = {}  # in pools that limit owners or running jobs

    def entitle(self) -> None:
        if self._version == self._changes.version:
            return
        self._version, usage, could_start = self._changes.version, self._usage, self._could_start
        changed = self._jobs.read()
        if self._pools.read():
            could_start.clear()
            self._reconsider(usage.limited)
        elif usage.limited:
            self._reconsider({job.template.pool for job in changed})
        usage.entitle(could_start)

    def _reconsider(self, pools: Iterable[str]) -> None:
        """And all others under the same limits."""
        usage = self._usage
        for scope in {limiting[-1].name for limiting in map(usage.limiting_pools, pools) if limiting}:
            for pool in np.flatnonzero(usage.below(scope)).tolist():
                if self._queue.table.pools["entries"][pool]:
                    self._could_start[pool] = self._within_limits(pool)
                else:
                    self._could_start.pop(pool, None)

    def _within_limits(self, pool: int) -> Floats:
        """What waits in a pool, less what its limits per owner and on running jobs keep from starting."""
        usage, queue, name = self._usage, self._queue, self._usage.names[pool]
        limiting_pools = usage.limiting_pools(name)
        places = [
            spec.max_running_jobs - usage.running_jobs[spec.name]
            for spec in limiting_pools
            if spec.max_running_jobs is not None
        ]
        by_owner: defaultdict[str | None, Floats] = defaultdict(lambda: np.zeros(usage.amounts.shape[2]))
        unstarted: list[int] = []
        for key, line in queue.lines.waiting(name):
            if places and key.unstarted:
                unstarted.append(line)
            elif key.type != "training":
                by_owner[key.owner] += queue.table.sums[line, WANT]
        for job in self._index.training.get(name, {}).values():
            if not places or job.id in usage.active:
                by_owner[job.owner] += self._growth(job)
        if unstarted and min(places) > 0:
            self._add_first(unstarted, min(places), by_owner)
        amounts: Floats = usage.amounts[pool, NOMINATED].copy()
        for owner, want in by_owner.items():
            headrooms = [usage.owner_headroom(spec, owner or "") for spec in limiting_pools if spec.user_limit]
            amounts += np.maximum(0, np.min([want, *headrooms], axis=0))
        return amounts

    def _add_first(self, lines: list[int], places: int, by_owner: defaultdict[str | None, Floats]) -> None:
        """Add what the first entries of these lines want."""
        queue, table = self._queue, self._queue.table
        first = queue.first_entries(lines, places)
        entries = table.entries[first]
        wants = np.floor(table.needs[entries["job_class"], AMOUNTS] * entries["wanted"][:, None])
        for line, at in zip(*np.unique(entries["line"], return_index=True), strict=True):
            owner, own = queue.job(first[at]).owner, entries["line"] == line
            if table.lines["training"][line]:
                by_owner[owner] += sum(self._growth(queue.job(entry)) for entry in first[own])
            else:
                by_owner[owner] += wants[own].sum(axis=0)

    def _growth(self, job: Job) -> Floats:
        """A training job could use its largest size, whatever part of that is in the queue."""
        charged = difference(self._job_rows[job.id].charged, b"", len(self._usage.resources))
        growth: Floats = np.maximum(0, charged[WANTED] - charged[NOMINATED])
        return growth
