"""What each job waits for and has kept for it, as the arrays have it, so that a change costs only the difference."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from paceline.events.decisions import RoomKept
from paceline.processors.core.base.arrays import (
    NOBODY,
    STOPPING,
    Ints,
    widened,
)
from paceline.processors.core.base.resources import Columns
from paceline.processors.core.cache.vacated import VacatedRoom, vacated_room
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.quota.charges import difference, term
from paceline.processors.core.quota.share_kernels import NOMINATED, NON_PREEMPTIBLE, WANTED
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import RUNNING, Job

# The usage rows to which an amount is added, as bits.
AS_NOMINATED, AS_WANTED = 1 << NOMINATED, 1 << WANTED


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

    A batch job whose instances all run has no row between its changes.
    """

    job: Job
    charged: bytes = b""  # to its pool, for all but its runs
    reserved: Reserved | None = None
    entries: tuple[int, ...] = ()  # in the queue
    feasibility_keys: tuple[Hashable, ...] = ()
    feasible: int = 0  # of a training job, the instances that the empty cluster would fit
    returning: Returning | None = None
    vacated: VacatedRoom | None = None
    uses_vacated: bool = False  # the job is being placed, so its vacated room is out of the arrays

    @property
    def pool(self) -> str:
        return self.job.template.pool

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
        """How many runs the group has. The last also has those of instances that were scaled away."""
        job = self.job
        if len(job.resources) == 1 or not job.runs:
            return len(job.runs)
        successors = job.rollout.successors if job.rollout else ()

        def between(first: int, last: int) -> int:
            return job.slots.count(RUNNING, first, last) + sum(first <= instance < last for instance in successors)

        first, last = job.span(group)
        return between(first, last) if group < len(job.resources) - 1 else len(job.runs) - between(0, first)

    def charge(self, waiting: Sequence[float] | None, columns: Columns, usage: PoolUsage) -> bool:
        """Bring its pool's usage up to date. Says whether the pool has limits on owners or running jobs."""
        job, old, pool, active = self.job, self.charged, self.job.template.pool, bool(self.job.runs)
        new = b"" if waiting is None else term(usage.index[pool], AS_WANTED, waiting)
        if self.reserved or self.returning or self.vacated:
            new += b"".join(term(usage.index[pool], rows, amounts.tolist()) for rows, amounts in self._kept(columns))
            active |= bool((job.nomination and self.reserved) or self.returning or self.vacated)
        if new != old:
            self.charged = new
            usage.recharge(old, new)
        if started := (active and not job.template.revocable) - (job.id in usage.active):
            (usage.active.add if started > 0 else usage.active.discard)(job.id)
        if not (usage.limited and usage.limiting_pools(pool)):
            return False
        usage.charge_limits(pool, job.owner, difference(new, old, len(columns)), started)
        return True

    def _kept(self, columns: Columns) -> Iterator[tuple[int, Ints]]:
        """The room that is kept for it, with the usage rows that each part counts in."""
        spec = self.job.template
        as_kept = AS_NOMINATED if spec.preemptible else AS_NOMINATED | 1 << NON_PREEMPTIBLE
        if self.reserved and self.reserved.event.kind == "promise":
            yield as_kept, self.reserved.needs.sum(axis=0)
        returning = self.returning.instances if self.returning else ()
        for group, count in Counter(group for _, group, in_backoff in returning if in_backoff).items():
            yield AS_NOMINATED, count * columns.vector(self.job.resources[group])
        if self.vacated and not self.uses_vacated:
            yield AS_NOMINATED if spec.type == "daemon" else as_kept, self.vacated.quota
