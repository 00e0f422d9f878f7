"""One job's attempt to preempt: which runs to evict so that it fits. It changes nothing."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from heapq import heappop, heappush
from itertools import islice

import numpy as np

from paceline.events.decisions import Reason
from paceline.events.specs import HOUR
from paceline.processors.core.base.arrays import GPU, NEVER, NOBODY, PREEMPTIBLE, REVOCABLE, STOPPING, Floats, NodeView
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.cluster.slack import Slack
from paceline.processors.core.fit.search import Fit, Search
from paceline.processors.core.fit.select_kernels import Bounds
from paceline.processors.core.jobs.asks import Ask, Part, total
from paceline.processors.core.lifecycle.nominations import Places, places_of
from paceline.processors.core.preemption.candidates import Candidates, Repellers
from paceline.processors.core.preemption.for_quota import evict_for_quota, is_unbounded, quota_short
from paceline.processors.core.preemption.reprieve import VIEW, Reprieve
from paceline.processors.core.preemption.rules import STARVED_AFTER, Rules, Victim
from paceline.processors.core.preemption.victims import (
    NO_COST,
    Cost,
    Eviction,
    Free,
    Granted,
    cheapest_eviction,
    clear_repellers,
    freed_on,
    suppose_evicted,
    victims_among,
)
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.share_kernels import LEAVING
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import State

RECLAIM_STANDS = HOUR  # its victim may not combine rules for this long, or the two would evict each other in turn
NODES_COMPARED = 24  # beside one for each instance; more are looked at only if these do not suffice
RUNS_COMPARED = 64  # on crowded nodes, the comparison ends sooner
NODES_IN_VAIN = 64  # after this many likely nodes in a row would not do, the attempt fails


@dataclass
class Attempt:
    """After `run`, `places` says where the preemptor goes and `evictions` who must leave.

    It wins a node for one instance after another, and then spares the victims that it does not need after all.
    """

    state: State
    cluster: Cluster
    usage: PoolUsage
    fit: Fit
    slack: Slack
    ask: Ask
    eligible: bool = True  # if not, it may evict only revocable work
    more: tuple[Part, ...] = ()  # instances to find places for after those of the ask, as far as it can
    among: Collection[int] = ()  # if given, the only runs that it may evict

    def __post_init__(self) -> None:
        job = self._job = self.ask.job
        self._pool = self.usage.index[job.template.pool]
        self._starved = not (job.runs or job.nomination) and self.state.cell.time >= job.waiting_since + STARVED_AFTER
        self._failed_on = {node for nodes in (job.failed_on or {}).values() for node in nodes}
        self.nodes_examined = self._runs_examined = 0
        self._known: dict[int, Eviction] = {}  # by node, for the instance that it is placing
        self._start_afresh()

    def run(self) -> bool:
        if headroom.too_many_jobs(self.usage, self._job):
            return False
        candidates = self._candidates = self._find_candidates()
        if not candidates.runs.any():
            return False
        self._repellers = Repellers(self.cluster, self.fit, self._job)
        for way in self._ways():
            with Trial() as self._trial:
                won = way()
            if self.places and (won or not self.ask.whole):
                self._spare_needless_victims()
                return True
            self._start_afresh()
            self._candidates = candidates
        return False

    def _start_afresh(self) -> None:
        self.places: Places = []
        self.evictions: list[tuple[Victim, Reason]] = []
        self._evicted: set[int] = set()
        self._amounts = total(self.ask.least)  # still to be found for a gang; of one instance otherwise
        self._whole = self.ask.whole
        self._most_leaving: Floats | None = None  # of its pool, once it combines priority and reclaim
        self._in_vain = 0
        self._latest_rules: Rules | None = None  # reset it whenever the amounts or the most leaving change
        self._rules_are_for = 0, False

    def _ways(self) -> list[Callable[[], bool]]:
        """In each domain that `within` allows; and for a gang of unlike groups, as the full search would place it."""
        search = Search(self._job, self.ask.parts, self.ask.whole, VIEW)
        with Trial() as trial:
            if self._repellers.runs:
                repelling = self.cluster.slots(self._repellers.runs)
                self.cluster.suppose_ending(trial, repelling[self._candidates.runs[repelling]], STOPPING)
            ways = [partial(self._win_within, bounds) for bounds in self.fit.alternatives(search, NodeView(NEVER))]
        searched = [partial(self._win_as_searched, search, reclaim) for reclaim in (False, True)]
        return [*ways, *searched] if len(search.parts) > 1 else [*ways]

    def _spare_needless_victims(self) -> None:
        if len(self.evictions) > 1 or (self.evictions and len(self.ask.parts) > 1):
            parts = {part.group: part for part in (*self.ask.parts, *self.more)}
            ask = Ask(self._job, tuple(parts.values()), self.ask.whole)
            reprieve = Reprieve(
                self.cluster, self.usage, self.fit, ask, self.places, self.evictions, self._repellers.runs
            )
            reprieve.run()
            self.places, self.evictions = reprieve.places, reprieve.evictions

    def _rules(self) -> Rules:
        most, starved = self._most_leaving, self._starved and (self._whole or not self.places)
        if self._latest_rules is None or self._rules_are_for != (self.usage.version, starved):
            outranked = None if most is None else np.maximum(0, most - self.usage.amounts[self._pool, LEAVING])
            now, self._rules_are_for = self.state.cell.time, (self.usage.version, starved)
            self._latest_rules = Rules(self.usage, self._job, self._amounts, self.eligible, now, outranked, starved)
        return self._latest_rules

    def _find_candidates(self) -> Candidates:
        gaps = self._rules().gaps
        candidates = Candidates(self.state, self.cluster, self.ask, self._pool, self._amounts, gaps, self._starved)
        if self.among:
            slots = self.cluster.slots(self.among)
            allowed, candidates.runs[:] = slots[candidates.runs[slots]], False
            candidates.runs[allowed] = True
        return candidates

    def _combine_rules(self) -> bool:
        """From now on, reclaim what the pool is owed without its lower priorities. Says whether that offers more."""
        runs, lowest = self.cluster.runs, self.usage.pools["lowest_priority"]
        outranks = lowest[self._pool] < self._job.template.priority
        if self._most_leaving is not None or not (self.eligible and outranks and (lowest != NEVER).sum() > 1):
            return False
        evicted, now = self._job.last_eviction, self.state.cell.time
        if evicted and evicted.reason.code in ("reservation", "entitlement") and now < evicted.since + RECLAIM_STANDS:
            return False
        own = self._candidates.runs & (runs["pool"] == self._pool) & (runs["evictable"] == PREEMPTIBLE)
        outranked = self.cluster.tables.holding[np.flatnonzero(own & (runs["ends"] != STOPPING))].sum(axis=0)
        self._most_leaving, self._in_vain = self.usage.amounts[self._pool, LEAVING] + outranked, 0
        self._latest_rules = None
        self._candidates = self._find_candidates()
        return bool((self._candidates.runs & (runs["pool"] != self._pool)).any())

    def _win_within(self, bounds: Bounds) -> bool:
        bounds = bounds._replace(left=bounds.left.copy())
        for part in self.ask.parts:
            left = self._win_part(part, bounds)
            if left and (not self._combine_rules() or self._win_part(part._replace(size=left), bounds)):
                return False
        for part in self.more:
            self._amounts, self._whole, self._latest_rules = part.need, False, None
            self._candidates = self._find_candidates()
            self._win_part(part, bounds)
        return True

    def _win_as_searched(self, search: Search, reclaim: bool) -> bool:
        """Place the gang as if the candidates were gone, with `reclaim` in other pools too, and evict for that."""
        runs = self.cluster.runs
        if reclaim:
            self._combine_rules()
        own = (runs["pool"] == self._pool) | (runs["evictable"] == REVOCABLE)
        if not (self._candidates.runs & (own != reclaim)).any():
            return False
        with Trial() as trial:
            self.cluster.suppose_ending(trial, np.flatnonzero(self._candidates.runs & (own | reclaim)), STOPPING)
            places = places_of(self.fit.find(search))
        parts = {part.group: part for part in search.parts}
        for group, node in places:
            eviction = self._evict_on(node, rules := self._rules(), parts[group].need.tolist())
            if not (eviction and self._win(parts[group], node, eviction, rules)):
                return False
        return True

    def _win_part(self, part: Part, bounds: Bounds) -> int:
        """Gives the number of instances for which it found no node."""
        likely, need = self._candidates.likely_nodes(part, bounds), part.need.tolist()
        heap: list[tuple[Cost, int]] = []
        for left in range(part.size, 0, -1):
            rules = self._rules()
            self._known.clear()
            while True:
                if not heap:
                    fresh = islice(likely, NODES_COMPARED + left)
                    if not self._still_has_a_rule(rules) or not self._consider(fresh, heap, rules, need, bounds):
                        return left
                    continue
                _, node = heappop(heap)
                eviction = self._known.get(node) or (
                    self._evict_on(node, rules, need) if _is_open(node, bounds) else None
                )
                if eviction and heap and eviction.cost > heap[0][0]:
                    heappush(heap, (eviction.cost, node))
                elif eviction:
                    break
            mark, is_last = len(self.evictions), left == 1 and part.group == self.ask.parts[-1].group and not self.more
            if not self._win(part, node, eviction, rules, is_last):
                return left
            for domains, allowed in zip(bounds.domains, bounds.left, strict=True):
                allowed[domains[node]] -= 1
            emptied = (self.cluster.index[run.node] for each, _ in self.evictions[mark:] for run in each.runs)
            for other in dict.fromkeys([node, *emptied]):
                heappush(heap, (NO_COST, other))
        return 0

    def _still_has_a_rule(self, rules: Rules) -> bool:
        """An attempt that has reached its bound would fail on every node: do not try them all."""
        if self._whole or not self.places:
            return True
        gaps, amounts, pool = rules.gaps, self._amounts, self._pool
        by_reservation = (amounts <= gaps.owed[pool]) & (gaps.over_reserved[1:] > 0).any(axis=0)
        by_entitlement = (amounts <= gaps.due[pool]) & (gaps.over_entitled[1:] > 0).any(axis=0)
        by_priority = self.usage.pools["lowest_priority"][pool] < self._job.template.priority or self.slack.runs
        return bool(by_priority or ((by_reservation | by_entitlement) & (amounts > 0)).any())

    def _consider(
        self, nodes: Iterator[int], heap: list[tuple[Cost, int]], rules: Rules, need: list[int], bounds: Bounds
    ) -> bool:
        """Heap up those of the nodes that would do. Says whether it was given any."""
        given, enough = False, self._runs_examined + RUNS_COMPARED
        for node in nodes:
            if self._in_vain >= NODES_IN_VAIN:
                return bool(heap)
            given, self._in_vain = True, self._in_vain + 1
            if _is_open(node, bounds) and (eviction := self._evict_on(node, rules, need)):
                heappush(heap, (eviction.cost, node))
                self._in_vain, self._known[node] = 0, eviction
            if heap and self._runs_examined > enough:
                break
        return given

    def _evict_on(self, node: int, rules: Rules, need: list[int]) -> Eviction | None:
        """The cheapest way to one instance on this node: first past anti-affinity, then to its resources."""
        self.nodes_examined += 1
        repelling = [run for run in self._repellers.of(node).values() if run.id not in self._evicted]
        if not repelling:
            return self._evict_for_resources(node, rules, need)
        self._runs_examined += len(repelling)
        first = clear_repellers(
            rules, repelling, victims_among(self.state, self.cluster.columns, repelling, self._evicted)
        )
        with Trial() as trial:
            self._suppose_evicted(trial, first)
            more = self._evict_for_resources(node, self._rules(), need) if first else None
        return more and Eviction.of(first + more.victims)

    def _evict_for_resources(self, node: int, rules: Rules, need: list[int]) -> Eviction | None:
        columns, name, free = self.cluster.columns, self.cluster.names[node], Free(*self.cluster.free_on(node, VIEW))
        if not free.lacks(need):
            return None if self._is_reserved_against(node, need) else Eviction(NO_COST, [])
        self._runs_examined += len(runs := self._candidates.on(name))
        victims = victims_among(self.state, columns, runs, self._evicted)
        eviction = cheapest_eviction(rules, free, need, victims, freed_on(columns, name))
        if eviction and name in self._failed_on:  # among equal victims, a retry prefers another node
            return eviction._replace(cost=(*eviction.cost[:3], NEVER))
        return eviction

    def _is_reserved_against(self, node: int, need: list[int]) -> bool:
        """A preemptor may evict on a node that is reserved for a top job, but may not take what is free there."""
        job, top_job = self._job, self.usage.top_jobs.get(int(self.cluster.nodes["backfill_pool"][node]))
        if (
            top_job is None
            or top_job is job
            or not self._evicted.isdisjoint(self.state.runs_on[self.cluster.names[node]])
        ):
            return False
        outranked = top_job.template.pool == job.template.pool and top_job.template.priority < job.template.priority
        if outranked or headroom.times_owed(self.usage, self.ask):
            return False
        view = NodeView(STOPPING, self.ask.ends(self.state.cell.time), NOBODY)
        return bool(Free(*self.cluster.free_on(node, view)).lacks(need))

    def _win(self, part: Part, node: int, eviction: Eviction, rules: Rules, is_last: bool = False) -> bool:
        """Evict for one instance on this node, and for its quota. If that cannot be had, nothing has changed."""
        chosen, repelling = list[tuple[Victim, Reason]](), self._repellers.of(node)
        if is_last and not repelling and is_unbounded(self.usage, self._job):  # nothing will look at the outcome
            self.evictions += [(victim, rules.reason(victim, allowing)) for victim, allowing in eviction.victims]
            self.places.append((part.group, node))
            return True
        with Trial() as trial:

            def evict(victims: Granted, repels: bool = False) -> None:
                chosen.extend((victim, rules.reason(victim, allowing, repels)) for victim, allowing in victims)
                self._suppose_evicted(trial, victims)

            if first := [each for each in eviction.victims if any(run.id in repelling for run in each[0].runs)]:
                evict(first, repels=True)
                rules = self._rules()
            evict(eviction.victims[len(first) :])
            while short := quota_short(self.usage, self._job, part.need):
                rules, state = self._rules(), self.state
                more = evict_for_quota(state, self.cluster, self.usage, rules, self._candidates, self._evicted, short)
                if more is None:
                    return False
                evict(more.victims)
            self._trial.adopt(trial)
        gpus = Free(*self.cluster.free_on(node, VIEW)).snuggest(int(part.need[GPU]))
        self.cluster.suppose_taken(self._trial, np.array([node]), np.array([gpus]), part.need)
        self.usage.suppose_nominated(self._trial, self._job, part.need)
        self.evictions += chosen
        self.places.append((part.group, node))
        if self._whole:
            self._amounts, self._latest_rules = self._amounts - part.need, None
        return True

    def _suppose_evicted(self, trial: Trial, victims: Granted) -> None:
        if victims:
            suppose_evicted(trial, self.cluster, self.usage, [victim for victim, _ in victims])
            self._evicted.update(runs := [run.id for victim, _ in victims for run in victim.runs])
            trial.callback(self._evicted.difference_update, runs)


def _is_open(node: int, bounds: Bounds) -> bool:
    allowed = (left[domains[node]] for domains, left in zip(bounds.domains, bounds.left, strict=True))
    return bool(bounds.node_max[node]) and all(count > 0 for count in allowed)
