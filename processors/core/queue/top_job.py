"""What a pool's top job leaves for the pool's other jobs."""

import numpy as np

from paceline.events.specs import ROOT_POOL, lineage
from paceline.processors.core.base.arrays import MANY, NOBODY, STOPPING, NodeView
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.jobs.asks import Ask, latest_end, total
from paceline.processors.core.queue.pending import Queue, SchedulingClass
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.share_kernels import UNLIMITED
from paceline.projections.state import Job, State


def training_view(queue: Queue, job: Job, now: int) -> NodeView:
    """A training job keeps out of its pool's backfill reservation, unless that is for a lower priority.

    It also passes one that is for another training job, which the policy may put behind it, if no other work is ahead.
    """
    pool = queue.usage.index[job.spec.pool]
    top_job = queue.usage.top_jobs.get(pool)
    passes = top_job and (
        top_job is job or top_job.spec.priority < job.spec.priority or (top_job.training and not ahead_of(queue, job))
    )
    return NodeView(STOPPING, latest_end(job, now), pool if passes else NOBODY)


def ahead_of(queue: Queue, job: Job) -> list[SchedulingClass]:
    """The classes of other than training jobs that wait in its pool, at a higher priority or since before it."""
    classes = queue.of_pool.get(queue.usage.index[job.spec.pool], {}).values()
    firsts = ((each, each.first.job) for each in classes)
    return [
        each
        for each, other in firsts
        if not other.training and (-other.spec.priority, other.id) < (-job.spec.priority, job.id)
    ]


def limit_above(state: State, job: Job) -> str:
    """The nearest pool with a limit."""
    return next((name for name in lineage(job.spec.pool) if state.pools[name].spec.limit), ROOT_POOL)


def left_by_top_job(state: State, cluster: Cluster, queue: Queue, pool: int, ask: Ask) -> int:
    """How many times the least of an ask may start without delaying this pool's top job."""
    usage = queue.usage
    top_job, start = usage.top_jobs[pool], usage.pools["backfill_start"][pool]
    amounts = headroom.of_pool(usage, top_job if top_job.spec.preemptible else ask.job)
    if ask.ends(state.cell.time) <= start or amounts.min() > UNLIMITED / 2:
        return MANY
    kept = total(queue.classes[usage.pools["top_class"][pool]].first.least)
    scope = limit_above(state, top_job)
    gone = np.flatnonzero(cluster.runs["ends"] <= start)
    freed = cluster.tables.holding[gone[usage.below(scope)[cluster.runs["pool"][gone]]]].sum(axis=0)
    return headroom.times_within(total(ask.least), amounts + freed - kept)
