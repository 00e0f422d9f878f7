"""Kernels that narrow down who may claim, and where. They err on the hopeful side; `claims` decides."""

from typing import NamedTuple

from paceline.processors.core.compiling import by_reference, inner_kernel, kernel
from paceline.processors.core.lane_kernels import NO_ROOM, OWNER_AT_LIMIT, Lanes
from paceline.processors.core.tables import NOBODY, REVOCABLE, STOPPING, Flags, Floats, Ints, Records, Tables


@by_reference
class Grounds(NamedTuple):
    """By pool and resource, once the runs that are stopping have gone."""

    owed: Floats  # how far it is below its reservation
    due: Floats  # how far it is below its entitlement, rounded down
    over_reserved: Floats
    over_entitled: Floats


@by_reference
class Prospects(NamedTuple):
    """By node, what its possible victims hold in all and at most, and how cheap the cheapest is."""

    gain: Ints
    largest: Ints
    priority: Ints
    started: Ints


@kernel
def find_claimants(table: Lanes, pools: Records, grounds: Grounds, lent: Floats, out: Flags) -> None:
    """`lent` has the most by which any pool is over its reservation, and over its entitlement."""
    for index in range(len(table.lanes)):
        lane = table.lanes[index]
        out[index] = False
        if NO_ROOM <= lane.status <= OWNER_AT_LIMIT:
            out[index] = lane.priority > pools[lane.pool].lowest_priority
            for column in range(table.amounts.shape[1]):
                amount = table.amounts[index, column]
                if amount > 0 and lane.status != OWNER_AT_LIMIT:
                    out[index] |= amount <= grounds.owed[lane.pool, column] and lent[0, column] > 0
                    out[index] |= amount <= grounds.due[lane.pool, column] and lent[1, column] > 0


@inner_kernel
def _holds_for_each(t: Tables, slot: int, pool: int, need: Ints, grounds: Grounds) -> bool:
    """Whether a claim on another pool's run could hold for every resource that one instance lacks on its node."""
    run = t.runs[slot]
    for column in range(len(need) if t.nodes[run.node].earliest != STOPPING else 0):
        held, amount = t.holding[slot, column], need[column]
        if amount > max(0, t.free[run.node, column]):
            owed = amount <= grounds.owed[pool, column] and (held == 0 or grounds.over_reserved[run.pool, column] > 0)
            due = amount <= grounds.due[pool, column] and (held == 0 or grounds.over_entitled[run.pool, column] >= held)
            if not (owed or due):
                return False
    return True


@kernel
def find_prospects(
    t: Tables,
    slots: int,
    pool: int,
    priority: int,
    amounts: Ints,
    whole: bool,
    grounds: Grounds,
    out: Prospects,
    suspects: Flags,
) -> None:
    for slot in range(slots):
        run = t.runs[slot]
        if run.node == NOBODY or not run.evictable or run.ends == STOPPING:
            continue
        suspect = run.evictable == REVOCABLE or (run.pool == pool and run.priority < priority)
        for column in range(len(amounts)):
            held = t.holding[slot, column]
            if run.pool != pool and held > 0 and amounts[column] > 0:
                suspect |= amounts[column] <= grounds.owed[pool, column] and grounds.over_reserved[run.pool, column] > 0
                suspect |= (
                    amounts[column] <= grounds.due[pool, column] and grounds.over_entitled[run.pool, column] >= held
                )
        suspects[slot] = suspect
        exempt = whole or run.evictable == REVOCABLE or run.pool == pool
        if suspect and (exempt or _holds_for_each(t, slot, pool, amounts, grounds)):
            for column in range(len(amounts)):
                out.gain[run.node, column] += t.holding[slot, column]
                out.largest[run.node, column] = max(out.largest[run.node, column], t.holding[slot, column])
            worth = -(1 << 40) if run.evictable == REVOCABLE else run.priority
            if (worth, -run.started) < (out.priority[run.node], -out.started[run.node]):
                out.priority[run.node], out.started[run.node] = worth, run.started
