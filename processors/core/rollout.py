"""Keeps long-running jobs as they are meant to be: updates, rollbacks, and moves off draining nodes."""

from paceline.events import decisions as d
from paceline.events.decisions import Reason
from paceline.events.units import show_duration
from paceline.processors.core import quota
from paceline.processors.core.asks import Ask, Part, by_group
from paceline.processors.core.availability import disruption_budget, outdated_runs, rollback_time
from paceline.processors.core.claims import Claim
from paceline.processors.core.daemons import follow_nodes
from paceline.processors.core.fitting import usual_search
from paceline.processors.core.grounds import Victim, whole_entitlements
from paceline.processors.core.lifecycle import release_room, stop_runs
from paceline.processors.core.preempt import evict
from paceline.processors.core.promises import places_of, promise
from paceline.processors.core.tables import ALL_HOLDS, STOPPING, Sight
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
        for group, alike in by_group(job.spec, runs).items():
            parts, sight = _parts(world, job, group, len(alike)), Sight(STOPPING, lifted=ALL_HOLDS)
            if places := places_of(world.fitter.find(usual_search(world.state, job, parts, False, sight))):
                promise(world, job, places)


def _move(world: World, job: Job, runs: list[Run]) -> None:
    """Where a run's place bears on the others', they are tried one by one."""
    plain = world.fitter.is_plain(job)
    for group, alike in reversed(by_group(job.spec, sorted(runs, key=lambda run: run.instance)).items()):
        for batch in [alike] if plain else [[run] for run in reversed(alike)]:
            ready_to_go = _within_budget(job, batch)
            places = [] if job.spec.revocable else _somewhere_to_go(world, job, group, ready_to_go)
            going = ready_to_go if job.spec.revocable else ready_to_go[: len(places)]
            stop_runs(world, job, going, "stopped", Reason("drain", "its node is draining, so it moves"))
            if places:
                promise(world, job, places)
            if len(going) < len(ready_to_go):
                world.agenda.moving[job.id] = job


def _somewhere_to_go(world: World, job: Job, group: int, runs: list[Run]) -> list[tuple[int, int]]:
    """Places for the first so many of these runs, where they may start once they have stopped."""
    world.sync()
    while runs:
        ask, gone = Ask(job, _parts(world, job, group, len(runs)), False), {run.id for run in runs}
        staying = [run for run in job.runs.values() if run.id not in gone]
        search = usual_search(world.state, job, ask.parts, False, Sight(STOPPING))._replace(staying=staying)
        places = places_of(world.fitter.find(search))
        evictions: list[tuple[Victim, Reason]] = []
        with world.ledger.once_gone(job, runs):
            if not places and world.slack.exclusive.any():
                claim = Claim(world, ask, whole_entitlements(world.ledger), ripe=False)
                places, evictions = (claim.places, claim.evictions) if claim.pursue() else ([], [])
            count = min(len(places), quota.startable(world, ask, future=True)[0])
        if count == len(runs):
            evict(world, evictions)
            return places
        runs = runs[:count]
    return []


def _parts(world: World, job: Job, group: int, count: int) -> tuple[Part, ...]:
    return (Part(group, world.fleet.columns.held_by(job.spec, group), count),)
