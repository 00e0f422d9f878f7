"""Works out each pool's entitlement from what it runs and what it could start."""

from collections import defaultdict
from heapq import merge
from itertools import islice

import numpy as np

from paceline.processors.core.base.arrays import Floats
from paceline.processors.core.base.changes import ChangeLog
from paceline.processors.core.cache.index import JobIndex
from paceline.processors.core.cache.job_rows import JobRow
from paceline.processors.core.queue.pending import Queue, SchedulingClass
from paceline.processors.core.quota.charges import difference
from paceline.processors.core.quota.share_kernels import NOMINATED, WANTED
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job


class Demand:
    def __init__(
        self, usage: PoolUsage, queue: Queue, changes: ChangeLog, index: JobIndex, job_rows: dict[int, JobRow]
    ) -> None:
        self._usage, self._queue, self._changes, self._index, self._job_rows = usage, queue, changes, index, job_rows
        self._jobs, self._version = changes.jobs.follow(), 0
        self._could_start: dict[int, Floats] = {}  # in pools that limit owners or running jobs

    def entitle(self) -> None:
        if self._version == self._changes.version:
            return
        self._version, usage, waiting = self._changes.version, self._usage, self._queue.of_pool
        self._could_start = {
            pool: amounts
            for pool, amounts in self._could_start.items()
            if pool in waiting and usage.limiting_pools(usage.names[pool])
        }
        limiting = map(usage.limiting_pools, {job.spec.pool for job in self._jobs.read()})
        for scope in {pools[-1].name for pools in limiting if pools}:
            for pool in np.flatnonzero(usage.below(scope)).tolist():
                if pool in waiting:
                    self._could_start[pool] = self._within_limits(pool)
        usage.entitle(self._could_start)

    def _within_limits(self, pool: int) -> Floats:
        """What waits in a pool, less what its limits per owner and on running jobs keep from starting."""
        usage, classes = self._usage, self._queue.of_pool[pool].values()
        limiting_pools = usage.limiting_pools(usage.names[pool])
        places = [
            spec.max_running_jobs - usage.running_jobs[spec.name]
            for spec in limiting_pools
            if spec.max_running_jobs is not None
        ]
        by_owner: defaultdict[str, Floats] = defaultdict(lambda: np.zeros(usage.amounts.shape[2]))
        unstarted: list[SchedulingClass] = []
        for job_class in classes:
            if places and job_class.first.job.id not in usage.active:
                unstarted.append(job_class)
            elif not job_class.first.job.training:
                by_owner[job_class.first.job.owner] += job_class.want
        for job in self._index.training.get(usage.names[pool], {}).values():
            if not places or job.id in usage.active:
                by_owner[job.owner] += self._growth(job)
        in_line = merge(*unstarted, key=lambda entry: (-entry.ask.job.spec.priority, entry.by_order))
        for entry in islice(in_line, max(0, min(places, default=0))):
            job = entry.ask.job
            by_owner[job.owner] += self._growth(job) if job.training else entry.want
        amounts: Floats = usage.amounts[pool, NOMINATED].copy()
        for owner, want in by_owner.items():
            headrooms = [usage.owner_headroom(spec, owner) for spec in limiting_pools if spec.user_limit]
            amounts += np.maximum(0, np.min([want, *headrooms], axis=0))
        return amounts

    def _growth(self, job: Job) -> Floats:
        """A training job could use its largest size, whatever part of that is in the queue."""
        charged = difference(self._job_rows[job.id].charged or b"", b"", len(self._usage.resources))
        growth: Floats = np.maximum(0, charged[WANTED] - charged[NOMINATED])
        return growth
