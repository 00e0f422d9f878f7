"""Folds of rollouts, daemons and volumes."""

from paceline.events import decisions as d
from paceline.projections.evolve.registry import add_slots, changed, folds, settle_waiting, start_waiting
from paceline.projections.evolve.updates import begin_update, forget_instance
from paceline.projections.state import (
    ABSENT,
    WAITING,
    State,
)


@folds
def _rollout_changed(state: State, event: d.RolloutChanged) -> None:
    job = changed(state, event.job)
    assert job.rollout
    if event.change == "completed":
        earlier = [version for version in job.rollout.proven if version < job.version and version in job.other_versions]
        job.rollout.proven, job.rollout.done = [*earlier, job.version], True
        job.rollout.unplaced, job.rollout.vacated, job.rollout.forfeited = {}, {}, {}
    elif event.change == "restarted":
        begin_update(state, job, job.rollout)
        job.rollout.restart_below, job.rollout.failure = state.cell.next_run, None
    else:
        job.rollout.paused = event.change == "paused"
        job.rollout.unready_since = dict.fromkeys(job.rollout.unready_since, state.cell.time)
        job.rollout.stalled_since = state.cell.time


@folds
def _rollout_stalled(state: State, event: d.RolloutStalled) -> None:
    rollout = changed(state, event.job).rollout
    assert rollout
    if not rollout.stalled:
        rollout.stalled_since = state.cell.time
    rollout.stalled = event.reason


@folds
def _daemon_pinned(state: State, event: d.DaemonPinned) -> None:
    job = changed(state, event.job)
    assert job.rollout
    start_waiting(state, job)
    add_slots(job, max(event.instances) + 1 - len(job.slots), ABSENT)
    for instance, node in zip(event.instances, event.nodes, strict=True):
        for by_instance in (job.pinned, job.backoff_until, job.failures):
            by_instance.pop(instance, None)
        forget_instance(job.rollout, instance)
        job.slots = job.slots.set([instance], WAITING if node else ABSENT)
        if node:
            job.pinned = job.pinned or {}
            job.pinned[instance] = node
            if not job.rollout.done:
                job.rollout.unplaced[instance] = None
    settle_waiting(job)


@folds
def _volumes_created(state: State, event: d.VolumesCreated) -> None:
    for volume in event.volumes:
        state.nodes[volume.node].volumes.append(volume)
        state.nodes[volume.node].blank_volumes.add(volume.id)
        state.volumes.setdefault((volume.pool, volume.name), {})[volume.instance] = volume
        state.changes.nodes.add(volume.node)


@folds
def _volumes_deleted(state: State, event: d.VolumesDeleted) -> None:
    gone = {volume.id for volume in event.volumes}
    for node in {volume.node for volume in event.volumes}:
        state.nodes[node].volumes = [volume for volume in state.nodes[node].volumes if volume.id not in gone]
    for volume in event.volumes:
        state.nodes[volume.node].blank_volumes.discard(volume.id)
        del state.volumes[volume.pool, volume.name][volume.instance]
        if not state.volumes[volume.pool, volume.name]:
            del state.volumes[volume.pool, volume.name]
        state.changes.nodes.add(volume.node)
