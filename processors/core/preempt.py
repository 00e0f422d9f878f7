"""Lets the jobs that have waited long enough make their claims."""

from collections import defaultdict

import numpy as np

from paceline.events.decisions import Reason
from paceline.events.specs import SECOND
from paceline.processors.core.asks import Ask
from paceline.processors.core.claim_kernels import find_claimants
from paceline.processors.core.claims import Claim
from paceline.processors.core.grounds import measure_grounds, whole_entitlements
from paceline.processors.core.lifecycle import stop_runs
from paceline.processors.core.promises import promise
from paceline.processors.core.queue import Lane
from paceline.processors.core.tables import NEVER, Floats, Ints
from paceline.processors.core.world import World
from paceline.projections.state import Run

# Claims that fail would be tried again after every change. A round spends only so much on them,
# counted in runs scanned, and asks to be woken for the rest.
FAILED_CLAIM_BUDGET = 1_000_000
COST_OF_A_CLAIM = 100_000
COST_OF_A_NODE = 20_000
CARRY_ON_AFTER = SECOND // 10


def preempt(world: World) -> tuple[bool, int]:
    """Gives whether any claim succeeded, and when to look again if nothing else happens."""
    settings, queue = world.state.cell.settings, world.queue
    if not (settings.preemption and queue.lanes and world.ledger.anything_evictable()):
        return False, NEVER
    entitled = whole_entitlements(world.ledger)
    claimants = _claimants(world, entitled)
    rows = queue.table.lanes.take(claimants)
    ripe = rows["since"] + settings.preempt_after <= world.now
    wake = int(rows["since"][~ripe].min(initial=NEVER - settings.preempt_after)) + settings.preempt_after
    due = ripe & (rows["tried"] != world.version)
    rows, budget, won = rows[due], FAILED_CLAIM_BUDGET, False
    rank, turn = world.ledger.standing().rank[rows["pool"]], world.ledger.pools["turn"][rows["pool"]]
    in_order = np.lexsort((rows["job"], rows["key"], -rows["priority"], turn, rank, rows["tried"] * (len(rows) > 8)))
    for lane in [queue.lanes[index] for index in claimants[due][in_order].tolist()]:
        if budget <= 0:
            return won, min(wake, world.now + CARRY_ON_AFTER)
        while lane.tickets and (ask := _ripe_ask(world, lane)):
            claim = Claim(world, ask, entitled)
            if not claim.pursue():
                queue.row(lane)["tried"] = world.version
                budget -= COST_OF_A_CLAIM + len(world.fleet.runs) + COST_OF_A_NODE * claim.nodes_examined
                break
            _enforce(world, ask, claim)
            won = True
    return won, wake


def _claimants(world: World, entitled: Floats) -> Ints:
    ledger, table = world.ledger, world.queue.table
    grounds, lenders = measure_grounds(ledger, entitled), ledger.pools["lowest_priority"] != NEVER
    lent = np.array([grounds.over_reserved[lenders].max(axis=0), grounds.over_entitled[lenders].max(axis=0)])
    hopeful = np.empty(len(table.lanes), bool)
    find_claimants(table, ledger.pools, grounds, lent, hopeful)
    return np.flatnonzero(hopeful)


def _ripe_ask(world: World, lane: Lane) -> Ask | None:
    ripe_since = world.now - world.state.cell.settings.preempt_after
    for ask in (lane.first, lane.oldest):
        kept = ask.job.kept
        busy = ask.restarting or (kept and kept.kind == "promise" and kept.groups[0] != ask.parts[0].group)
        if ask.job.waiting_since <= ripe_since and not busy:
            return ask
    return None


def _enforce(world: World, ask: Ask, claim: Claim) -> None:
    job = ask.job
    evicted: defaultdict[tuple[int, str], list[Run]] = defaultdict(list)
    reasons: dict[tuple[int, str], Reason] = {}
    for victim, reason in claim.evictions:
        evicted[victim.job.id, reason.code] += victim.runs
        reasons.setdefault((victim.job.id, reason.code), reason)
    for key, runs in evicted.items():
        stop_runs(world, world.state.jobs[key[0]], runs, "preempted", reasons[key])
    kept = job.kept if job.kept and job.kept.kind == "promise" else None
    earlier = list(zip(kept.groups, world.fleet.indexes(kept.nodes).tolist(), strict=True)) if kept else []
    promise(world, job, earlier + claim.places)
    holds = world.fleet.nodes["hold_pool"][[node for _, node in claim.places]]
    world.ledger.pools["review_at"][holds[holds >= 0]] = 0
    world.sync()
