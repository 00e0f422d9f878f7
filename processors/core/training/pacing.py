"""Keeps each training job's recorded size, progress and speed in step with its runs and its reports."""

import numpy as np

from paceline.events import decisions as d
from paceline.events.inputs import ProgressReported
from paceline.events.specs import DEVICE
from paceline.processors.core import learning
from paceline.processors.core.learning import Estimate
from paceline.processors.core.training.sizes import members, policy_of, queue_change_time
from paceline.processors.core.world import World
from paceline.projections.state import Job, Pace

NOTABLE_CHANGE = 0.02  # an estimate that moves by less than this does not make the policy look again


def pace_of(job: Job) -> Pace:
    assert job.pace
    return job.pace


def estimate_of(job: Job) -> Estimate:
    assert job.spec.training
    return learning.estimate(job.spec.training, pace_of(job).measurements)


def fewest_nodes(world: World, job: Job, size: int) -> int:
    """How many nodes the largest node's GPU count makes necessary. Work without GPUs is never counted as split."""
    gpus, widest = job.spec.groups[0].resources.get("gpu", 0), world.fleet.widest * DEVICE
    return -(-size * gpus // widest) if gpus and widest else size


def progress_reported(world: World, report: ProgressReported) -> None:
    state, latest = world.state, dict[int, float]()
    for number, fraction in zip(report.runs, report.fractions, strict=True):
        run = state.runs.get(number)
        if run and not run.stop and state.jobs[run.job].pace and 0 < fraction <= 1:
            latest[run.job] = max(fraction, latest.get(run.job, 0))
    for number, fraction in latest.items():
        _learn(world, state.jobs[number], fraction)


def change_queues(world: World, due: list[Job]) -> None:
    for job in due:
        if job.pace and not job.end and queue_change_time(world.state, job) <= world.now:
            world.emit(d.QueueChanged(job=job.id, low=not job.pace.low_queue))


def record_paces(world: World) -> None:
    """At the end of a round, so that several changes to a job count as one resize."""
    for job in list(world.agenda.unpaced.values()):
        pace, runs, now = pace_of(job), members(job), world.now
        split = len({run.node for run in runs}) > fewest_nodes(world, job, len(runs))
        resized = len(runs) != pace.size or any(run.seq == world.state.cell.seq for run in runs[-1:])
        if resized:
            since = now + (0 if job.started == now else world.state.cell.settings.resize_cost)
            _pace(world, job, len(runs), split, pace.progress_at(now), since, resized=True)
        elif (split, estimate_of(job).rate(pace.size, split)) != (pace.split, pace.rate):
            _pace(world, job, pace.size, split, pace.progress_at(now), max(now, pace.since), resized=False)
    world.sync()
    world.agenda.unpaced.clear()


def _learn(world: World, job: Job, fraction: float) -> None:
    pace, now = pace_of(job), world.now
    measured = learning.measure(job.id, pace, fraction, now, world.state.cell.settings.resize_cost)
    if measured is None:
        return
    before, expected = estimate_of(job), estimate_of(job).remaining(pace.progress_at(now))
    world.emit(measured)
    _pace(world, job, pace.size, pace.split, fraction, max(now, pace.since), resized=False)
    after = estimate_of(job)
    curves_moved = not all(
        np.allclose(*pair, rtol=NOTABLE_CHANGE) for pair in ((after.packed, before.packed), (after.split, before.split))
    )
    if policy_of(world.state, job).uses_estimates and (
        curves_moved or abs(after.remaining(fraction) - expected) > NOTABLE_CHANGE * after.work
    ):
        world.agenda.note_change(job)


def _pace(world: World, job: Job, size: int, split: bool, progress: float, since: int, resized: bool) -> None:
    rate = estimate_of(job).rate(size, split)
    world.emit(d.Paced(job=job.id, size=size, split=split, progress=progress, since=since, rate=rate, resized=resized))
