"""How jobs end, and what becomes of an instance when its run does."""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from paceline.events import decisions as d
from paceline.events.decisions import Reason
from paceline.events.specs import HOUR, MINUTE, SECOND
from paceline.events.units import show_duration
from paceline.processors.core.deadlines import expiry, timed_runs
from paceline.processors.core.training.sizes import wind_down_time
from paceline.processors.core.world import World
from paceline.projections.state import FAILED, RESTING, RUNNING, SUCCEEDED, WAITING, Job, Run

LONGEST_RETRY_DELAY = HOUR
LONGEST_RESTART_DELAY = 5 * MINUTE
FORGIVEN_AFTER = 10 * MINUTE  # a long-running instance that lasted this long starts its backoff afresh
GANG_RESTART = Reason("gang_restart", "another member of its gang ended, so it starts again whole")


class Fate(NamedTuple):
    then: d.InstanceState
    until: int | None = None
    forgiven: bool = False


def stop_runs(world: World, job: Job, runs: Iterable[Run], outcome: d.RunOutcome, reason: Reason) -> None:
    ids = [run.id for run in runs if run.stop is None]
    if ids:
        world.emit(d.RunsStopping(job=job.id, runs=ids, outcome=outcome, reason=reason))
        if job.spec.gang:  # it never runs in part, not even while a member uses its grace
            stop_runs(world, job, job.runs.values(), "stopped", GANG_RESTART)


def release_room(world: World, job: Job) -> None:
    if job.kept:
        world.emit(d.RoomReleased(job=job.id))


def end_job(world: World, job: Job, state: d.JobState, reason: Reason) -> None:
    """End it now, or once its runs have stopped."""
    if not job.runs:
        _finish(world, job, state, reason)
    elif not job.ending:
        release_room(world, job)
        world.emit(d.JobEnding(job=job.id, state=state, reason=reason))
        stop_runs(world, job, job.runs.values(), "stopped", reason)
        out_of_reach = [run for run in job.runs.values() if run.cut_off]
        if out_of_reach and job.spec.on_lost != "wait":
            lose_runs(world, job, out_of_reach, reason)
            settle(world, job)


def unconfirmed_stop(job: Job) -> str:
    """A sentence on a run that was told to stop, and whose node is lost. Empty if there is none."""
    run = next((run for run in job.runs.values() if run.stop and run.cut_off), None)
    if run is None:
        return ""
    return (
        f"Instance {run.instance} may still run on {run.node}, which is lost. "
        f"Once it surely does not, run `paceline release {job.uid} {run.instance}`."
    )


def restart_gang(world: World, job: Job, reason: Reason) -> None:
    stop_runs(world, job, job.runs.values(), "stopped", reason)
    if SUCCEEDED in job.slots:
        done = [instance for instances in job.slots.where(SUCCEEDED) for instance in instances]
        world.emit(d.InstancesRequeued(job=job.id, instances=done))


def end_runs(
    world: World, job: Job, runs: list[Run], outcome: d.RunOutcome, exit_code: int | None, reason: Reason | None
) -> None:
    """Record that these runs are over. Call `settle` once all of a job's ends are in."""
    fates: defaultdict[Fate, list[int]] = defaultdict(list)
    if outcome == "failed" or (job.rollout and outcome == "succeeded"):
        for run in runs:
            fates[_after_exit(job, run, world.now)].append(run.id)
    else:
        fatal = outcome == "preempted" and job.spec.on_preempt == "fail"
        again: d.InstanceState = "absent" if job.pace else "waiting"
        fates[Fate("succeeded" if outcome == "succeeded" else "failed" if fatal else again)] = [run.id for run in runs]
    for fate, ids in fates.items():
        world.emit(
            d.RunsEnded(job=job.id, runs=ids, outcome=outcome, exit_code=exit_code, reason=reason, **fate._asdict())
        )


def lose_runs(world: World, job: Job, runs: list[Run], reason: Reason) -> None:
    """End runs whose node cannot say what became of them. One that was stopping ends as it was meant to."""
    by_stop: defaultdict[tuple[d.RunOutcome, str], list[Run]] = defaultdict(list)
    for run in runs:
        by_stop[(run.stop.outcome, run.stop.reason.text) if run.stop else ("lost", "")].append(run)
    for (outcome, _), alike in by_stop.items():
        end_runs(world, job, alike, outcome, None, alike[0].stop.reason if alike[0].stop else reason)


