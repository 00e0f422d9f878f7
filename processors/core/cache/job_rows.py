"""What each job has put into the arrays, so that a change to it costs only the difference."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from paceline.events.decisions import RoomKept
from paceline.events.specs import LONG_RUNNING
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
    widened,
)
from paceline.processors.core.base.resources import Columns, held
from paceline.processors.core.cache.vacated import VacatedRoom, vacated_room
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.jobs.asks import by_group
from paceline.processors.core.quota.charges import difference, term
from paceline.processors.core.quota.share_kernels import LEAVING, NOMINATED, NON_PREEMPTIBLE, USED, WANTED
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job, Run

# The usage rows to which an amount is added, as bits.
AS_USED, AS_LEAVING, AS_NOMINATED, AS_WANTED = 1 << USED, 1 << USED | 1 << LEAVING, 1 << NOMINATED, 1 << WANTED

Batch = tuple[int, int, bool]  # a version, a group, and whether its runs are stopping
RunCounts = tuple[tuple[Batch, int], ...]


class Reserved(NamedTuple):
    """A backfill reservation or a nomination as the arrays have it: a node and a need for each instance."""

    event: RoomKept
    nodes: Ints
    needs: Ints


class Returning(NamedTuple):
    """Pinned instances that will start again where they were: the node, the group and whether in backoff of each."""

    instances: list[tuple[int, int, bool]]
    nodes: Ints
    needs: Ints


class JobRow(Struct, eq=False, gc=False):
    """As with a job, there may be millions, and the cycle collector does not see them.

    A batch job with one run and nothing waiting has no row between its changes: all of it follows from the job.
    """

    job: Job
    runs: RunCounts = ()
    charged: bytes | None = None  # to its pool
    evictable_at: int | None = None  # the priority at which it counts as evictable
    reserved: Reserved | None = None
    entries: tuple[int, ...] = ()  # in the queue
    feasibility_keys: tuple[Hashable, ...] = ()
    feasible: int = 0  # of a training job, the instances that the empty cluster would fit
    returning: Returning | None = None
    vacated: VacatedRoom | None = None
    uses_vacated: bool = False  # the job is being placed, so its vacated room is out of the arrays

    @classmethod
    def as_charged(cls, job: Job, columns: Columns, usage: PoolUsage) -> "JobRow":
        """The row that a job had when it was found to need none."""
        row = cls(job)
        row.runs = row._batches([*job.runs.values()])
        row.charged, _, row.evictable_at = row._due(usage.index[job.template.pool], columns)
        return row

    @property
    def pool(self) -> str:
        return self.job.template.pool

    def add_runs(self, runs: list[Run], cluster: Cluster, usage: PoolUsage) -> None:
        """They have one version, and started together."""
        job, version, started = self.job, runs[0].version, runs[0].started
        parts = job if version == job.version else job.at(version)
        spec = parts.template
        if spec.time_limit is None:
            ends = NEVER if spec.type in LONG_RUNNING else SOME_DAY
        else:
            ends = started + spec.time_limit
        evictable = REVOCABLE if spec.revocable else PREEMPTIBLE if spec.preemptible else UNEVICTABLE
        terms = usage.index[spec.pool], ends, started, job.template.priority, evictable, job.id if job.training else 0
        for group, alike in by_group(spec, runs).items() if len(spec.groups) > 1 else ((0, runs),):
            cluster.add_runs(alike, terms, cluster.columns.need(held(parts, group)))
        added = self._batches(runs)
        self.runs = _recounted(self.runs, added, 1) if self.runs else added

    def mark_stopping(self, runs: list[Run], cluster: Cluster) -> None:
        """Call it before the runs' `stop` is set."""
        cluster.mark_stopping([run.id for run in runs])
        going = self._batches(runs)
        stopping = tuple(((version, group, True), count) for (version, group, _), count in going)
        self.runs = _recounted(_recounted(self.runs, going, -1), stopping, 1)

    def remove_runs(self, runs: list[Run]) -> None:
        self.runs = _recounted(self.runs, self._batches(runs), -1) if len(runs) < len(self.job.runs) else ()

    def reserve(self, cluster: Cluster, usage: PoolUsage) -> None:
        """Put the job's backfill reservation or nomination into the arrays."""
        job, event = self.job, self.job.reservation
        if event is None:
            return
        by_group = np.array([cluster.columns.vector(each) for each in job.resources])
        nodes, needs = cluster.indexes(event.nodes), by_group[event.groups if event.nodes else []]
        self.reserved = Reserved(event, nodes, needs)
        if event.kind == "promise":
            cluster.nominate(nodes, needs, 1)
        else:
            pool, start = usage.index[self.pool], STOPPING if event.start is None else event.start
            cluster.reserve_for_backfill(nodes, needs, pool, start)
            usage.top_jobs[pool], about = job, usage.pools[pool]
            about["top_job"], about["backfill_start"] = job.id, start

    def release(self, cluster: Cluster, usage: PoolUsage) -> None:
        if self.reserved is None:
            return
        (event, nodes, needs), self.reserved = self.reserved, None
        if event.kind == "promise":
            cluster.nominate(nodes, needs, -1)
        else:
            cluster.release_backfill(nodes)
            del usage.top_jobs[usage.index[self.pool]]
            about = usage.pools[usage.index[self.pool]]
            about["top_job"], about["top_entry"] = 0, NOBODY

    def keep_pinned_nodes(self, pinned: dict[int, str], cluster: Cluster) -> list[int]:
        """Keep the resources of instances that will start again where they were. Gives the nodes that it let go of."""
        job, old = self.job, self.returning
        stopping = [run.instance for run in job.runs.values() if run.stop and run.stop.outcome != "preempted"]
        instances = [
            (cluster.index[pinned[instance]], job.template.group_index(instance), instance in job.backoff_until)
            for instance in (() if job.ending or job.end else (*job.backoff_until, *stopping))
            if pinned.get(instance) in cluster.index
        ]
        if old:
            cluster.nominate(old.nodes, old.needs, -1)
        nodes = np.array([node for node, _, _ in instances], np.int64)
        needs = np.array([cluster.columns.held_by(job, group) for _, group, _ in instances])
        self.returning = Returning(instances, nodes, needs) if instances else None
        if instances:
            cluster.nominate(nodes, needs, 1)
        return [node for node, _, _ in set(old.instances) - set(instances)] if old else []

    def keep_vacated(self, cluster: Cluster) -> list[int] | None:
        """Reserve what the job's update has freed. Gives the nodes that it let go of, or None if it let nothing go."""
        job, rollout, old = self.job, self.job.rollout, self.vacated
        if self.uses_vacated or not (rollout and (old or rollout.vacated)):
            return None
        kept = [(node, group) for node, group, _ in self.returning.instances] if self.returning else []
        if self.reserved and job.nomination:
            kept += zip(self.reserved.nodes.tolist(), job.nomination.groups, strict=True)
        self._nominate_vacated(cluster, -1)
        wanted = rollout.vacated and not (job.ending or job.end)
        new = self.vacated = vacated_room(job, rollout, cluster, kept) if wanted else None
        self._nominate_vacated(cluster, 1)
        nodes = old.shrunk_in(new) if old else []
        return nodes if nodes or (old and (old.quota > (new.quota if new else 0)).any()) else None

    def use_vacated(self, cluster: Cluster, using: bool) -> None:
        self._nominate_vacated(cluster, -1 if using else 1)
        self.uses_vacated = using

    def _nominate_vacated(self, cluster: Cluster, sign: int) -> None:
        if self.vacated:
            cluster.nominate(self.vacated.nodes, self.vacated.amounts, sign)

    def widen(self, width: int) -> None:
        """Its charge can stay as it is, since each term has its own width."""
        if self.reserved:
            self.reserved = self.reserved._replace(needs=widened(self.reserved.needs, width))
        if self.returning:
            self.returning = self.returning._replace(needs=widened(self.returning.needs, width))
        if room := self.vacated:
            self.vacated = VacatedRoom(room.nodes, widened(room.amounts, width), widened(room.quota, width))

    def running(self, group: int) -> int:
        return sum([count for (_, its_group, _), count in self.runs if its_group == group]) if self.runs else 0

    def charge(self, waiting: Floats | None, columns: Columns, usage: PoolUsage) -> bool:
        """Bring its pool's usage up to date. Says whether the pool has limits on owners or running jobs."""
        job, old, was_evictable_at = self.job, self.charged or b"", self.evictable_at
        pool = usage.index[name := job.template.pool]
        new, active, self.evictable_at = self._due(pool, columns)
        if waiting is not None:
            new += term(pool, AS_WANTED, waiting.tolist())
        self.charged = new
        if new != old:
            usage.recharge(old, new)
        if started := active - (job.id in usage.active):
            (usage.active.add if active else usage.active.discard)(job.id)
        if self.evictable_at != was_evictable_at:
            if was_evictable_at is not None:
                usage.count_evictable(pool, was_evictable_at, -1)
            if self.evictable_at is not None:
                usage.count_evictable(pool, self.evictable_at, 1)
        if not (usage.limited and usage.limiting_pools(name)):
            return False
        usage.charge_limits(name, job.owner, difference(new, old, len(columns)), started)
        return True

    def _due(self, pool: int, columns: Columns) -> tuple[bytes, bool, int | None]:
        """Its charge but for what waits, whether it counts as running, and at which priority as evictable."""
        job, spec, due, active, evictable_at = self.job, self.job.template, b"", False, None
        for (version, group, stopping), count in () if spec.revocable else self.runs:
            parts, rows, active = job if version == job.version else job.at(version), AS_USED, True
            if stopping:
                rows = AS_LEAVING
            elif parts.template.preemptible:
                evictable_at = spec.priority
            elif parts.template.type != "daemon":
                rows |= 1 << NON_PREEMPTIBLE
            need = columns.need(parts.resources[group])
            due += term(pool, rows, need if count == 1 else [count * amount for amount in need])
        if self.reserved or self.returning or self.vacated:
            due += b"".join(term(pool, rows, amounts.tolist()) for rows, amounts in self._kept(columns))
            active |= bool((job.nomination and self.reserved) or self.returning or self.vacated) and not spec.revocable
        return due, active, evictable_at

    def _kept(self, columns: Columns) -> Iterator[tuple[int, Ints]]:
        """The room that is kept for it, with the usage rows that each part counts in."""
        spec = self.job.template
        firm = AS_NOMINATED if spec.preemptible else AS_NOMINATED | 1 << NON_PREEMPTIBLE
        if self.reserved and self.reserved.event.kind == "promise":
            yield firm, self.reserved.needs.sum(axis=0)
        returning = self.returning.instances if self.returning else ()
        for group, count in Counter(group for _, group, in_backoff in returning if in_backoff).items():
            yield AS_NOMINATED, count * columns.vector(self.job.resources[group])
        if self.vacated and not self.uses_vacated:
            yield AS_NOMINATED if spec.type == "daemon" else firm, self.vacated.quota

    def _batches(self, runs: list[Run]) -> RunCounts:
        job = self.job
        if len(job.template.groups) > 1:
            batches = [
                (run.version, job.template_at(run.version).group_index(run.instance), bool(run.stop)) for run in runs
            ]
        elif len(runs) == 1:
            return (((runs[0].version, 0, runs[0].stop is not None), 1),)
        else:
            batches = [(run.version, 0, run.stop is not None) for run in runs]
        return tuple(Counter(batches).items())


def _recounted(counts: RunCounts, change: RunCounts, sign: int) -> RunCounts:
    result = dict(counts)
    for batch, count in change:
        result[batch] = result.get(batch, 0) + sign * count
    return tuple([(batch, count) for batch, count in result.items() if count])
