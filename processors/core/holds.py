"""Holds: the first blocked job of a pool keeps the room that it will need, so that those behind cannot starve it."""

from bisect import bisect_left
from collections import Counter

import numpy as np

from paceline.events import decisions as d
from paceline.events.specs import HOUR, ROOT_POOL
from paceline.processors.core import quota
from paceline.processors.core.asks import Ask, total
from paceline.processors.core.fitting import Search, Spot
from paceline.processors.core.lifecycle import release_room
from paceline.processors.core.pool_tree import lineage
from paceline.processors.core.queue import Lane
from paceline.processors.core.score_kernels import KEEP_LEAST, NEAREST
from paceline.processors.core.share_kernels import UNLIMITED
from paceline.processors.core.tables import MANY, NEVER, NOBODY, NOW, SOME_DAY, UNEVICTABLE, Sight
from paceline.processors.core.world import World
from paceline.projections.state import Job

LAPSE_AFTER = REST_FOR = HOUR
OFFERS_PER_PASS = 8  # for each pool
FEW_POOLS = 8  # when room opens, up to this many holds are chosen again; of more, one a round, in turn
STAY = 1e-6  # a hold prefers the nodes that it has, all else being equal


class Holds:
    def __init__(self, world: World) -> None:
        self._world = world
        self.this_pass = 0
        self._offers: Counter[int] = Counter()
        self._retry_at: dict[int, int] = {}
        self._revisited = 0

    def begin_pass(self) -> None:
        world, pools = self._world, self._world.ledger.pools
        self.this_pass += 1
        self._offers.clear()
        self._retry_at.clear()
        rank = world.ledger.standing().rank
        waiting = rank >= 0
        fair = waiting & (rank < 1) if len(world.queue.of_pool) > 1 else waiting
        world.ledger.review_holds(waiting & (fair != pools["may_hold"]))
        if world.fleet.opened:
            hopeful = np.flatnonzero(fair)
            if len(hopeful) > FEW_POOLS:
                self._revisited += 1
                hopeful = hopeful.take([self._revisited], mode="wrap")
            world.ledger.review_holds(hopeful)

    def offer(self, pool: int, lane: Lane | None) -> None:
        """Give the pool's hold to this blocked lane's first job, or pass it over. With no lane, nobody has it."""
        world, about = self._world, self._world.ledger.pools[pool]
        about["may_hold"] = len(world.queue.of_pool) <= 1 or world.ledger.standing().rank[pool] < 1
        self._offers[pool] += 1
        if lane is None or not about["may_hold"] or self._offers[pool] > OFFERS_PER_PASS:
            self._release(pool)
            about["review_at"] = self._retry_at.get(pool, NEVER)
            return
        ask = lane.first
        review_at = None if ask.restarting or ask.job.id in world.promised else self._hold(pool, ask)
        if review_at is None:
            world.queue.row(lane)["passed_over"] = self.this_pass
            if world.holders.get(pool) is ask.job:
                self._release(pool)
        else:
            about["review_at"] = min(review_at, self._retry_at.get(pool, NEVER))

    def may_backfill(self, lane: Lane, ask: Ask) -> bool:
        start = self._world.ledger.pools["hold_start"][lane.pool]
        return not self._world.queue.is_ahead(lane) and bool(ask.ends(self._world.now) <= start)

    def is_backfill(self, spots: list[Spot], sight: Sight) -> bool:
        if not self._world.holders or sight.ends == NEVER:
            return False
        nodes = self._world.fleet.nodes.take(spots[0].nodes)
        held = (nodes["hold_pool"] != NOBODY) & (nodes["hold_pool"] != sight.lifted)
        return bool((held & (nodes["hold_start"] >= sight.ends)).any())

    def review_on(self, spots: list[Spot]) -> None:
        for spot in spots:
            self._world.review_holds_on(spot.nodes)

    def _hold(self, pool: int, ask: Ask) -> int | None:
        """Settle the pool's hold on this job, and say when to look again; or None, if it cannot have one."""
        world, job, now = self._world, ask.job, self._world.now
        earliest = self._quota_time(ask)
        if earliest == NEVER:
            return None
        nodes = world.fleet.nodes
        others = nodes["hold_pool"]
        search = Search(
            job, ask.least, ask.whole, Sight(lifted=pool), only={-1: ((others == NOBODY) | (others == pool)) * MANY}
        )
        has_room = (earliest != NOW or job.pace is not None) and self._fits(search, NOW)
        if has_room and earliest == NOW:  # a training job that its pool's policy chose not to start
            return None
        start = earliest if has_room else self._room_time(search, earliest)
        if start < SOME_DAY:
            self._keep(pool, ask, [] if has_room else self._choose(search, start, KEEP_LEAST), max(start, now))
            return NEVER
        if (
            world.holders.get(pool) is job
            and job.kept
            and job.kept.start is None
            and now >= job.kept_since + LAPSE_AFTER
        ):
            nodes["rests_until"][world.fleet.indexes(job.kept.nodes)] = now + REST_FOR
            world.emit(d.RoomReleased(job=job.id, rest_until=now + REST_FOR))
        resting = nodes["rests_until"] > now
        search = search._replace(only={-1: search.only[-1] * ~resting})  # type: ignore[index]
        if job.no_hold_until > now or not (has_room or self._fits(search, SOME_DAY)):
            rests = [
                time for time in (job.no_hold_until, *np.unique(nodes["rests_until"][resting]).tolist()) if time > now
            ]
            self._retry_at[pool] = min([self._retry_at.get(pool, NEVER), *rests])
            return None
        ripe = job.waiting_since + world.state.cell.settings.hold_after
        if now < ripe:
            self._release(pool)
            return ripe
        self._keep(pool, ask, [] if has_room else self._choose(search, SOME_DAY, NEAREST), None)
        return job.kept_since + LAPSE_AFTER

    def _quota_time(self, ask: Ask) -> int:
        """When the job will be within its pool's allowance: NOW, a time, SOME_DAY or NEVER."""
        world, spec = self._world, ask.job.spec
        amounts, runs, latest = total(ask.least), world.fleet.runs, NOW
        for column in np.flatnonzero((amounts > 0) & (amounts > quota.allowance(world, ask.job))).tolist():
            bound = world.ledger.bound(spec.pool, amounts * (np.arange(len(amounts)) == column), not spec.preemptible)
            assert bound
            counted = (runs["ends"] <= SOME_DAY) & world.ledger.below(bound.scope)[runs["pool"]]
            slots = np.flatnonzero(counted & (runs["evictable"] == UNEVICTABLE) if bound.firm else counted)
            slots = slots[np.argsort(runs["ends"][slots], kind="stable")]
            enough = np.searchsorted(np.cumsum(world.fleet.tables.holding[slots, column]), bound.short)
            latest = max(latest, int(runs["ends"][slots[enough]]) if enough < len(slots) else NEVER)
        return latest

    def _room_time(self, search: Search, earliest: int) -> int:
        """The first time limit by which the job fits, or SOME_DAY if none tells."""
        if self._world.fleet.nodes["earliest"].min(initial=NEVER) >= SOME_DAY:
            return SOME_DAY
        ends = self._world.fleet.runs["ends"]
        times: list[int] = np.unique(ends[(ends >= earliest) & (ends < SOME_DAY)]).tolist()
        first = bisect_left(times, True, key=lambda time: self._fits(search, time))
        return times[first] if first < len(times) else SOME_DAY

    def _fits(self, search: Search, horizon: int) -> bool:
        return self._world.fitter.count(search._replace(sight=search.sight._replace(horizon=horizon))) > 0

    def _choose(self, search: Search, horizon: int, score: int) -> list[Spot]:
        bias = (self._world.fleet.nodes["hold_pool"] == search.sight.lifted) * -STAY
        return self._world.fitter.find(
            search._replace(sight=search.sight._replace(horizon=horizon), score=score, bias=bias)
        )

    def _keep(self, pool: int, ask: Ask, spots: list[Spot], start: int | None) -> None:
        world, job = self._world, ask.job
        if world.holders.get(pool) is not job:
            self._release(pool)
        places = sorted((spot.group, node) for spot in spots for node in spot.nodes.tolist())
        groups = [group for group, _ in places] or [ask.parts[0].group]
        nodes = [world.fleet.names[node] for _, node in places]
        if not _unchanged(job, nodes, start, world.now):
            world.emit(d.RoomKept(job=job.id, kind="hold", nodes=nodes, groups=groups, start=start))

    def _release(self, pool: int) -> None:
        if holder := self._world.holders.get(pool):
            release_room(self._world, holder)


def quota_left(world: World, pool: int, ask: Ask) -> int:
    """How many times an ask behind the holder fits in what the pool's limits will leave over."""
    holder = world.holders[pool]
    start = world.ledger.pools["hold_start"][pool]
    allowance = quota.allowance(world, holder if holder.spec.preemptible else ask.job)
    if ask.ends(world.now) <= start or allowance.min() > UNLIMITED / 2:
        return MANY
    kept = total(world.queue.lanes[world.ledger.pools["holder_lane"][pool]].first.least)
    scope = next((name for name in lineage(holder.spec.pool) if world.state.pools[name].spec.limit), ROOT_POOL)
    runs = world.fleet.runs
    gone = np.flatnonzero(runs["ends"] <= start)
    freed = world.fleet.tables.holding[gone[world.ledger.below(scope)[runs["pool"][gone]]]].sum(axis=0)
    return quota.times_within(total(ask.least), allowance + freed - kept)


def _unchanged(job: Job, nodes: list[str], start: int | None, now: int) -> bool:
    kept = job.kept
    if kept is None or kept.nodes != nodes:
        return False
    return kept.start == start or (kept.start is not None and start == now and kept.start <= now)
