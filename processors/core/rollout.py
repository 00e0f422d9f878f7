"""Keeps long-running jobs as they are meant to be: updates, rollbacks, and moves off draining nodes."""

from collections import defaultdict

from paceline.events import decisions as d
from paceline.events.decisions import Reason
from paceline.events.units import show_duration
from paceline.processors.core.asks import Part
from paceline.processors.core.availability import disruption_budget, outdated_runs, rollback_time
from paceline.processors.core.daemons import follow_nodes
from paceline.processors.core.fitting import usual_search
from paceline.processors.core.lifecycle import release_room, stop_runs
from paceline.processors.core.promises import places_of, promise
from paceline.processors.core.tables import ALL_HOLDS, NOBODY, STOPPING, Sight
from paceline.processors.core.world import World
from paceline.projections.state import Job, Run


def reconcile(world: World) -> None:
    agenda = world.agenda
    jobs = agenda.unreconciled | (agenda.moving if world.loosened else {})
    for _, job in sorted(jobs.items()):
        agenda.moving.pop(job.id, None)
        if not (job.ending or job.after):
            _reconcile(world, job)
    world.sync()
    agenda.unreconciled.clear()


def roll_back(world: World, job: Job, version: int, reason: Reason) -> None:
    release_room(world, job)
    world.emit(d.JobUpdated(job=job.id, version=version, spec=job.specs[version], reason=reason))
    if job.rollout and job.rollout.paused:
        world.emit(d.RolloutChanged(job=job.id, change="resumed"))
    if job.resting:  # their backoff was earned by the version that is gone
        world.emit(d.InstancesRequeued(job=job.id, instances=sorted(job.resting)))


def _reconcile(world: World, job: Job) -> None:
    state, rollout = world.state, job.rollout
    assert rollout
    if rollout.good is not None and rollback_time(job) <= world.now:
        timeout = job.spec.ready_timeout
        text = f"version {job.version} was not ready within {show_duration(timeout)}"
        roll_back(world, job, rollout.good, Reason("ready_timeout", text, {"version": job.version, "timeout": timeout}))
    if job.spec.type == "daemon":
        follow_nodes(world, job)
    outdated = [] if rollout.done else outdated_runs(job)
    if outdated and not rollout.paused:
        _replace(world, job, _within_budget(job, outdated))
    if job.spec.type == "service" and world.agenda.draining:
        leaving = [r for r in job.runs.values() if not r.stop and state.nodes[r.node].drain_deadline is not None]
        _move(world, job, leaving)
    settled = job.runs and not (rollout.done or outdated or rollout.unready_since)
    if settled and all(run.is_available for run in job.runs.values()):
        world.emit(d.RolloutChanged(job=job.id, change="completed"))


def _within_budget(job: Job, runs: list[Run]) -> list[Run]:
    """Those that are not available cost nothing; of the rest, the highest-numbered go first."""
    free = [run for run in runs if not run.is_available]
    paid = sorted((run for run in runs if run.is_available), key=lambda run: -run.instance)
    return free + paid[: max(0, disruption_budget(job))]


def _replace(world: World, job: Job, runs: list[Run]) -> None:
    """A service keeps its room while it is replaced, so that waiting work cannot take it in between."""
    restart = job.rollout and all(run.id < job.rollout.restart_below for run in runs)
    text = "its job is restarting" if restart else f"version {job.version} replaces it"
    stop_runs(world, job, runs, "stopped", Reason("update", text, {"version": job.version}))
    if job.spec.type == "service" and not job.spec.revocable:
        for group, alike in _by_group(job, runs).items():
            if places := _find_room(world, job, group, len(alike), ALL_HOLDS):
                promise(world, job, places)


def _move(world: World, job: Job, runs: list[Run]) -> None:
    for group, alike in _by_group(job, _within_budget(job, runs)).items():
        places = [] if job.spec.revocable else _find_room(world, job, group, len(alike), NOBODY)
        going = alike if job.spec.revocable else alike[: len(places)]
        stop_runs(world, job, going, "stopped", Reason("drain", "its node is draining, so it moves"))
        if places:
            promise(world, job, places)
        if len(going) < len(alike):
            world.agenda.moving[job.id] = job


def _find_room(world: World, job: Job, group: int, count: int, lifted: int) -> list[tuple[int, int]]:
    parts = (Part(group, world.fleet.columns.held_by(job.spec, group), count),)
    return places_of(world.fitter.find(usual_search(world.state, job, parts, False, Sight(STOPPING, lifted=lifted))))


def _by_group(job: Job, runs: list[Run]) -> dict[int, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[job.spec.group_index(run.instance)].append(run)
    return groups
