"""Nominations: nodes are kept for a job while the runs in its way stop, and then it starts there before any other."""

from dataclasses import dataclass
from operator import le

import numpy as np

from paceline.events import decisions as d
from paceline.processors.core.base.arrays import ALL_POOLS, NOW, STOPPING, Ints, NodeView
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.search import Fit, Placement, Search
from paceline.processors.core.jobs.asks import Ask, Part, is_constrained, waiting_parts
from paceline.processors.core.jobs.replacements import assign_places, nominees
from paceline.processors.core.lifecycle.jobs import release_reservation
from paceline.processors.core.lifecycle.start import start_runs
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import RUNNING, WAITING, Job

Places = list[tuple[int, int]]  # a group and a node for each instance


def nominate(round_: Round, cluster: Cluster, job: Job, places: Places) -> None:
    """Add to the job's nomination."""
    earlier = job.nomination
    nodes = [*(earlier.nodes if earlier else ()), *(cluster.names[node] for _, node in places)]
    groups = [*(earlier.groups if earlier else ()), *(group for group, _ in places)]
    round_.emit(d.RoomKept(job=job.id, kind="promise", nodes=nodes, groups=groups))


def places_of(placements: list[Placement]) -> Places:
    return [(each.group, node) for each in placements for node in each.nodes.tolist()]


@dataclass
class Nominations:
    round: Round
    cluster: Cluster
    usage: PoolUsage
    fit: Fit

    def __post_init__(self) -> None:
        changes = self.round.changes
        self._freed, self._nodes, self._pools = changes.freed.follow(), changes.nodes.follow(), changes.pools.follow()

    def run(self) -> None:
        if not self._freed.read():
            return
        upset = bool(self._nodes.read()) | bool(self._pools.read())
        for _, job in sorted(self.round.index.nominated.items()):
            if job.nomination and (upset or not self._awaits_victims(job)):
                self.start(job, self.round.state.pools[job.template.pool].spec.policy if job.training else "promise")

    def _awaits_victims(self, job: Job) -> bool:
        """Whether a plain batch job cannot start yet on any of its nodes, and runs are stopping on each."""
        assert job.nomination
        if job.template.type != "batch" or not self.fit.is_plain(job):
            return False
        tables, need = self.cluster.tables, self.cluster.columns.need
        for name, group in set(zip(job.nomination.nodes, job.nomination.groups, strict=True)):
            node = self.cluster.index[name]
            fits = all(map(le, need(job.resources[group]), tables.free[node].tolist()))
            if fits or tables.nodes["earliest"][node] != STOPPING:
                return False
        return True

    def start(self, job: Job, rule: str) -> None:
        """Start the nominated instances that fit now, and keep the nomination of those that will."""
        round_, nomination, size = self.round, job.nomination, len(self.cluster)
        assert nomination
        nodes, groups = self.cluster.indexes(nomination.nodes), np.array(nomination.groups)
        only = {group: np.bincount(nodes[groups == group], minlength=size) for group in nomination.groups}
        units = [tuple(only)] if job.template.gang else [(group,) for group in only]
        with Trial() as trial:
            round_.suppose_released(trial, job)
            for unit in units:
                started, chosen = self._find(job, unit, only, NOW), None
                if started and job.template.type == "service":
                    started, chosen = self._assign(job, started[0], only)
                if started:
                    start_runs(round_, self.cluster, job, started, rule, chosen)
                    for each in started:
                        only[each.group] -= np.bincount(each.nodes, minlength=size)
            later = places_of([each for unit in units for each in self._find(job, unit, only, STOPPING)])
        if len(later) != len(nodes):
            with round_.batch():
                release_reservation(round_, job)
                if later:
                    nominate(round_, self.cluster, job, later)
                elif job.training and WAITING in job.slots:
                    round_.changes.training.record(job.template.pool)

    def _find(self, job: Job, groups: tuple[int, ...], only: dict[int, Ints], as_of: int) -> list[Placement]:
        columns, whole = self.cluster.columns, job.template.gang or job.training is not None
        waiting = {part.group: part for part in waiting_parts(self.round.state, job, columns) if part.group in groups}
        apart = False
        if (
            job.template.type == "service"
        ):  # it is also nominated for successors, and for instances that have yet to stop
            now, later = self._nominees(job, group := groups[0], only)
            waiting[group] = Part(group, columns.held_by(job, group), len(now) + later * (as_of == STOPPING))
            apart = any(job.slots[instance] == RUNNING for instance in now)
        parts = tuple(part._replace(size=min(part.size, int(only[part.group].sum()))) for part in waiting.values())
        if not parts or not parts[0].size or (as_of == NOW and _waits_for_own_runs(job)):
            return []
        most, _ = headroom.startable(self.usage, Ask(job, parts, whole), future=as_of == STOPPING)
        if not whole:
            parts = (parts[0]._replace(size=min(most, parts[0].size)),)
        search = Search(job, parts, whole, NodeView(as_of, ignored=ALL_POOLS), only=only, apart=apart)
        return self.fit.find(search) if most else []

    def _assign(self, job: Job, found: Placement, only: dict[int, Ints]) -> tuple[list[Placement], list[int]]:
        """The places that a service's nominees take, and in the same order those nominees."""
        instances = self._nominees(job, found.group, only)[0][: len(found.nodes)]
        assigned = assign_places(job, instances, self._names(found.nodes))
        taken = list(assigned.values())
        return [Placement(found.group, found.nodes[taken], found.gpus[taken])] if taken else [], list(assigned)

    def _nominees(self, job: Job, group: int, only: dict[int, Ints]) -> tuple[list[int], int]:
        assert job.rollout
        nodes = np.repeat(np.arange(len(only[group])), only[group])
        return nominees(self.round.state, job, job.rollout, group, self._names(nodes))

    def _names(self, nodes: Ints) -> list[str]:
        return [self.cluster.names[node] for node in nodes.tolist()]


def _waits_for_own_runs(job: Job) -> bool:
    """A gang does, and a training job whose new places were chosen as if its stopping runs had gone."""
    if job.training and is_constrained(job.template):
        return any(run.stop for run in job.runs.values())
    return job.template.gang and bool(job.runs)
