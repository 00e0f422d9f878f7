"""Admission of jobs, and of changes to them."""

from msgspec.structs import replace

from paceline.events import decisions as d
from paceline.events.decisions import Reason
from paceline.events.inputs import CancelJob, ScaleJob, SubmitJob
from paceline.events.limits import MAX_TOTAL_AMOUNT
from paceline.events.specs import JobSpec, Resources
from paceline.events.units import show_amount
from paceline.processors.core.availability import outdated_runs
from paceline.processors.core.lifecycle import (
    dependency_failed,
    end_job,
    release_room,
    restart_gang,
    settle,
    stop_runs,
)
from paceline.processors.core.pool_tree import lineage
from paceline.processors.core.refusal import Grant, Refusal, did_you_mean
from paceline.processors.core.world import World
from paceline.projections.state import Job

FIXED_FOR_LIFE = ("type", "gang", "after", "revocable")


def submit(world: World, request: SubmitJob, principal: str, parent: int | None = None) -> Grant:
    spec, state = request.spec, world.state
    if spec.name in state.by_name:
        return _update(world, state.by_name[spec.name], spec)
    _check_pool(world, spec, "")
    check_limits(world, spec, "")
    _check_volumes(world, spec, "")
    live, doom = _resolve_dependencies(world, spec)
    number, namesake = state.cell.next_job, world.recall.ended.get(spec.name) if spec.training else None
    world.emit(
        d.JobAccepted(
            job=number,
            spec=spec,
            owner=request.owner or principal,
            principal=principal,
            request=request.id,
            after=live,
            parent=parent,
            lessons=namesake.lessons if namesake else [],
        )
    )
    job = state.jobs[number]
    if doom:
        end_job(world, job, "cancelled", doom)
    return granted(job, "created")


def cancel(world: World, request: CancelJob, principal: str) -> Grant:
    job, ended = world.state.find_job(request.job), world.recall.ended.get(request.job)
    if job is None and ended:
        return Grant(ended.uid.partition("@")[0], "unchanged", ended.state, ended.uid)
    job = job or live_job(world, request.job)
    if job.ending:
        return granted(job, "unchanged")
    end_job(world, job, "cancelled", Reason("cancelled", f"it was cancelled by {request.owner or principal}"))
    return granted(job, "cancelled")


def scale(world: World, request: ScaleJob, principal: str) -> Grant:
    job = live_job(world, request.job)
    check_not_ending(job)
    if job.spec.schedule or job.spec.type == "daemon":
        kind = (
            "a schedule; apply it again to change its copies"
            if job.spec.schedule
            else "a daemon, with one instance a node"
        )
        raise Refusal("invalid", f"{job.name} cannot be scaled: it is {kind}", job.uid)
    *fixed, last = job.spec.groups
    others = sum(group.instances for group in fixed)
    if request.instances < others + (job.rollout is None):
        reason = f"{job.name} cannot have fewer instances than {others + (job.rollout is None)}; to stop it, cancel it"
        raise Refusal("too_few_instances", reason, job.uid)
    scaled = replace(job.spec, groups=(*fixed, replace(last, instances=request.instances - others)))
    if scaled.training:
        pinned = replace(scaled.training, min_instances=request.instances, max_instances=request.instances)
        changed = _update(world, job, replace(scaled, training=pinned)).change == "updated"
        return granted(job, "scaled" if changed else "unchanged")
    if request.instances == job.instances:
        return granted(job, "unchanged")
    check_limits(world, scaled, job.uid)
    _resize(world, job, request.instances)
    return granted(job, "scaled")


def granted(job: Job, change: str) -> Grant:
    return Grant(job.name, change, job.state, job.uid)


def live_job(world: World, reference: str) -> Job:
    job, ended = world.state.find_job(reference), world.recall.ended.get(reference)
    if job:
        return job
    if ended:
        raise Refusal("job_ended", f"{reference} has already ended as {ended.state}", ended.uid)
    raise Refusal("unknown_job", f"there is no job {reference}.{did_you_mean(reference, world.state.by_name)}")


def check_not_ending(job: Job) -> None:
    if job.ending:
        raise Refusal("job_ending", f"{job.name} is stopping. Try again once it has ended", job.uid)


