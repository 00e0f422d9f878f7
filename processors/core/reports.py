"""What sinks and liveness tell the core: runs that ended, and nodes that come and go."""

from collections import defaultdict
from collections.abc import Iterable

from paceline.events import decisions as d
from paceline.events.decisions import Reason
from paceline.events.inputs import NodeInventory, NodesSilent, NodesUp, RunsExited
from paceline.events.limits import MAX_REASON
from paceline.events.specs import DEVICE
from paceline.processors.core.lifecycle import end_runs, release_room, settle, stop_runs
from paceline.processors.core.world import World
from paceline.projections.state import Job, Run

NO_EXIT_CODE = -1
Exit = tuple[str, int, str]  # a cause, an exit code and a message


def runs_exited(world: World, reports: Iterable[RunsExited]) -> None:
    """Reports are taken together, so that like ends of a job become one event, and a gang's members end as one."""
    live = world.state.runs
    exits = {
        run: exit_
        for report in reports
        for run, exit_ in zip(
            report.runs, zip(report.causes, report.exit_codes, report.messages, strict=True), strict=True
        )
        if run in live
    }
    _end(world, ((live[run], exit_) for run, exit_ in exits.items()))


def nodes_up(world: World, signal: NodesUp) -> None:
    known = world.state.nodes
    specs = {spec.name: spec for spec in signal.nodes}.values()
    changed = [
        spec for spec in specs if spec.name not in known or not known[spec.name].up or known[spec.name].spec != spec
    ]
    if not changed:
        return
    _release_room_on(world, {spec.name for spec in changed})
    world.emit(d.NodesJoined(nodes=changed))
    for spec in changed:
        gpus = spec.resources.get("gpu", 0) // DEVICE
        for run in [run for run in world.state.runs_on[spec.name].values() if run.gpus >> gpus]:
            reason = Reason("gpu_gone", f"{spec.name} no longer has its GPU")
            stop_runs(world, world.state.jobs[run.job], [run], "lost", reason)


def nodes_silent(world: World, signal: NodesSilent) -> None:
    state = world.state
    lost = [name for name in dict.fromkeys(signal.nodes) if name in state.nodes and state.nodes[name].up]
    if lost:
        _release_room_on(world, set(lost))
        world.emit(d.NodesLost(nodes=lost))
        exits = {name: ("node_lost", NO_EXIT_CODE, f"{name} was lost") for name in lost}
        _end(world, [(run, exits[name]) for name in lost for run in _runs_on(world, name)])


def node_inventory(world: World, report: NodeInventory) -> None:
    if report.node not in world.state.nodes:
        return
    placed, found = world.state.runs_on[report.node], set(report.runs)
    if orphans := sorted(found - placed.keys()):
        world.emit(d.OrphansFound(node=report.node, runs=orphans))
    missing = ("vanished", NO_EXIT_CODE, f"{report.node} no longer knows of it")
    _end(
        world, [(run, missing) for run in _runs_on(world, report.node) if run.seq <= report.seq and run.id not in found]
    )


def _runs_on(world: World, node: str) -> list[Run]:
    """In order of id: a restored state lists them in another order than the live one."""
    runs = world.state.runs_on[node]
    return [runs[run] for run in sorted(runs)]


def _release_room_on(world: World, nodes: set[str]) -> None:
    for job in [*world.holders.values(), *world.promised.values()]:
        if job.kept and not nodes.isdisjoint(job.kept.nodes):
            release_room(world, job)
            world.ledger.pools["review_at"][world.ledger.index[job.spec.pool]] = 0


def _end(world: World, exits: Iterable[tuple[Run, Exit]]) -> None:
    alike: defaultdict[tuple[int, Exit, object], list[Run]] = defaultdict(list)
    for run, exit_ in exits:
        alike[run.job, exit_, run.stop and (run.stop.outcome, run.stop.reason.text)].append(run)
    jobs = world.state.jobs
    for (job, exit_, _), runs in alike.items():
        outcome, reason = _judge(jobs[job], runs[0], exit_)
        end_runs(world, jobs[job], runs, outcome, None if exit_[1] == NO_EXIT_CODE else exit_[1], reason)
    for job in dict.fromkeys(job for job, _, _ in alike):
        settle(world, jobs[job])


def _judge(job: Job, run: Run, exit_: Exit) -> tuple[d.RunOutcome, Reason | None]:
    cause, code, message = exit_
    finished = cause == "exited" and code == 0
    # Work that finished just before it was told to stop is not done again, unless its gang starts anew.
    if run.stop and not (finished and not job.spec.gang):
        return run.stop.outcome, run.stop.reason
    if finished:
        return "succeeded", None
    if cause in ("node_lost", "vanished", "stopped"):
        return "lost", Reason(cause, message[:MAX_REASON] or "its node no longer runs it")
    return "failed", Reason(cause, message[:MAX_REASON] or _describe_exit(code))


def _describe_exit(code: int) -> str:
    return f"it exited with code {code}" + (f" (signal {code - 128})" if 128 < code <= 128 + 64 else "")
