"""The order of waiting jobs within a pool and a priority. Lower keys go first, then earlier submissions."""

import math

import numpy as np

from paceline.events.specs import CORE, SECOND, PoolOrder
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.jobs.deadlines import STARVATION_AGE
from paceline.projections.state import Job, State

NO_LIMIT = 1e30
OVERDUE = -1e18


def order_key(order: PoolOrder, job: Job, size: int, now: int) -> float:
    """Under `shortest`, a limit counts for the part that its owner tends to use, since people pad theirs unequally.

    `size` is the cpu and GPUs of the whole job, so that the key stays put while its instances start.
    """
    if order != "shortest":
        return 0.0
    if now - job.waiting_since >= STARVATION_AGE:
        return OVERDUE + job.waiting_since
    if job.template.time_limit is None:
        return NO_LIMIT
    return job.template.time_limit * job.limit_use * math.sqrt(max(1.0, size / CORE))


def recent_share(state: State, cluster: Cluster, pool: str, owner: str) -> float:
    """Under `fair`: the largest share of any resource that an owner has had lately.

    It is taken a second ahead, so that what an owner was given this instant already counts.
    """
    use = state.pools[pool].recent_use.get(owner)
    if use is None:
        return 0.0
    faded = use.as_of(state.cell.time + SECOND)
    amounts = np.array([faded.get(resource, 0.0) for resource in cluster.columns.names])
    return float((amounts / np.maximum(cluster.capacity, 1)).max())
