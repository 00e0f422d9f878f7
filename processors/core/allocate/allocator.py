"""Serves the queue: the pool furthest below its entitlement starts its next job, until nothing more can start."""

from collections.abc import Collection
from dataclasses import dataclass

from paceline.processors.core.allocate.backfill import Backfill
from paceline.processors.core.base.arrays import (
    ALL_POOLS,
    BEHIND_TOP_JOB,
    MANY,
    NEVER,
    NO_RESOURCES,
    NOBODY,
    NOW,
    ROUNDING,
    STOPPING,
    NodeView,
)
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.cluster.slack import Slack
from paceline.processors.core.fit.retries import avoiding_failures
from paceline.processors.core.fit.search import Fit, Placement, usual_search
from paceline.processors.core.jobs.asks import Ask, total
from paceline.processors.core.lifecycle.jobs import release_reservation
from paceline.processors.core.lifecycle.nominations import Nominations, nominate, places_of
from paceline.processors.core.lifecycle.start import start_runs
from paceline.processors.core.queue.kernels import next_class
from paceline.processors.core.queue.order import recent_share
from paceline.processors.core.queue.pending import Queue, SchedulingClass
from paceline.processors.core.queue.top_job import left_by_top_job, training_view
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.usage import PoolUsage


@dataclass
class Allocator:
    round: Round
    cluster: Cluster
    usage: PoolUsage
    queue: Queue
    fit: Fit
    slack: Slack
    backfill: Backfill
    nominations: Nominations

    def __post_init__(self) -> None:
        self._freed, self._displaced = self.round.changes.freed.follow(), self.round.changes.displaced.follow()
        self._let_past: set[int] = set()  # training jobs that were let past a backfill reservation in this pass

    def run(self) -> None:
        queue, usage, backfill, memory = self.queue, self.usage, self.backfill, self.queue.memory
        for job in self._displaced.read():
            memory.review_backfill(usage.index[job.spec.pool])
        news, freed_nodes = self._freed.read(), set[int]()
        if queue.classes:
            backfill.begin_pass(any(each.nodes for each in news))
            self._let_past.clear()
        if news and queue.owners:
            self._weigh_owners(set(queue.table.classes["owner"][list(queue.classes)].tolist()))
        while queue.classes or usage.top_jobs:
            if news:
                queue.wake()
                freed_nodes.update(*(each.nodes for each in news))
            self.fit.selectors.mark_nodes()
            freed, shares = self.cluster.measure_freed(freed_nodes), usage.fair_share()
            pool, chosen, blocked, rivals = next_class(
                queue.table, usage.pools, memory.pools, shares, freed, self.round.now, backfill.this_pass
            )
            if pool == NOBODY:
                return
            if blocked != NOBODY or chosen == NOBODY:
                backfill.offer(pool, queue.classes.get(blocked))
            else:
                self._serve(queue.classes[chosen], rivals)
            news = self._freed.read()
        memory.pools["review_at"] = NEVER

    def _weigh_owners(self, rows: Collection[int]) -> None:
        for (pool, owner), row in self.queue.owners.items():
            if row in rows:
                self._weigh_owner(pool, owner)

    def _weigh_owner(self, pool: str, owner: str) -> None:
        self.queue.weigh_owner(pool, owner, recent_share(self.round.state, self.cluster, pool, owner))

    def _serve(self, job_class: SchedulingClass, rivals: bool) -> None:
        last, now = self.queue.last_try(job_class), self.round.now
        first, shortest = job_class.first, job_class.shortest
        if first.job.training:  # only its pool's policy starts it; it is queued for backfill and preemption
            most, why_not = headroom.startable(self.usage, first)
            if not (most and self.usage.top_jobs and self._let_training_past(job_class, first, most)):
                last["status"], last["fitting"] = NO_RESOURCES if most else why_not, MANY
            return
        candidates = [first]
        if self.usage.top_jobs and shortest.ends(now) < first.ends(now):
            candidates = [shortest] if self.backfill.may_backfill(job_class, shortest) else [first, shortest]
        status: int | None = NO_RESOURCES
        fitting = 0
        for ask in candidates:
            status = self._try(job_class, ask, rivals)
            if status is None:
                self.queue.memory.take_turn(job_class.pool)
                return
            fitting = max(fitting, self.fit.fitting)
        if status != NO_RESOURCES or first.restarting:
            fitting = MANY
        elif len(first.parts) > 1 or not self.fit.is_plain(first.job):
            fitting = sum(part.size for part in first.least) - 1
        last["status"], last["fitting"] = status, fitting

    def _try(self, job_class: SchedulingClass, ask: Ask, rivals: bool) -> int | None:
        """Start what can start of an ask, or give the class status that says why nothing can."""
        round_, job, pool = self.round, ask.job, job_class.pool
        most, status = headroom.startable(self.usage, ask, future=ask.restarting)
        if not most:
            return status
        ahead = self.queue.is_ahead(job_class)
        most = most if ahead else min(most, left_by_top_job(round_.state, self.cluster, self.queue, pool, ask))
        if not most:
            return BEHIND_TOP_JOB
        view = NodeView(STOPPING if ask.restarting else NOW, ask.ends(round_.now), pool if ahead else NOBODY)
        placements = self._find(ask, most, view, rivals) or self._find_owed(job_class, ask, most, view, rivals)
        if not placements:
            return NO_RESOURCES
        if ask.restarting:
            nominate(round_, self.cluster, job, places_of(placements))
            return None
        rule = "backfill" if self.backfill.is_backfill(placements, view) else round_.state.cell.settings.placement
        with round_.batch():
            if not job.nomination:
                release_reservation(round_, job)
            if ahead:
                self.queue.memory.review_backfill(pool)
            start_runs(round_, self.cluster, job, placements, rule)
        if round_.state.pools[job.spec.pool].spec.order == "fair":
            self._weigh_owner(job.spec.pool, job.owner)
        return None

    def _let_training_past(self, job_class: SchedulingClass, ask: Ask, most: int) -> bool:
        """A policy does not see reserved resources, so a training job that may take them is started here."""
        round_, job, pool = self.round, ask.job, job_class.pool
        top_job, view = self.usage.top_jobs.get(pool), NodeView(NOW, ask.ends(round_.now))
        as_policy_sees = training_view(self.queue, job, round_.now)._replace(as_of=NOW)
        if job.id in self._let_past or self._find(ask, most, as_policy_sees, False):
            return False
        outranks = top_job is not None and self.queue.is_ahead(job_class)
        placements = self._find(ask, most, view._replace(ignored=pool), False) if outranks else []
        if not (placements := placements or self._find_owed(job_class, ask, most, view, False)):
            return False
        self.backfill.review_on(placements)
        nominate(round_, self.cluster, job, places_of(placements))
        self.nominations.start(job, round_.state.pools[job.spec.pool].spec.policy)
        self._let_past.add(job.id)
        return True

    def _find_owed(
        self, job_class: SchedulingClass, ask: Ask, most: int, view: NodeView, rivals: bool
    ) -> list[Placement]:
        """No backfill reservation keeps another pool from what that pool has reserved."""
        own = job_class.pool in self.usage.top_jobs
        if len(self.usage.top_jobs) == own or (own and not self.queue.is_ahead(job_class)):
            return []
        owed = headroom.times_owed(self.usage, ask)
        placements = self._find(ask, min(most, owed), view._replace(ignored=ALL_POOLS), rivals) if owed else []
        self.backfill.review_on(placements)
        return placements

    def _find(self, ask: Ask, most: int, view: NodeView, rivals: bool) -> list[Placement]:
        parts, share = ask.parts, 1
        if not ask.whole:
            if rivals:
                # While other pools wait, a pool places only a fraction of what fits before the next pool has its turn.
                # That divides the cluster as placing one instance at a time would, in far fewer steps.
                most, share = min(most, self._entitled_to(ask)), 2 * len(self.queue.of_pool)
            parts = (parts[0]._replace(size=min(most, parts[0].size)),)
        search = usual_search(self.round.state, ask.job, parts, ask.whole, view)
        search = search._replace(share=share, bias=self.slack.bias(parts[0].need))
        return self.fit.find(avoiding_failures(self.round.state, self.cluster, search))

    def _entitled_to(self, ask: Ask) -> int:
        """Instances up to the pool's entitlement. A pool that is past it is bound only by its fraction of a turn."""
        usage, pool = self.usage, self.usage.index[ask.job.spec.pool]
        shares = usage.fair_share()
        if shares.rank[pool] >= 1:
            return MANY
        return max(
            1, headroom.times_within(total(ask.least), usage.shares.entitled[pool] - shares.use[pool] + ROUNDING)
        )
