"""The jobs and volumes that a request names, as its sender means them."""

from paceline.events.decisions import Volume
from paceline.processors.core.refusal import Refusal, did_you_mean
from paceline.processors.core.world import World
from paceline.projections.names import AmbiguousNameError, Namesake, Reference, choose, parse_reference
from paceline.projections.recall import EndedJob
from paceline.projections.state import Job, State


def find_job(world: World, written: str, principal: str, owner: str) -> Job | EndedJob | None:
    reference = parse_reference(written)
    return _among(world, reference, _namesakes(world, reference), principal, owner)


def live_job(world: World, written: str, principal: str, owner: str) -> Job:
    job = find_job(world, written, principal, owner)
    if isinstance(job, Job):
        return job
    if job:
        raise Refusal("job_ended", f"{written} has already ended as {job.state}", job.uid)
    raise Refusal("unknown_job", f"there is no job {written}.{did_you_mean(written, world.state.by_name)}")


def find_dependency(world: World, written: str, principal: str, owner: str, pool: str) -> Job | EndedJob:
    """A bare name is one of the principal's own jobs, in this pool if it has one there."""
    reference = parse_reference(written)
    every = candidates = _namesakes(world, reference)
    if not (reference.uid or reference.pool):
        own = [each for each in every if each.principal == principal]
        candidates = [each for each in own if each.pool == pool] or own
    if job := _among(world, reference, candidates, principal, owner):
        return job
    if every and not candidates:
        other = max(every)
        hint = f"{principal} has no such job. For that of {other.principal}, write {other.pool}/{written}"
    else:
        hint = f"there is no such job.{did_you_mean(written, world.state.by_name)}"
    raise Refusal("unknown_dependency", f"`after` names {written}, and {hint}")


def find_volumes(state: State, written: str, principal: str) -> dict[int, Volume]:
    """By instance, the volumes under a job's name."""
    reference = parse_reference(written)
    found = [
        volumes
        for (pool, name), volumes in sorted(state.volumes.items())
        if name == reference.name and reference.pool in ("", pool)
    ]
    found = [each for each in found if any(volume.principal == principal for volume in each.values())] or found
    if len(found) > 1:
        places = " or ".join(f"{next(iter(volumes.values())).pool}/{reference.name}" for volumes in found)
        raise Refusal("ambiguous", f"{reference.name} has volumes in several pools. Write {places}")
    return found[0] if found else {}


def _namesakes(world: World, reference: Reference) -> list[Namesake]:
    return world.state.namesakes(reference.name) + [each.namesake for each in world.recall.ended_as(reference)]


def _among(
    world: World, reference: Reference, namesakes: list[Namesake], principal: str, owner: str
) -> Job | EndedJob | None:
    try:
        chosen = choose(reference, namesakes, principal, owner)
    except AmbiguousNameError as error:
        raise Refusal("ambiguous", str(error)) from None
    if chosen is None or chosen.live:
        return chosen and world.state.job_with_uid(chosen.uid)
    return next(each for each in world.recall.ended_as(reference) if each.uid == chosen.uid)
