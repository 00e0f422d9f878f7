"""Serves the queue: the pool furthest below its entitlement starts its next job, until nothing more can start."""

from dataclasses import dataclass

import numpy as np

from paceline.processors.core.allocate import passes
from paceline.processors.core.allocate.backfill import Backfill
from paceline.processors.core.allocate.kernels import Choice, allocate_many
from paceline.processors.core.allocate.passes import PASS, PLACED_COLUMNS, Pass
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
    grown,
)
from paceline.processors.core.cache.memory import Memory
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.cluster.slack import Slack
from paceline.processors.core.fit.retries import avoiding_failures
from paceline.processors.core.fit.score_kernels import TIGHT, Rule
from paceline.processors.core.fit.search import NO_DOMAINS, SCORES, Fit, Placement, usual_search
from paceline.processors.core.fit.select_kernels import Bounds
from paceline.processors.core.jobs.asks import Ask, first_waiting, total
from paceline.processors.core.lifecycle.jobs import release_reservation
from paceline.processors.core.lifecycle.nominations import Nominations, nominate, places_of
from paceline.processors.core.lifecycle.start import record_runs, start_runs
from paceline.processors.core.queue.pending import Queue
from paceline.processors.core.queue.top_job import left_by_top_job, training_view
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.usage import PoolUsage

JOBS_PER_BATCH = 1024


