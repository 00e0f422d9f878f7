"""Daemons and stateful instances that are pinned to a node. They are placed before the queue is served.

Limits bind them too; the reservations of other pools do not.
"""

from dataclasses import dataclass

import numpy as np

from paceline.processors.core.base.arrays import ALL_POOLS, GPU, NOW, STOPPING, Ints, NodeView
from paceline.processors.core.base.changes import Freed
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cache.memory import Memory
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.search import Fit
from paceline.processors.core.jobs.asks import pinned_nodes
from paceline.processors.core.lifecycle.start import record_runs
from paceline.processors.core.preemption.backoff import eligible_at, note_preemption
from paceline.processors.core.preemption.rules import Rules
from paceline.processors.core.preemption.victims import Free, cheapest_eviction, evict, freed_on, victims_among
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import WAITING, Job

Blocked = list[tuple[int, Ints]]  # a node, and what an instance needs there


@dataclass
class Pinned:
    round: Round
    cluster: Cluster
    usage: PoolUsage
    fit: Fit
    memory: Memory

    def run(self) -> None:
        cluster, before, jobs = self.cluster, self.memory.pinned_waiting, self.round.index.pinned.values()
        if before:
            cluster.nominate(*before, -1)
        blocked: Blocked = []
        self.memory.pinned_waiting = None
        for job in sorted(jobs, key=self._turn):
            if not (job.after or job.ending or headroom.too_many_jobs(self.usage, job)):
                self.round.refresh()  # the instances started before it have added to what their pools want
                with Trial() as trial:
                    self.round.suppose_own_room(trial, job)
                    with self.round.batch():
                        if own := self._place(job):
                            cluster.nominate(*_columns(own), 1)
                blocked += own
        self.memory.pinned_waiting = _columns(blocked) if blocked else None
        if before and [node for node, _ in blocked] != before[0].tolist():
            self.round.changes.freed.record(Freed(before[0].tolist()))

    def _turn(self, job: Job) -> tuple[bool, str, int, int, int]:
        """Jobs that return to the room that their update freed, then daemons, then by priority.

        A job that has preempted goes before its victims, which would otherwise take their room back.
        """
        recent = self.memory.preemptions.get(job.id)
        preempted = (
            recent.latest if recent and recent.latest >= job.waiting_since and job.template.type != "daemon" else -1
        )
        return not (job.rollout and job.rollout.vacated), job.template.type, -preempted, -job.template.priority, job.id

    def _place(self, job: Job) -> Blocked:
        """Start the instances that fit. The others keep what frees up on their nodes, unless evicted there."""
        cluster, state, spec = self.cluster, self.round.state, job.template
        node_max, quota, volumes = (
            self.fit.pinned_node_max(job),
            headroom.below_limits(self.usage, job),
            state.volumes_of(job),
        )
        free: dict[int, Free] = {}
        started: list[tuple[int, str, int]] = []
        blocked: Blocked = []
        is_daemon = spec.type == "daemon"
        is_updating = bool(job.rollout and job.rollout.vacated and job.rollout.unready_since)
        eligible = state.cell.settings.preemption and (
            is_daemon or is_updating or eligible_at(self.round, self.memory, job) <= state.cell.time
        )
        unplaced = job.rollout.unplaced if job.rollout else {}
        for instance, name in sorted(pinned_nodes(state, job).items(), key=lambda pin: (pin[0] in unplaced, pin)):
            node, resources = cluster.index.get(name), job.resources_for(instance)
            if (
                job.slots[instance] != WAITING
                or node is None
                or not (node_max[node] and cluster.columns.cover(resources))
            ):
                continue
            need = cluster.columns.vector(resources)
            if (instance in volumes and state.nodes[name].lacks(volumes[instance])) or not headroom.times_within(
                need, quota
            ):
                continue
            here = free[node] = free.get(node) or Free(*cluster.free_on(node, NodeView(NOW, ignored=ALL_POOLS)))
            if not here.lacks(need.tolist()):
                started.append((instance, name, here.snuggest(int(need[GPU]))))
                here.give(need.tolist(), started[-1][2], -1)
                quota -= need
            elif (need <= cluster.tables.capacity[node]).all():
                coming = self._preempt(job, node, need, eligible and (is_daemon or not started))
                blocked += [(node, need)] * (coming or is_daemon or not spec.preemptible)
                # Preemption is judged on what the pool uses, so the next instance waits until this one counts.
                eligible &= is_daemon or not coming
        if started:
            instances, nodes, gpus = map(list, zip(*started, strict=True))
            self.memory.queue.review_backfill_on(cluster.nodes[cluster.indexes(nodes)])
            record_runs(self.round, job, instances, nodes, gpus, "daemon" if is_daemon else "volume")
        return blocked

    def _preempt(self, job: Job, node: int, need: Ints, eligible: bool) -> bool:
        """A daemon evicts what it must, and a stateful instance what the rules allow. Says whether it will then fit."""
        state, columns, name = self.round.state, self.cluster.columns, self.cluster.names[node]
        free = Free(*self.cluster.free_on(node, NodeView(STOPPING, ignored=ALL_POOLS)))
        if not free.lacks(need.tolist()):
            return True
        if victims := victims_among(state, columns, state.runs_on[name].values(), set()):
            rules = Rules(self.usage, job, need, eligible, self.round.now)
            if eviction := cheapest_eviction(rules, free, need.tolist(), victims, freed_on(columns, name)):
                evict(self.round, [(victim, rules.reason(victim, allowing)) for victim, allowing in eviction.victims])
                note_preemption(self.round, self.memory, job, 1)
                return True
        return False


def _columns(blocked: Blocked) -> tuple[Ints, Ints]:
    return np.array([node for node, _ in blocked]), np.array([need for _, need in blocked])
