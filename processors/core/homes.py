"""Daemons and stateful instances that already have a node. They are placed before all else.

Limits hold for them too; the reservations of other pools do not.
"""

import numpy as np

from paceline.processors.core import quota
from paceline.processors.core.asks import homes_of
from paceline.processors.core.grounds import Case, whole_entitlements
from paceline.processors.core.preempt import evict
from paceline.processors.core.promises import record_runs
from paceline.processors.core.tables import ALL_HOLDS, GPU, NOW, STOPPING, Ints, Sight
from paceline.processors.core.victims import Room, cheapest_eviction, freed_on, victims_among
from paceline.processors.core.world import World
from paceline.projections.state import WAITING, Job

Blocked = list[tuple[int, Ints]]  # a node, and what an instance needs there


def place_at_home(world: World) -> None:
    fleet, before = world.fleet, world.blocked_homes
    if before:
        fleet.promise(*before, -1)
    blocked: Blocked = []
    for job in sorted(world.agenda.homebound.values(), key=lambda job: (job.spec.type, -job.spec.priority, job.id)):
        if not (job.after or job.ending or quota.too_many_jobs(world, job)):
            own = _place(world, job)
            blocked += own
            if own:
                fleet.promise(*_columns(own), 1)
            world.sync()
    world.blocked_homes = _columns(blocked) if blocked else None
    if before and (len(blocked) != len(before[0]) or (_columns(blocked)[0] != before[0]).any()):
        fleet.opened.update(before[0].tolist())
        world.loosened = True


def _columns(blocked: Blocked) -> tuple[Ints, Ints]:
    return np.array([node for node, _ in blocked]), np.array([need for _, need in blocked])


def _place(world: World, job: Job) -> Blocked:
    """Start the instances that fit. The others' room is kept as it frees up, unless they were evicted from it."""
    fleet, spec = world.fleet, job.spec
    caps, allowance = fleet.labels.caps(world.fitter.selector(job)), quota.below_limits(world, job)
    rooms: dict[int, Room] = {}
    started: list[tuple[int, str, int]] = []
    blocked: Blocked = []
    claiming, volumes = _may_claim(world, job), world.state.volumes_of(job)
    for instance, name in sorted(homes_of(world.state, job).items()):
        node, resources = fleet.index.get(name), spec.group_of(instance).resources
        if job.slots[instance] != WAITING or node is None or not (caps[node] and fleet.columns.cover(resources)):
            continue
        if instance in volumes and world.state.nodes[name].lacks(volumes[instance]):
            continue
        need = fleet.columns.vector(resources)
        if not quota.times_within(need, allowance):
            continue
        room = rooms[node] = rooms.get(node) or Room(*fleet.room(node, Sight(NOW, lifted=ALL_HOLDS)))
        if not room.lacks(need.tolist()):
            started.append((instance, name, room.snuggest(int(need[GPU]))))
            room.give(need.tolist(), started[-1][2], -1)
            allowance -= need
        elif (need <= fleet.tables.capacity[node]).all():
            coming = _clear_room(world, job, node, need, claiming and (spec.type == "daemon" or not started))
            blocked += [(node, need)] * (coming or spec.type == "daemon" or not spec.preemptible)
            # A claim is judged on what the pool uses, so the next one waits until this instance counts.
            claiming &= spec.type == "daemon" or not coming
    if started:
        instances, nodes, gpus = map(list, zip(*started, strict=True))
        world.review_holds_on(fleet.indexes(nodes))
        record_runs(world, job, instances, nodes, gpus, "daemon" if spec.type == "daemon" else "volume")
    return blocked


def _may_claim(world: World, job: Job) -> bool:
    settings = world.state.cell.settings
    ripe_at = max(job.waiting_since + settings.preempt_after, world.restraint.free_at(job))
    return settings.preemption and (job.spec.type == "daemon" or ripe_at <= world.now)


def _clear_room(world: World, job: Job, node: int, need: Ints, ripe: bool) -> bool:
    """A daemon evicts what it must, and a stateful instance what it has a claim on. Says whether the room is coming."""
    name, room = world.fleet.names[node], Room(*world.fleet.room(node, Sight(STOPPING, lifted=ALL_HOLDS)))
    if not room.lacks(need.tolist()):
        return True
    if victims := victims_among(world, world.state.runs_on[name].values(), set()):
        case = Case(world, job, need, whole_entitlements(world.ledger), ripe)
        if eviction := cheapest_eviction(case, room, need.tolist(), victims, freed_on(world, name)):
            evict(world, [(victim, case.reason(victim, rules)) for victim, rules in eviction.victims])
            world.restraint.won(job, 1, world.now)
            return True
    return False
