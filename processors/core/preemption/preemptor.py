"""Lets the jobs that have waited long enough attempt to preempt."""

from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from paceline.events.specs import SECOND
from paceline.processors.core.base.arrays import NEVER, NO_RESOURCES, OWNER_AT_LIMIT, Flags, Ints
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
from paceline.processors.core.preemption.kernels import find_preemptors
from paceline.processors.core.preemption.rules import STARVED_AFTER, measure_gaps
from paceline.processors.core.preemption.victims import evict
from paceline.processors.core.queue.pending import Queue, SchedulingClass
from paceline.processors.core.quota.usage import PoolUsage

# An attempt that failed is made again after any change. While many classes may preempt, that would be most of every
# round, so they are then taken in sweeps between the rounds, each bounded in work.
FEW_PREEMPTORS = 32
BETWEEN_SWEEPS = SECOND // 10
BETWEEN_TRIES = 10 * SECOND
JOBS_PLANNED = 64  # of one class, whose victims are chosen together
# Work is counted in runs scanned, which take a few nanoseconds each.
BUDGET_FOR_FEW, BUDGET_FOR_A_SWEEP = 8_000_000, 2_000_000
COST_OF_AN_ATTEMPT, COST_OF_A_NODE, COST_OF_A_POOL = 100_000, 20_000, 500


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

    def run(self) -> None:
        now, settings, memory = self.round.now, self.round.state.cell.settings, self.memory
        ordinary = settings.preemption and self.usage.anything_evictable()
        self.wake, self.preempted = NEVER, False
        if not (self.queue.classes and (ordinary or self.slack.runs)):
            return
        if now < memory.next_sweep:
            self.wake = memory.next_sweep
            return
        since, tries = self.queue.table.classes["since"], self.queue.table.tries
        hopeful = self._may_preempt() if ordinary else np.zeros(len(since), bool)
        behind_training = self._may_be_starved() & ordinary
        starved = behind_training & (since <= now - STARVED_AFTER)
        self._wake_by(since[behind_training & ~starved] + STARVED_AFTER)
        hopeful |= starved
        eligible = hopeful & (since <= now - settings.preempt_after)
        self._wake_by(since[hopeful & ~eligible] + settings.preempt_after)
        # Retry a job that has just waited long enough, even if the cluster has not changed.
        versions = 4 * self.round.changes.version + 2 * starved + eligible
        preempting = eligible | self._may_displace_revocable()
        due, crowded = preempting & (tries["preempted_in"] != versions), preempting.sum() > FEW_PREEMPTORS
        if crowded:
            recent = due & (tries["preempted_in"] != 0) & (tries["preempted_at"] > now - BETWEEN_TRIES)
            self._wake_by(tries["preempted_at"][recent] + BETWEEN_TRIES)
            due, memory.next_sweep = due & ~recent, now + BETWEEN_SWEEPS
        budget = BUDGET_FOR_A_SWEEP if crowded else BUDGET_FOR_FEW
        for job_class in self._in_order(np.flatnonzero(due)):
            if budget <= 0:
                self.wake = min(self.wake, now + BETWEEN_SWEEPS)
                break
            budget -= self._preempt_for(job_class, bool(hopeful[job_class.index]), int(versions[job_class.index]))

    def _wake_by(self, times: Ints) -> None:
        self.wake = int(times.min(initial=self.wake))

    def _may_preempt(self) -> Flags:
        usage, table = self.usage, self.queue.table
        gaps, lenders = measure_gaps(usage), usage.pools["lowest_priority"] != NEVER
        lent = np.array([gaps.over_reserved[lenders].max(axis=0), gaps.over_entitled[lenders].max(axis=0)])
        lent[0, usage.devices] = 1  # reserved GPUs may be free, while borrowers have the cpu that goes with them
        hopeful = np.empty(len(table.classes), bool)
        find_preemptors(table, usage.pools, gaps, lent, hopeful)
        return hopeful

    def _may_be_starved(self) -> Flags:
        """Blocked classes in a pool whose training jobs may have gone ahead of them."""
        table, usage = self.queue.table, self.usage
        if not self.round.index.training:
            return np.zeros(len(table.classes), bool)
        trains, pools = np.zeros(len(usage.pools), bool), table.classes["pool"]
        trains[[usage.index[pool] for pool in self.round.index.training]] = True
        blocked = (table.tries["status"] >= NO_RESOURCES) & (table.tries["status"] <= OWNER_AT_LIMIT)
        equals = table.classes["priority"] >= usage.pools["lowest_priority"][pools]
        behind: Flags = blocked & equals & trains[pools] & (table.classes["training"] == 0)
        return behind

    def _may_displace_revocable(self) -> Flags:
        """Classes that revocable runs can really block: by anti-affinity, or by GPUs and named resources."""
        table, taken = self.queue.table, self.slack.exclusive > 0
        wanting = np.asarray(table.amounts[: len(table.tries), taken].any(axis=1))
        for index, job_class in self.queue.classes.items() if self.slack.runs and self.fit.watchers else ():
            job = job_class.first.job
            wanting[index] |= bool(job.spec.anti_affinity) or job.name in self.fit.watchers
        wanting &= table.tries["status"] == NO_RESOURCES
        return wanting

    def _in_order(self, due: Ints) -> list[SchedulingClass]:
        """Those tried longest ago first; then as in placement."""
        rows, tries = self.queue.table.classes.take(due), self.queue.table.tries.take(due)
        rank, turn = self.usage.fair_share().rank[rows["pool"]], self.memory.queue.pools["turn"][rows["pool"]]
        last_try = tries["preempted_at"] * (tries["preempted_in"] != 0)
        order = np.lexsort((rows["job"], rows["key"], -rows["priority"], turn, rank, last_try))
        return [self.queue.classes[index] for index in due[order].tolist()]

    def _preempt_for(self, job_class: SchedulingClass, has_a_rule: bool, version: int) -> int:
        """Preempt for a class's jobs until an attempt fails. Gives the work that the failure took."""
        round_, now = self.round, self.round.now
        planned: set[int] = set()
        while job_class.entries:
            # The class's first job goes, unless its oldest is eligible sooner.
            times = {
                ask: max(now, eligible_at(round_, self.memory, ask.job)) for ask in (job_class.first, job_class.oldest)
            }
            ask = min(times, key=times.__getitem__)
            early = has_a_rule and times[ask] > now
            attempt = self._attempt(job_class, ask, has_a_rule and not early, planned)
            if not attempt.places:
                last = self.queue.last_try(job_class)
                last["preempted_in"], last["preempted_at"] = 0 if early else version, now
                self.wake = min(self.wake, times[ask] if early else NEVER)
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
        return 0

    def _attempt(self, job_class: SchedulingClass, ask: Ask, eligible: bool, planned: set[int]) -> Attempt:
        """If more attempts will follow, it chooses from the victims `planned` for all, so that none is needless."""
        new = partial(Attempt, self.round.state, self.cluster, self.usage, self.fit, self.slack, ask, eligible)
        if ask.restarting:
            return new()
        if not planned and eligible and (more := self._to_follow(job_class, ask)):
            if not (plan := new(more=more)).run():
                return plan
            planned.update(run.id for victim, _ in plan.evictions for run in victim.runs)
        if not (planned and (attempt := new(among=planned)).run()):
            planned.clear()
            (attempt := new()).run()
        return attempt

    def _to_follow(self, job_class: SchedulingClass, ask: Ask) -> tuple[Part, ...]:
        """A training job's growth, the job's other groups, and the instances of like jobs that are eligible too."""
        job, part, round_ = ask.job, ask.parts[0], self.round
        if job.training:
            growth = self.memory.training_wishes.get(job.id, 0) - part.size
            return (part._replace(size=growth),) if ask.whole and growth > 0 else ()
        others = (each.ask for each in islice(job_class, JOBS_PLANNED) if each.ask.job is not job)
        like = sum(each.parts[0].size for each in others if eligible_at(round_, self.memory, each.job) <= round_.now)
        groups = (
            [] if ask.whole or len(job.spec.groups) == 1 else waiting_parts(round_.state, job, self.cluster.columns)
        )
        nominated = job.nomination.groups if job.nomination else []
        groups = [
            each._replace(size=each.size - nominated.count(each.group)) for each in groups if each.group != part.group
        ]
        return tuple(each for each in (*groups, part._replace(size=like)) if each.size > 0)
