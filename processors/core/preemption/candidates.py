"""The runs that one job might evict, and the nodes on which that is likeliest to be cheap."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress

import numpy as np

from paceline.processors.core.base.arrays import NEVER, Ints, NodeView
from paceline.processors.core.cluster.labels import UNLABELLED
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.filters import repelling
from paceline.processors.core.fit.search import Fit
from paceline.processors.core.fit.select_kernels import Bounds
from paceline.processors.core.jobs.asks import Ask, Part, meant
from paceline.processors.core.preemption.kernels import Gains, ShareGaps, find_candidates, rank_nodes
from paceline.projections.state import Job, Run, State


class Candidates:
    """It errs on the hopeful side. `runs` flags them, by slot."""

    def __init__(
        self, state: State, cluster: Cluster, ask: Ask, pool: int, amounts: Ints, gaps: ShareGaps, starved: bool
    ) -> None:
        self._state, self._cluster, job = state, cluster, ask.job
        held, cheapest = np.zeros((2, len(cluster), len(amounts)), np.int64), np.zeros((2, len(cluster)), np.int64)
        self._gains = Gains(held[0], held[1], cheapest[0], cheapest[1])
        self.runs, lends = np.zeros(len(cluster.runs), bool), np.empty(len(gaps.owed), bool)
        preemptor = pool, job.template.priority, job.id if starved else NEVER
        find_candidates(cluster.tables, preemptor, amounts, ask.whole, gaps, lends, self._gains, self.runs)
        for rule in job.template.affinity:  # it could not start without the jobs that it must be near
            for other in meant(state, job, rule):
                self.runs[cluster.slots(other.runs)] = False

    def on(self, node: str) -> list[Run]:
        runs = self._state.runs_on[node]
        return list(compress(runs.values(), self.runs[self._cluster.slots(runs)].tolist()))

    def likely_nodes(self, part: Part, bounds: Bounds) -> Iterator[int]:
        """Nodes that might do, roughly cheapest first."""
        costs = np.empty((5, len(self._cluster)), np.int64)
        costs = costs[:, : rank_nodes(self._cluster.tables, part.need, bounds, self._gains, costs)]
        ranked: list[int] = costs[0, np.lexsort(costs)].tolist()
        return iter(ranked)


class Repellers:
    """The runs that anti-affinity keeps a job away from."""

    def __init__(self, cluster: Cluster, fit: Fit, job: Job) -> None:
        self._labels = cluster.labels
        self._by_domain: defaultdict[str, defaultdict[int, list[Run]]] = defaultdict(lambda: defaultdict(list))
        self.runs: set[int] = set()
        for other, rule in repelling(fit.neighbourhood(job, NodeView())) if fit.watchers else ():
            domains = cluster.labels.domains(rule.topology)
            for run in other.runs.values():
                if not run.stop and (domain := int(domains[cluster.index[run.node]])) != UNLABELLED:
                    self._by_domain[rule.topology][domain].append(run)
                    self.runs.add(run.id)

    def of(self, node: int) -> dict[int, Run]:
        """Those that keep the job off this node."""
        if not self.runs:
            return {}
        near = (runs.get(int(self._labels.domains(key)[node]), ()) for key, runs in self._by_domain.items())
        return {run.id: run for runs in near for run in runs}
