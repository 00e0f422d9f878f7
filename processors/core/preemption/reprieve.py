"""Spares the victims that a preemptor does not need after all.

Victims are chosen for one instance at a time, so one that goes for a later instance can make an earlier one needless.
As in Kubernetes, each is given a reprieve in turn, the costliest first.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from paceline.events.decisions import Reason
from paceline.events.specs import NODE_LABEL
from paceline.processors.core.base.arrays import ALL_POOLS, GPU, MANY, NOBODY, STOPPING, NodeView
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.search import Fit, Search
from paceline.processors.core.jobs.asks import Ask, is_constrained
from paceline.processors.core.lifecycle.nominations import Places, places_of
from paceline.processors.core.preemption.rules import Victim
from paceline.processors.core.preemption.victims import Cost, Free, need_of, suppose_evicted
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.usage import PoolUsage

VIEW = NodeView(STOPPING, ignored=ALL_POOLS)
SEARCHES_IN_VAIN = 64  # after this many, a victim is spared only if no instance need move for it


@dataclass
class Reprieve:
    """After `run`, `evictions` has the victims that must go, and `places` where the instances fit without them."""

    cluster: Cluster
    usage: PoolUsage
    fit: Fit
    ask: Ask
    places: Places
    evictions: list[tuple[Victim, Reason]]
    repelling: set[int]  # runs

    def run(self) -> None:
        sizes = np.bincount([group for group, _ in self.places], minlength=len(self.ask.job.template.groups))
        self._parts = tuple(part._replace(size=int(sizes[part.group])) for part in self.ask.parts if sizes[part.group])
        self._searches_left = SEARCHES_IN_VAIN
        with Trial() as trial:
            suppose_evicted(trial, self.cluster, self.usage, [victim for victim, _ in self.evictions])
            self._survey()
            spared = self._spare_in_turn(trial)
        self.evictions = [each for each in self.evictions if id(each[0]) not in spared]

    def _survey(self) -> None:
        cluster, job = self.cluster, self.ask.job
        self._usable = cluster.nodes["backfill_pool"] == NOBODY
        self._usable[[node for _, node in self.places]] = True
        self._node_max = (
            np.minimum(self.fit.node_max(job), job.template.max_per.get(NODE_LABEL, len(self.places))) * self._usable
        )
        self._fitting = np.stack([cluster.count_by_node(part.need, self._node_max, VIEW) for part in self._parts])
        self._in_all: list[int] = self._fitting.sum(axis=1).tolist()
        self._move_to(self.places)

    def _move_to(self, places: Places) -> None:
        needs = {part.group: part.need.tolist() for part in self._parts}
        self.places, self._needs_on = places, defaultdict(list)
        for group, node in places:
            self._needs_on[node].append(needs[group])

    def _spare_in_turn(self, trial: Trial) -> set[int]:
        job, whole, spared = self.ask.job, set[int](), set[int]()

        def turn(victim: Victim) -> tuple[bool, bool, bool, Cost]:
            """Other pools' work comes first, and a training job as a whole before its instances."""
            is_foreign = victim.job.template.pool != job.template.pool
            return not victim.job.template.revocable, is_foreign, victim.is_whole_training_job, victim.cost

        for victim in sorted((victim for victim, _ in self.evictions), key=turn, reverse=True):
            if victim.job.id not in whole and self._spare(trial, victim):
                spared.add(id(victim))
            elif victim.is_whole_training_job:
                whole.add(victim.job.id)
        return spared

    def _spare(self, trial: Trial, victim: Victim) -> bool:
        """Let it stay in the trial, if the instances fit beside it."""
        cluster, nodes = self.cluster, {self.cluster.index[run.node] for run in victim.runs}
        free = {node: Free(*cluster.free_on(node, VIEW)) for node in nodes}
        for run in victim.runs:
            free[cluster.index[run.node]].give(need_of(cluster.columns, victim.job, run), run.gpus, -1)
        # Counting what each group could fit by itself rules most victims out, and looks only at their own nodes.
        counts = [
            {node: min(free[node].copies(part.need.tolist()), self._node_max[node]) for node in nodes}
            for part in self._parts
        ]
        in_all = [
            all_ + sum(new[node] - old[node] for node in nodes)
            for all_, old, new in zip(self._in_all, self._fitting, counts, strict=True)
        ]
        if any(count < part.size for count, part in zip(in_all, self._parts, strict=True)):
            return False
        with Trial() as reprieve:
            suppose_evicted(reprieve, cluster, self.usage, [victim], -1)
            if not headroom.startable(self.usage, Ask(self.ask.job, self._parts, True), future=True)[0]:
                return False
            repels = any(run.id in self.repelling for run in victim.runs)
            if (repels or not all(map(self._takes_its_instances, nodes))) and not self._move():
                return False
            trial.adopt(reprieve)
        for old, new in zip(self._fitting, counts, strict=True):
            old[list(new)] = list(new.values())
        self._in_all = in_all
        return True

    def _takes_its_instances(self, node: int) -> bool:
        free = Free(*self.cluster.free_on(node, VIEW))
        for need in self._needs_on.get(node, ()):
            if free.lacks(need):
                return False
            free.give(need, free.snuggest(need[GPU]), -1)
        return True

    def _move(self) -> bool:
        """Look for other places."""
        job, only = self.ask.job, self._usable * MANY
        if job.nomination and is_constrained(job.template):  # a search with `only` would overlook that nomination
            only = np.bincount([node for _, node in self.places], minlength=len(self.cluster))
        search = Search(job, self._parts, self.ask.whole, VIEW, only={-1: only})
        places = places_of(self.fit.find(search)) if self._searches_left else []
        if len(places) < len(self.places):
            self._searches_left = max(0, self._searches_left - 1)
            return False
        self._move_to(_in_order_of(self.places, places))
        return True


def _in_order_of(old: Places, new: Places) -> Places:
    """A place that stays keeps its turn, since a pool's share may cover only the first few."""
    staying, fresh = Counter(new), (Counter(new) - Counter(old)).elements()
    places = []
    for place in old:
        staying[place] -= 1
        places.append(place if staying[place] >= 0 else next(fresh))
    return places
