"""Kernels that choose who goes next, without Python touching the lanes that cannot."""

from typing import NamedTuple

import numpy as np

from paceline.events.specs import DEVICE
from paceline.processors.core.compiling import by_reference, inner_kernel, kernel
from paceline.processors.core.fleet import Openings
from paceline.processors.core.share_kernels import Standing
from paceline.processors.core.tables import GPU, NEVER, NOBODY, Floats, Ints, Records

# A lane's status. Those up to HELD are tried again when room or quota frees up anywhere, and the
# last two when their own pool's use drops.
UNUSED, LIVE, NO_ROOM, AT_LIMIT, RESERVED, HELD, OWNER_AT_LIMIT, TOO_MANY_JOBS = range(8)

LANE = np.dtype(
    [
        ("pool", "i8"),
        ("firm", "i8"),
        ("priority", "i8"),
        ("bit", "i8"),
        ("owner", "i8"),  # its row in `owner_use`
        ("size", "i8"),  # instances that must fit at once
        ("room", "i8"),  # at most this many fit, not counting the nodes opened since
        ("status", "i8"),
        ("told", "i8"),  # the status that its jobs were last told
        ("tried", "i8"),  # the version of the world in which its claim last failed
        ("tried_at", "i8"),
        ("passed_over", "i8"),  # the last pass in which it could not have the pool's hold
        ("key", "f8"),  # of its first job
        ("job", "i8"),
        ("shortest", "i8"),  # the least time limit in it
        ("since", "i8"),  # when its longest wait began
    ]
)


@by_reference
class Lanes(NamedTuple):
    lanes: Records
    smallest: Ints  # the least that any one instance needs
    amounts: Ints  # what must fit at once
    owner_use: Floats


@kernel
def place_in_line(table: Lanes, index: int) -> tuple[int, float, float, int]:
    lane = table.lanes[index]
    return -lane.priority, table.owner_use[lane.owner], lane.key, lane.job


@inner_kernel
def _turn(
    table: Lanes, pools: Records, rank: Floats, index: int, now: int
) -> tuple[float, int, int, int, int, tuple[int, float, float, int]]:
    """Behind a pool's holder, the jobs that will end before its hold begins go first, shortest first."""
    lane, line = table.lanes[index], place_in_line(table, index)
    pool = pools[lane.pool]
    behind = pool.holder_lane != NOBODY and line > place_in_line(table, pool.holder_lane)
    backfill = lane.shortest if behind and lane.shortest <= pool.hold_start - now else NEVER
    return rank[lane.pool], pool.turn, 1 if behind else 0, line[0], backfill, line


@inner_kernel
def _within(amounts: Ints, bound: Floats) -> bool:
    for column in range(len(amounts)):
        if amounts[column] > 0 and amounts[column] > bound[column]:
            return False
    return True


@inner_kernel
def _count_openings(table: Lanes, index: int, openings: Openings, owed: Floats, now: int) -> int:
    """At most how many of a lane's instances fit now, counted until there are enough."""
    lane, need, columns = table.lanes[index], table.smallest[index], table.smallest.shape[1]
    room, is_owed = lane.room, False
    for column in range(columns):
        is_owed |= 0 < table.amounts[index, column] <= owed[column]
    for opening in range(len(openings.nodes)):
        node = openings.nodes[opening]
        if room >= lane.size:
            break
        if node.welcome >> lane.bit & 1:
            passes = is_owed or node.hold_pool == lane.pool or lane.shortest <= node.hold_start - now
            has, copies = openings.room[opening, 0 if passes else 1], lane.size
            for column in range(columns):
                if need[column] > 0:
                    copies = 0 if has[column] < need[column] else min(copies, has[column] // need[column])
            if need[GPU] > max(has[columns] * DEVICE, has[columns + 1]):
                copies = 0
            room += copies
    return int(room)


@kernel
def next_lane(
    table: Lanes, pools: Records, standing: Standing, openings: Openings, now: int, this_pass: int
) -> tuple[int, int, int, bool]:
    """Find whose turn it is, and mark the lanes that it finds blocked on the way.

    Gives the pool; its next lane that may start, if any; if the pool's hold is due for review, the
    first blocked lane ahead of that; and whether any other pool may have something to start.
    """
    best, first_pool, rivals = NOBODY, NOBODY, False
    for index in range(len(table.lanes)):
        lane = table.lanes[index]
        if lane.status != LIVE:
            continue
        rank = standing.rank
        if best == NOBODY or _turn(table, pools, rank, index, now) < _turn(table, pools, rank, best, now):
            room = _count_openings(table, index, openings, standing.owed[lane.pool], now)
            if not _within(table.amounts[index], standing.below_limits[lane.pool]):
                lane.status = AT_LIMIT
            elif room < lane.size:
                lane.status = NO_ROOM
            elif not _within(table.amounts[index], standing.allowance[lane.pool, lane.firm]):
                lane.status = RESERVED
            if lane.status != LIVE:
                lane.room = room
                continue
            best = index
        first_pool = lane.pool if first_pool == NOBODY else first_pool
        rivals |= lane.pool != first_pool
    chosen = NOBODY if best == NOBODY else table.lanes[best].pool
    for pool in range(len(pools)):
        if pools[pool].review_at <= now and (
            chosen == NOBODY or (standing.rank[pool], pools[pool].turn) < (standing.rank[chosen], pools[chosen].turn)
        ):
            chosen, best = pool, NOBODY
    blocked = NOBODY
    for index in range(len(table.lanes) if chosen != NOBODY and pools[chosen].review_at <= now else 0):
        lane = table.lanes[index]
        if lane.pool == chosen and NO_ROOM <= lane.status <= HELD and lane.passed_over != this_pass:
            ahead_of = best if blocked == NOBODY else blocked
            if ahead_of == NOBODY or place_in_line(table, index) < place_in_line(table, ahead_of):
                blocked = index
    return chosen, best, blocked, rivals


@kernel
def wake_lanes(lanes: Records) -> None:
    for lane in lanes:
        if NO_ROOM <= lane.status <= HELD:
            lane.status = LIVE
