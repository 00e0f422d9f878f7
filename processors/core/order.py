"""The order of waiting jobs within a pool and a priority. Lower keys go first, then earlier submissions."""

import math

import numpy as np

from paceline.events.specs import DAY, SECOND, PoolOrder
from paceline.processors.core.asks import Ask, total
from paceline.processors.core.fleet import Fleet
from paceline.processors.core.tables import CPU, GPU
from paceline.projections.state.recent_use import RecentUse

PATIENCE = DAY  # under `shortest`, a job that has waited this long goes first
NO_LIMIT = 1e30
OVERDUE = -1e18


def order_key(order: PoolOrder, ask: Ask, now: int) -> float:
    """Under `shortest`, a limit counts for the part that its owner tends to use, since people pad theirs unequally."""
    if order != "shortest":
        return 0.0
    job = ask.job
    if now - job.waiting_since >= PATIENCE:
        return OVERDUE + job.waiting_since
    if job.spec.time_limit is None:
        return NO_LIMIT
    return job.spec.time_limit * job.limit_use * math.sqrt(_size(ask))


def _size(ask: Ask) -> float:
    """The whole job in cores and GPUs, so that the key stays put while its instances start."""
    amounts = total(ask.parts) if ask.whole else ask.parts[0].need * ask.job.instances
    return max(1.0, float(amounts[CPU] + amounts[GPU]) / 1000)


def recent_share(use: RecentUse | None, fleet: Fleet, now: int) -> float:
    """Under `fair`: the largest share of any resource that an owner has had lately.

    It is taken a second ahead, so that what an owner was given this instant already counts.
    """
    if use is None:
        return 0.0
    faded = use.as_of(now + SECOND)
    amounts = np.array([faded.get(resource, 0.0) for resource in fleet.columns.names])
    return float((amounts / np.maximum(fleet.capacity, 1)).max())
