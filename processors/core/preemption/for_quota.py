"""Evictions that make room under a limit, wherever the victims run."""

from itertools import islice
from math import ceil
from typing import NamedTuple

import numpy as np

from paceline.processors.core.base.arrays import REVOCABLE, Ints
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.preemption.candidates import Candidates
from paceline.processors.core.preemption.rules import Rules
from paceline.processors.core.preemption.victims import Eviction, Free, cheapest_eviction, victims_among
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job, State

VICTIMS_COMPARED = 256


class Shortage(NamedTuple):
    scope: str  # the pool under which victims help
    owner: str | None  # if only that owner's runs do
    column: int
    amount: int


def is_unbounded(usage: PoolUsage, job: Job) -> bool:
    """Whether no eviction could leave it short of quota."""
    return job.template.preemptible and not usage.is_bounded and not usage.limiting_pools(job.template.pool)


def quota_short(usage: PoolUsage, job: Job, need: Ints) -> Shortage | None:
    for spec in usage.limiting_pools(job.template.pool):
        short = (need - usage.owner_headroom(spec, job.owner, future=True)) * (need > 0)
        if short.max() > 0:
            return Shortage(job.template.pool, job.owner, int(short.argmax()), ceil(short.max()))
    if limit := usage.bound(job.template.pool, need, not job.template.preemptible, future=True):
        # Only preemptible runs can be evicted, and no owner has the empty name.
        return Shortage(limit.scope, "" if limit.non_preemptible else None, limit.column, ceil(limit.short))
    return None


def evict_for_quota(
    state: State,
    cluster: Cluster,
    usage: PoolUsage,
    rules: Rules,
    candidates: Candidates,
    gone: set[int],
    short: Shortage,
) -> Eviction | None:
    runs = cluster.runs
    holders = usage.below(short.scope)[runs["pool"]] & (cluster.tables.holding[: len(runs), short.column] > 0)
    found = runs[candidates.runs & holders & (runs["evictable"] != REVOCABLE)]
    ids = found["id"][np.lexsort((-found["id"], -found["started"], found["priority"]))].tolist()
    useful = (state.runs[run] for run in ids if run not in gone)
    owned = (run for run in useful if short.owner in (None, state.jobs[run.job].owner))
    victims = victims_among(state, cluster.columns, islice(owned, VICTIMS_COMPARED), gone)
    need = [short.amount * (column == short.column) for column in range(len(cluster.columns))]
    return cheapest_eviction(rules, Free([0] * len(need), None), need, victims, lambda v: [(v.amounts.tolist(), 0)])
