"""What each job has put into the arrays, so that a change to it costs only the difference."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from paceline.events.decisions import RoomKept
from paceline.processors.core.base.arrays import (
    NEVER,
    NOBODY,
    PREEMPTIBLE,
    REVOCABLE,
    SOME_DAY,
    STOPPING,
    UNEVICTABLE,
    Floats,
    Ints,
)
from paceline.processors.core.base.resources import Columns
from paceline.processors.core.cluster.nodes import Cluster, RunTerms
from paceline.processors.core.jobs.asks import by_group
from paceline.processors.core.queue.pending import QueueEntry
from paceline.processors.core.quota.share_kernels import LEAVING, NOMINATED, NON_PREEMPTIBLE, USAGE_ROWS, USED, WANTED
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job, Run

Batch = tuple[int, int, bool]  # a version, a group, and whether its runs are stopping


class Reserved(NamedTuple):
    """A backfill reservation or a nomination as the arrays have it: a node and a need for each instance."""

    event: RoomKept
    nodes: Ints
    needs: Ints


class JobRow:
    __slots__ = (
        *("job", "pool", "runs", "charged", "evictable_at", "reserved"),
        *("entries", "feasibility_keys", "feasible", "returning", "_returning_arrays"),
    )

    def __init__(self, job: Job) -> None:
        self.job = job
        self.pool = job.spec.pool
        self.runs: dict[Batch, int] = {}
        self.charged: Floats | None = None  # to its pool
        self.evictable_at: int | None = None  # the priority at which it counts as evictable
        self.reserved: Reserved | None = None
        self.entries: list[QueueEntry] = []
        self.feasibility_keys: list[Hashable] = []
        self.feasible = 0  # of a training job, the instances that the empty cluster would fit
        self.returning: list[tuple[int, int, bool]] = []  # of pinned instances: node, group and whether in backoff
        self._returning_arrays: tuple[Ints, Ints] | None = None

    def add_runs(self, runs: Iterable[Run], cluster: Cluster, usage: PoolUsage) -> None:
        job, batches = self.job, defaultdict(list)
        for run in runs:
            batches[run.version, run.started].append(run)
        for (version, started), batch in batches.items():
            spec = job.specs[version]
            open_ended = SOME_DAY if spec.type in ("batch", "training") else NEVER
            ends = open_ended if spec.time_limit is None else started + spec.time_limit
            evictable = REVOCABLE if spec.revocable else PREEMPTIBLE if spec.preemptible else UNEVICTABLE
            training_job = job.id if job.training else 0
            terms = RunTerms(usage.index[spec.pool], ends, started, job.spec.priority, evictable, training_job)
            for group, alike in by_group(spec, batch).items():
                cluster.add_runs(alike, cluster.columns.held_by(spec, group), terms)
                self._count((version, group, False), len(alike))

    def mark_stopping(self, runs: list[Run], cluster: Cluster) -> None:
        """Call it before the runs' `stop` is set, or for runs that were just added."""
        cluster.mark_stopping([run.id for run in runs])
        for (version, group, _), count in self._batches(runs).items():
            self._count((version, group, False), -count)
            self._count((version, group, True), count)

    def remove_runs(self, runs: list[Run], cluster: Cluster) -> None:
        cluster.remove_runs([run.id for run in runs])
        for batch, count in self._batches(runs).items():
            self._count(batch, -count)

    def reserve(self, cluster: Cluster, usage: PoolUsage) -> None:
        """Put the job's backfill reservation or nomination into the arrays."""
        job, event = self.job, self.job.reservation
        if event is None:
            return
        by_group = np.array([cluster.columns.vector(group.resources) for group in job.spec.groups])
        nodes, needs = cluster.indexes(event.nodes), by_group[event.groups if event.nodes else []]
        self.reserved = Reserved(event, nodes, needs)
        if event.kind == "promise":
            cluster.nominate(nodes, needs, 1)
        else:
            pool, start = usage.index[self.pool], STOPPING if event.start is None else event.start
            cluster.reserve_for_backfill(nodes, needs, pool, start)
            usage.top_jobs[pool], usage.pools["backfill_start"][pool] = job, start

    def release(self, cluster: Cluster, usage: PoolUsage) -> None:
        if self.reserved is None:
            return
        (event, nodes, needs), self.reserved = self.reserved, None
        if event.kind == "promise":
            cluster.nominate(nodes, needs, -1)
        else:
            cluster.release_backfill(nodes)
            del usage.top_jobs[usage.index[self.pool]]
            usage.pools["top_class"][usage.index[self.pool]] = NOBODY

    def keep_pinned_nodes(self, pinned: dict[int, str], cluster: Cluster) -> list[int]:
        """Keep the resources of instances that will start again where they were. Gives the nodes that it let go of."""
        job, old = self.job, self.returning
        stopping = [run.instance for run in job.runs.values() if run.stop and run.stop.outcome != "preempted"]
        self.returning = [
            (cluster.index[pinned[instance]], job.spec.group_index(instance), instance in job.backoff_until)
            for instance in (() if job.ending or job.end else (*job.backoff_until, *stopping))
            if pinned.get(instance) in cluster.index
        ]
        if self._returning_arrays:
            cluster.nominate(*self._returning_arrays, -1)
        nodes = np.array([node for node, _, _ in self.returning], np.int64)
        needs = np.array([cluster.columns.held_by(job.spec, group) for _, group, _ in self.returning])
        self._returning_arrays = (nodes, needs) if self.returning else None
        if self._returning_arrays:
            cluster.nominate(nodes, needs, 1)
        return [node for node, _, _ in set(old) - set(self.returning)]

    def running(self, group: int) -> int:
        return sum(count for (_, its_group, _), count in self.runs.items() if its_group == group)

    def charge(self, waiting: Floats | None, columns: Columns, usage: PoolUsage) -> bool:
        """Bring its pool's usage up to date. Says whether a limit on owners or running jobs may let more start."""
        job, spec = self.job, self.job.spec
        charged, evictable = np.zeros((USAGE_ROWS, len(columns))), False
        for (version, group, stopping), count in () if spec.revocable else self.runs.items():
            its_spec = job.specs[version]
            amounts = columns.vector(its_spec.groups[group].resources) * count
            charged[USED] += amounts
            if stopping:
                charged[LEAVING] += amounts
            elif its_spec.preemptible:
                evictable = True
            elif its_spec.type != "daemon":
                charged[NON_PREEMPTIBLE] += amounts
        nominated = self.reserved is not None and self.reserved.event.kind == "promise"
        if self.reserved and nominated:
            charged[NOMINATED] = self.reserved.needs.sum(axis=0)
            charged[NON_PREEMPTIBLE] += charged[NOMINATED] * (not spec.preemptible)
        for _, group, in_backoff in self.returning:
            charged[NOMINATED] += in_backoff * columns.vector(spec.groups[group].resources)
        if waiting is not None:
            charged[WANTED] = waiting
        change, self.charged = charged if self.charged is None else charged - self.charged, charged
        active = bool(job.runs or self.returning or nominated) and not spec.revocable
        started = active - (job.id in usage.active)
        (usage.active.add if active else usage.active.discard)(job.id)
        usage.charge(self.pool, job.owner, change, started)
        self._count_evictable(spec.priority if evictable else None, usage)
        return bool(usage.limiting_pools(self.pool) and (started < 0 or (change[USED] + change[NOMINATED] < 0).any()))

    def _count(self, batch: Batch, change: int) -> None:
        if count := self.runs.get(batch, 0) + change:
            self.runs[batch] = count
        else:
            del self.runs[batch]

    def _count_evictable(self, priority: int | None, usage: PoolUsage) -> None:
        if priority != self.evictable_at:
            if self.evictable_at is not None:
                usage.count_evictable(usage.index[self.pool], self.evictable_at, -1)
            if priority is not None:
                usage.count_evictable(usage.index[self.pool], priority, 1)
            self.evictable_at = priority

    def _batches(self, runs: list[Run]) -> Counter[Batch]:
        specs = self.job.specs
        if len(self.job.spec.groups) == 1:
            return Counter([(run.version, 0, run.stop is not None) for run in runs])
        return Counter(
            (run.version, specs[run.version].group_index(run.instance), run.stop is not None) for run in runs
        )
