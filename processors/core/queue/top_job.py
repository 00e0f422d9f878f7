"""What a pool's top job leaves for the pool's other jobs."""

import numpy as np

from paceline.events.specs import ROOT_POOL, lineage
from paceline.processors.core.base.arrays import MANY, NOBODY, STOPPING, NodeView
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.jobs.asks import Ask, latest_end, total
from paceline.processors.core.queue.pending import Queue
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.share_kernels import UNLIMITED
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job, State


def training_view(usage: PoolUsage, job: Job, now: int) -> NodeView:
    """A training job keeps out of its pool's backfill reservation, unless that is for training or a lower priority."""
    pool = usage.index[job.spec.pool]
    top_job = usage.top_jobs.get(pool)
    passes = top_job and (top_job.training or top_job.spec.priority < job.spec.priority)
    return NodeView(STOPPING, latest_end(job, now), pool if passes else NOBODY)


def left_by_top_job(state: State, cluster: Cluster, usage: PoolUsage, queue: Queue, ask: Ask) -> int:
    """How many times the least of an ask may start without delaying the top job."""
    pool = usage.index[ask.job.spec.pool]
    top_job, start = usage.top_jobs[pool], usage.pools["backfill_start"][pool]
    amounts = headroom.of_pool(usage, top_job if top_job.spec.preemptible else ask.job)
    if ask.ends(state.cell.time) <= start or amounts.min() > UNLIMITED / 2:
        return MANY
    kept = total(queue.classes[usage.pools["top_class"][pool]].first.least)
    scope = next((name for name in lineage(top_job.spec.pool) if state.pools[name].spec.limit), ROOT_POOL)
    gone = np.flatnonzero(cluster.runs["ends"] <= start)
    freed = cluster.tables.holding[gone[usage.below(scope)[cluster.runs["pool"][gone]]]].sum(axis=0)
    return headroom.times_within(total(ask.least), amounts + freed - kept)
