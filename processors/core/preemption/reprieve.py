"""Spares the victims that a preemptor does not need after all.

Victims are chosen for one instance at a time, so one that goes for a later instance can make an earlier one needless.
As in Kubernetes, each is given a reprieve in turn, the costliest first.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paceline.events.decisions import Reason
from paceline.events.specs import NODE_LABEL
from paceline.processors.core.base.arrays import ALL_POOLS, GPU, MANY, NOBODY, STOPPING, NodeView
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.search import Fit, Search
from paceline.processors.core.jobs.asks import Ask, is_constrained, total
from paceline.processors.core.lifecycle.nominations import Places, places_of
from paceline.processors.core.preemption.rules import ShareBound, Victim
from paceline.processors.core.preemption.victims import Free, suppose_evicted
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.usage import PoolUsage

VIEW = NodeView(STOPPING, ignored=ALL_POOLS)
SEARCHES_IN_VAIN = 64  # after this many, a victim is spared only if no instance need move for it


class Chosen(NamedTuple):
    victim: Victim
    reason: Reason
    bounds: list[ShareBound]


@dataclass
class Reprieve:
    """After `run`, `chosen` has the victims that must go, and `places` where the instances fit without them."""

    cluster: Cluster
    usage: PoolUsage
    fit: Fit
    ask: Ask
    places: Places
    chosen: list[Chosen]
    repelling: set[int]  # runs

    def run(self) -> None:
        sizes = np.bincount([group for group, _ in self.places], minlength=len(self.ask.job.spec.groups))
        self._parts = tuple(part._replace(size=int(sizes[part.group])) for part in self.ask.parts)
        self._searches_left = SEARCHES_IN_VAIN
        with Trial() as trial:
            for each in self.chosen:
                suppose_evicted(trial, self.cluster, self.usage, each.victim)
            self._survey()
            # With a borrower spared, the preemptor's pool may need to give up less to stay within its share.
            while self._spare_in_turn(trial):
                pass

    def _survey(self) -> None:
        cluster, job = self.cluster, self.ask.job
        self._usable = cluster.nodes["backfill_pool"] == NOBODY
        self._usable[[node for _, node in self.places]] = True
        self._node_max = (
            np.minimum(self.fit.node_max(job), job.spec.max_per.get(NODE_LABEL, len(self.places))) * self._usable
        )
        self._fitting = np.stack([cluster.count_by_node(part.need, self._node_max, VIEW) for part in self._parts])
        self._in_all = self._fitting.sum(axis=1)
        self._move_to(self.places)

    def _move_to(self, places: Places) -> None:
        needs = {part.group: part.need.tolist() for part in self._parts}
        self.places, self._needs_on = places, defaultdict(list)
        for group, node in places:
            self._needs_on[node].append(needs[group])

    def _spare_in_turn(self, trial: Trial) -> bool:
        """Says whether it spared a borrower."""
        bounds = {bound for each in self.chosen for bound in each.bounds}
        whole, spared = set[int](), set[int]()
        for index, (victim, _, _) in sorted(enumerate(self.chosen), key=lambda pair: pair[1].victim.cost, reverse=True):
            with Trial() as reprieve:
                suppose_evicted(reprieve, self.cluster, self.usage, victim, False)
                if victim.job.id not in whole and self._is_within_quota(victim, bounds) and self._fits_beside(victim):
                    trial.push(reprieve.pop_all())
                    spared.add(index)
                elif victim.is_whole_training_job:
                    whole.add(victim.job.id)
        again = any(self.chosen[index].bounds for index in spared)
        self.chosen = [each for index, each in enumerate(self.chosen) if index not in spared]
        return again

    def _is_within_quota(self, victim: Victim, bounds: set[ShareBound]) -> bool:
        job, amounts = self.ask.job, total(self._parts)
        for bound in bounds if victim.job.spec.pool == job.spec.pool else ():
            if victim.amounts[bound.column] and amounts[bound.column] > bound.room(self.usage):
                return False
        return headroom.startable(self.usage, Ask(job, self._parts, True), future=True)[0] > 0

    def _fits_beside(self, victim: Victim) -> bool:
        cluster = self.cluster
        nodes = list({cluster.index[run.node] for run in victim.runs})
        free = [Free(*cluster.free_on(node, VIEW)) for node in nodes]
        copies = [[each.copies(part.need.tolist()) for each in free] for part in self._parts]
        fitting = np.minimum(copies, self._node_max[nodes])
        in_all = self._in_all + (fitting - self._fitting[:, nodes]).sum(axis=1)
        if (in_all < [part.size for part in self._parts]).any():
            return False
        repels = any(run.id in self.repelling for run in victim.runs)
        if (repels or not all(map(self._takes_its_instances, nodes, free))) and not self._move():
            return False
        self._fitting[:, nodes], self._in_all = fitting, in_all
        return True

    def _takes_its_instances(self, node: int, free: Free) -> bool:
        for need in self._needs_on.get(node, ()):
            if free.lacks(need):
                return False
            free.give(need, free.snuggest(need[GPU]), -1)
        return True

    def _move(self) -> bool:
        """Look for other places."""
        job, only = self.ask.job, self._usable * MANY
        if job.nomination and is_constrained(job.spec):  # a search with `only` would overlook that nomination
            only = np.bincount([node for _, node in self.places], minlength=len(self.cluster))
        search = Search(job, self._parts, self.ask.whole, VIEW, only={-1: only})
        places = places_of(self.fit.find(search)) if self._searches_left else []
        if len(places) < len(self.places):
            self._searches_left = max(0, self._searches_left - 1)
            return False
        self._move_to(places)
        return True
