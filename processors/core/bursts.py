"""A burst of new jobs that all fit, on a cluster where nothing else waits, starts without queueing.

The order of the queue decides who goes without. Here nobody does, so it could only move jobs between nodes.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, groupby

import numpy as np

from paceline.processors.core import quota
from paceline.processors.core.fitting import Placed
from paceline.processors.core.promises import record_runs
from paceline.processors.core.share_kernels import FIRM, USED
from paceline.processors.core.tables import Floats, Ints
from paceline.processors.core.world import World
from paceline.projections.state import Job

SMALLEST_BURST = 32
JOBS_PER_SEARCH = 64  # `tight` revises its prices between searches


def place_burst(world: World) -> None:
    """Call it before the round's first `sync`, which would file the new jobs."""
    jobs = world.unfiled_jobs()
    if len(jobs) < SMALLEST_BURST or not all(_is_simple(world, job) for job in jobs):
        return
    with world.leaving_unfiled(jobs):
        world.sync()
        if _has_rivals(world):
            return
        jobs.sort(key=lambda job: -job.spec.priority)
        needs = np.array([world.fleet.columns.vector(job.spec.groups[0].resources) for job in jobs])
        sizes = np.array([len(job.slots) for job in jobs], np.int64)
        amounts = needs * sizes[:, None].astype(np.float64)
        may_start = _may_fit(world, amounts) and _is_within_quota(world, jobs, amounts)
        if may_start and (placed := _find(world, jobs, needs, sizes)):
            _start(world, jobs, placed)


def _is_simple(world: World, job: Job) -> bool:
    spec = job.spec
    return (
        spec.type == "batch"
        and len(spec.groups) == 1
        and job.started is None
        and not (job.after or job.kept or job.ending or job.end)
        and not (spec.schedule or spec.revocable or spec.parallelism)
        and world.fitter.is_plain(job)
        and world.fleet.columns.cover(spec.groups[0].resources)
    )


def _has_rivals(world: World) -> bool:
    """Whether anything else has, or in this round may come to have, a use for free room."""
    keeps_room = world.queue.lanes or world.holders or world.promised or world.blocked_homes or world.slack.runs
    is_due = min(world.timers.earliest(), world.node_timers.earliest()) <= world.now
    return bool(keeps_room) or is_due or world.agenda.may_want_room()


def _may_fit(world: World, amounts: Floats) -> bool:
    return bool((amounts.sum(axis=0) <= world.fleet.tables.free.sum(axis=0, dtype=np.float64)).all())


def _is_within_quota(world: World, jobs: list[Job], amounts: Floats) -> bool:
    ledger, alike = world.ledger, defaultdict(list)
    for row, job in enumerate(jobs):
        alike[job.spec.pool, job.spec.preemptible].append(row)
    ledger.entitle({})  # reservations shrink with the capacity, which may have changed in this round
    with ledger.on_trial() as post:
        for (pool, preemptible), rows in alike.items():
            together = amounts[rows].sum(axis=0)
            if ledger.capping(pool) or ((together > 0) & (together > quota.allowance(world, jobs[rows[0]]))).any():
                return False
            post(pool, "", together, [USED] if preemptible else [USED, FIRM], 0)
    return True


def _find(world: World, jobs: list[Job], needs: Ints, sizes: Ints) -> list[Placed]:
    """The places of all the jobs, or nothing."""
    found, first = [], 0
    with world.fitter.in_a_row() as find:
        for stretch in _stretches(world, jobs):
            rows = slice(first, first := first + len(stretch))
            if (placed := find(stretch[0], needs[rows], sizes[rows])) is None:
                return []
            found.append(placed)
    return found


def _stretches(world: World, jobs: list[Job]) -> Iterator[list[Job]]:
    """Neighbours that differ at most in what they need."""
    for _, group in groupby(jobs, lambda job: (world.fitter.selector(job), job.spec.gang)):
        alike = list(group)
        for first in range(0, len(alike), JOBS_PER_SEARCH):
            yield alike[first : first + JOBS_PER_SEARCH]


def _start(world: World, jobs: list[Job], placed: list[Placed]) -> None:
    names, rule = world.fleet.names, world.state.cell.settings.placement
    nodes = [names[node] for stretch in placed for node in stretch.nodes.tolist()]
    gpus = [mask for stretch in placed for mask in stretch.gpus.tolist()]
    for job, last in zip(jobs, accumulate(len(job.slots) for job in jobs), strict=True):
        size = len(job.slots)
        record_runs(world, job, list(range(size)), nodes[last - size : last], gpus[last - size : last], rule)
