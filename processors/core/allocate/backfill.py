"""Backfill: a pool's top job, the first that is blocked, reserves what it will need so that none can starve it."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass

import numpy as np

from paceline.events import decisions as d
from paceline.events.specs import HOUR
from paceline.processors.core.base.arrays import MANY, NEVER, NOBODY, NOW, SOME_DAY, UNEVICTABLE, NodeView
from paceline.processors.core.cache.memory import Memory
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.score_kernels import KEEP_LEAST, NEAREST
from paceline.processors.core.fit.search import Fit, Placement, Search
from paceline.processors.core.jobs.asks import Ask, total
from paceline.processors.core.lifecycle.jobs import release_reservation
from paceline.processors.core.lifecycle.nominations import places_of
from paceline.processors.core.queue.pending import Queue, SchedulingClass
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job

LAPSE_AFTER = HOUR
OFFERS_PER_PASS = 8  # for each pool
FEW_POOLS = 8  # when resources are freed, up to this many reservations are chosen again; of more, one a round
STAY = 1e-6  # a reservation prefers the nodes that it has, all else being equal


@dataclass
class Backfill:
    round: Round
    cluster: Cluster
    usage: PoolUsage
    queue: Queue
    fit: Fit
    memory: Memory

    def __post_init__(self) -> None:
        self.this_pass = 0
        self._offers: Counter[int] = Counter()
        self._retry_at: dict[int, int] = {}

    def begin_pass(self, nodes_were_freed: bool) -> None:
        memory, rank = self.memory, self.usage.fair_share().rank
        self.this_pass += 1
        self._offers.clear()
        self._retry_at.clear()
        waiting = rank >= 0
        fair = waiting & (rank < 1) if len(self.queue.of_pool) > 1 else waiting
        memory.queue.review_backfill(waiting & (fair != memory.queue.pools["may_reserve"]))
        if nodes_were_freed:
            hopeful = np.flatnonzero(fair)
            if len(hopeful) > FEW_POOLS:
                memory.backfill_reviews += 1
                hopeful = hopeful.take([memory.backfill_reviews], mode="wrap")
            memory.queue.review_backfill(hopeful)

    def offer(self, pool: int, job_class: SchedulingClass | None) -> None:
        """Make this blocked class's first job the pool's top job, or pass it over. With no class, the pool has none."""
        about = self.memory.queue.pools[pool]
        about["may_reserve"] = len(self.queue.of_pool) <= 1 or self.usage.fair_share().rank[pool] < 1
        self._offers[pool] += 1
        with self.round.batch():
            if job_class is None or not about["may_reserve"] or self._offers[pool] > OFFERS_PER_PASS:
                self._release(pool)
                about["review_at"] = self._retry_at.get(pool, NEVER)
                return
            ask = job_class.first
            review_at = None if ask.restarting or ask.job.nomination else self._reserve(pool, ask)
            if review_at is None:
                self.queue.last_try(job_class)["passed_over"] = self.this_pass
                if self.usage.top_jobs.get(pool) is ask.job:
                    self._release(pool)
            else:
                about["review_at"] = min(review_at, self._retry_at.get(pool, NEVER))

    def may_backfill(self, job_class: SchedulingClass, ask: Ask) -> bool:
        start = self.usage.pools["backfill_start"][job_class.pool]
        return not self.queue.is_ahead(job_class) and bool(ask.ends(self.round.now) <= start)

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
            self._keep(pool, ask, [] if fits_now else self._choose(search, start, KEEP_LEAST), max(start, now))
            return NEVER
        if job.reservation and job.reservation.start is None and now >= job.reserved_since + self._lifetime(job):
            until = now + self._lifetime(job)
            memory.cool_downs |= dict.fromkeys(self.cluster.indexes(job.reservation.nodes).tolist(), until)
            self.round.emit(d.RoomReleased(job=job.id, rest_until=until))
        memory.cool_downs = {node: until for node, until in memory.cool_downs.items() if until > now}
        only[list(memory.cool_downs)] = 0
        if job.no_reservation_until > now or not (fits_now or self._fits(search, SOME_DAY)):
            times = [time for time in (job.no_reservation_until, *memory.cool_downs.values()) if time > now]
            self._retry_at[pool] = min([self._retry_at.get(pool, NEVER), *times])
            return None
        eligible_at = job.waiting_since + self.round.state.cell.settings.hold_after
        if now < eligible_at:
            self._release(pool)
            return eligible_at
        self._keep(pool, ask, [] if fits_now else self._choose(search, SOME_DAY, NEAREST), None)
        return job.reserved_since + self._lifetime(job)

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
        usage, spec = self.usage, ask.job.spec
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

    def _keep(self, pool: int, ask: Ask, placements: list[Placement], start: int | None) -> None:
        job, places = ask.job, sorted(places_of(placements))
        if self.usage.top_jobs.get(pool) is not job:
            self._release(pool)
        groups = [group for group, _ in places] or [ask.parts[0].group]
        nodes = [self.cluster.names[node] for _, node in places]
        if not _unchanged(job, nodes, start, self.round.now):
            self.round.emit(d.RoomKept(job=job.id, kind="hold", nodes=nodes, groups=groups, start=start))

    def _release(self, pool: int) -> None:
        if top_job := self.usage.top_jobs.get(pool):
            release_reservation(self.round, top_job)


def _unchanged(job: Job, nodes: list[str], start: int | None, now: int) -> bool:
    kept = job.reservation
    if kept is None or kept.nodes != nodes:
        return False
    return kept.start == start or (kept.start is not None and start == now and kept.start <= now)
