"""Starting runs, at once or on room that was promised while other runs stop."""

import numpy as np

from paceline.events import decisions as d
from paceline.processors.core import quota
from paceline.processors.core.asks import Ask, first_waiting, waiting_parts
from paceline.processors.core.fitting import Search, Spot
from paceline.processors.core.lifecycle import release_room
from paceline.processors.core.tables import ALL_HOLDS, NOW, STOPPING, Ints, Sight
from paceline.processors.core.world import World
from paceline.projections.state import Job


def start_runs(world: World, job: Job, spots: list[Spot], rule: str) -> None:
    instances: list[int] = []
    nodes: list[str] = []
    gpus: list[int] = []
    for spot in sorted(spots, key=lambda spot: spot.group):
        instances += first_waiting(job, spot.group, len(spot.nodes))
        nodes += map(world.fleet.names.__getitem__, spot.nodes.tolist())
        gpus += spot.gpus.tolist()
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
    """Keep room for a gang, or for instances of one group, given as pairs of a group and a node."""
    nodes = [world.fleet.names[node] for _, node in places]
    world.emit(d.RoomKept(job=job.id, kind="promise", nodes=nodes, groups=[group for group, _ in places]))


def redeem_promises(world: World) -> None:
    """Room that was freed for a job goes to that job, before anyone else can see it."""
    for number in sorted(world.promised):
        _redeem(world, world.state.jobs[number])
        world.sync()


def _redeem(world: World, job: Job) -> None:
    installed = world.accounts[job.id].kept
    assert installed
    kept, nodes, _ = installed
    groups, size = np.array(kept.groups), len(world.fleet)
    only = {group: np.bincount(nodes[groups == group], minlength=size) for group in dict.fromkeys(kept.groups)}
    world.lift(job)
    world.touch(job)
    started = _find_promised(world, job, only, NOW)
    if started:
        start_runs(world, job, started, "claim")
        for spot in started:
            only[spot.group] -= np.bincount(spot.nodes, minlength=size)
    later = _find_promised(world, job, only, STOPPING)
    world.keep(job)
    world.touch(job)
    places = [(spot.group, node) for spot in later for node in spot.nodes.tolist()]
    if not places:
        release_room(world, job)
    elif len(places) != len(nodes):
        promise(world, job, places)


def _find_promised(world: World, job: Job, only: dict[int, Ints], horizon: int) -> list[Spot]:
    world.sync()
    parts = tuple(part for part in waiting_parts(job, world.fleet.columns) if part.group in only)
    if not parts or (job.spec.gang and job.runs and horizon == NOW):
        return []
    most, _ = quota.startable(world, Ask(job, parts, job.spec.gang), future=horizon == STOPPING)
    if not job.spec.gang:
        parts = (parts[0]._replace(size=min(most, parts[0].size)),)
    search = Search(job, parts, job.spec.gang, Sight(horizon, lifted=ALL_HOLDS), only=only)
    return world.fitter.find(search) if most else []
