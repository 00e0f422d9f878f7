"""Kernels that choose which scheduling class goes next, so that Python never touches the blocked ones."""

from typing import NamedTuple

import numpy as np

from paceline.events.specs import DEVICE
from paceline.processors.core.base.arrays import (
    ACTIVE,
    AT_LIMIT,
    BEHIND_TOP_JOB,
    GPU,
    NEVER,
    NO_RESOURCES,
    NOBODY,
    RESERVED,
    Floats,
    Ints,
    Records,
)
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.base.numba_patches import by_reference, inner_kernel
from paceline.processors.core.cluster.nodes import FreedNodes
from paceline.processors.core.quota.share_kernels import FairShare

CLASS = np.dtype(
    [
        ("pool", "i8"),
        ("non_preemptible", "i8"),
        ("priority", "i8"),
        ("training", "i8"),
        ("bit", "i8"),
        ("owner", "i8"),  # its row in `owner_use`
        ("size", "i8"),  # instances that must fit at once
        ("key", "f8"),  # of its first job
        ("job", "i8"),
        ("shortest", "i8"),  # the least time limit in it
        ("since", "i8"),  # when its longest wait began
    ]
)


@by_reference
class ClassTable(NamedTuple):
    classes: Records
    smallest: Ints  # the least that any one instance needs
    amounts: Ints  # what must fit at once
    tries: Records
    owner_use: Floats


@kernel
def place_in_line(table: ClassTable, index: int) -> tuple[int, float, float, int]:
    about = table.classes[index]
    return -about.priority, table.owner_use[about.owner], about.key, about.job


@inner_kernel
def _turn(
    table: ClassTable, pools: Records, turns: Records, rank: Floats, index: int, now: int
) -> tuple[float, int, int, int, int, tuple[int, float, float, int]]:
    """Behind a pool's top job, the jobs that will end before its reservation begins go first, shortest first."""
    about, line = table.classes[index], place_in_line(table, index)
    pool = pools[about.pool]
    behind = pool.top_class != NOBODY and line > place_in_line(table, pool.top_class)
    backfill = about.shortest if behind and about.shortest <= pool.backfill_start - now else NEVER
    return rank[about.pool], turns[about.pool].turn, 1 if behind else 0, line[0], backfill, line


@inner_kernel
def _within(amounts: Ints, bound: Floats) -> bool:
    for column in range(len(amounts)):
        if amounts[column] > 0 and amounts[column] > bound[column]:
            return False
    return True


@inner_kernel
def _count_fitting(table: ClassTable, index: int, freed: FreedNodes, owed: Floats, now: int) -> int:
    """At most how many of a class's instances fit now, counted until there are enough."""
    about, need, columns = table.classes[index], table.smallest[index], table.smallest.shape[1]
    fitting, is_owed = table.tries[index].fitting, False
    for column in range(columns):
        is_owed |= 0 < table.amounts[index, column] <= owed[column]
    for each in range(len(freed.nodes)):
        node = freed.nodes[each]
        if fitting >= about.size:
            break
        if node.selectors >> about.bit & 1:
            passes = is_owed or node.backfill_pool == about.pool or about.shortest <= node.backfill_start - now
            has, copies = freed.free[each, 0 if passes else 1], about.size
            for column in range(columns):
                if need[column] > 0:
                    copies = 0 if has[column] < need[column] else min(copies, has[column] // need[column])
            if need[GPU] > max(has[columns] * DEVICE, has[columns + 1]):
                copies = 0
            fitting += copies
    return int(fitting)


@kernel
def next_class(
    table: ClassTable, pools: Records, turns: Records, shares: FairShare, freed: FreedNodes, now: int, this_pass: int
) -> tuple[int, int, int, bool]:
    """Find whose turn it is, and mark the classes that it finds blocked on the way.

    Gives the pool; its next class that may start, if any; if the pool's backfill reservation is due for review, the
    first blocked class ahead of that; and whether any other pool may have something to start.
    """
    best, first_pool, rivals, rank = NOBODY, NOBODY, False, shares.rank
    for index in range(len(table.classes)):
        about, last = table.classes[index], table.tries[index]
        if last.status != ACTIVE:
            continue
        if best == NOBODY or _turn(table, pools, turns, rank, index, now) < _turn(table, pools, turns, rank, best, now):
            fitting = _count_fitting(table, index, freed, shares.owed[about.pool], now)
            if not _within(table.amounts[index], shares.below_limits[about.pool]):
                last.status = AT_LIMIT
            elif fitting < about.size:
                last.status = NO_RESOURCES
            elif not _within(table.amounts[index], shares.headroom[about.pool, about.non_preemptible]):
                last.status = RESERVED
            if last.status != ACTIVE:
                last.fitting = fitting
                continue
            best = index
        first_pool = about.pool if first_pool == NOBODY else first_pool
        rivals |= about.pool != first_pool
    chosen = NOBODY if best == NOBODY else table.classes[best].pool
    for pool in range(len(pools)):
        if turns[pool].review_at <= now and (
            chosen == NOBODY or (rank[pool], turns[pool].turn) < (rank[chosen], turns[chosen].turn)
        ):
            chosen, best = pool, NOBODY
    blocked = NOBODY
    for index in range(len(table.classes) if chosen != NOBODY and turns[chosen].review_at <= now else 0):
        last = table.tries[index]
        is_blocked = NO_RESOURCES <= last.status <= BEHIND_TOP_JOB
        if table.classes[index].pool == chosen and is_blocked and last.passed_over != this_pass:
            ahead_of = best if blocked == NOBODY else blocked
            if ahead_of == NOBODY or place_in_line(table, index) < place_in_line(table, ahead_of):
                blocked = index
    return chosen, best, blocked, rivals


@kernel
def wake_classes(tries: Records) -> None:
    for last in tries:
        if NO_RESOURCES <= last.status <= BEHIND_TOP_JOB:
            last.status = ACTIVE
