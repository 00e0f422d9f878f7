"""Backfill: a pool's top job, the first that is blocked, reserves what it will need so that none can starve it."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from paceline.events import decisions as d
from paceline.events.specs import HOUR
from paceline.processors.core.allocate.backfill_kernels import STAY
from paceline.processors.core.base.arrays import MANY, NEVER, NOBODY, NOW, SOME_DAY, UNEVICTABLE, NodeView
from paceline.processors.core.cache.memory import Memory
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.score_kernels import KEEP_LEAST, NEAREST
from paceline.processors.core.fit.search import Fit, Placement, Search
from paceline.processors.core.jobs.asks import Ask, total
from paceline.processors.core.lifecycle.jobs import release_reservation
from paceline.processors.core.lifecycle.nominations import places_of
from paceline.processors.core.queue.pending import Queue
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job

LAPSE_AFTER = HOUR


@dataclass
class Backfill:
    round: Round
    cluster: Cluster
    usage: PoolUsage
    queue: Queue
    fit: Fit
    memory: Memory

    def offer(self, pool: int, entry: int, this_pass: int) -> None:
        """Make this blocked entry's job the pool's top job, or pass it over."""
        about, ask = self.memory.queue.pools[pool], self.queue.ask(entry)
        with self.round.batch():
            review_at = None if ask.restarting or ask.job.nomination else self._reserve(pool, ask)
            if review_at is None:
                self.queue.class_of(entry)["passed_over"] = this_pass
                if self.usage.top_jobs.get(pool) is ask.job:
                    self.release(pool)
            else:
                about["review_at"] = min(review_at, about["retry_at"])

    def keep(self, pool: int, entry: int, node: int, start: int) -> None:
        """The same, for one instance whose node and start a kernel has chosen."""
        about, queue, known = self.memory.queue.pools[pool], self.queue, start < SOME_DAY
        job, group = queue.job(entry), queue.group(entry)
        with self.round.batch():
            lapses_at = self._keep(pool, job, [group], [node], max(start, self.round.now) if known else None)
            about["review_at"] = min(lapses_at, about["retry_at"])

    def release(self, pool: int) -> None:
        if top_job := self.usage.top_jobs.get(pool):
            release_reservation(self.round, top_job)

    def is_backfill(self, placements: list[Placement], view: NodeView) -> bool:
        if not self.usage.top_jobs or view.ends == NEVER:
            return False
        nodes = self.cluster.nodes.take(placements[0].nodes)
        reserved = (nodes["backfill_pool"] != NOBODY) & (nodes["backfill_pool"] != view.ignored)
        return bool((reserved & (nodes["backfill_start"] >= view.ends)).any())

    def review_on(self, placements: list[Placement]) -> None:
        for each in placements:
            self.memory.queue.review_backfill_on(self.cluster.nodes[each.nodes])

    def _reserve(self, pool: int, ask: Ask) -> int | None:
        """Give the pool's reservation to this job, and say when to review it; or None, if the job cannot have one."""
        job, now, memory = ask.job, self.round.now, self.memory
        earliest = self._quota_time(ask)
        if earliest == NEVER:
            return None
        others = self.cluster.nodes["backfill_pool"]
        only = ((others == NOBODY) | (others == pool)) * MANY
        search = Search(job, ask.least, ask.whole, NodeView(ignored=pool), only={-1: only})
        fits_now = (earliest != NOW or job.training is not None) and self._fits(search, NOW)
        if fits_now and earliest == NOW:  # a training job that its pool's policy chose not to start
            return None
        start = earliest if fits_now else self._fit_time(search, earliest)
        if start < SOME_DAY:
            placements = [] if fits_now else self._choose(search, start, KEEP_LEAST)
            return self._keep_places(pool, ask, placements, max(start, now))
        if job.reservation and job.reservation.start is None and now >= job.reserved_since + self._lifetime(job):
            until = now + self._lifetime(job)
            memory.cool_downs[self.cluster.indexes(job.reservation.nodes)] = until
            self.round.emit(d.RoomReleased(job=job.id, rest_until=until))
        cooling = np.flatnonzero(memory.cool_downs > now)
        only[cooling] = 0
        if job.no_reservation_until > now or not (fits_now or self._fits(search, SOME_DAY)):
            times = [time for time in (job.no_reservation_until, *memory.cool_downs[cooling].tolist()) if time > now]
            memory.queue.pools["retry_at"][pool] = min([memory.queue.pools["retry_at"][pool], *times])
            return None
        eligible_at = job.waiting_since + self.round.state.cell.settings.hold_after
        if now < eligible_at:
            self.release(pool)
            return eligible_at
        return self._keep_places(pool, ask, [] if fits_now else self._choose(search, SOME_DAY, NEAREST), None)

    def _lifetime(self, job: Job) -> int:
        """Of a reservation with no known start, and of the cool-down after it.

        Training runs for many hours. With that in its way a reservation lasts as long as its job has waited, so that
        one of them outlasts the training.
        """
        state, nodes = self.round.state, job.reservation.nodes if job.reservation else []
        waited = job.reserved_since - job.waiting_since
        if waited <= LAPSE_AFTER or job.training:
            return LAPSE_AFTER
        runs = [run for node in set(nodes) for run in state.runs_on[node].values()]
        in_its_way = any(state.jobs[run.job].training for run in runs) if nodes else bool(self.round.index.training)
        return waited if in_its_way else LAPSE_AFTER

    def _quota_time(self, ask: Ask) -> int:
        """When the job will be within its pool's headroom: NOW, a time, SOME_DAY or NEVER."""
        usage, spec = self.usage, ask.job.template
        amounts, runs, latest = total(ask.least), self.cluster.runs, NOW
        for column in np.flatnonzero((amounts > 0) & (amounts > headroom.of_pool(usage, ask.job))).tolist():
            bound = usage.bound(spec.pool, amounts * (np.arange(len(amounts)) == column), not spec.preemptible)
            assert bound
            counted = (runs["ends"] <= SOME_DAY) & usage.below(bound.scope)[runs["pool"]]
            slots = np.flatnonzero(counted & (runs["evictable"] == UNEVICTABLE) if bound.non_preemptible else counted)
            slots = slots[np.argsort(runs["ends"][slots], kind="stable")]
            enough = np.searchsorted(np.cumsum(self.cluster.tables.holding[slots, column]), bound.short)
            latest = max(latest, int(runs["ends"][slots[enough]]) if enough < len(slots) else NEVER)
        return latest

    def _fit_time(self, search: Search, earliest: int) -> int:
        """The first time limit by which the job fits, or SOME_DAY if none tells."""
        if self.cluster.nodes["earliest"].min(initial=NEVER) >= SOME_DAY:
            return SOME_DAY
        ends = self.cluster.runs["ends"]
        times: list[int] = np.unique(ends[(ends >= earliest) & (ends < SOME_DAY)]).tolist()
        first = bisect_left(times, True, key=lambda time: self._fits(search, time))
        return times[first] if first < len(times) else SOME_DAY

    def _fits(self, search: Search, as_of: int) -> bool:
        return self.fit.count(search._replace(view=search.view._replace(as_of=as_of))) > 0

    def _choose(self, search: Search, as_of: int, score: int) -> list[Placement]:
        bias = (self.cluster.nodes["backfill_pool"] == search.view.ignored) * -STAY
        return self.fit.find(search._replace(view=search.view._replace(as_of=as_of), score=score, bias=bias))

    def _keep_places(self, pool: int, ask: Ask, placements: list[Placement], start: int | None) -> int:
        places = sorted(places_of(placements))
        groups = [group for group, _ in places] or [ask.parts[0].group]
        return self._keep(pool, ask.job, groups, [node for _, node in places], start)

    def _keep(self, pool: int, job: Job, groups: list[int], rows: list[int], start: int | None) -> int:
        """Gives the time at which the reservation lapses."""
        if self.usage.top_jobs.get(pool) is not job:
            self.release(pool)
        nodes = [self.cluster.names[row] for row in rows]
        if not _unchanged(job, nodes, start, self.round.now):
            self.round.emit(d.RoomKept(job=job.id, kind="hold", nodes=nodes, groups=groups, start=start))
        lapses_at = job.reserved_since + self._lifetime(job) if start is None else NEVER
        self.memory.queue.pools["lapses_at"][pool] = lapses_at
        return lapses_at


def _unchanged(job: Job, nodes: list[str], start: int | None, now: int) -> bool:
    kept = job.reservation
    if kept is None or kept.nodes != nodes:
        return False
    return kept.start == start or (kept.start is not None and start == now and kept.start <= now)