def _after_exit(job: Job, run: Run, now: int) -> Fate:
    forgiven = job.rollout is not None and now - run.started >= FORGIVEN_AFTER
    failures = 0 if forgiven else job.failures.get(run.instance, 0)
    if job.ending or (not job.rollout and failures >= job.spec.retries):
        return Fate("failed")
    longest = LONGEST_RESTART_DELAY if job.rollout else LONGEST_RETRY_DELAY
    return Fate("resting", now + min(SECOND << min(failures, 32), longest), forgiven)


def settle(world: World, job: Job) -> None:
    """End the job, or start its gang again, if that is what its instances now call for."""
    slots, spec = job.slots, job.spec
    if job.ending:
        if not job.runs:
            _finish(world, job, job.ending.state, job.ending.reason)
    elif FAILED in slots and (spec.gang or spec.type != "batch" or (job.failure and job.failure.claimant)):
        end_job(world, job, "failed", _failure(job))
    elif spec.type != "batch":
        if SUCCEEDED in slots and not job.runs:
            _finish(world, job, "succeeded", None)
    elif spec.gang and (WAITING in slots or RESTING in slots):
        restart_gang(world, job, GANG_RESTART)
    else:
        leading = [job.span(index) for index, group in enumerate(spec.groups) if group.leads]
        states = RUNNING, WAITING, RESTING, FAILED
        deciding = {each for each in states for span in leading if slots.count(each, *span)} if leading else slots
        if RUNNING in deciding or WAITING in deciding or RESTING in deciding:
            return
        if FAILED in deciding:
            end_job(world, job, "failed", _failure(job))
        elif job.runs or leading:
            end_job(world, job, "succeeded", Reason("done", "every instance that decides its end has succeeded"))
        else:
            _finish(world, job, "succeeded", None)


def meet_deadlines(world: World, job: Job) -> None:
    now, overdue = world.now, []
    for run, limit in timed_runs(job):
        if limit <= now:
            overdue.append(run)
        elif len(job.specs) == 1:
            break
    if overdue:
        limit = job.specs[overdue[0].version].time_limit or 0
        text = f"it ran past its time limit of {show_duration(limit)}"
        stop_runs(world, job, overdue, "failed", Reason("time_limit", text, {"time_limit": limit}))
    if job.pace and wind_down_time(job) <= now:
        end_job(world, job, "succeeded", Reason("done", "its training is done, and this worker did not exit"))
    rested = sorted(instance for instance, until in job.resting.items() if until <= now)
    if rested and not (job.ending or job.end):
        world.emit(d.InstancesRequeued(job=job.id, instances=rested))
    if not job.end:
        world.touch(job)


def expire(world: World, job: Job) -> bool:
    """Called after placement, so that a timeout of 0 means now or never."""
    if expiry(job, world.state) <= world.now and not job.end:
        timeout = job.spec.queue_timeout or 0
        text = f"it did not start within its queue timeout of {show_duration(timeout)}"
        end_job(world, job, "expired", Reason("queue_timeout", text, {"queue_timeout": timeout}))
        return True
    return False


def _failure(job: Job) -> Reason:
    cause, failed = job.failure or Reason("failed", "it failed"), job.slots.count(FAILED)
    if job.instances == 1 or job.pace:
        return cause
    return Reason(
        cause.code, f"{failed} of {job.instances} instances failed: {cause.text}", cause.numbers, cause.claimant
    )


def _finish(world: World, job: Job, state: d.JobState, reason: Reason | None) -> None:
    """End a job with nothing running, and release or cancel the jobs after it, however long their chain."""
    ending = deque([(job, state, reason)])
    while ending:
        job, state, reason = ending.popleft()
        if job.end:
            continue
        release_room(world, job)
        exit_code = 0 if state == "succeeded" else job.exit_code if state == "failed" else None
        world.emit(d.JobEnded(job=job.id, state=state, exit_code=exit_code, reason=reason))
        world.recall.note_end(job)
        for later in map(world.state.jobs.get, world.dependents.pop(job.id, ())):
            if later and state != "succeeded" and later.parent is None:  # a copy only waits for those it replaces
                ending.append((later, "cancelled", dependency_failed(job.name, state)))
            elif later and not any(earlier in world.state.jobs for earlier in later.after):
                world.emit(d.JobReleased(job=later.id))


def dependency_failed(name: str, state: d.JobState) -> Reason:
    return Reason("dependency_failed", f"it was to start after {name}, which ended as {state}")
