"""Puts a job's waiting instances in the queue, and says how much of them counts as demand."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from paceline.processors.core.base.arrays import Floats
from paceline.processors.core.cache.job_rows import JobRow
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.feasibility import Feasibility
from paceline.processors.core.fit.search import Fit
from paceline.processors.core.jobs.asks import Ask, Part, starts_whole, total, waiting_parts
from paceline.processors.core.jobs.elastic_range import size_range
from paceline.processors.core.queue.order import order_key, recent_share
from paceline.processors.core.queue.pending import Queue, QueueEntry
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import State


class Enqueuer:
    def __init__(self, state: State, cluster: Cluster, usage: PoolUsage, fit: Fit, queue: Queue) -> None:
        self._state, self._cluster, self._usage, self._fit = state, cluster, usage, fit
        self._queue = queue
        self.feasibility = Feasibility(fit)

    def enqueue(self, job_row: JobRow) -> Floats:
        """Replace the job's queue entries. Gives the amounts that wait and could start."""
        job, old = job_row.job, {entry.by_order[2]: entry for entry in job_row.entries}
        job_row.entries, job_row.feasibility_keys = (), ()
        parts = [] if job.spec.revocable else waiting_parts(self._state, job, self._cluster.columns)
        waiting = np.zeros(len(self._cluster.columns))
        if not (parts or old or job.training):
            return waiting
        nominated = Counter(job.nomination.groups) if job.nomination else {}
        asks = [Ask(job, tuple(parts), True)] if parts and starts_whole(job) else [Ask(job, (p,), False) for p in parts]
        for ask in asks:
            want = self._want(job_row, ask)
            if want is None:
                continue
            waiting += want
            size = ask.parts[0].size - nominated.get(ask.parts[0].group, 0)
            if size > 0:
                ask.parts = (ask.parts[0]._replace(size=size), *ask.parts[1:]) if nominated else ask.parts
                self._add(job_row, ask, want, old.pop(ask.parts[0].group, None))
        for entry in old.values():
            self._queue.remove(entry)
        return self._training_want(job_row) if job.training else waiting

    def begin_epoch(self) -> None:
        """Give out the pools' turns, the selectors' bits and the owners' weights again, by the state alone."""
        queue, selectors = self._queue, self._fit.selectors
        queue.begin_epoch(lambda job: selectors.bit(selectors.of(job)))
        for pool, owner in queue.owners:
            if pool in self._state.pools:
                queue.weigh_owner(pool, owner, recent_share(self._state, self._cluster, pool, owner))

    def dequeue(self, job_row: JobRow) -> None:
        for entry in job_row.entries:
            self._queue.remove(entry)
        job_row.entries = ()

    def _want(self, job_row: JobRow, ask: Ask) -> Floats | None:
        job, part = ask.job, ask.parts[0]
        if ask.whole:
            feasible, key = self.feasibility.measure(job, ask.parts, True)
            amounts = total(ask.parts).astype(float)
            if ask.restarting:  # its members that are stopping still count as use
                amounts *= 1 - len(job.runs) / max(job.instances, len(job.runs))
        else:
            first, last = job.span(part.group)
            feasible, key = self.feasibility.measure(job, (Part(part.group, part.need, last - first),), False)
            amounts = part.need * float(max(1, min(part.size, feasible - job_row.running(part.group))))
        job_row.feasibility_keys = (*job_row.feasibility_keys, key)
        return np.floor(amounts) if feasible else None

    def _training_want(self, job_row: JobRow) -> Floats:
        """A training job could use its largest size, whatever its pool's policy gives it now."""
        job = job_row.job
        need, (least, most) = self._cluster.columns.vector(job.spec.groups[0].resources), size_range(self._state, job)
        job_row.feasible, key = self.feasibility.measure(job, (Part(0, need, max(most, 1)),), False)
        job_row.feasibility_keys = (*job_row.feasibility_keys, key)
        more = max(0, min(most, job_row.feasible) - len(job.runs)) if job_row.feasible >= least else 0
        return need.astype(np.float64) * more

    def _add(self, job_row: JobRow, ask: Ask, want: Floats, old: QueueEntry | None) -> None:
        job, spec = ask.job, ask.job.spec
        order, selector = self._state.pools[spec.pool].spec.order, self._fit.selectors.of(job)
        entry, key = QueueEntry(ask, order_key(order, ask, self._state.cell.time), want), self._class_key(ask)
        owner = 0
        if order == "fair":
            recent = recent_share(self._state, self._cluster, spec.pool, job.owner)
            owner = self._queue.weigh_owner(spec.pool, job.owner, recent)
        if not (old and self._queue.replace(old, entry, key)):
            if old:
                self._queue.remove(old)
            self._queue.add(entry, key, self._usage.index[spec.pool], self._fit.selectors.bit(selector), owner)
        if not self._fit.is_plain(job):
            self._queue.retry(entry.job_class)
        job_row.entries = (*job_row.entries, entry)

    def _class_key(self, ask: Ask) -> Hashable:
        job, spec, part = ask.job, ask.job.spec, ask.parts[0]
        if len(ask.parts) > 1 or ask.restarting or not self._fit.is_plain(job):
            return job.id, job.version, job.instances, part.group, ask.restarting
        key = (
            spec.pool,
            spec.priority,
            spec.preemptible,
            spec.type,
            self._fit.selectors.of(job),
            part.need.tobytes(),
            ask.whole and part.size,
        )
        if self._usage.limiting_pools(spec.pool) or self._state.pools[spec.pool].spec.order == "fair":
            return key, job.owner, bool(job.runs or job.nomination)
        return key
