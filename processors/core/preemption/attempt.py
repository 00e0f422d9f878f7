"""One job's attempt to preempt: which runs to evict so that it fits. It changes nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import compress, islice

import numpy as np

from paceline.events.decisions import Reason
from paceline.processors.core.base.arrays import (
    ALL_POOLS,
    GPU,
    NEVER,
    NOBODY,
    REVOCABLE,
    STOPPING,
    Ints,
    NodeView,
)
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.cluster.slack import Slack
from paceline.processors.core.fit.search import Fit, Search
from paceline.processors.core.fit.select_kernels import Bounds
from paceline.processors.core.jobs.asks import Ask, Part, total
from paceline.processors.core.preemption.kernels import Candidates, find_candidates
from paceline.processors.core.preemption.rules import Rules, Victim
from paceline.processors.core.preemption.victims import (
    NO_COST,
    Cost,
    Eviction,
    Free,
    cheapest_eviction,
    freed_on,
    need_of,
    victims_among,
)
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.share_kernels import LEAVING
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Run, State

NODES_COMPARED = 24  # beside one for each instance; more are looked at only if these do not suffice
RUNS_COMPARED = 64  # on crowded nodes, the comparison ends sooner
NODES_IN_VAIN = 64  # after this many likely nodes in a row would not do, the attempt fails
QUOTA_VICTIMS_COMPARED = 256
VIEW = NodeView(STOPPING, ignored=ALL_POOLS)


@dataclass
class Attempt:
    """After `run`, `places` says where the preemptor goes and `evictions` who must leave."""

    state: State
    cluster: Cluster
    usage: PoolUsage
    fit: Fit
    slack: Slack
    ask: Ask
    eligible: bool = True  # if not, it may evict only revocable work

    def __post_init__(self) -> None:
        ask = self.ask
        self._job, self._pool = ask.job, self.usage.index[ask.job.spec.pool]
        self.places: list[tuple[int, int]] = []
        self.evictions: list[tuple[Victim, Reason]] = []
        self.nodes_examined = self._runs_examined = self._in_vain = 0
        self._free: dict[int, Free] = {}
        self._evicted: set[int] = set()
        self._amounts = total(ask.least)  # still to be found for a gang; of one instance otherwise

    def run(self) -> bool:
        ask = self.ask
        if headroom.too_many_jobs(self.usage, self._job) or not self._find_candidates():
            return False
        for bounds in self.fit.alternatives(Search(self._job, ask.parts, ask.whole, VIEW), NodeView(NEVER)):
            bounds, self._in_vain = bounds._replace(left=bounds.left.copy()), 0
            with Trial() as self._trial:
                won = all(self._win_part(part, bounds) for part in ask.parts)
            if self.places and (won or not ask.whole):
                return True
            self.places, self.evictions, self._free, self._evicted = [], [], {}, set()
            self._amounts = total(ask.least)
        return False

    def _rules(self) -> Rules:
        return Rules(self.usage, self._job, self._amounts, self.eligible, self.state.cell.time)

    def _find_candidates(self) -> bool:
        """Find the runs that might be evicted for this job."""
        cluster = self.cluster
        gain, largest = np.zeros((2, len(cluster), len(cluster.columns)), np.int64)
        self._candidates = Candidates(gain, largest, np.full(len(cluster), NEVER), np.zeros(len(cluster), np.int64))
        self._suspects = np.zeros(len(cluster.runs), bool)
        preemptor = self._pool, self._job.spec.priority, self._amounts, self.ask.whole
        find_candidates(
            cluster.tables, len(cluster.runs), *preemptor, self._rules().gaps, self._candidates, self._suspects
        )
        return bool(self._suspects.any())

    def _likely_nodes(self, part: Part, bounds: Bounds) -> Iterator[int]:
        """Nodes that might do, roughly cheapest first."""
        cluster, candidates = self.cluster, self._candidates
        stopping = cluster.nodes["earliest"] == STOPPING
        short = (part.need - cluster.tables.free[: len(cluster)]) * (part.need > 0)
        coming = np.zeros_like(short)
        if stopping.any():
            leaving = np.flatnonzero(cluster.runs["ends"] == STOPPING)
            np.add.at(coming, cluster.runs["node"][leaving], cluster.tables.holding[leaving])
        short = np.maximum(0, short + (cluster.tables.nominated[: len(cluster)] - coming) * (part.need > 0))
        open_to_it = bounds.node_max > 0
        for domains, left in zip(bounds.domains, bounds.left, strict=True):
            open_to_it &= left[domains] > 0
        vacated = np.isin(np.arange(len(cluster)), list(self._free)) if self._free else False
        nodes = np.flatnonzero(open_to_it & ((short <= candidates.gain).all(axis=1) | vacated))
        tasks = np.ceil(short[nodes] / np.maximum(candidates.largest[nodes], 1)).max(axis=1, initial=0)
        costs = -candidates.started[nodes], tasks, candidates.priority[nodes], tasks > 0
        ranked: list[int] = nodes[np.lexsort(costs)].tolist()
        return iter(ranked)

    def _win_part(self, part: Part, bounds: Bounds) -> bool:
        likely, need = self._likely_nodes(part, bounds), part.need.tolist()
        heap: list[tuple[Cost, int]] = []
        for won in range(part.size):
            rules = self._rules()
            while True:
                if not heap:
                    fresh = islice(likely, NODES_COMPARED + part.size - won)
                    if not self._still_has_a_rule(rules) or not self._consider(fresh, heap, rules, need, bounds):
                        return False
                    continue
                _, node = heappop(heap)
                eviction = self._evict_on(node, rules, need, bounds)
                if eviction and heap and eviction.cost > heap[0][0]:
                    heappush(heap, (eviction.cost, node))
                elif eviction:
                    break
            if not self._win(part, node, eviction, rules, bounds):
                return False
            emptied = (self.cluster.index[run.node] for victim, _ in eviction.victims for run in victim.runs)
            for other in dict.fromkeys([node, *emptied]):
                if bounds.node_max[other]:
                    heappush(heap, (NO_COST, other))
        return True

    def _still_has_a_rule(self, rules: Rules) -> bool:
        """An attempt that has reached its bound would fail on every node: do not try them all."""
        gaps, amounts, pool = rules.gaps, self._amounts, self._pool
        by_reservation = (amounts <= gaps.owed[pool]) & (gaps.over_reserved[1:] > 0).any(axis=0)
        by_entitlement = (amounts <= gaps.due[pool]) & (gaps.over_entitled[1:] > 0).any(axis=0)
        by_priority = self.usage.pools["lowest_priority"][pool] < self._job.spec.priority or self.slack.runs
        return (
            self.ask.whole
            or not self.places
            or bool(by_priority or ((by_reservation | by_entitlement) & (amounts > 0)).any())
        )

    def _consider(
        self, nodes: Iterator[int], heap: list[tuple[Cost, int]], rules: Rules, need: list[int], bounds: Bounds
    ) -> bool:
        """Heap up those of the nodes that would do. Says whether it was given any."""
        given, enough = False, self._runs_examined + RUNS_COMPARED
        for node in nodes:
            if self._in_vain >= NODES_IN_VAIN:
                return bool(heap)
            given, self._in_vain = True, self._in_vain + 1
            if eviction := self._evict_on(node, rules, need, bounds):
                heappush(heap, (eviction.cost, node))
                self._in_vain = 0
            if heap and self._runs_examined > enough:
                break
        return given

    def _suspects_on(self, node: str) -> list[Run]:
        runs = self.state.runs_on[node]
        suspects = list(compress(runs.values(), self._suspects[self.cluster.slots(runs)].tolist()))
        self._runs_examined += len(suspects)
        return suspects

    def _free_on(self, node: int) -> Free:
        if node not in self._free:
            self._free[node] = Free(*self.cluster.free_on(node, VIEW))
        return self._free[node]

    def _evict_on(self, node: int, rules: Rules, need: list[int], bounds: Bounds) -> Eviction | None:
        name = self.cluster.names[node]
        if any(left[domains[node]] < 1 for domains, left in zip(bounds.domains, bounds.left, strict=True)):
            return None
        self.nodes_examined += 1
        free = self._free_on(node)
        if not free.lacks(need) and self._is_reserved_against(node, need):
            return None
        return cheapest_eviction(
            rules,
            free,
            need,
            victims_among(self.state, self.cluster.columns, self._suspects_on(name), self._evicted)
            if free.lacks(need)
            else [],
            freed_on(self.cluster.columns, name),
        )

    def _is_reserved_against(self, node: int, need: list[int]) -> bool:
        """A preemptor may evict on a node that is reserved for a top job, but may not take what is free there."""
        top_job = self.usage.top_jobs.get(int(self.cluster.nodes["backfill_pool"][node]))
        if (
            top_job is None
            or top_job is self._job
            or any(run.node == self.cluster.names[node] for v, _ in self.evictions for run in v.runs)
        ):
            return False
        outranked = top_job.spec.pool == self._job.spec.pool and top_job.spec.priority < self._job.spec.priority
        if outranked or headroom.times_owed(self.usage, self.ask):
            return False
        return bool(
            Free(*self.cluster.free_on(node, NodeView(STOPPING, self.ask.ends(self.state.cell.time), NOBODY))).lacks(
                need
            )
        )

    def _win(self, part: Part, node: int, eviction: Eviction, rules: Rules, bounds: Bounds) -> bool:
        """Evict for one instance on this node, and for its quota. After a failure the attempt can go no further."""
        mark = len(self.evictions)
        self._evict(eviction, rules)
        while (short := self._quota_short(part.need)) is not None:
            rules = self._rules()
            more = self._evict_for_quota(rules, *short)
            if more is None or not more.victims:
                del self.evictions[mark:]
                return False
            self._evict(more, rules)
        need, free = part.need.tolist(), self._free_on(node)
        free.give(need, free.snuggest(need[GPU]), -1)
        for domains, left in zip(bounds.domains, bounds.left, strict=True):
            left[domains[node]] -= 1
        self.usage.suppose_nominated(self._trial, self._job, part.need)
        self.places.append((part.group, node))
        if self.ask.whole:
            self._amounts = self._amounts - part.need
        return True

    def _evict(self, eviction: Eviction, rules: Rules) -> None:
        for victim, allowing in eviction.victims:
            self.evictions.append((victim, rules.reason(victim, allowing)))
            self.usage.suppose_charged(
                self._trial, victim.job, victim.amounts, [] if victim.job.spec.revocable else [LEAVING]
            )
            for run in victim.runs:
                self._evicted.add(run.id)
                self._free_on(self.cluster.index[run.node]).give(
                    need_of(self.cluster.columns, victim.job, run), run.gpus
                )

    def _quota_short(self, need: Ints) -> tuple[str, str | None, int, int] | None:
        """Where quota lacks: the pool, the owner if it is theirs, the resource, and by how much."""
        usage, job = self.usage, self._job
        for spec in usage.limiting_pools(job.spec.pool):
            short = (need - usage.owner_headroom(spec, job.owner, future=True)) * (need > 0)
            if short.max() > 0:
                return spec.name, job.owner, int(short.argmax()), int(np.ceil(short.max()))
        bound = usage.bound(job.spec.pool, need, not job.spec.preemptible, future=True)
        return bound and (bound.scope, "" if bound.non_preemptible else None, bound.column, int(np.ceil(bound.short)))

    def _evict_for_quota(self, rules: Rules, scope: str, owner: str | None, column: int, short: int) -> Eviction | None:
        runs = self.cluster.runs
        useful = (
            self._suspects
            & self.usage.below(scope)[runs["pool"]]
            & (self.cluster.tables.holding[: len(runs), column] > 0)
        )
        found = runs[useful & (runs["evictable"] != REVOCABLE)]
        ids = found["id"][np.lexsort((-found["started"], found["priority"]))].tolist()
        candidates = (self.state.runs[run] for run in ids if run not in self._evicted)
        if owner is not None:
            own = self._job.spec.pool
            jobs = self.state.jobs
            candidates = (run for run in candidates if (jobs[run.job].owner, jobs[run.job].spec.pool) == (owner, own))
        need = [short * (each == column) for each in range(len(self.cluster.columns))]
        victims = victims_among(
            self.state, self.cluster.columns, islice(candidates, QUOTA_VICTIMS_COMPARED), self._evicted
        )
        return cheapest_eviction(rules, Free([0] * len(need), None), need, victims, lambda v: [(v.amounts.tolist(), 0)])