def _update(world: World, job: Job, spec: JobSpec) -> Grant:
    check_not_ending(job)
    old = job.spec
    resized = spec.has_own_size and spec.instances != job.instances
    if spec == old and not resized:
        return granted(job, "unchanged")
    fixed = [key for key in FIXED_FOR_LIFE if getattr(spec, key) != getattr(old, key)]
    if _layout(spec) != _layout(old):
        fixed.append("groups (but for the size of the last)")
    if (spec.schedule is None) != (old.schedule is None):
        fixed.append("whether it has a schedule")
    if spec.pool != old.pool and job.runs:
        fixed.append("pool")
    if fixed:
        reason = f"{', '.join(fixed)} cannot change while {job.name} lives. Cancel it first, or use another name"
        raise Refusal("fixed_field", reason, job.uid)
    if spec.pool != old.pool:
        _check_pool(world, spec, job.uid)
        _check_volumes(world, spec, job.uid)
    check_limits(world, spec, job.uid)
    release_room(world, job)
    if spec != old:
        world.emit(d.JobUpdated(job=job.id, version=job.newest_version + 1, spec=spec))
    if job.pace:
        stop_runs(world, job, outdated_runs(job), "stopped", Reason("update", f"version {job.version} replaces it"))
    if resized:
        _resize(world, job, spec.instances)
    return granted(job, "updated")


def _layout(spec: JobSpec) -> tuple[object, ...]:
    return *((group.name, group.instances) for group in spec.groups[:-1]), spec.groups[-1].name


def _resize(world: World, job: Job, instances: int) -> None:
    reason = Reason("scaled", f"its job was scaled from {job.instances} to {instances} instances")
    release_room(world, job)
    world.emit(d.JobScaled(job=job.id, instances=instances))
    if job.spec.gang:
        restart_gang(world, job, reason)
    else:
        stop_runs(world, job, [run for run in job.runs.values() if run.instance >= instances], "stopped", reason)
    settle(world, job)


def _check_pool(world: World, spec: JobSpec, uid: str) -> None:
    pools, children = world.state.pools, world.hierarchy.children.get(spec.pool)
    if spec.pool not in pools:
        raise Refusal("unknown_pool", f"there is no pool {spec.pool}.{did_you_mean(spec.pool, sorted(pools))}", uid)
    if children:
        reason = f"{spec.pool} has pools under it, so it takes no jobs. Use one such as {min(children)}"
        raise Refusal("pool_has_children", reason, uid)
    for name in lineage(spec.pool):
        if pools[name].spec.stopped:
            raise Refusal("pool_stopped", f"{name} is stopped, and takes no new jobs", uid)


def check_limits(world: World, spec: JobSpec, uid: str) -> None:
    whole: Resources = {}
    for group in spec.groups:
        size = spec.training.min_instances if spec.training else group.instances
        for resource, amount in group.resources.items():
            whole[resource] = whole.get(resource, 0) + amount * size
    if max(whole.values(), default=0) > MAX_TOTAL_AMOUNT:
        raise Refusal("too_large", f"{spec.instances} instances of this size are more than any cluster has", uid)
    subject = "the gang" if spec.gang else "its minimum" if spec.training else "an instance"
    units: list[Resources] = [whole] if spec.gang or spec.training else [group.resources for group in spec.groups]
    for name in lineage(spec.pool):
        pool = world.state.pools[name].spec
        firm = ("limit", pool.limit), ("limit per owner", pool.user_limit)
        for kind, limits in [("slack limit", pool.slack_limit)] if spec.revocable else firm:
            for resource, most in limits.items():
                needed = max(unit.get(resource, 0) for unit in units)
                if needed > most:
                    reason = (
                        f"{subject} needs {show_amount(resource, needed)} {resource}, "
                        f"and the {kind} of {name} is {show_amount(resource, most)}"
                    )
                    raise Refusal("over_limit", reason, uid)


def _check_volumes(world: World, spec: JobSpec, uid: str) -> None:
    for volume in world.state.volumes.get(spec.name, {}).values() if spec.type == "stateful" else ():
        if volume.pool != spec.pool:
            reason = f"the volumes of {spec.name} belong to {volume.pool}. Use that pool, or delete them"
            raise Refusal("volume_in_other_pool", reason, uid)


def _resolve_dependencies(world: World, spec: JobSpec) -> tuple[list[int], Reason | None]:
    """The live jobs that this one must wait for, and why it can never start, if that is so."""
    live, doom = {}, None
    for reference in spec.after:
        job, ended = world.state.find_job(reference), world.recall.ended.get(reference)
        if job:
            live[job.id] = job
        elif ended is None:
            reason = f"`after` names {reference}, and there is no such job."
            raise Refusal("unknown_dependency", reason + did_you_mean(reference, world.state.by_name))
        elif ended.state != "succeeded":
            doom = dependency_failed(reference, ended.state)
    return list(live), doom
