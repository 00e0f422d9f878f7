"""How many instances a job's pool and owner may still start."""

import numpy as np

from paceline.processors.core.asks import Ask, total
from paceline.processors.core.lane_kernels import LIVE, OWNER_AT_LIMIT, RESERVED, TOO_MANY_JOBS
from paceline.processors.core.tables import MANY, Floats, Ints
from paceline.processors.core.world import World
from paceline.projections.state import Job


def times_within(amounts: Ints, bound: Floats) -> int:
    times = [room // amount for amount, room in zip(amounts.tolist(), bound.tolist(), strict=True) if amount]
    return int(max(0, min(MANY, *times))) if times else MANY


def allowance(world: World, job: Job, future: bool = False) -> Floats:
    standing = world.ledger.standing(future)
    amounts: Floats = standing.allowance[world.ledger.index[job.spec.pool], int(not job.spec.preemptible)]
    return amounts


def below_limits(world: World, job: Job) -> Floats:
    """What the limits on the job's pools and owner leave, whatever is reserved for others."""
    ledger = world.ledger
    owners = [ledger.owner_allowance(pool, job.owner) for pool in ledger.capping(job.spec.pool)]
    amounts: Floats = np.min([ledger.standing().below_limits[ledger.index[job.spec.pool]], *owners], axis=0)
    return amounts


def too_many_jobs(world: World, job: Job) -> bool:
    ledger = world.ledger
    return not world.accounts[job.id].active and any(
        spec.max_running_jobs is not None and ledger.running_jobs[spec.name] >= spec.max_running_jobs
        for spec in ledger.capping(job.spec.pool)
    )


def startable(world: World, ask: Ask, future: bool = False) -> tuple[int, int]:
    """How many times the least of an ask is within quota, and the lane status that says why not, if it is not."""
    job, amounts = ask.job, total(ask.least)
    times = times_within(amounts, allowance(world, job, future))
    if capping := world.ledger.capping(job.spec.pool):
        if too_many_jobs(world, job):
            return 0, TOO_MANY_JOBS
        for spec in capping:
            own = times_within(amounts, world.ledger.owner_allowance(spec, job.owner, future))
            if not own:
                return 0, OWNER_AT_LIMIT
            times = min(times, own)
    return times, LIVE if times else RESERVED


def times_owed(world: World, ask: Ask) -> int:
    """How many times the least of an ask is within its pool's reservation, for every resource that is reserved."""
    ledger, amounts = world.ledger, total(ask.least)
    pool = ledger.index[ask.job.spec.pool]
    owed = ledger.standing().owed[pool]
    reserved = np.where((owed > 0) | (ledger.shares.reserved[pool] > 0), amounts, 0)
    return times_within(reserved, owed) if reserved.any() else 0
