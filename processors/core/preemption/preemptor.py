"""Lets the jobs that have waited long enough attempt to preempt."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from paceline.events.specs import SECOND
from paceline.processors.core.base.arrays import NEVER, NOBODY
from paceline.processors.core.base.changes import Freed
from paceline.processors.core.cache.memory import Memory
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.cluster.slack import Slack
from paceline.processors.core.fit.search import Fit
from paceline.processors.core.jobs.asks import Ask, Part, waiting_parts
from paceline.processors.core.lifecycle.nominations import nominate
from paceline.processors.core.preemption.attempt import Attempt
from paceline.processors.core.preemption.backoff import eligible_at, note_preemption
from paceline.processors.core.preemption.gain_kernels import (
    EXCLUSIVE,
    SWEEP,
    blank_sweep,
)
from paceline.processors.core.preemption.sweep_kernels import DISPLACING, GROUNDS, MANY_RUNS, next_preemptor
from paceline.processors.core.preemption.victims import evict
from paceline.processors.core.queue.pending import Queue
from paceline.processors.core.quota.usage import PoolUsage

# An attempt that failed is made again after any change. While many classes may preempt, that could be most of every
# round, so they are then taken in sweeps between the rounds, each bounded in work.
BETWEEN_SWEEPS = SECOND // 10
BETWEEN_TRIES = 10 * SECOND
JOBS_PLANNED = 64  # of one class, whose victims are chosen together
COST_OF_AN_ATTEMPT, COST_OF_A_NODE, COST_OF_A_POOL = 100_000, 20_000, 500
# A survey and each attempt visit every run. With many, a sweep is bounded even while it succeeds, and a rest follows.
MOST_RUNS_VISITED = 4_000_000
REST_PER_RUN = 4  # microseconds; several times what a survey takes


@dataclass
class Preemptor:
    round: Round
    cluster: Cluster
    usage: PoolUsage
    queue: Queue
    fit: Fit
    slack: Slack
    memory: Memory
    wake: int = NEVER  # when to run again if nothing else happens
    preempted: bool = False  # whether the last run nominated any job

    def __post_init__(self) -> None:
        self._about = np.zeros(1, SWEEP)
        self._sized_for = -1, -1
        self._runs_visited = 0
        self._sweeps, self._swept_from = 0, 0  # the version at which the sweep began, if it is not over
        self._backoffs, self._backoff_ends = 0, NEVER  # how many pauses of preemptors have ended, and when next

    def run(self) -> None:
        now, settings, memory = self.round.now, self.round.state.cell.settings, self.memory
        ordinary = settings.preemption and self.usage.anything_evictable()
        self.wake, self.preempted = NEVER, False
        if not (self.queue.size and (ordinary or self.slack.runs)):
            return
        if now < memory.next_sweep:
            self.wake = memory.next_sweep
            return
        if now >= self._backoff_ends:
            self._backoffs, self._backoff_ends = self._backoffs + 1, NEVER
        if not self._swept_from:
            self._sweeps, self._swept_from = self._sweeps + 1, self._version()
        self._prepare()
        about, begins, self._runs_visited = self._about[0], True, 0
        while (found := self._next_preemptor(ordinary, begins))[0] != NOBODY:
            about["budget"] -= self._preempt_for(*found)
            begins = False
        self.wake = min(int(about["wake"]), self._backoff_ends)
        if (about["is_surveyed"] or self._runs_visited) and about["runs"] > MANY_RUNS:
            memory.next_sweep = now + REST_PER_RUN * int(about["runs"])
        elif about["crowded"]:
            memory.next_sweep = now + BETWEEN_SWEEPS
        # The pools that were ruled out before something changed need another sweep.
        if about["budget"] <= 0 or self._swept_from != self._version():
            self.wake = min(self.wake, now + BETWEEN_SWEEPS)
        if about["budget"] > 0:
            self._swept_from = 0

    def _version(self) -> int:
        return self.round.changes.version + self._backoffs

    def _prepare(self) -> None:
        usage, nodes = self.usage, len(self.cluster)
        if self._sized_for != (nodes, self.round.changes.pools.count):
            self._sized_for, self._sweep = (
                (nodes, self.round.changes.pools.count),
                blank_sweep(self._about, usage, nodes),
            )
        self._sweep.trains.fill(False)
        for pool in self.round.index.training:
            self._sweep.trains[usage.index[pool]] = True
        self._sweep.resources[EXCLUSIVE] = self.slack.exclusive > 0 if self.slack.runs else 0

    def _next_preemptor(self, ordinary: bool, begins: bool) -> tuple[int, int]:
        cell, nodes, runs = self.round.state.cell, len(self.cluster), len(self.round.state.runs)
        context, is_stale = self.queue.context()
        future_is_stale = self.usage.fair_share_to_measure(future=True)[1]
        after = cell.settings.preempt_after if ordinary else NEVER
        repelled = int(bool(self.slack.runs and self.fit.watchers))
        given = self._sweeps, self._version(), cell.time, nodes, runs, after, BETWEEN_TRIES, repelled
        return next_preemptor(context, self._sweep, given, begins, (is_stale, future_is_stale))

    def _preempt_for(self, entry: int, ground: int) -> int:
        """Preempt for the jobs of this entry's class, from it on, until an attempt fails. Gives the work that took."""
        round_, queue, now = self.round, self.queue, self.round.now
        planned: set[int] = set()
        # Its job goes, unless that has to pause and a like one need not.
        like = [(each, queue.job(each)) for each in queue.like_entries(entry, JOBS_PLANNED)]
        while like:
            times = [max(now, eligible_at(round_, self.memory, job)) for _, job in like]
            entry = like[times.index(soonest := min(times))][0]
            ask, early = queue.ask(entry), ground != DISPLACING and soonest > now
            others = (each for each, time in zip(like, times, strict=True) if time <= now)
            eligible = [each for each, job in others if job is not ask.job]
            attempt = self._attempt(ask, ground != DISPLACING and not early, eligible, planned)
            if not attempt.places:
                job_class = queue.class_of(entry)
                job_class["preempted_in"] = GROUNDS * self._version() + ground
                job_class["preempted_at"] = min(now, soonest - BETWEEN_TRIES) if early else now
                self._backoff_ends = min(self._backoff_ends, soonest if early else NEVER)
                scanned = len(round_.state.runs) + COST_OF_A_POOL * len(self.usage.pools)
                return COST_OF_AN_ATTEMPT + scanned + COST_OF_A_NODE * attempt.nodes_examined
            with round_.batch():
                evict(round_, attempt.evictions)
                nominate(round_, self.cluster, ask.job, attempt.places)
            planned.difference_update(run.id for victim, _ in attempt.evictions for run in victim.runs)
            note_preemption(round_, self.memory, ask.job, len(attempt.places))
            self.memory.queue.review_backfill_on(self.cluster.nodes[[node for _, node in attempt.places]])
            round_.changes.freed.record(Freed(()))  # it may have needed no victim, and can then start at once
            round_.refresh()
            self.preempted = True
            self._runs_visited += (runs := len(round_.state.runs))
            if runs > MANY_RUNS and self._runs_visited >= MOST_RUNS_VISITED:
                return int(self._about["budget"][0])
            like = [(each, job) for each, job in like if queue.holds(each, job)]
        return 0

    def _attempt(self, ask: Ask, eligible: bool, like: list[int], planned: set[int]) -> Attempt:
        """If more attempts will follow, it chooses from the victims `planned` for all, so that none is needless."""
        new = partial(Attempt, self.round.state, self.cluster, self.usage, self.fit, self.slack, ask, eligible)
        if ask.restarting or not (eligible or self.slack.runs):
            return new()
        if not planned and eligible and (more := self._to_follow(ask, like)):
            if not (plan := new(more=more)).run():
                return plan
            planned.update(run.id for victim, _ in plan.evictions for run in victim.runs)
        if not (planned and (attempt := new(among=planned)).run()):
            planned.clear()
            (attempt := new()).run()
        return attempt

    def _to_follow(self, ask: Ask, like: list[int]) -> tuple[Part, ...]:
        """A training job's growth, the job's other groups, and the instances of like jobs that are eligible too."""
        job, part, round_ = ask.job, ask.parts[0], self.round
        if job.training:
            growth = self.memory.training_wishes.get(job.id, 0) - part.size
            return (part._replace(size=growth),) if ask.whole and growth > 0 else ()
        more = sum(self.queue.ask(each).parts[0].size for each in like)
        groups = (
            [] if ask.whole or len(job.template.groups) == 1 else waiting_parts(round_.state, job, self.cluster.columns)
        )
        nominated = job.nomination.groups if job.nomination else []
        groups = [
            each._replace(size=each.size - nominated.count(each.group)) for each in groups if each.group != part.group
        ]
        return tuple(each for each in (*groups, part._replace(size=more)) if each.size > 0)
