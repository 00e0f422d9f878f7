"""Keeps each training job's recorded size, progress and speed in step with its runs and its reports."""

import numpy as np

from paceline.events import decisions as d
from paceline.events.inputs import ProgressReported
from paceline.events.specs import DEVICE
from paceline.processors.core.base.changes import Cursor
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.jobs.elastic_range import members, policy_of, queue_change_time
from paceline.processors.core.training import speed_model
from paceline.processors.core.training.speed_model import Estimate
from paceline.projections.state import Job, TrainingStatus

NOTABLE_CHANGE = 0.02  # an estimate that moves by less than this does not make the policy look again


def status_of(job: Job) -> TrainingStatus:
    assert job.training
    return job.training


def estimate_of(job: Job) -> Estimate:
    assert job.template.training
    return speed_model.estimate(job.template.training, status_of(job).measurements)


def fewest_nodes(cluster: Cluster, job: Job, size: int) -> int:
    """How many nodes the largest node's GPU count makes necessary. Work without GPUs is never counted as split."""
    gpus, widest = job.resources[0].get("gpu", 0), cluster.widest * DEVICE
    return -(-size * gpus // widest) if gpus and widest else size


def progress_reported(round_: Round, report: ProgressReported) -> None:
    state, latest = round_.state, dict[int, float]()
    for number, fraction in zip(report.runs, report.fractions, strict=True):
        run = state.runs.get(number)
        if run and not run.stop and state.jobs[run.job].training and 0 < fraction <= 1:
            latest[run.job] = max(fraction, latest.get(run.job, 0))
    for number, fraction in latest.items():
        _learn(round_, state.jobs[number], fraction)


def change_queues(round_: Round, due: list[Job]) -> None:
    for job in due:
        if job.training and not job.end and queue_change_time(round_.state, job) <= round_.now:
            round_.emit(d.QueueChanged(job=job.id, low=not job.training.low_queue))


def record_progress(round_: Round, cluster: Cluster, changed: Cursor[Job]) -> None:
    """At the end of a round, so that several changes to a job count as one resize."""
    for job in {job.id: job for job in changed.read() if job.training and not job.end}.values():
        status, runs, now = status_of(job), members(job), round_.now
        split = len({run.node for run in runs}) > fewest_nodes(cluster, job, len(runs))
        resized = len(runs) != status.size or any(run.seq == round_.state.cell.seq for run in runs[-1:])
        if resized:
            since = now + (0 if job.started == now else round_.state.cell.settings.resize_cost)
            _status(round_, job, len(runs), split, status.progress_at(now), since, resized=True)
        elif (split, estimate_of(job).rate(status.size, split)) != (status.split, status.rate):
            _status(round_, job, status.size, split, status.progress_at(now), max(now, status.since), resized=False)
    changed.read()


def _learn(round_: Round, job: Job, fraction: float) -> None:
    status, now = status_of(job), round_.now
    measured = speed_model.measure(job.id, status, fraction, now, round_.state.cell.settings.resize_cost)
    if measured is None:
        return
    before, expected = estimate_of(job), estimate_of(job).remaining(status.progress_at(now))
    round_.emit(measured)
    _status(round_, job, status.size, status.split, fraction, max(now, status.since), resized=False)
    after = estimate_of(job)
    curves_moved = not all(
        np.allclose(*pair, rtol=NOTABLE_CHANGE) for pair in ((after.packed, before.packed), (after.split, before.split))
    )
    if policy_of(round_.state, job).uses_estimates and (
        curves_moved or abs(after.remaining(fraction) - expected) > NOTABLE_CHANGE * after.work
    ):
        round_.changes.training.record(job.template.pool)


def _status(round_: Round, job: Job, size: int, split: bool, progress: float, since: int, resized: bool) -> None:
    rate = estimate_of(job).rate(size, split)
    round_.emit(d.Paced(job=job.id, size=size, split=split, progress=progress, since=since, rate=rate, resized=resized))
