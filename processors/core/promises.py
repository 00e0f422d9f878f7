"""Starting runs, at once or on room that was promised while other runs stop."""

import numpy as np

from paceline.events import decisions as d
from paceline.processors.core import quota
from paceline.processors.core.asks import Ask, Part, first_waiting, is_constrained, waiting_parts
from paceline.processors.core.fitting import Search, Spot
from paceline.processors.core.lifecycle import release_room
from paceline.processors.core.tables import ALL_HOLDS, NOW, STOPPING, Ints, Sight
from paceline.processors.core.world import World
from paceline.projections.state import WAITING, Job


def start_runs(world: World, job: Job, spots: list[Spot], rule: str) -> None:
    instances: list[int] = []
    nodes: list[str] = []
    gpus: list[int] = []
    for spot in sorted(spots, key=lambda spot: spot.group):
        instances += first_waiting(world.state, job, spot.group, len(spot.nodes))
        nodes += map(world.fleet.names.__getitem__, spot.nodes.tolist())
        gpus += spot.gpus.tolist()
    record_runs(world, job, instances, nodes, gpus, rule)


def record_runs(world: World, job: Job, instances: list[int], nodes: list[str], gpus: list[int], rule: str) -> None:
    if job.spec.type == "stateful":
        known, first = world.state.volumes_of(job), world.state.cell.next_run
        volumes = [
            d.Volume(id=run, name=job.name, instance=instance, pool=job.spec.pool, node=node, principal=job.principal)
            for run, (instance, node) in enumerate(zip(instances, nodes, strict=True), first)
            if instance not in known
        ]
        if volumes:
            world.emit(d.VolumesCreated(volumes=volumes))
    world.emit(
        d.RunsPlaced(
            job=job.id,
            version=job.version,
            first_run=world.state.cell.next_run,
            instances=instances,
            nodes=nodes,
            gpus=gpus if any(gpus) else [],
            rule=rule,
        )
    )


def promise(world: World, job: Job, places: list[tuple[int, int]]) -> None:
    """Keep room for more instances, given as pairs of a group and a node."""
    earlier = job.promise
    nodes = [*(earlier.nodes if earlier else ()), *(world.fleet.names[node] for _, node in places)]
    groups = [*(earlier.groups if earlier else ()), *(group for group, _ in places)]
    world.emit(d.RoomKept(job=job.id, kind="promise", nodes=nodes, groups=groups))


def places_of(spots: list[Spot]) -> list[tuple[int, int]]:
    return [(spot.group, node) for spot in spots for node in spot.nodes.tolist()]


def redeem_promises(world: World) -> None:
    """Room that was freed for a job goes to that job, before anyone else can see it."""
    for number in sorted(world.promised):
        job = world.state.jobs[number]
        redeem(world, job, world.state.pools[job.spec.pool].spec.policy if job.pace else "promise")
        world.sync()


def redeem(world: World, job: Job, rule: str) -> None:
    installed = world.accounts[job.id].kept
    assert installed
    kept, nodes, _ = installed
    groups, size = np.array(kept.groups), len(world.fleet)
    only = {group: np.bincount(nodes[groups == group], minlength=size) for group in dict.fromkeys(kept.groups)}
    world.lift(job)
    world.touch(job)
    units = [tuple(only)] if job.spec.gang else [(group,) for group in only]
    for unit in units:
        if started := _find_promised(world, job, unit, only, NOW):
            start_runs(world, job, started, rule)
            for spot in started:
                only[spot.group] -= np.bincount(spot.nodes, minlength=size)
    later = places_of([spot for unit in units for spot in _find_promised(world, job, unit, only, STOPPING)])
    world.keep(job)
    world.touch(job)
    if len(later) != len(nodes):
        release_room(world, job)
        if later:
            promise(world, job, later)
        elif WAITING in job.slots:
            world.agenda.note_change(job)


def _waits_for_own_runs(job: Job) -> bool:
    """A gang does, and a training job whose new places were chosen as if its stopping runs had gone."""
    if job.pace and is_constrained(job.spec):
        return any(run.stop for run in job.runs.values())
    return job.spec.gang and bool(job.runs)


def _find_promised(world: World, job: Job, groups: tuple[int, ...], only: dict[int, Ints], horizon: int) -> list[Spot]:
    world.sync()
    columns, whole = world.fleet.columns, job.spec.gang or job.pace is not None
    waiting = {part.group: part for part in waiting_parts(world.state, job, columns) if part.group in groups}
    if job.rollout and horizon == STOPPING:  # its room was kept before the instance had stopped
        group = groups[0]
        first, last = job.span(group)
        coming = sum(first <= run.instance < last for run in job.runs.values() if run.stop)
        waiting[group] = Part(
            group, columns.held_by(job.spec, group), coming + (group in waiting and waiting[group].size)
        )
    parts = tuple(part._replace(size=min(part.size, int(only[part.group].sum()))) for part in waiting.values())
    if not parts or not parts[0].size or (horizon == NOW and _waits_for_own_runs(job)):
        return []
    most, _ = quota.startable(world, Ask(job, parts, whole), future=horizon == STOPPING)
    if not whole:
        parts = (parts[0]._replace(size=min(most, parts[0].size)),)
    return world.fitter.find(Search(job, parts, whole, Sight(horizon, lifted=ALL_HOLDS), only=only)) if most else []
