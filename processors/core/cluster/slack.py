"""The account of overcommit: what revocable runs take, and what other runs hold but do not use."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from paceline.events.specs import lineage
from paceline.processors.core.base.arrays import SLACK_COLUMNS, TASKS, Floats, Ints, grown, widened
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cluster.nodes import Cluster
from paceline.projections.state import Job, Run, State

MARGIN_ONE_IN = 10  # this part of a node is never counted as slack
DISPLACING = 50.0  # added to the score of a node where an ordinary task would evict revocable work


class Slack:
    def __init__(self, state: State, cluster: Cluster) -> None:
        self._state, self._cluster = state, cluster
        self.runs = 0  # revocable ones
        self._exclusive = np.zeros(len(cluster.columns), np.int64)
        self.by_pool: defaultdict[str, Floats] = defaultdict(lambda: np.zeros(len(cluster.columns)))
        self._taken = np.zeros((0, 2), np.int64)
        self._unused = np.zeros((0, 2), np.int64)
        self._stale = {name for name, node in state.nodes.items() if node.usage}
        self._measured = bool(self._stale)

    @property
    def exclusive(self) -> Ints:
        """What revocable runs take that cannot be overcommitted. Task slots count only once a node has run out."""
        taken = self._exclusive.copy()
        if self.runs and self._cluster.tables.free[: len(self._cluster), TASKS].min() > 0:
            taken[TASKS] = 0
        return taken

    def count(self, job: Job, runs: Iterable[Run], sign: int) -> None:
        """Runs start (1) or end (-1)."""
        if not job.template.revocable:
            if self._measured and sign < 0:
                self.remeasure(run.node for run in runs)
            return
        self._taken = grown(self._taken, len(self._cluster))
        for run in runs:
            amounts = sign * self._cluster.columns.vector(job.resources_of(run))
            self.runs += sign
            self._taken[self._cluster.index[run.node]] += amounts[SLACK_COLUMNS]
            self._exclusive[SLACK_COLUMNS.stop :] += amounts[SLACK_COLUMNS.stop :]
            for pool in lineage(job.template.pool):
                self.by_pool[pool] += amounts

    def taken(self) -> Ints:
        """By node, the cpu and memory of its revocable runs."""
        return grown(self._taken, len(self._cluster))[: len(self._cluster)]

    def widen(self, width: int) -> None:
        self._exclusive = widened(self._exclusive, width)
        self.by_pool.update({pool: widened(amounts, width) for pool, amounts in self.by_pool.items()})

    def remeasure(self, nodes: Iterable[str]) -> None:
        for name in nodes:
            self._stale.add(name)
            self._measured |= self._state.nodes[name].usage is not None

    def spare(self) -> Ints:
        """By node, the cpu and memory left for more revocable work. Below zero, some of it must go."""
        count = len(self._cluster)
        self._taken, self._unused = grown(self._taken, count), grown(self._unused, count)
        for name in self._stale & self._cluster.index.keys():
            self._unused[self._cluster.index[name]] = self._measure(name)
        self._stale.clear()
        return (
            np.maximum(0, self._cluster.tables.free[:count, SLACK_COLUMNS]) + self._unused[:count] - self._taken[:count]
        )

    def bias(self, need: Ints) -> Floats | None:
        """Ordinary work goes where it displaces nobody, if it can."""
        return np.where((self.spare() < need[SLACK_COLUMNS]).any(axis=1), DISPLACING, 0.0) if self.runs else None

    def suppose_free(self, trial: Trial) -> None:
        """Let a search see each node as revocable work does."""
        free = self._cluster.tables.free[: len(self._cluster), SLACK_COLUMNS]
        trial.callback(np.copyto, free, free.copy())
        free[:] = self.spare()

    def _measure(self, name: str) -> tuple[int, int]:
        node = self._state.nodes.get(name)
        if node is None or node.usage is None:
            return 0, 0
        cpu, memory = (-node.spec.resources.get(key, 0) // MARGIN_ONE_IN for key in ("cpu", "memory"))
        for run in self._state.runs_on[name].values():
            job = self._state.jobs[run.job]
            # A run that started after the measurement is taken to use all that it holds.
            if run.seq <= node.usage.seq and not job.template.revocable:
                resources = job.resources_of(run)
                cpu, memory = cpu + resources.get("cpu", 0), memory + resources.get("memory", 0)
        return max(0, cpu - node.usage.cpu), max(0, memory - node.usage.memory)
