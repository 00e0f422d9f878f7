"""Folds of a training job's size, pace and queue."""

from paceline.events import decisions as d
from paceline.events.specs import DEVICE
from paceline.projections.evolve.registry import add_slots, changed, folds, settle_waiting, start_waiting
from paceline.projections.state import (
    ABSENT,
    WAITING,
    State,
    TrainingStatus,
)


@folds
def _size_wanted(state: State, event: d.SizeWanted) -> None:
    job = changed(state, event.job)
    if not job.runs or next(reversed(job.runs.values())).seq != state.cell.seq:  # a wait met only in part goes on
        start_waiting(state, job)
    for waiting in list(job.slots.where(WAITING)):
        job.slots = job.slots.fill(waiting, ABSENT)
    add_slots(job, event.waiting - job.slots.count(ABSENT), ABSENT)
    left = event.waiting
    for absent in list(job.slots.where(ABSENT)):
        if left > 0:
            job.slots = job.slots.fill(absent[:left], WAITING)
        left -= len(absent)
    settle_waiting(job)


@folds
def _paced(state: State, event: d.Paced) -> None:
    status = _count_service(state, event.job)
    if event.resized:
        status.resized, status.resizes = state.cell.time, status.resizes + 1
    status.size, status.split = event.size, event.split
    status.progress, status.since, status.rate = event.progress, event.since, event.rate


@folds
def _progress_measured(state: State, event: d.ProgressMeasured) -> None:
    status, new = changed(state, event.job).training, event.measurement
    assert status
    status.reported, status.reported_at = event.progress, state.cell.time
    if new:
        status.measurements = [old for old in status.measurements if (old.size, old.split) != (new.size, new.split)] + [
            new
        ]


@folds
def _queue_changed(state: State, event: d.QueueChanged) -> None:
    status = _count_service(state, event.job)
    status.low_queue = event.low
    if not event.low:
        status.gpu_time = status.ran = status.waited = 0


def _count_service(state: State, number: int) -> TrainingStatus:
    job = changed(state, number)
    status, now = job.training, state.cell.time
    assert status
    if status.size:
        status.ran += now - status.counted
        status.gpu_time += (now - status.counted) * status.size * job.resources[0].get("gpu", 0) / DEVICE
    elif status.ran:
        status.waited += now - status.counted
    status.counted = now
    return status
