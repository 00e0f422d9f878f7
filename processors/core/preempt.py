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
from paceline.processors.core.tables import NEVER, Flags, Floats
from paceline.processors.core.world import World
from paceline.projections.state import Run

# Claims that fail would be tried again after every change. A round spends only so much on them,
# counted in runs scanned, and asks to be woken for the rest.
FAILED_CLAIM_BUDGET = 1_000_000
COST_OF_A_CLAIM = 100_000
COST_OF_A_NODE = 20_000
COST_OF_A_POOL = 500
CARRY_ON_AFTER = SECOND // 10


def preempt(world: World) -> tuple[bool, int]:
    """Gives whether any claim succeeded, and when to look again if nothing else happens."""
    settings, queue = world.state.cell.settings, world.queue
    ordinary = settings.preemption and world.ledger.anything_evictable()
    if not (queue.lanes and (ordinary or world.slack.runs)):
        return False, NEVER
    entitled, lanes = whole_entitlements(world.ledger), queue.table.lanes
    hopeful = _claimants(world, entitled) if ordinary else np.zeros(len(lanes), bool)
    ripe = lanes["since"] <= world.now - settings.preempt_after
    wake = int(lanes["since"][hopeful & ~ripe].min(initial=NEVER - settings.preempt_after)) + settings.preempt_after
    # Ripening changes nothing else, so it has to count as a change here.
    version = 2 * world.version + (hopeful & ripe)
    due = np.flatnonzero(((hopeful & ripe) | _displacing(world)) & (lanes["tried"] != version))
    rows, budget, won = lanes.take(due), FAILED_CLAIM_BUDGET, False
    rank, turn = world.ledger.standing().rank[rows["pool"]], world.ledger.pools["turn"][rows["pool"]]
    waited_longest = rows["tried"] * (len(rows) > FAILED_CLAIM_BUDGET // COST_OF_A_CLAIM)
    in_order = due[np.lexsort((rows["job"], rows["key"], -rows["priority"], turn, rank, waited_longest))].tolist()
    for index, lane in [(index, queue.lanes[index]) for index in in_order]:
        if budget <= 0:
            return won, min(wake, world.now + CARRY_ON_AFTER)
        while lane.tickets:
            ask, ripe_at = _claiming_ask(world, lane)
            claim = Claim(world, ask, entitled, ripe_at <= world.now and ordinary)
            if ripe_at > world.now and hopeful[index]:
                wake, version[index] = min(wake, ripe_at), 0
            if ask.restarting or not claim.pursue():
                queue.row(lane)["tried"] = version[index]
                budget -= COST_OF_A_CLAIM + len(world.fleet.runs) + COST_OF_A_NODE * claim.nodes_examined
                budget -= COST_OF_A_POOL * len(world.ledger.pools)
                break
            _enforce(world, ask, claim)
            won = True
    return won, wake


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
    holds = world.fleet.nodes["hold_pool"][[node for _, node in claim.places]]
    world.ledger.pools["review_at"][holds[holds >= 0]] = 0
    world.sync()
