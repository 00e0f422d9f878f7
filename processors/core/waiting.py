"""Why a job waits, as a reason for the journal."""

from collections import defaultdict
from itertools import islice

import numpy as np

from paceline.events import decisions as d
from paceline.events.decisions import Reason
from paceline.events.units import show_amount, show_resources
from paceline.processors.core.accounts import Account
from paceline.processors.core.asks import Ask, homes_of, total, waiting_parts
from paceline.processors.core.lane_kernels import AT_LIMIT, HELD, OWNER_AT_LIMIT, RESERVED, TOO_MANY_JOBS
from paceline.processors.core.world import World
from paceline.projections.state import WAITING, Job

# When a lane's reason changes only its first jobs are told, or a long queue would fill the journal.
JOBS_TOLD = 16


def tell_reasons(world: World) -> None:
    lanes = world.queue.table.lanes
    for index in np.flatnonzero(lanes["status"] != lanes["told"]).tolist():
        for ticket in islice(world.queue.lanes[index], JOBS_TOLD):
            world.untold[ticket.ask.job.id] = world.accounts[ticket.ask.job.id]
    lanes["told"] = lanes["status"]
    told: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    reasons: dict[tuple[str, str], Reason] = {}
    by_lane: dict[int, Reason] = {}
    for account in world.untold.values():
        job = account.job
        if WAITING in job.slots and not job.ending and not (job.pace and job.runs):
            lane = account.tickets[0].lane.index if account.tickets and not job.kept else -job.id
            reason = by_lane[lane] = by_lane.get(lane) or why_waiting(world, account)
            if reason != job.why_waiting:
                told[reason.code, reason.text].append(job.id)
                reasons[reason.code, reason.text] = reason
    world.untold.clear()
    for key, jobs in told.items():
        world.emit(d.JobsWaiting(jobs=jobs, reason=reasons[key]))


def show_ask(job: Job, ask: Ask | None = None) -> str:
    """Such as `2 cpu, 4Gi memory`, or for a gang `4 x (8 gpu)`."""
    groups = [part.group for part in ask.parts] if ask else range(len(job.spec.groups))
    sizes = [(len(range(*job.span(group))), show_resources(job.spec.groups[group].resources)) for group in groups]
    if job.spec.gang and job.instances > 1:
        return " + ".join(f"{size} x ({resources})" for size, resources in sizes)
    return " or ".join(resources for _, resources in sizes)


def why_waiting(world: World, account: Account) -> Reason:
    job, spec = account.job, account.job.spec
    if job.after:
        earlier = ", ".join(spec.after) or "the copy that it replaces has stopped"
        return Reason("dependencies", f"it starts after {earlier}")
    if world.state.cell.settings.paused:
        return Reason("paused", "the cell is paused, and starts nothing until an admin runs `paceline resume`")
    if job.promise:
        return Reason("room_promised", "its room is being freed: runs in its way are stopping")
    if account.tickets:
        ticket = account.tickets[0]
        return blocked_by(world, ticket.ask, world.queue.row(ticket.lane)["status"])
    if spec.revocable and (spec.parallelism is None or len(job.runs) < spec.parallelism):
        return Reason("no_slack", f"no node has {show_ask(job)} free or unused, or its pool is at its slack limit")
    if job.rollout and not waiting_parts(world.state, job, world.fleet.columns):
        return _why_away_from_home(world, job)
    if account.reach_keys and _lacks_confinement(world, job):
        return Reason("no_fit", "no node that it may use can confine a user's job")
    if account.reach_keys and not any(group.resources for group in spec.groups):
        return Reason("no_fit", "no open node meets its constraints, or runs its kind of task")
    if account.reach_keys:
        return Reason("no_fit", f"no node that it may use could fit {show_ask(job)}, even if empty")
    if spec.gang:
        return Reason("backoff", "a member failed, and the gang rests before it starts again")
    return Reason("parallelism", f"it may run {spec.parallelism} at once", {"parallelism": spec.parallelism or 0})


def _lacks_confinement(world: World, job: Job) -> bool:
    labels, selector = world.fleet.labels, world.fitter.selector(job)
    return not labels.caps(selector).any() and bool(labels.caps(selector._replace(confined=False)).any())


def _why_away_from_home(world: World, job: Job) -> Reason:
    homes = homes_of(world.state, job)
    instance = next(job.slots.where(WAITING)).start
    node = world.state.nodes[homes[instance]]
    if (volume := world.state.volumes_of(job).get(instance)) and node.lacks(volume):
        text = f"the volume of instance {instance} is missing from {node.spec.name}. Put it back there"
        return Reason("volume_missing", f"{text}, or start on an empty one with `release`")
    if node.is_open:
        return Reason("no_room", f"instance {instance} runs only on {node.spec.name}, which cannot take it now")
    trouble = "closed to new work" if node.up else "lost"
    text = f"instance {instance} waits for {node.spec.name}, which is {trouble}; `release` frees it"
    return Reason("home_away", text)


def blocked_by(world: World, ask: Ask, status: int) -> Reason:
    job, ledger, names = ask.job, world.ledger, world.fleet.columns.names
    amounts = total(ask.least)
    for pool in ledger.capping(job.spec.pool):
        most = pool.max_running_jobs
        if status == TOO_MANY_JOBS and most is not None and ledger.running_jobs[pool.name] >= most:
            return Reason("max_running_jobs", f"{pool.name} already runs its most of {most} jobs", {"limit": most})
        over = np.flatnonzero((amounts > 0) & (amounts > ledger.owner_allowance(pool, job.owner)))
        if status == OWNER_AT_LIMIT and len(over):
            resource = names[over[0]]
            limit = pool.user_limit[resource]
            most_owned = f"{show_amount(resource, limit)} {resource}"
            text = f"{job.owner} would pass the limit of {most_owned} per owner in {pool.name}"
            return Reason("user_limit", text, {f"limit.{resource}": limit})
    bound = ledger.bound(job.spec.pool, amounts, not job.spec.preemptible) if status in (AT_LIMIT, RESERVED) else None
    if bound and bound.is_limit:
        resource = names[bound.column]
        limit = world.state.pools[bound.scope].spec.limit[resource]
        text = f"{bound.scope} would pass its limit of {show_amount(resource, limit)} {resource}"
        return Reason("pool_limit", text, {f"limit.{resource}": limit})
    if bound:
        whose = "other pools, and it is not preemptible" if bound.firm else "pools that do not lend it"
        return Reason("reserved", f"the free {names[bound.column]} is reserved for {whose}")
    if status == HELD:
        return Reason("held", f"what {job.spec.pool} may still take is held for a job ahead of it")
    if job.pace:
        return Reason(
            "policy", f"the {world.state.pools[job.spec.pool].spec.policy} policy of its pool has no room for it"
        )
    return Reason("no_room", f"no node that it may use has room for {show_ask(job, ask)}")
