"""One job's claim: which runs to evict so that it fits. It is tried on the ledger, and undone."""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import compress, islice

import numpy as np

from paceline.events.decisions import Reason
from paceline.processors.core import quota
from paceline.processors.core.asks import Ask, Part, total
from paceline.processors.core.claim_kernels import Prospects, find_prospects
from paceline.processors.core.fit_kernels import Bounds
from paceline.processors.core.fitting import Search
from paceline.processors.core.grounds import Case, Victim
from paceline.processors.core.share_kernels import FIRM, LEAVING, PROMISED
from paceline.processors.core.tables import ALL_HOLDS, GPU, NEVER, NOBODY, REVOCABLE, STOPPING, Floats, Ints, Sight
from paceline.processors.core.victims import (
    FREE,
    Cost,
    Eviction,
    Room,
    cheapest_eviction,
    freed_on,
    need_of,
    victims_among,
)
from paceline.processors.core.world import World
from paceline.projections.state import Job, Run

NODES_COMPARED = 24  # beside one for each instance; more are looked at only if these do not suffice
RUNS_COMPARED = 64  # on crowded nodes, the comparison ends sooner
NODES_IN_VAIN = 64  # after this many likely nodes in a row would not do, the claim fails
QUOTA_VICTIMS_COMPARED = 256
SIGHT = Sight(STOPPING, lifted=ALL_HOLDS)


