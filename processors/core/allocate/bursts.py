"""A burst of new jobs that all fit, on a cluster where nothing else waits, starts without queueing.

The order of the queue decides who goes without. Here nobody does, so it could only move jobs between nodes.
"""

from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate, groupby

import numpy as np

from paceline.processors.core.base.arrays import Floats, Ints
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cache.cache import Cache
from paceline.processors.core.cache.round import Round
from paceline.processors.core.fit.search import Fit
from paceline.processors.core.lifecycle.start import record_runs
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job

SMALLEST_BURST = 32
JOBS_PER_SEARCH = 64  # `tight` revises its prices between searches


def place_burst(round_: Round, cache: Cache, phases_have_work: Callable[[], bool]) -> None:
    """Call it in the batch that accepted the jobs, since the end of that batch enqueues them."""
    jobs = cache.new_jobs()
    if len(jobs) < SMALLEST_BURST or not all(_is_simple(cache, job) for job in jobs):
        return
    cache.update(but_for=jobs)
    if _has_rivals(cache) or phases_have_work():
        return
    cluster, rule = cache.cluster, round_.state.cell.settings.placement
    jobs.sort(key=lambda job: -job.spec.priority)
    needs = np.array([cluster.columns.vector(job.spec.groups[0].resources) for job in jobs])
    sizes = np.array([len(job.slots) for job in jobs], np.int64)
    amounts = needs * sizes[:, None].astype(np.float64)
    may_fit = (amounts.sum(axis=0) <= cluster.tables.free.sum(axis=0, dtype=np.float64)).all()
    if may_fit and _is_within_quota(cache.usage, jobs, amounts) and (found := _find(cache.fit, jobs, needs, sizes)):
        rows, gpus = np.concatenate(found, axis=1).tolist()
        nodes = [cluster.names[row] for row in rows]
        for job, last in zip(jobs, accumulate(len(job.slots) for job in jobs), strict=True):
            size = len(job.slots)
            record_runs(round_, job, list(range(size)), nodes[last - size : last], gpus[last - size : last], rule)


def _is_simple(cache: Cache, job: Job) -> bool:
    spec = job.spec
    return (
        spec.type == "batch"
        and len(spec.groups) == 1
        and job.started is None
        and not (job.after or job.kept or job.ending or job.end)
        and not (spec.schedule or spec.revocable or spec.parallelism)
        and cache.fit.is_plain(job)
        and cache.cluster.columns.cover(spec.groups[0].resources)
    )


def _has_rivals(cache: Cache) -> bool:
    """Whether anything else has, or in this round may come to have, a use for free resources."""
    index, is_due = cache.index, min(cache.timers.earliest(), cache.node_timers.earliest()) <= cache.state.cell.time
    waiting = cache.queue.classes or index.reserving or index.pinned or index.revocable or cache.memory.pinned_waiting
    return bool(waiting or index.draining or cache.slack.runs or is_due)


def _is_within_quota(usage: PoolUsage, jobs: list[Job], amounts: Floats) -> bool:
    alike = defaultdict(list)
    for row, job in enumerate(jobs):
        alike[job.spec.pool, job.spec.preemptible].append(row)
    usage.entitle({})  # reservations shrink with the capacity, which may have changed in this round
    with Trial() as trial:
        for (pool, _), rows in alike.items():
            job, together = jobs[rows[0]], amounts[rows].sum(axis=0)
            if usage.limiting_pools(pool) or ((together > 0) & (together > headroom.of_pool(usage, job))).any():
                return False
            usage.suppose_nominated(trial, job, together)
    return True


def _find(fit: Fit, jobs: list[Job], needs: Ints, sizes: Ints) -> list[tuple[Ints, Ints]]:
    """The nodes and devices of all the jobs, or nothing. Neighbours that differ only in need share a search."""
    found, first = [], 0
    with Trial() as trial:
        for _, group in groupby(jobs, lambda job: (fit.selectors.of(job), job.spec.gang)):
            end = first + len(list(group))
            while first < end:
                rows = slice(first, first := min(end, first + JOBS_PER_SEARCH))
                if (placed := fit.suppose_placed(trial, jobs[rows.start], needs[rows], sizes[rows])) is None:
                    return []
                found.append(placed)
    return found
