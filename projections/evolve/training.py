"""Folds of a training job's size, pace and queue."""

from paceline.events import decisions as d
from paceline.events.specs import DEVICE
from paceline.projections.evolve.registry import add_slots, changed, folds, settle_waiting, start_waiting
from paceline.projections.state import (
    ABSENT,
    WAITING,
    Pace,
    State,
)


@folds
def _size_wanted(state: State, event: d.SizeWanted) -> None:
    job = changed(state, event.job)
    if not job.runs or next(reversed(job.runs.values())).seq != state.cell.seq:  # a wait met only in part goes on
        start_waiting(state, job)
    for waiting in list(job.slots.where(WAITING)):
        job.slots.fill(waiting, ABSENT)
    add_slots(job, event.waiting - job.slots.count(ABSENT), ABSENT)
    left = event.waiting
    for absent in list(job.slots.where(ABSENT)):
        if left > 0:
            job.slots.fill(absent[:left], WAITING)
        left -= len(absent)
    settle_waiting(job)


@folds
def _paced(state: State, event: d.Paced) -> None:
    pace = _count_service(state, event.job)
    if event.resized:
        pace.resized, pace.resizes = state.cell.time, pace.resizes + 1
    pace.size, pace.split = event.size, event.split
    pace.progress, pace.since, pace.rate = event.progress, event.since, event.rate


@folds
def _progress_measured(state: State, event: d.ProgressMeasured) -> None:
    pace, new = changed(state, event.job).pace, event.measurement
    assert pace
    pace.reported, pace.reported_at = event.progress, state.cell.time
    if new:
        pace.measurements = [old for old in pace.measurements if (old.size, old.split) != (new.size, new.split)] + [new]


@folds
def _queue_changed(state: State, event: d.QueueChanged) -> None:
    pace = _count_service(state, event.job)
    pace.low_queue = event.low
    if not event.low:
        pace.gpu_time = pace.ran = pace.waited = 0


def _count_service(state: State, number: int) -> Pace:
    job = changed(state, number)
    pace, now = job.pace, state.cell.time
    assert pace
    if pace.size:
        pace.ran += now - pace.counted
        pace.gpu_time += (now - pace.counted) * pace.size * job.spec.groups[0].resources.get("gpu", 0) / DEVICE
    elif pace.ran:
        pace.waited += now - pace.counted
    pace.counted = now
    return pace