class Claim:
    """After `pursue`, `places` says where the claimant goes and `evictions` who must leave."""

    def __init__(self, world: World, ask: Ask, entitled: Floats, ripe: bool = True) -> None:
        self._ripe = ripe
        self._world, self._ask, self._job, self._entitled = world, ask, ask.job, entitled
        self._pool = world.ledger.index[ask.job.spec.pool]
        self.places: list[tuple[int, int]] = []
        self.evictions: list[tuple[Victim, Reason]] = []
        self.nodes_examined = self._runs_examined = self._in_vain = 0
        self._rooms: dict[int, Room] = {}
        self._evicted: set[int] = set()
        self._amounts = total(ask.least)  # still to be found for a gang; of one instance otherwise

    def pursue(self) -> bool:
        world, ask = self._world, self._ask
        if quota.too_many_jobs(world, self._job) or not self._survey():
            return False
        for bounds in world.fitter.alternatives(Search(self._job, ask.parts, ask.whole, SIGHT), Sight(NEVER)):
            bounds, self._in_vain = bounds._replace(left=bounds.left.copy()), 0
            with world.ledger.on_trial() as self._trial_post:
                won = all(self._win_part(part, bounds) for part in ask.parts)
            if self.places and (won or not ask.whole):
                return True
            self.places, self.evictions, self._rooms, self._evicted = [], [], {}, set()
            self._amounts = total(ask.least)
        return False

    def _case(self) -> Case:
        return Case(self._world, self._job, self._amounts, self._entitled, self._ripe)

    def _survey(self) -> bool:
        """Find the runs that might be evicted for this job."""
        fleet = self._world.fleet
        gain, largest = np.zeros((2, len(fleet), len(fleet.columns)), np.int64)
        self._prospects = Prospects(gain, largest, np.full(len(fleet), NEVER), np.zeros(len(fleet), np.int64))
        self._suspects = np.zeros(len(fleet.runs), bool)
        claimant = self._pool, self._job.spec.priority, self._amounts, self._ask.whole
        find_prospects(fleet.tables, len(fleet.runs), *claimant, self._case().grounds, self._prospects, self._suspects)
        return bool(self._suspects.any())

    def _likely_nodes(self, part: Part, bounds: Bounds) -> Iterator[int]:
        """Nodes that might do, roughly cheapest first."""
        fleet, prospects = self._world.fleet, self._prospects
        stopping = fleet.nodes["earliest"] == STOPPING
        short = (part.need - fleet.tables.free[: len(fleet)]) * (part.need > 0)
        coming = np.zeros_like(short)
        if stopping.any():
            leaving = np.flatnonzero(fleet.runs["ends"] == STOPPING)
            np.add.at(coming, fleet.runs["node"][leaving], fleet.tables.holding[leaving])
        short = np.maximum(0, short + (fleet.tables.promised[: len(fleet)] - coming) * (part.need > 0))
        open_to_it = bounds.caps > 0
        for domains, left in zip(bounds.domains, bounds.left, strict=True):
            open_to_it &= left[domains] > 0
        vacated = np.isin(np.arange(len(fleet)), list(self._rooms)) if self._rooms else False
        nodes = np.flatnonzero(open_to_it & ((short <= prospects.gain).all(axis=1) | vacated))
        tasks = np.ceil(short[nodes] / np.maximum(prospects.largest[nodes], 1)).max(axis=1, initial=0)
        costs = -prospects.started[nodes], tasks, prospects.priority[nodes], tasks > 0
        ranked: list[int] = nodes[np.lexsort(costs)].tolist()
        return iter(ranked)

    def _win_part(self, part: Part, bounds: Bounds) -> bool:
        likely, need = self._likely_nodes(part, bounds), part.need.tolist()
        heap: list[tuple[Cost, int]] = []
        for won in range(part.size):
            case = self._case()
            while True:
                if not heap:
                    fresh = islice(likely, NODES_COMPARED + part.size - won)
                    if not self._still_has_grounds(case) or not self._consider(fresh, heap, case, need, bounds):
                        return False
                    continue
                _, node = heappop(heap)
                eviction = self._evict_on(node, case, need, bounds)
                if eviction and heap and eviction.cost > heap[0][0]:
                    heappush(heap, (eviction.cost, node))
                elif eviction:
                    break
            if not self._win(part, node, eviction, case, bounds):
                return False
            emptied = (self._world.fleet.index[run.node] for victim, _ in eviction.victims for run in victim.runs)
            for other in dict.fromkeys([node, *emptied]):
                if bounds.caps[other]:
                    heappush(heap, (FREE, other))
        return True

    def _still_has_grounds(self, case: Case) -> bool:
        """A claim that has reached its bound would fail on every node: do not try them all."""
        grounds, amounts, pool = case.grounds, self._amounts, self._pool
        by_reservation = (amounts <= grounds.owed[pool]) & (grounds.over_reserved[1:] > 0).any(axis=0)
        by_entitlement = (amounts <= grounds.due[pool]) & (grounds.over_entitled[1:] > 0).any(axis=0)
        by_priority = (
            self._world.ledger.pools["lowest_priority"][pool] < self._job.spec.priority or self._world.slack.runs
        )
        return (
            self._ask.whole
            or not self.places
            or bool(by_priority or ((by_reservation | by_entitlement) & (amounts > 0)).any())
        )

    def _consider(
        self, nodes: Iterator[int], heap: list[tuple[Cost, int]], case: Case, need: list[int], bounds: Bounds
    ) -> bool:
        """Heap up those of the nodes that would do. Says whether it was given any."""
        given, enough = False, self._runs_examined + RUNS_COMPARED
        for node in nodes:
            if self._in_vain >= NODES_IN_VAIN:
                return bool(heap)
            given, self._in_vain = True, self._in_vain + 1
            if eviction := self._evict_on(node, case, need, bounds):
                heappush(heap, (eviction.cost, node))
                self._in_vain = 0
            if heap and self._runs_examined > enough:
                break
        return given

    def _suspects_on(self, node: str) -> list[Run]:
        runs = self._world.state.runs_on[node]
        suspects = list(compress(runs.values(), self._suspects[self._world.fleet.slots(runs)].tolist()))
        self._runs_examined += len(suspects)
        return suspects

    def _room(self, node: int) -> Room:
        if node not in self._rooms:
            self._rooms[node] = Room(*self._world.fleet.room(node, SIGHT))
        return self._rooms[node]

    def _evict_on(self, node: int, case: Case, need: list[int], bounds: Bounds) -> Eviction | None:
        world, name = self._world, self._world.fleet.names[node]
        if any(left[domains[node]] < 1 for domains, left in zip(bounds.domains, bounds.left, strict=True)):
            return None
        self.nodes_examined += 1
        room = self._room(node)
        if not room.lacks(need) and self._is_held_against(node, need):
            return None
        return cheapest_eviction(
            case,
            room,
            need,
            victims_among(world, self._suspects_on(name), self._evicted) if room.lacks(need) else [],
            freed_on(world, name),
        )

    def _is_held_against(self, node: int, need: list[int]) -> bool:
        """A claim may evict on a held node, but it does not help itself to the room that waits there for another."""
        world = self._world
        holder = world.holders.get(int(world.fleet.nodes["hold_pool"][node]))
        if (
            holder is None
            or holder is self._job
            or any(run.node == world.fleet.names[node] for v, _ in self.evictions for run in v.runs)
        ):
            return False
        outranked = holder.spec.pool == self._job.spec.pool and holder.spec.priority < self._job.spec.priority
        if outranked or quota.times_owed(world, self._ask):
            return False
        return bool(Room(*world.fleet.room(node, Sight(STOPPING, self._ask.ends(world.now), NOBODY))).lacks(need))

    def _win(self, part: Part, node: int, eviction: Eviction, case: Case, bounds: Bounds) -> bool:
        """Evict for one instance on this node, and for its quota. After a failure the claim can go no further."""
        mark = len(self.evictions)
        self._evict(eviction, case)
        while (short := self._quota_short(part.need)) is not None:
            case = self._case()
            more = self._evict_for_quota(case, *short)
            if more is None or not more.victims:
                del self.evictions[mark:]
                return False
            self._evict(more, case)
        need, room = part.need.tolist(), self._room(node)
        room.give(need, room.snuggest(need[GPU]), -1)
        for domains, left in zip(bounds.domains, bounds.left, strict=True):
            left[domains[node]] -= 1
        self._post(self._job, part.need, [PROMISED] if self._job.spec.preemptible else [PROMISED, FIRM])
        self.places.append((part.group, node))
        if self._ask.whole:
            self._amounts = self._amounts - part.need
        return True

    def _evict(self, eviction: Eviction, case: Case) -> None:
        world = self._world
        for victim, rules in eviction.victims:
            self.evictions.append((victim, case.reason(victim, rules)))
            self._post(victim.job, victim.amounts, [] if victim.job.spec.revocable else [LEAVING])
            for run in victim.runs:
                self._evicted.add(run.id)
                self._room(world.fleet.index[run.node]).give(need_of(world, victim.job, run), run.gpus)

    def _quota_short(self, need: Ints) -> tuple[str, str | None, int, int] | None:
        """Where quota lacks: the pool, the owner if it is theirs, the resource, and by how much."""
        ledger, job = self._world.ledger, self._job
        for spec in ledger.capping(job.spec.pool):
            short = (need - ledger.owner_allowance(spec, job.owner, future=True)) * (need > 0)
            if short.max() > 0:
                return spec.name, job.owner, int(short.argmax()), int(np.ceil(short.max()))
        bound = ledger.bound(job.spec.pool, need, not job.spec.preemptible, future=True)
        return bound and (bound.scope, "" if bound.firm else None, bound.column, int(np.ceil(bound.short)))

    def _evict_for_quota(self, case: Case, scope: str, owner: str | None, column: int, short: int) -> Eviction | None:
        world, runs = self._world, self._world.fleet.runs
        useful = (
            self._suspects
            & world.ledger.below(scope)[runs["pool"]]
            & (world.fleet.tables.holding[: len(runs), column] > 0)
        )
        found = runs[useful & (runs["evictable"] != REVOCABLE)]
        ids = found["id"][np.lexsort((-found["started"], found["priority"]))].tolist()
        candidates = (world.state.runs[run] for run in ids if run not in self._evicted)
        if owner is not None:
            own = self._job.spec.pool
            jobs = world.state.jobs
            candidates = (run for run in candidates if (jobs[run.job].owner, jobs[run.job].spec.pool) == (owner, own))
        need = [short * (each == column) for each in range(len(world.fleet.columns))]
        victims = victims_among(world, islice(candidates, QUOTA_VICTIMS_COMPARED), self._evicted)
        return cheapest_eviction(case, Room([0] * len(need), None), need, victims, lambda v: [(v.amounts.tolist(), 0)])

    def _post(self, job: Job, amounts: Ints, rows: list[int]) -> None:
        self._trial_post(job.spec.pool, job.owner, amounts, rows, 0)
