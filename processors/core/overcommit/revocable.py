"""Revocable work: it fills what others leave unused, and makes way the moment they want it."""

from collections.abc import Hashable
from dataclasses import dataclass
from heapq import heapify, heappop, heappush

import numpy as np

from paceline.events.decisions import Reason
from paceline.events.specs import lineage
from paceline.events.units import show_amount
from paceline.processors.core.base.arrays import ALL_POOLS, GPU, MANY, NOBODY, SLACK_COLUMNS, TASKS, Ints, NodeView
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.cluster.slack import Slack
from paceline.processors.core.fit.retries import avoiding_failures
from paceline.processors.core.fit.score_kernels import SPREAD, WRONG_KIND
from paceline.processors.core.fit.search import Fit, Search
from paceline.processors.core.jobs.asks import Ask, total, waiting_parts
from paceline.processors.core.lifecycle.jobs import stop_runs
from paceline.processors.core.lifecycle.nodes import runs_on
from paceline.processors.core.lifecycle.start import start_runs
from paceline.processors.core.quota.headroom import times_within
from paceline.processors.core.quota.share_kernels import UNLIMITED
from paceline.projections.state import Job


@dataclass
class Overcommit:
    round: Round
    cluster: Cluster
    fit: Fit
    slack: Slack

    def __post_init__(self) -> None:
        changes = self.round.changes
        self._jobs, self._freed, self._measured = (
            changes.jobs.follow(),
            changes.freed.follow(),
            changes.measured.follow(),
        )

    def run(self) -> None:
        if self.slack.runs:
            spare = self.slack.spare()
            with self.round.batch():
                for node in np.flatnonzero((spare < 0).any(axis=1)).tolist():
                    self._make_way(self.cluster.names[node], spare[node])
        freed, measured = self._freed.read(), self._measured.read()
        if self.round.index.revocable and (
            freed or measured or any(job.template.revocable for job in self._jobs.peek())
        ):
            self._fill()
        self._jobs.read()

    def _make_way(self, node: str, spare: Ints) -> None:
        """Evict the lowest priorities, and of those the youngest, until the rest fit."""
        jobs, vector = self.round.state.jobs, self.cluster.columns.vector
        revocable = [run for run in runs_on(self.round, node) if jobs[run.job].spec.revocable]
        amounts = {run.id: vector(jobs[run.job].resources_of(run))[SLACK_COLUMNS] for run in revocable}
        spare = spare + sum(amounts[run.id] for run in revocable if run.stop)
        short, chosen = {self.cluster.columns.names[c]: -int(spare[c]) for c in np.flatnonzero(spare < 0)}, []
        for run in sorted(revocable, key=lambda run: (jobs[run.job].spec.priority, jobs[run.job].spec.gang, -run.id)):
            if not run.stop and amounts[run.id][spare < 0].any():
                chosen.append(run)
                spare = spare + amounts[run.id]
        for run in reversed(chosen[:-1]):
            if (spare >= amounts[run.id]).all():
                chosen.remove(run)
                spare = spare - amounts[run.id]
        lacks = ", ".join(f"{show_amount(resource, amount)} {resource}" for resource, amount in short.items())
        numbers = {f"short.{resource}": amount for resource, amount in short.items()}
        reason = Reason("revocable", f"evicted because other work on {node} needed {lacks}", numbers)
        for job in (jobs[number] for number in dict.fromkeys(run.job for run in chosen)):
            own = job.runs.values() if job.template.gang else [run for run in chosen if run.job == job.id]
            stop_runs(self.round, job, own, "preempted", reason)

    def _fill(self) -> None:
        """The pool with the least revocable cpu goes next; within it, by priority and then submission."""
        lines, keys = self.round.index.revocable, list(self.round.index.revocable)

        def turn(index: int) -> tuple[float, tuple[int, int], int]:
            first = lines[keys[index]][0]
            return self.slack.by_pool[self.round.state.jobs[first[1]].spec.pool][0], first, index

        def pool_of(key: Hashable) -> str:
            return self.round.state.jobs[lines[key][0][1]].spec.pool

        share = 2 * len({pool_of(key) for key in keys}) - 1
        heap = [turn(index) for index in range(len(keys))]
        heapify(heap)
        while heap:
            index = (waited := heappop(heap))[2]
            if keys[index] not in lines:
                continue
            if turn(index) == waited and not self._start(self.round.state.jobs[waited[1][1]], share):
                continue
            if keys[index] in lines:
                heappush(heap, turn(index))

    def _start(self, job: Job, share: int) -> bool:
        parts, gang = waiting_parts(self.round.state, job, self.cluster.columns), job.template.gang
        if not parts or (gang and job.runs):
            return False
        for ask in [Ask(job, tuple(parts), True)] if gang else [Ask(job, (part,), False) for part in parts]:
            most = self._within_slack_limits(ask)
            sized = ask.parts if gang else (ask.parts[0]._replace(size=min(most, ask.parts[0].size)),)
            # Its cpu and memory are given back at once, so only a reservation of anything else is in its way.
            amounts = total(sized)
            ignored = NOBODY if amounts[GPU] or amounts[TASKS + 1 :].any() else ALL_POOLS
            keeps_off_gpus = self.round.state.cell.settings.placement == "tight" and not amounts[GPU]
            bias = np.where(self.cluster.nodes["gpus"] > 0, WRONG_KIND, 0.0) if keeps_off_gpus else None
            with Trial() as trial:
                self.slack.suppose_free(trial)
                search = Search(job, sized, gang, NodeView(ignored=ignored), SPREAD, 1 if gang else share, bias=bias)
                placements = self.fit.find(avoiding_failures(self.round.state, self.cluster, search)) if most else []
            if placements:
                start_runs(self.round, self.cluster, job, placements, "slack")
                return True
        return False

    def _within_slack_limits(self, ask: Ask) -> int:
        most, names = MANY, self.cluster.columns.names
        for pool in lineage(ask.job.template.pool):
            if limit := self.round.state.pools[pool].spec.slack_limit:
                allowed = np.array([limit.get(resource, UNLIMITED) for resource in names], float)
                most = min(most, times_within(total(ask.least), allowed - self.slack.by_pool[pool]))
        return most
