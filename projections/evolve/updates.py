"""What an update keeps track of as runs come and go: readiness clocks, vacated room and successors."""

from collections import Counter

from paceline.events import decisions as d
from paceline.events.specs import TASK_SLOTS
from paceline.projections.state import RUNNING, WAITING, Job, Node, Rollout, Run, State, Vacated


def begin_update(state: State, job: Job, rollout: Rollout) -> None:
    """An instance that waits only because an unfinished update stopped it has had room."""
    waiting = {instance for instances in job.slots.where(WAITING) for instance in instances}
    away = {run.instance for run in job.runs.values() if run.cut_off or (run.stop and run.stop.outcome == "preempted")}
    nodes = state.nodes
    kept = {n for n, room in rollout.vacated.items() if room.node in nodes and nodes[room.node].is_open}
    rollout.unplaced = dict.fromkeys(sorted((waiting - kept) | (away - rollout.successors.keys())))
    rollout.done, rollout.stalled = False, None


def forget_instance(rollout: Rollout, instance: int) -> None:
    rollout.unready_since.pop(instance, None)
    rollout.vacated.pop(instance, None)
    rollout.unplaced.pop(instance, None)


def note_starts(state: State, job: Job, rollout: Rollout, event: d.RunsPlaced) -> None:
    """Call it before the instances count as running."""
    for run, instance in enumerate(event.instances, event.first_run):
        if job.slots[instance] == RUNNING:
            rollout.successors[instance] = run
        if not rollout.done:
            rollout.unplaced.pop(instance, None)
            rollout.unready_since.setdefault(instance, state.cell.time)


def note_stops(job: Job, rollout: Rollout, event: d.RunsStopping) -> None:
    runs = map(job.runs.__getitem__, event.runs)
    if event.reason.code == "update":
        for run in runs:
            if not run.cut_off:  # its node may have come back since the update began
                rollout.unplaced.pop(run.instance, None)
            _vacate(job, rollout, run)
    elif event.outcome == "preempted":  # the job must not reserve what the preemptor has won
        for run in (run for run in runs if run.instance in rollout.vacated):
            lost = Counter(rollout.forfeited.get(run.node)) + Counter(job.resources_of(run) | {TASK_SLOTS: 1})
            rollout.forfeited[run.node] = dict(lost)


def note_ends(state: State, job: Job, rollout: Rollout, event: d.RunsEnded, ended: list[Run]) -> list[int]:
    """Gives the instances that still have a run."""
    still_running: dict[int, None] = {}
    code = event.reason.code if event.reason else ""
    for run in ended:
        instance, successor = run.instance, rollout.successors.get(run.instance)
        crashed = event.outcome == "failed" and run.version != job.version
        if successor is not None:
            del rollout.successors[instance]
            still_running[instance] = None
            if successor == run.id and event.then != "resting":
                rollout.unready_since.pop(instance, None)
            continue
        still_running.pop(instance, None)
        if event.outcome in ("lost", "preempted") or code == "drain":  # that says nothing against its version
            rollout.unready_since.pop(instance, None)
        elif (code == "update" or crashed) and not rollout.done and instance < len(job.slots) and not run.cut_off:
            if crashed:
                _vacate(job, rollout, run)
            if job.template.type == "service" or state.nodes[run.node].in_service:
                rollout.unready_since.setdefault(instance, state.cell.time)
    return list(still_running)


def note_closed(state: State, node: Node) -> None:
    """A stateful instance that waits cannot start on a closed node, which says nothing against its version."""
    for volume in () if node.in_service else node.volumes:
        job = state.job_named(volume.pool, volume.name)
        if not (
            job and job.rollout and job.template.type == "stateful" and volume.instance in job.rollout.unready_since
        ):
            continue
        if job.slots[volume.instance] != RUNNING:
            del job.rollout.unready_since[volume.instance]
            state.changes.jobs.add(job.id)


def _vacate(job: Job, rollout: Rollout, run: Run) -> None:
    if not (rollout.done or job.template.revocable or rollout.successors.get(run.instance) == run.id):
        rollout.vacated.setdefault(run.instance, Vacated(run.node, job.resources_of(run)))
