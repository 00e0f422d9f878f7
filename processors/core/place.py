"""The placement pass: the pool furthest below its entitlement starts its next job, until nothing more can start."""

from paceline.processors.core import quota
from paceline.processors.core.asks import Ask, total
from paceline.processors.core.fitting import Spot, usual_search
from paceline.processors.core.holds import Holds, quota_left
from paceline.processors.core.lane_kernels import HELD, NO_ROOM, next_lane
from paceline.processors.core.lifecycle import release_room
from paceline.processors.core.promises import places_of, promise, redeem, start_runs
from paceline.processors.core.queue import Lane
from paceline.processors.core.tables import ALL_HOLDS, MANY, NEVER, NOBODY, NOW, ROUNDING, STOPPING, Sight
from paceline.processors.core.world import World


class Placer:
    def __init__(self, world: World) -> None:
        self._world = world
        self._holds = Holds(world)
        self._let_past: set[int] = set()  # training jobs that were given held room in this pass

    def place(self) -> None:
        world, holds = self._world, self._holds
        if world.queue.lanes:
            holds.begin_pass()
            self._let_past.clear()
        if world.loosened:
            self._weigh_owners()
        while world.queue.lanes or world.holders:
            if world.loosened:
                world.loosened = False
                world.queue.wake()
            pool, lane, blocked, rivals = next_lane(
                world.queue.table,
                world.ledger.pools,
                world.ledger.standing(),
                world.fleet.openings(),
                world.now,
                holds.this_pass,
            )
            if pool == NOBODY:
                break
            if blocked != NOBODY:
                holds.offer(pool, world.queue.lanes[blocked])
            elif lane == NOBODY:
                holds.offer(pool, None)
            else:
                self._serve(world.queue.lanes[lane], rivals)
            world.sync()
        else:
            world.loosened, world.ledger.pools["review_at"] = False, NEVER
        world.fleet.opened.clear()

    def _weigh_owners(self) -> None:
        world = self._world
        if world.queue.owners:
            rows = set(world.queue.table.lanes["owner"][list(world.queue.lanes)].tolist())
            for (pool, owner), row in world.queue.owners.items():
                if row in rows:
                    world.filing.weigh_owner(pool, owner)

    def _serve(self, lane: Lane, rivals: bool) -> None:
        world, row = self._world, self._world.queue.row(lane)
        first, shortest = lane.first, lane.shortest
        if first.job.pace:  # only its pool's policy starts it; it is in line for holds and claims
            most, why_not = quota.startable(world, first)
            if not (most and world.holders and self._pass_holds(lane, first, most)):
                row["status"], row["room"] = NO_ROOM if most else why_not, MANY
            return
        candidates = [first]
        if world.holders and shortest.ends(world.now) < first.ends(world.now):
            candidates = [shortest] if self._holds.may_backfill(lane, shortest) else [first, shortest]
        status: int | None = NO_ROOM
        room = 0
        for ask in candidates:
            status = self._try(lane, ask, rivals)
            if status is None:
                world.ledger.take_turn(lane.pool)
                return
            room = max(room, world.fitter.room)
        exact = len(first.parts) == 1 and world.fitter.is_plain(first.job)
        known = MANY if status != NO_ROOM or first.restarting else room if exact else row["size"] - 1
        row["status"], row["room"] = status, known

    def _try(self, lane: Lane, ask: Ask, rivals: bool) -> int | None:
        """Start what can start of an ask, or give the lane status that says why nothing can."""
        world, job = self._world, ask.job
        most, status = quota.startable(world, ask, future=ask.restarting)
        if not most:
            return status
        ahead = world.queue.is_ahead(lane)
        most = most if ahead else min(most, quota_left(world, lane.pool, ask))
        if not most:
            return HELD
        sight = Sight(STOPPING if ask.restarting else NOW, ask.ends(world.now), lane.pool if ahead else NOBODY)
        spots = self._find(ask, most, sight, rivals) or self._find_owed(lane, ask, most, sight, rivals)
        if not spots:
            return NO_ROOM
        if ask.restarting:
            promise(world, job, places_of(spots))
            return None
        rule = "backfill" if self._holds.is_backfill(spots, sight) else world.state.cell.settings.placement
        if job.kept and job.kept.kind == "hold":
            release_room(world, job)
        if ahead:
            world.ledger.review_holds(lane.pool)
        start_runs(world, job, spots, rule)
        if world.queue.row(lane)["owner"]:
            world.filing.weigh_owner(job.spec.pool, job.owner)
        return None

    def _pass_holds(self, lane: Lane, ask: Ask, most: int) -> bool:
        """A policy does not see held room, so a training job that a hold must yield to is given it here."""
        world, job = self._world, ask.job
        holder, sight = world.holders.get(lane.pool), Sight(NOW, ask.ends(world.now))
        as_policy_sees = sight._replace(lifted=lane.pool if holder and holder.pace else NOBODY)
        if job.id in self._let_past or self._find(ask, most, as_policy_sees, False):
            return False
        outranks = holder is not None and world.queue.is_ahead(lane)
        spots = self._find(ask, most, sight._replace(lifted=lane.pool), False) if outranks else []
        if not (spots := spots or self._find_owed(lane, ask, most, sight, False)):
            return False
        self._holds.review_on(spots)
        promise(world, job, places_of(spots))
        world.sync()
        redeem(world, job, world.state.pools[job.spec.pool].spec.policy)
        self._let_past.add(job.id)
        return True

    def _find_owed(self, lane: Lane, ask: Ask, most: int, sight: Sight, rivals: bool) -> list[Spot]:
        """No hold keeps another pool from its reservation."""
        world, own = self._world, lane.pool in self._world.holders
        if len(world.holders) == own or (own and not world.queue.is_ahead(lane)):
            return []
        owed = quota.times_owed(world, ask)
        spots = self._find(ask, min(most, owed), sight._replace(lifted=ALL_HOLDS), rivals) if owed else []
        self._holds.review_on(spots)
        return spots

    def _find(self, ask: Ask, most: int, sight: Sight, rivals: bool) -> list[Spot]:
        world, parts, share = self._world, ask.parts, 1
        if not ask.whole:
            if rivals:
                # Pools take turns in shrinking helpings, which ends as one at a time would, in far fewer steps.
                most, share = min(most, self._entitled_to(ask)), 2 * len(world.queue.of_pool)
            parts = (parts[0]._replace(size=min(most, parts[0].size)),)
        search = usual_search(world.state, ask.job, parts, ask.whole, sight)
        return world.fitter.find(search._replace(share=share, bias=world.slack.bias(parts[0].need)))

    def _entitled_to(self, ask: Ask) -> int:
        """Instances up to the pool's entitlement; past it, the size of the helping is bound enough."""
        ledger = self._world.ledger
        pool = ledger.index[ask.job.spec.pool]
        standing = ledger.standing()
        if standing.rank[pool] >= 1:
            return MANY
        return max(
            1, quota.times_within(total(ask.least), ledger.shares.entitled[pool] - standing.use[pool] + ROUNDING)
        )