@dataclass
class Allocator:
    """A kernel runs the loop, and places the simple entries. It hands the others back, to be tried in Python."""

    round: Round
    cluster: Cluster
    usage: PoolUsage
    queue: Queue
    fit: Fit
    slack: Slack
    memory: Memory
    backfill: Backfill
    nominations: Nominations

    def __post_init__(self) -> None:
        self._freed, self._displaced = self.round.changes.freed.follow(), self.round.changes.displaced.follow()
        self._let_past: set[int] = set()  # training jobs that were let past a backfill reservation in this pass
        self._about = np.zeros(1, PASS)
        self._passes, self._frees, self._sized_for = 0, 1, (-1, 0, 0, 0, 0)
        self._freed_in, self._marked = np.zeros(0, np.int64), self.fit.selectors.marked

    def run(self) -> None:
        queue, usage, backfill = self.queue, self.usage, self.backfill
        for job in self._displaced.read():
            queue.memory.review_backfill(usage.index[job.template.pool])
        self._passes += 1
        self._let_past.clear()
        begins = True
        while queue.size or usage.top_jobs:
            action, pool, entry = self._allocate_many(begins)
            begins = False
            if action == passes.DONE and not self._freed.peek():
                return
            if action == passes.TRY:
                self._serve(entry, bool(self._about["rivals"].item()))
            elif action == passes.OFFER:
                backfill.offer(pool, entry, self._passes)
            elif action == passes.KEEP:
                backfill.keep(pool, entry, self._about["node"].item(), self._about["start"].item())
            elif action == passes.RELEASE:
                backfill.release(pool)
            elif action == passes.REVISE_PRICES:
                self.memory.shapes.revise_for_next_search(self.cluster)
        self._note_frees()
        queue.memory.pools["review_at"] = NEVER

    def _note_frees(self) -> list[int]:
        news = self._freed.read()
        self._frees += bool(news)
        return [node for each in news for node in each.nodes]

    def _allocate_many(self, begins: bool) -> tuple[int, int, int]:
        cluster, usage, shapes, settings = self.cluster, self.usage, self.memory.shapes, self.round.state.cell.settings
        if begins and self.queue.lines.of_owner and self._freed.peek():
            self.queue.weigh_owners()
        freed, score = np.array(self._note_frees(), np.int64), SCORES[settings.placement]
        self._size_up(score)
        context, is_stale = self.queue.context()
        afresh, self._marked = begins or self._marked != self.fit.selectors.marked, self.fit.selectors.marked
        mix, work = shapes.current(cluster, 0), self.fit.work(self.queue.largest)
        choice, now = Choice(self._bounds, self._rule, self._gang_rule, mix, work), self.round.now
        tops, may_place, searches = len(usage.top_jobs), int(not self.slack.runs), shapes.searches_left()
        given = self._passes, self._frees, now, settings.hold_after, len(cluster), tops, may_place, searches
        action, pool, entry, jobs = allocate_many(context, self._pass, choice, freed, given, (begins, afresh, is_stale))
        if jobs:
            shapes.count_searches(jobs * (score == TIGHT))
            self._emit(jobs)
        return action, pool, entry

    def _size_up(self, score: int) -> None:
        """Make the kernel's scratch afresh if it no longer suits."""
        cluster, nodes, width = self.cluster, len(self.cluster), len(self.cluster.columns)
        if self._sized_for == (sizes := (nodes, width, self.queue.largest, score, id(cluster.scale))):
            return
        self._sized_for, bias = sizes, np.zeros(nodes)
        self._freed_in, self.memory.cool_downs = grown(self._freed_in, nodes), grown(self.memory.cool_downs, nodes)
        placed = np.empty((JOBS_PER_BATCH, PLACED_COLUMNS), np.int64)
        places = np.empty((2, self.queue.largest + JOBS_PER_BATCH), np.int64)
        least, total_free = np.zeros(width, np.int64), np.full(width, np.inf)
        self._pass = Pass(self._about, placed, places, self._freed_in, self.memory.cool_downs, least, total_free)
        self._bounds = Bounds(np.zeros(nodes, np.int64), NO_DOMAINS, NO_DOMAINS)
        self._rule, self._gang_rule = (Rule(score, each, 0.0, bias, cluster.scale) for each in (False, score == TIGHT))

    def _emit(self, jobs: int) -> None:
        round_, state, names = self.round, self.round.state, self.cluster.names
        placed, first = self._pass.placed[:jobs].tolist(), 0
        rows, gpus = self._pass.places[:, : sum(each[passes.COUNT] for each in placed)].tolist()
        nodes = [names[row] for row in rows]
        with round_.batch():
            for _, number, group, count, is_backfill in placed:
                job, rule = state.jobs[number], "backfill" if is_backfill else state.cell.settings.placement
                release_reservation(round_, job)
                own = slice(first, first := first + count)
                instances = [0] if job.slots.ends == [1] else first_waiting(state, job, group, count)
                record_runs(round_, job, instances, nodes[own], gpus[own], rule)
        self.queue.weigh_owner(
            job.template.pool, job.owner
        )  # in a pool of the order `fair`, each placement ends its batch

    def _serve(self, entry: int, rivals: bool) -> None:
        ask, status = self.queue.ask(entry), None
        job = ask.job
        if not job.training:
            status = self._try(entry, ask, rivals)
        else:  # only its pool's policy starts it; it is queued for backfill and preemption
            most, why_not = headroom.startable(self.usage, ask)
            if most and self._let_training_past(entry, ask, most):
                return
            status = why_not
        if status is None:
            self.queue.take_turn(self.usage.index[job.template.pool])
            return
        job_class, limit = self.queue.class_of(entry), job.template.time_limit
        job_class["failed_in"] = self._frees
        job_class["failed_limit"] = 0 if not self.usage.top_jobs else NEVER if limit is None else limit
        job_class["lacked_nodes"] = status == NO_RESOURCES and (len(ask.parts) > 1 or not self.fit.is_plain(job))

    def _try(self, entry: int, ask: Ask, rivals: bool) -> int | None:
        """Start what can start of an ask, or give the class status that says why nothing can."""
        round_, job, pool = self.round, ask.job, self.usage.index[ask.job.template.pool]
        most, status = headroom.startable(self.usage, ask, future=ask.restarting)
        if not most:
            return status
        ahead = self.queue.is_ahead(entry, ask.job.template.pool)
        most = most if ahead else min(most, left_by_top_job(round_.state, self.cluster, self.queue, pool, ask))
        if not most:
            return BEHIND_TOP_JOB
        view = NodeView(STOPPING if ask.restarting else NOW, ask.ends(round_.now), pool if ahead else NOBODY)
        placements = self._find(ask, most, view, rivals) or self._find_owed(entry, ask, most, view, rivals)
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
        self.queue.weigh_owner(job.template.pool, job.owner)
        return None

    def _let_training_past(self, entry: int, ask: Ask, most: int) -> bool:
        """A policy does not see reserved resources, so a training job that may take them is started here."""
        round_, job, pool = self.round, ask.job, self.usage.index[ask.job.template.pool]
        top_job, view = self.usage.top_jobs.get(pool), NodeView(NOW, ask.ends(round_.now))
        as_policy_sees = training_view(self.queue, job, round_.now)._replace(as_of=NOW)
        if job.id in self._let_past or self._find(ask, most, as_policy_sees, False):
            return False
        outranks = top_job is not None and self.queue.is_ahead(entry, ask.job.template.pool)
        placements = self._find(ask, most, view._replace(ignored=pool), False) if outranks else []
        if not (placements := placements or self._find_owed(entry, ask, most, view, False)):
            return False
        self.backfill.review_on(placements)
        nominate(round_, self.cluster, job, places_of(placements))
        self.nominations.start(job, round_.state.pools[job.template.pool].spec.policy)
        self._let_past.add(job.id)
        return True

    def _find_owed(self, entry: int, ask: Ask, most: int, view: NodeView, rivals: bool) -> list[Placement]:
        """No backfill reservation keeps another pool from what that pool has reserved."""
        own = self.usage.index[ask.job.template.pool] in self.usage.top_jobs
        if len(self.usage.top_jobs) == own or (own and not self.queue.is_ahead(entry, ask.job.template.pool)):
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
                most, share = min(most, self._entitled_to(ask)), 2 * self.queue.waiting_pools
            parts = (parts[0]._replace(size=min(most, parts[0].size)),)
        search = usual_search(self.round.state, ask.job, parts, ask.whole, view)
        search = search._replace(share=share, bias=self.slack.bias(parts[0].need))
        return self.fit.find(avoiding_failures(self.round.state, self.cluster, search))

    def _entitled_to(self, ask: Ask) -> int:
        """Instances up to the pool's entitlement. A pool that is past it is bound only by its fraction of a turn."""
        usage, pool = self.usage, self.usage.index[ask.job.template.pool]
        shares = usage.fair_share()
        if shares.rank[pool] >= 1:
            return MANY
        return max(
            1, headroom.times_within(total(ask.least), usage.shares.entitled[pool] - shares.use[pool] + ROUNDING)
        )
