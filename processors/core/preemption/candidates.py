"""The runs that one job might evict, and the nodes on which that is likeliest to be cheap."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress

import numpy as np

from paceline.processors.core.base.arrays import NEVER, STOPPING, Ints, NodeView
from paceline.processors.core.cluster.labels import UNLABELLED
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.filters import repelling
from paceline.processors.core.fit.search import Fit
from paceline.processors.core.fit.select_kernels import Bounds
from paceline.processors.core.jobs.asks import Ask, Part, meant
from paceline.processors.core.preemption.kernels import Gains, Reclaim, ShareGaps, find_candidates
from paceline.projections.state import Job, Run, State


class Candidates:
    """It errs on the hopeful side. `runs` flags them, by slot."""

    def __init__(
        self, state: State, cluster: Cluster, ask: Ask, pool: int, amounts: Ints, gaps: ShareGaps, starved: bool
    ) -> None:
        self._state, self._cluster, job = state, cluster, ask.job
        gain, largest = np.zeros((2, len(cluster), len(cluster.columns)), np.int64)
        self._gains = Gains(gain, largest, np.full(len(cluster), NEVER), np.zeros(len(cluster), np.int64))
        self.runs = np.zeros(len(cluster.runs), bool)
        preemptor = pool, job.template.priority, job.id if starved else NEVER
        find_candidates(
            cluster.tables, preemptor, amounts, ask.whole, _reclaim(gaps, pool, amounts), self._gains, self.runs
        )
        for rule in job.template.affinity:  # it could not start without the jobs that it must be near
            for other in meant(state, job, rule):
                self.runs[cluster.slots(other.runs)] = False

    def on(self, node: str) -> list[Run]:
        runs = self._state.runs_on[node]
        return list(compress(runs.values(), self.runs[self._cluster.slots(runs)].tolist()))

    def likely_nodes(self, part: Part, bounds: Bounds) -> Iterator[int]:
        """Nodes that might do, roughly cheapest first."""
        cluster, gains = self._cluster, self._gains
        short = (part.need - cluster.tables.free[: len(cluster)]) * (part.need > 0)
        coming = np.zeros_like(short)
        if (cluster.nodes["earliest"] == STOPPING).any():
            leaving = np.flatnonzero(cluster.runs["ends"] == STOPPING)
            np.add.at(coming, cluster.runs["node"][leaving], cluster.tables.holding[leaving])
        short = np.maximum(0, short + (cluster.tables.nominated[: len(cluster)] - coming) * (part.need > 0))
        open_to_it = bounds.node_max > 0
        for domains, left in zip(bounds.domains, bounds.left, strict=True):
            open_to_it &= left[domains] > 0
        nodes = np.flatnonzero(open_to_it & (short <= gains.total).all(axis=1))
        tasks = np.ceil(short[nodes] / np.maximum(gains.largest[nodes], 1)).max(axis=1, initial=0)
        costs = -gains.started[nodes], tasks, gains.priority[nodes], tasks > 0
        ranked: list[int] = nodes[np.lexsort(costs)].tolist()
        return iter(ranked)


def _reclaim(gaps: ShareGaps, pool: int, amounts: Ints) -> Reclaim:
    owed, due = (amounts > 0) & (amounts <= gaps.owed[pool]), (amounts > 0) & (amounts <= gaps.due[pool])
    most = np.where(due, np.maximum(gaps.over_entitled, 0), owed - 1.0)
    most[(gaps.over_reserved > 0) & owed] = NEVER
    return Reclaim(most, np.asarray((most > 0).any(axis=1)), gaps.owed[pool] == NEVER)


class Repellers:
    """The runs that anti-affinity keeps a job away from."""

    def __init__(self, cluster: Cluster, fit: Fit, job: Job) -> None:
        self._labels = cluster.labels
        self._by_domain: defaultdict[str, defaultdict[int, list[Run]]] = defaultdict(lambda: defaultdict(list))
        self.runs: set[int] = set()
        for other, rule in repelling(fit.neighbourhood(job, NodeView())):
            domains = cluster.labels.domains(rule.topology)
            for run in other.runs.values():
                if not run.stop and (domain := int(domains[cluster.index[run.node]])) != UNLABELLED:
                    self._by_domain[rule.topology][domain].append(run)
                    self.runs.add(run.id)

    def of(self, node: int) -> dict[int, Run]:
        """Those that keep the job off this node."""
        near = (runs.get(int(self._labels.domains(key)[node]), ()) for key, runs in self._by_domain.items())
        return {run.id: run for runs in near for run in runs}
