"""Lets the jobs that have waited long enough make their claims."""

from collections import defaultdict

import numpy as np

from paceline.events.decisions import Reason
from paceline.events.specs import SECOND
from paceline.processors.core.asks import Ask
from paceline.processors.core.claim_kernels import find_claimants
from paceline.processors.core.claims import Claim
from paceline.processors.core.grounds import Victim, measure_grounds, whole_entitlements
from paceline.processors.core.lane_kernels import NO_ROOM
from paceline.processors.core.lifecycle import stop_runs
from paceline.processors.core.promises import promise
from paceline.processors.core.queue import Lane
from paceline.processors.core.tables import NEVER, Flags, Floats, Ints
from paceline.processors.core.world import World
from paceline.projections.state import Run

# A claim that failed is tried again after any change. While many jobs hope for one, that would be
# most of every round, so they are then taken in sweeps between the rounds, each bounded in work.
FEW_CLAIMANTS = 32
BETWEEN_SWEEPS = SECOND // 10
BETWEEN_TRIES = 10 * SECOND
# Work is counted in runs scanned, which take a few nanoseconds each.
BUDGET_FOR_FEW, BUDGET_FOR_A_SWEEP = 8_000_000, 2_000_000
COST_OF_A_CLAIM, COST_OF_A_NODE, COST_OF_A_POOL = 100_000, 20_000, 500


class Preemptor:
    def __init__(self, world: World) -> None:
        self._world = world
        self.wake = NEVER  # when to look again if nothing else happens
        self._next_sweep = 0

    def preempt(self) -> bool:
        """Gives whether any claim succeeded."""
        world, settings = self._world, self._world.state.cell.settings
        ordinary = settings.preemption and world.ledger.anything_evictable()
        self.wake = NEVER
        if not (world.queue.lanes and (ordinary or world.slack.runs)):
            return False
        if world.now < self._next_sweep:
            self.wake = self._next_sweep
            return False
        entitled, lanes = whole_entitlements(world.ledger), world.queue.table.lanes
        hopeful = _claimants(world, entitled) if ordinary else np.zeros(len(lanes), bool)
        ripe = hopeful & (lanes["since"] <= world.now - settings.preempt_after)
        self._wake_by(lanes["since"][hopeful & ~ripe] + settings.preempt_after)
        # Ripening changes nothing else, so it has to count as a change here.
        versions = 2 * world.version + ripe
        claiming = ripe | _displacing(world)
        due, crowded = claiming & (lanes["tried"] != versions), claiming.sum() > FEW_CLAIMANTS
        if crowded:
            resting = due & (lanes["tried"] != 0) & (lanes["tried_at"] > world.now - BETWEEN_TRIES)
            self._wake_by(lanes["tried_at"][resting] + BETWEEN_TRIES)
            due, self._next_sweep = due & ~resting, world.now + BETWEEN_SWEEPS
        budget, won = BUDGET_FOR_A_SWEEP if crowded else BUDGET_FOR_FEW, False
        for lane in self._in_order(np.flatnonzero(due)):
            if budget <= 0:
                self.wake = min(self.wake, world.now + BETWEEN_SWEEPS)
                break
            wins, cost = self._press(lane, entitled, bool(hopeful[lane.index]), int(versions[lane.index]))
            won, budget = won or wins > 0, budget - cost
        return won

    def _wake_by(self, times: Ints) -> None:
        self.wake = int(times.min(initial=self.wake))

    def _in_order(self, due: Ints) -> list[Lane]:
        """Those tried longest ago first; then as in placement."""
        ledger, rows = self._world.ledger, self._world.queue.table.lanes.take(due)
        rank, turn = ledger.standing().rank[rows["pool"]], ledger.pools["turn"][rows["pool"]]
        last_try = rows["tried_at"] * (rows["tried"] != 0)
        order = np.lexsort((rows["job"], rows["key"], -rows["priority"], turn, rank, last_try))
        return [self._world.queue.lanes[index] for index in due[order].tolist()]

    def _press(self, lane: Lane, entitled: Floats, has_grounds: bool, version: int) -> tuple[int, int]:
        """Let a lane's jobs claim until one fails. Gives how many succeeded, and the work that the failure took."""
        world, wins = self._world, 0
        while lane.tickets:
            ask, ripe_at = _claiming_ask(world, lane)
            claim = Claim(world, ask, entitled, has_grounds and ripe_at <= world.now)
            if ask.restarting or not claim.pursue():
                row, early = world.queue.row(lane), has_grounds and ripe_at > world.now
                row["tried"], row["tried_at"] = 0 if early else version, world.now
                self.wake = min(self.wake, ripe_at if early else NEVER)
                scanned = len(world.fleet.runs) + COST_OF_A_POOL * len(world.ledger.pools)
                return wins, COST_OF_A_CLAIM + scanned + COST_OF_A_NODE * claim.nodes_examined
            _enforce(world, ask, claim)
            wins += 1
        return wins, 0


def evict(world: World, evictions: list[tuple[Victim, Reason]]) -> None:
    """Stop the victims, with one event for each job and rule, which bears the numbers of its first."""
    evicted: defaultdict[tuple[int, str], list[Run]] = defaultdict(list)
    reasons: dict[tuple[int, str], Reason] = {}
    for victim, reason in evictions:
        evicted[victim.job.id, reason.code] += victim.runs
        reasons.setdefault((victim.job.id, reason.code), reason)
    for key, runs in evicted.items():
        stop_runs(world, world.state.jobs[key[0]], runs, "preempted", reasons[key])


def _claimants(world: World, entitled: Floats) -> Flags:
    ledger, table = world.ledger, world.queue.table
    grounds, lenders = measure_grounds(ledger, entitled), ledger.pools["lowest_priority"] != NEVER
    lent = np.array([grounds.over_reserved[lenders].max(axis=0), grounds.over_entitled[lenders].max(axis=0)])
    hopeful = np.empty(len(table.lanes), bool)
    find_claimants(table, ledger.pools, grounds, lent, hopeful)
    return hopeful


def _displacing(world: World) -> Flags:
    """Lanes that want what revocable runs really take: GPUs and named resources, which are never overcommitted."""
    lanes, taken = world.queue.table.lanes, world.slack.exclusive > 0
    if not taken.any():
        return np.zeros(len(lanes), bool)
    wanting: Flags = world.queue.table.amounts[: len(lanes), taken].any(axis=1) & (lanes["status"] == NO_ROOM)
    return wanting


def _claiming_ask(world: World, lane: Lane) -> tuple[Ask, int]:
    """The lane's first job, unless its oldest may claim sooner; and from when."""
    wait = world.state.cell.settings.preempt_after
    asks = lane.first, lane.oldest
    times = [max(world.now, ask.job.waiting_since + wait, world.restraint.free_at(ask.job)) for ask in asks]
    return asks[times.index(min(times))], min(times)


def _enforce(world: World, ask: Ask, claim: Claim) -> None:
    evict(world, claim.evictions)
    promise(world, ask.job, claim.places)
    world.restraint.won(ask.job, len(claim.places), world.now)
    world.review_holds_on([node for _, node in claim.places])
    world.sync()
