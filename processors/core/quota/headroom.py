"""How many instances a job's pool and owner may still start."""

import numpy as np

from paceline.processors.core.base.arrays import ACTIVE, MANY, OWNER_AT_LIMIT, RESERVED, TOO_MANY_JOBS, Floats, Ints
from paceline.processors.core.jobs.asks import Ask, total
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job


def times_within(amounts: Ints, bound: Floats) -> int:
    times = [most // amount for amount, most in zip(amounts.tolist(), bound.tolist(), strict=True) if amount]
    return int(max(0, min(MANY, *times))) if times else MANY


def of_pool(usage: PoolUsage, job: Job, future: bool = False) -> Floats:
    amounts: Floats = usage.fair_share(future).headroom[
        usage.index[job.template.pool], int(not job.template.preemptible)
    ]
    return amounts


def below_limits(usage: PoolUsage, job: Job) -> Floats:
    """What the limits on the job's pools and owner leave, whatever is reserved for others."""
    owners = [usage.owner_headroom(pool, job.owner) for pool in usage.limiting_pools(job.template.pool)]
    amounts: Floats = np.min([usage.fair_share().below_limits[usage.index[job.template.pool]], *owners], axis=0)
    return amounts


def too_many_jobs(usage: PoolUsage, job: Job) -> bool:
    return job.id not in usage.active and any(
        spec.max_running_jobs is not None and usage.running_jobs[spec.name] >= spec.max_running_jobs
        for spec in usage.limiting_pools(job.template.pool)
    )


def startable(usage: PoolUsage, ask: Ask, future: bool = False) -> tuple[int, int]:
    """How many times the least of an ask is within quota, and the class status that says why not, if it is not."""
    job, amounts = ask.job, total(ask.least)
    times = times_within(amounts, of_pool(usage, job, future))
    if limiting := usage.limiting_pools(job.template.pool):
        if too_many_jobs(usage, job):
            return 0, TOO_MANY_JOBS
        for spec in limiting:
            own = times_within(amounts, usage.owner_headroom(spec, job.owner, future))
            if not own:
                return 0, OWNER_AT_LIMIT
            times = min(times, own)
    return times, ACTIVE if times else RESERVED


def times_owed(usage: PoolUsage, ask: Ask) -> int:
    """How many times the least of an ask is within its pool's reservation, for every resource that is reserved."""
    amounts, pool = total(ask.least), usage.index[ask.job.template.pool]
    owed = usage.fair_share().owed[pool]
    reserved = np.where((owed > 0) | (usage.shares.reserved[pool] > 0), amounts, 0)
    return times_within(reserved, owed) if reserved.any() else 0
