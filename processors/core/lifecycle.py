"""How jobs end, and what becomes of an instance when its run does."""

from collections import defaultdict, deque
from collections.abc import Iterable

from paceline.events import decisions as d
from paceline.events.decisions import Reason
from paceline.events.specs import HOUR, SECOND
from paceline.events.units import show_duration
from paceline.processors.core.deadlines import expiry, timed_runs
from paceline.processors.core.world import World
from paceline.projections.state import FAILED, RESTING, RUNNING, SUCCEEDED, WAITING, Job, Run

LONGEST_RETRY_DELAY = HOUR


def stop_runs(world: World, job: Job, runs: Iterable[Run], outcome: d.RunOutcome, reason: Reason) -> None:
    ids = [run.id for run in runs if run.stop is None]
    if ids:
        world.emit(d.RunsStopping(job=job.id, runs=ids, outcome=outcome, reason=reason))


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


def restart_gang(world: World, job: Job, reason: Reason) -> None:
    stop_runs(world, job, job.runs.values(), "stopped", reason)
    if SUCCEEDED in job.slots:
        done = [instance for instance, slot in enumerate(job.slots) if slot == SUCCEEDED]
        world.emit(d.InstancesRequeued(job=job.id, instances=done))


def end_runs(
    world: World, job: Job, runs: list[Run], outcome: d.RunOutcome, exit_code: int | None, reason: Reason | None
) -> None:
    """Record that these runs are over. Call `settle` once all of a job's ends are in."""
    fates: defaultdict[tuple[d.InstanceState, int | None], list[int]] = defaultdict(list)
    if outcome == "failed":
        for run in runs:
            fates[_after_failure(job, run, world.now)].append(run.id)
    else:
        fatal = outcome == "preempted" and job.spec.on_preempt == "fail"
        fates["succeeded" if outcome == "succeeded" else "failed" if fatal else "waiting", None] = [r.id for r in runs]
    for (then, until), ids in fates.items():
        world.emit(
            d.RunsEnded(
                job=job.id, runs=ids, outcome=outcome, then=then, until=until, exit_code=exit_code, reason=reason
            )
        )


def _after_failure(job: Job, run: Run, now: int) -> tuple[d.InstanceState, int | None]:
    failures = job.failures.get(run.instance, 0)
    if failures >= job.spec.retries or job.ending:
        return "failed", None
    return "resting", now + min(SECOND << min(failures, 32), LONGEST_RETRY_DELAY)


def settle(world: World, job: Job) -> None:
    """End the job, or start its gang again, if that is what its instances now call for."""
    slots, spec = job.slots, job.spec
    if job.ending:
        if not job.runs:
            _finish(world, job, job.ending.state, job.ending.reason)
    elif FAILED in slots and (spec.gang or (spec.on_preempt == "fail" and job.failure and job.failure.claimant)):
        end_job(world, job, "failed", _failure(job))
    elif spec.gang and (WAITING in slots or RESTING in slots):
        restart_gang(world, job, Reason("gang_restart", "another member of its gang ended, so it starts again whole"))
    else:
        leading = [slots[slice(*job.span(index))] for index, group in enumerate(spec.groups) if group.leads]
        deciding = b"".join(leading) if leading else slots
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
    rested = sorted(instance for instance, until in job.resting.items() if until <= now)
    if rested and not job.ending:
        world.emit(d.InstancesRequeued(job=job.id, instances=rested))
    world.touch(job)


def expire(world: World, job: Job) -> None:
    """Called after placement, so that a timeout of 0 means now or never."""
    if expiry(job, world.now) <= world.now and not job.end:
        timeout = job.spec.queue_timeout or 0
        text = f"it did not start within its queue timeout of {show_duration(timeout)}"
        end_job(world, job, "expired", Reason("queue_timeout", text, {"queue_timeout": timeout}))


def _failure(job: Job) -> Reason:
    cause, failed = job.failure or Reason("failed", "it failed"), job.slots.count(FAILED)
    if job.instances == 1:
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
            if later and state != "succeeded":
                ending.append((later, "cancelled", dependency_failed(job.name, state)))
            elif later and not any(earlier in world.state.jobs for earlier in later.after):
                world.emit(d.JobReleased(job=later.id))


def dependency_failed(name: str, state: d.JobState) -> Reason:
    return Reason("dependency_failed", f"it was to start after {name}, which ended as {state}")
