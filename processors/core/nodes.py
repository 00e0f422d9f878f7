"""Nodes that come, go and drain."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from paceline.events import decisions as d
from paceline.events.decisions import Reason
from paceline.events.inputs import NodesSilent, NodesUp
from paceline.events.specs import DEVICE, NodeSpec
from paceline.processors.core.lifecycle import lose_runs, release_room, settle, stop_runs
from paceline.processors.core.world import World
from paceline.projections.state import Job, Node, Run

# So many silent nodes at once are more likely a fault of the network than of the nodes.
MASS_SILENCE_NODES = 3
MASS_SILENCE_SHARE = 0.25


def nodes_up(world: World, signal: NodesUp) -> None:
    known, changed = world.state.nodes, []
    for spec in {spec.name: spec for spec in signal.nodes}.values():
        node = known.get(spec.name)
        if node and not node.up and node.reclaimed:  # a new machine under the name of one that was taken back
            world.emit(d.NodeDraining(node=spec.name, deadline=None))
        if node is None or not node.up or node.spec != spec:
            changed.append(spec)
    if not changed:
        return
    # Runs may have been evicted for a promise, and redeeming it finds out whether it still fits.
    resized = {spec.name for spec in changed if spec.name in known and _is_only_resized(known[spec.name], spec)}
    release_room_on(world, {spec.name for spec in changed} - resized)
    release_room_on(world, resized, promises=False)
    world.emit(d.NodesJoined(nodes=changed))
    for spec in changed:
        if world.state.runs_on[spec.name]:
            _stop_runs_without_gpu(world, spec)


def nodes_silent(world: World, signal: NodesSilent) -> None:
    nodes, now, settings = world.state.nodes, world.now, world.state.cell.settings
    lost = [name for name in dict.fromkeys(signal.nodes) if name in nodes and nodes[name].up]
    if not lost:
        return
    release_room_on(world, set(lost))
    unexpected = [name for name in lost if not nodes[name].reclaimed]
    braked = dict.fromkeys(unexpected if settings.brake_for and _is_mass_silence(world, len(unexpected)) else ())
    if braked:
        times = [now + settings.brake_for + settings.brake_for * turn // len(braked) for turn in range(len(braked))]
        world.emit(d.NodesLost(nodes=list(braked), written_off_at=times))
    write_off(world, [name for name in lost if name not in braked])


def write_off(world: World, names: list[str]) -> None:
    """Count the runs of lost nodes as lost, but for those whose jobs would rather wait."""
    if names:
        world.emit(d.NodesLost(nodes=names))
        jobs = world.state.jobs
        runs = (run for name in names for run in runs_on(world, name))
        give_up_on(world, [run for run in runs if jobs[run.job].spec.on_lost != "wait"])


def give_up_on(world: World, runs: list[Run]) -> None:
    by_job = _by_job(world, runs)
    for job, own in by_job:
        for node in dict.fromkeys(run.node for run in own):
            lose_runs(world, job, [run for run in own if run.node == node], Reason("node_lost", f"{node} was lost"))
    for job, _ in by_job:
        settle(world, job)


def tend_nodes(world: World) -> None:
    """End the brake for the nodes whose time has come, and empty those that drain."""
    nodes, draining = world.state.nodes, world.agenda.draining
    due = [name for name in map(world.fleet.names.__getitem__, world.node_timers.take_due(world.now)) if name in nodes]
    for name in due:
        world.set_node_timer(nodes[name])
    write_off(world, [name for name in due if (nodes[name].written_off_at or world.now + 1) <= world.now])
    for name, is_new in list(draining.items()):
        if name not in nodes or nodes[name].drain_deadline is None:
            del draining[name]
        elif is_new or name in due or world.fleet.index[name] in world.fleet.opened:
            draining[name] = False
            _drain(world, name)


def runs_on(world: World, node: str) -> list[Run]:
    """In order of id: a restored state lists them in another order than the live one."""
    runs = world.state.runs_on[node]
    return [runs[run] for run in sorted(runs)]


def release_room_on(world: World, nodes: set[str], promises: bool = True) -> None:
    keepers = [*world.holders.values(), *(world.promised.values() if promises else ())] if nodes else []
    for job in sorted(keepers, key=lambda job: job.id):
        if job.kept and not nodes.isdisjoint(job.kept.nodes):
            release_room(world, job)
            world.agenda.note_change(job)
            world.ledger.review_holds(world.ledger.index[job.spec.pool])


def _is_only_resized(node: Node, spec: NodeSpec) -> bool:
    """As a Kubernetes node is whenever another scheduler's pod comes or goes."""
    return node.up and replace(node.spec, resources=spec.resources) == spec


def _is_mass_silence(world: World, newly: int) -> bool:
    lately = world.now - 2 * world.state.cell.settings.node_timeout
    nodes = [node for node in world.state.nodes.values() if node.up or (node.since >= lately and not node.reclaimed)]
    silent = newly + sum(not node.up for node in nodes)
    return silent >= MASS_SILENCE_NODES and silent > MASS_SILENCE_SHARE * len(nodes)


def _drain(world: World, name: str) -> None:
    """Training leaves at once and daemons last. Services move by themselves; the rest have until the deadline."""
    overdue = (world.state.nodes[name].drain_deadline or 0) <= world.now
    by_job = _by_job(world, runs_on(world, name))
    only_daemons = all(job.spec.type == "daemon" for job, _ in by_job)
    for job, runs in by_job:
        if job.pace or only_daemons:
            stop_runs(world, job, runs, "stopped", Reason("drain", f"{name} is draining"))
        elif overdue and job.spec.type != "daemon":
            stop_runs(world, job, runs, "stopped", Reason("drain", f"the drain of {name} reached its deadline"))


def _stop_runs_without_gpu(world: World, spec: NodeSpec) -> None:
    count = spec.resources.get("gpu", 0) // DEVICE
    working = sum(1 << device for device in range(count) if device not in spec.failed_gpus)
    for job, runs in _by_job(world, (run for run in runs_on(world, spec.name) if run.gpus & ~working)):
        stop_runs(world, job, runs, "lost", Reason("gpu_gone", f"its GPU on {spec.name} failed or is gone"))


def _by_job(world: World, runs: Iterable[Run]) -> list[tuple[Job, list[Run]]]:
    by_job = defaultdict(list)
    for run in runs:
        by_job[run.job].append(run)
    return [(world.state.jobs[job], own) for job, own in by_job.items()]
