"""Sentences on where a service's update, a schedule or a training job stands."""

from collections.abc import Iterator

from paceline.events.specs import SECOND
from paceline.events.units import show_duration
from paceline.events.wording import show_nodes
from paceline.processors.core.base.arrays import NEVER
from paceline.processors.core.cache.cache import Cache
from paceline.processors.core.jobs.disruption import disruption_budget, outdated_runs, rollback_time
from paceline.processors.core.jobs.elastic_range import members, size_range
from paceline.projections.state import WAITING, Job, Rollout, TrainingStatus

SUCCESSORS_SHOWN = 3


def describe_progress(cache: Cache, job: Job) -> Iterator[str]:
    if job.spec.schedule:
        schedule, live = job.spec.schedule, [copy.name for copy in cache.index.copies.get(job.id, {}).values()]
        yield f"{job.name} starts a copy of itself at `{schedule.cron}` ({schedule.time_zone})."
        yield f"Live copies: {', '.join(live) or 'none'}."
    if job.rollout and not job.ending:
        yield from _describe_rollout(cache, job, job.rollout)
    if job.training and not job.ending:
        yield from _describe_training(cache, job, job.training)


def _describe_rollout(cache: Cache, job: Job, rollout: Rollout) -> Iterator[str]:
    ready = len(job.ready_instances())
    yield f"{ready} of its {job.instances} instances {'is' if ready == 1 else 'are'} ready."
    for instance, run in sorted(rollout.successors.items())[:SUCCESSORS_SHOWN]:
        yield f"Instance {instance} has a successor on {job.runs[run].node}. Its old run stops once that is ready."
    if job.nomination and WAITING not in job.slots:
        yield f"It is nominated for {show_nodes(job.nomination.nodes)}, where runs are stopping to make room."
    if rollout.stalled:
        yield f"Its rollout is stalled, as {rollout.stalled.text}."
    if (vacated := cache.job_rows[job.id].vacated) and len(vacated.nodes):
        nodes = show_nodes([cache.cluster.names[node] for node in vacated.nodes.tolist()])
        yield f"The room that its update freed on {nodes} stays reserved for it until the update ends."
    if (outdated := len(outdated_runs(job))) and not rollout.stalled:
        spent = disruption_budget(job) + len(rollout.unplaced) <= 0
        why = (
            "it is paused"
            if rollout.paused
            else f"it waits for instances to be ready, as `max_unavailable` is {job.spec.max_unavailable}"
            if spent
            else "it goes on"
        )
        yield f"The update to version {job.version} has {outdated} left to replace; {why}."
    if (due := rollback_time(job)) != NEVER:
        left = show_duration(max(0, due - cache.state.cell.time))
        lacking = "room" if rollout.stalled else "ready"
        yield f"It rolls back to version {rollout.good} in {left} unless its new instances get {lacking}."


def _describe_training(cache: Cache, job: Job, status: TrainingStatus) -> Iterator[str]:
    (least, most), policy = size_range(cache.state, job), cache.state.pools[job.spec.pool].spec.policy
    if most:
        yield f"The {policy} policy of {job.spec.pool} gives it {len(members(job))} of {least} to {most} instances."
    if status.rate and (status.reported or (job.spec.training and job.spec.training.work)):
        done = min(1.0, status.progress_at(cache.state.cell.time))
        left = show_duration(round((1 - done) / status.rate) * SECOND)
        yield f"It is {done:.0%} done, and at this size needs {left} more."
    if status.split:
        yield "It spans more nodes than it needs. It moves to fewer when they are free, if it would then finish sooner."
