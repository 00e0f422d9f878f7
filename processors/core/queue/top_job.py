"""What a pool's top job leaves for the pool's other jobs."""

import numpy as np

from paceline.events.specs import ROOT_POOL, lineage
from paceline.processors.core.base.arrays import MANY, NOBODY, STOPPING, NodeView
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.jobs.asks import Ask, latest_end, total
from paceline.processors.core.queue.pending import Queue
from paceline.processors.core.queue.quota_kernels import measure_left_by_top_job
from paceline.processors.core.quota import headroom
from paceline.projections.state import Job, State


def training_view(queue: Queue, job: Job, now: int) -> NodeView:
    """A training job keeps out of its pool's backfill reservation, unless that is for a lower priority.

    It also passes one that is for another training job, which the policy may put behind it, if no other work is ahead.
    """
    pool = queue.usage.index[job.template.pool]
    top_job = queue.usage.top_jobs.get(pool)
    passes = top_job and (
        top_job is job
        or top_job.template.priority < job.template.priority
        or (top_job.training and not ahead_of(queue, job))
    )
    return NodeView(STOPPING, latest_end(job, now), pool if passes else NOBODY)


def ahead_of(queue: Queue, job: Job) -> list[int]:
    """The lines in which other than training jobs wait in its pool, at a higher priority or since before it."""
    return [
        line
        for key, line in queue.lines.waiting(job.template.pool)
        if key.type != "training" and (-key.priority, queue.earliest_job(line).id) < (-job.template.priority, job.id)
    ]


def limit_above(state: State, job: Job) -> str:
    """The nearest pool with a limit."""
    return next((name for name in lineage(job.template.pool) if state.pools[name].spec.limit), ROOT_POOL)


def left_by_top_job(state: State, cluster: Cluster, queue: Queue, pool: int, ask: Ask) -> int:
    """How many times the least of an ask may start without delaying this pool's top job."""
    usage = queue.usage
    top_job, start = usage.top_jobs[pool], usage.pools["backfill_start"][pool]
    amounts = headroom.of_pool(usage, top_job if top_job.template.preemptible else ask.job)
    if ask.ends(state.cell.time) <= start:
        return MANY
    left = np.empty(len(amounts))
    measure_left_by_top_job(cluster.tables, len(cluster), queue.table, usage.tree, amounts, pool, left)
    return headroom.times_within(total(ask.least), left)
