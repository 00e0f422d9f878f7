"""How much a pool's training jobs have to divide: of GPUs, or for those that ask for none, of cpu."""

from collections.abc import Callable
from dataclasses import dataclass
from math import gcd
from operator import mul

import numpy as np

from paceline.events.specs import DEVICE
from paceline.processors.core.base.arrays import CPU, GPU, MANY, PREEMPTIBLE, ROUNDING, STOPPING
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.filters import selector_of
from paceline.processors.core.fit.search import Fit
from paceline.processors.core.jobs.asks import latest_end
from paceline.processors.core.jobs.elastic_range import members, size_range
from paceline.processors.core.queue.pending import Queue
from paceline.processors.core.queue.table import WANT
from paceline.processors.core.queue.top_job import training_view
from paceline.processors.core.quota.share_kernels import ANY_WORK
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job, State

FINEST_DIVISION = 8192  # units; odd fractions are rounded up to keep within this


def column_of(job: Job) -> int:
    return GPU if "gpu" in job.resources[0] else CPU


def nominated_count(job: Job) -> int:
    return len(job.nomination.nodes) if job.nomination else 0


def _amount(job: Job, column: int) -> int:
    """What an instance takes of free resources. A revocable one's cpu is counted apart."""
    resources = job.resources[0]
    return resources.get("gpu", 0) if column == GPU else 0 if job.template.revocable else resources.get("cpu", 0)


@dataclass
class Budget:
    """Amounts of one resource. `held` is what the jobs run on or are nominated for."""

    state: State
    cluster: Cluster
    usage: PoolUsage
    queue: Queue
    fit: Fit
    jobs: list[Job]
    column: int

    def __post_init__(self) -> None:
        jobs, column = self.jobs, self.column
        self._pool = self.usage.index[jobs[0].spec.pool]
        # A job that asks for neither resource costs a token amount, and is bound by its range alone.
        self._amounts = [_amount(job, column) for job in jobs]
        counts = self._counts = [len(members(job)) + nominated_count(job) for job in jobs]
        mosts = [max(0, size_range(self.state, job)[1]) for job in jobs]
        self.held, self._most = (sum(map(mul, sizes, self._amounts)) for sizes in (counts, mosts))
        fair_share = self.usage.fair_share(future=True)
        allowed = max(0.0, fair_share.headroom[self._pool, ANY_WORK, column])
        self._due = int(
            min(allowed, max(0, self.usage.whole_entitlements[self._pool, column] - fair_share.use[self._pool, column]))
        )
        self._free = int(min(allowed, self._usable())) if self.held < self._most else 0
        self.unit = max(
            1, gcd(*self._amounts), min(DEVICE, (self.held + max(self._free, self._due)) // FINEST_DIVISION)
        )
        self._units_held = sum(
            count * -(-each // self.unit) if each else most
            for count, most, each in zip(counts, mosts, self._amounts, strict=True)
        )

    def cost(self, job: Job) -> int:
        return max(1, -(-_amount(job, self.column) // self.unit))

    def with_leftovers(self) -> int:
        """In units: all that is free, once everyone else has had their turn."""
        return self._units(self._free)

    def before_others(self, policy: Callable[[int], list[int]]) -> int:
        """As far as the pool's entitlement, or what no other pool waits for. `policy` gives sizes for some units."""
        usage, column = self.usage, self.column
        owed = usage.shares.entitled[self._pool, column] - usage.fair_share(future=True).use[self._pool, column]
        uncontested = self._free - usage.tree.waiting[:, column].sum() + usage.tree.waiting[self._pool, column]
        extra = int(min(self._free, max(0, owed + ROUNDING, uncontested)))
        queue = self.queue
        lines = [line for key, line in queue.lines.waiting(usage.names[self._pool]) if key.type != "training"]
        rivals = [(queue.earliest_job(line), int(queue.table.sums[line, WANT, column])) for line in lines]
        rivals = [(job, want) for job, want in rivals if want]
        return self._units(self._beside(rivals, extra, policy) if rivals and extra else extra)

    def _beside(self, rivals: list[tuple[Job, int]], extra: int, policy: Callable[[int], list[int]]) -> int:
        """Their part of `extra` while the pool's other jobs wait for these amounts.

        Higher priorities go first. At the same priority, the other jobs go before all but earlier jobs' minimums.
        """
        priorities, given = sorted({job.template.priority for job in self.jobs}, reverse=True), 0
        wishes = policy(self._units(extra)) if len(priorities) > 1 else [MANY] * len(self.jobs)
        for priority in priorities:
            left = extra - given - sum(want for job, want in rivals if job.template.priority > priority)
            equals = [(job.id, want) for job, want in rivals if job.template.priority == priority]
            first, minimums, growth = min(equals, default=(0, 0))[0], 0, 0
            for job, amount, count, wish in zip(self.jobs, self._amounts, self._counts, wishes, strict=True):
                if job.template.priority == priority:
                    minimums += size_range(self.state, job)[0] * amount if job.id < first and not job.runs else 0
                    growth += (wish - count) * amount
            given += max(0, min(growth, max(min(left, minimums), left - sum(want for _, want in equals))))
        return given

    def entitled(self) -> int:
        """What they would have once the pool had its entitlement."""
        return self._units(self._due)

    def outranked(self) -> tuple[int | None, int]:
        """The units that the pool's other work holds at a priority below one of theirs, and the pool's lowest priority.

        The units are None if none of the jobs could grow by preempting.
        """
        runs, highest = self.cluster.runs, max(job.template.priority for job in self.jobs)
        lowest = int(self.usage.pools["lowest_priority"][self._pool])
        if self.held >= self._most or lowest >= highest:
            return None, lowest
        lower = (runs["pool"] == self._pool) & (runs["priority"] < highest) & (runs["training_job"] == 0)
        slots = np.flatnonzero(lower & (runs["evictable"] == PREEMPTIBLE) & (runs["ends"] != STOPPING))
        held = int(self.cluster.tables.holding[slots, self.column].sum())
        return min(held, self._most - self.held) // self.unit, lowest

    def _units(self, extra: int) -> int:
        return self._units_held + max(0, min(extra, self._most - self.held)) // self.unit

    def _usable(self) -> int:
        """On each node, the most that any of the jobs could use of what is free or being freed."""
        cluster, fit = self.cluster, self.fit
        now = self.state.cell.time
        # Of like jobs the shortest, and then the earliest, stands for all, since it may use the most.
        jobs = sorted(self.jobs, key=lambda job: (-latest_end(job, now), -job.id)) if self.usage.top_jobs else self.jobs
        shapes = {(selector_of(job), job.template.priority, *job.resources[0].items()): job for job in jobs}
        usable = np.zeros(len(cluster), np.int64)
        for job in shapes.values():
            need, node_max = cluster.columns.held_by(job, 0), np.minimum(fit.node_max(job), MANY >> 20)
            fitting = cluster.count_by_node(need, node_max, training_view(self.queue, job, now))
            usable = np.maximum(usable, fitting * need[self.column])
        return int(usable.sum())
