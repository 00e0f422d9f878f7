"""Kernels that find who is worth an attempt to preempt. They err on the hopeful side; `attempt` decides.

They work out the most room that a line could win on each node under any rule, and search the line for an entry that
fits it. So preemption that is hopeless is ruled out for all of a line at once.
"""

from typing import NamedTuple

import numpy as np

from paceline.processors.core.base.arrays import (
    ALL_POOLS,
    GPU,
    NEVER,
    NOBODY,
    PREEMPTIBLE,
    REVOCABLE,
    STOPPING,
    Flags,
    Floats,
    NodeView,
    Records,
    Tables,
)
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.base.numba_patches import by_reference, inner_kernel
from paceline.processors.core.cluster.free_kernels import FREE, view_node
from paceline.processors.core.preemption.kernels import ShareGaps, measure_gaps
from paceline.processors.core.preemption.rules import STARVED_AFTER
from paceline.processors.core.queue.context import Context
from paceline.processors.core.queue.quota_kernels import measure_headroom, measure_owed
from paceline.processors.core.queue.room_kernels import CEILING, FLOOR, add_free_room, add_room, measure_room
from paceline.processors.core.queue.search_kernels import (
    OWED,
    TO_PREEMPT,
    WITHIN,
    WITHIN_ONE,
    first_match,
    ready_at,
    reset_query,
)
from paceline.processors.core.queue.table import MOST, OWNER_HEADROOM, QueueTable
from paceline.processors.core.quota.share_kernels import UNLIMITED, FairShare, Tree, measure_fair_share

# The grounds on which an entry may try. A failure on one stands for those before it.
DISPLACING, BY_RULE, STARVED, GROUNDS = range(4)
FEW_PREEMPTORS = 32
# Work is counted in runs scanned, which take a few nanoseconds each.
BUDGET_FOR_FEW, BUDGET_FOR_A_SWEEP = 8_000_000, 2_000_000
COST_OF_A_ROOM = 20

SWEEP = np.dtype(
    [
        ("number", "i8"),  # a pool that has been ruled out is not looked at again in this sweep
        ("version", "i8"),  # of the change log
        ("measured_in", "i8"),  # the version of the gaps and the loans
        ("is_surveyed", "i8"),  # the gains are of that version too
        ("now", "i8"),
        ("nodes", "i8"),
        ("runs", "i8"),
        ("preempt_after", "i8"),  # NEVER if only revocable work may be evicted
        ("between_tries", "i8"),
        ("repelled", "i8"),  # a revocable run may keep a job away by anti-affinity
        ("crowded", "i8"),
        ("budget", "i8"),
        ("wake", "i8"),  # when an entry that only has to wait will be worth an attempt
    ]
)
# What is free on a node or revocable; and what other runs hold that could go by each rule, or by any.
UNHELD, BY_RESERVATION, BY_ENTITLEMENT, EVICTABLE, GAIN_ROWS = range(5)
# By resource: whether some pool is over its reservation, or its entitlement; whether revocable runs keep it from
# others; whether it is a device; and, as scratch, what a line's own pool could give it on a node and in all.
LENT_RESERVED, LENT_ENTITLED, EXCLUSIVE, IS_DEVICE, OWN, OWN_IN_ALL, RESOURCE_ROWS = range(7)


@by_reference
class Sweep(NamedTuple):
    about: Records  # one row
    gaps: ShareGaps
    gains: Floats  # by node
    resources: Floats
    trains: Flags  # by pool


@inner_kernel
def _measure_loans(tree: Tree, gaps: ShareGaps, sweep: Sweep) -> None:
    for column in range(sweep.resources.shape[1]):
        # Reserved GPUs may be free, while borrowers have the cpu that goes with them.
        reserved, entitled = sweep.resources[IS_DEVICE, column] > 0, False
        for pool in tree.order:
            if tree.pools[pool].lowest_priority != NEVER:
                reserved |= gaps.over_reserved[pool, column] > 0
                entitled |= gaps.over_entitled[pool, column] > 0
        sweep.resources[LENT_RESERVED, column], sweep.resources[LENT_ENTITLED, column] = reserved, entitled


@inner_kernel
def _is_evictable(t: Tables, slot: int) -> bool:
    return bool(t.runs[slot].evictable == PREEMPTIBLE and t.runs[slot].ends != STOPPING)


@inner_kernel
def _add_gains(t: Tables, gaps: ShareGaps, gains: Floats, first: int) -> None:
    """Of the runs of one pool on a node, from its first there."""
    pool = t.runs[first].pool
    for column in range(gains.shape[1]):
        over, spare = gaps.over_reserved[pool, column], gaps.over_entitled[pool, column]
        held, largest, small, slot = 0.0, 0.0, 0.0, first
        while slot != NOBODY and (over > 0 or spare > 0):
            if t.runs[slot].pool == pool and _is_evictable(t, slot):
                amount = float(t.holding[slot, column])
                held, largest, small = held + amount, max(largest, amount), small + amount * (amount <= spare)
            slot = t.runs[slot].next
        gains[BY_RESERVATION, column] += min(held, over + largest) if over > 0 else 0.0
        gains[BY_ENTITLEMENT, column] += min(small, max(0.0, spare))


@inner_kernel
def _survey(t: Tables, q: QueueTable, gaps: ShareGaps, sweep: Sweep) -> None:
    sweep.about[0].is_surveyed = True
    for pool in range(len(q.turns)):
        q.turns[pool].seen_on = NOBODY
    for node in range(sweep.about[0].nodes):
        gains, slot = sweep.gains[node], t.nodes[node].first_run
        view_node(t, node, NodeView(STOPPING, NEVER, ALL_POOLS))
        for column in range(gains.shape[1]):
            gains[UNHELD, column] = t.scratch[FREE, column]
            gains[BY_RESERVATION, column] = gains[BY_ENTITLEMENT, column] = gains[EVICTABLE, column] = 0
        while slot != NOBODY:
            run = t.runs[slot]
            for column in range(gains.shape[1] if run.evictable and run.ends != STOPPING else 0):
                gains[UNHELD if run.evictable == REVOCABLE else EVICTABLE, column] += t.holding[slot, column]
            if _is_evictable(t, slot) and q.turns[run.pool].seen_on != node:
                q.turns[run.pool].seen_on = node
                _add_gains(t, gaps, gains, slot)
            slot = run.next


@inner_kernel
def _add_own(t: Tables, q: QueueTable, sweep: Sweep, line: int, node: int, row: int) -> None:
    """Add what the lower priorities of a line's pool hold on a node, and its training jobs of the same priority."""
    about, slot = q.lines[line], t.nodes[node].first_run
    while slot != NOBODY:
        run = t.runs[slot]
        if run.pool == about.pool and _is_evictable(t, slot) and run.priority < about.priority + (run.training_job > 0):
            for column in range(sweep.resources.shape[1]):
                sweep.resources[row, column] += t.holding[slot, column]
        slot = run.next


@inner_kernel
def _find_rooms(c: Context, sweep: Sweep, line: int) -> None:
    """The most that one instance of a line could have on each node."""
    t, q, tree, rooms, gaps = c.t, c.q, c.tree, c.rooms, sweep.gaps
    if not sweep.about[0].is_surveyed:
        _survey(t, q, gaps, sweep)
    about, resources, width = q.lines[line], sweep.resources, sweep.resources.shape[1]
    pool, nodes = about.pool, sweep.about[0].nodes
    outranks = tree.pools[pool].lowest_priority < about.priority + sweep.trains[pool]
    sweep.about[0].budget -= COST_OF_A_ROOM * nodes + 2 * outranks * sweep.about[0].runs
    rooms.used[0], owed_devices = 0, False
    for column in range(width):
        resources[OWN_IN_ALL, column] = 0
    for node in range(nodes if outranks else 0):
        _add_own(t, q, sweep, line, node, OWN_IN_ALL)
    for column in range(width):
        if resources[IS_DEVICE, column] and q.bounds[about.root, MOST, column] > 0:
            owed_devices |= gaps.owed[pool, column] + resources[OWN_IN_ALL, column] >= 1
    for node in range(nodes):
        if not t.nodes[node].selectors >> about.bit & 1:
            continue
        for column in range(width):
            resources[OWN, column] = 0
        if outranks:
            _add_own(t, q, sweep, line, node, OWN)
        is_reserved, gains = t.nodes[node].backfill_pool != NOBODY, sweep.gains[node]
        if is_reserved:  # a preemptor may evict there, but may not take what is free
            add_free_room(t, rooms, node, STOPPING)
            measure_room(t, node, NodeView(STOPPING, NEVER, ALL_POOLS), rooms.amounts[rooms.used[0], FLOOR])
        room, gains_any = rooms.amounts[rooms.used[0]], not is_reserved
        for column in range(width):
            sure, own = gains[UNHELD, column] + resources[OWN, column], resources[OWN_IN_ALL, column]
            owed, due = gaps.owed[pool, column] + own, gaps.due[pool, column] + own
            reserved, entitled = gains[BY_RESERVATION, column], gains[BY_ENTITLEMENT, column]
            most = max(sure, min(sure + reserved, owed), min(sure + entitled, due))
            most = max(most, min(sure + min(reserved + entitled, gains[EVICTABLE, column]), owed, due))
            if owed_devices and not resources[IS_DEVICE, column]:
                most = sure + gains[EVICTABLE, column]
            room[CEILING, column] = max(0.0, min(np.floor(most * (1 + 1e-15)), t.capacity[node, column]))
            gains_any |= room[CEILING, column] > room[FLOOR, column] or (column == GPU and gains[EVICTABLE, GPU] > 0)
        if gains_any:
            add_room(rooms, t.nodes[node].selectors, NEVER, NOBODY, is_reserved)


@inner_kernel
def _ask(c: Context, sweep: Sweep, line: int, ground: int) -> bool:
    """Set the query for the entries of a line that have this ground, wherever they go. Says if any may have it."""
    q, tree, fair, query, gaps = c.q, c.tree, c.fair, c.query, sweep.gaps
    about, terms, bounds, resources = q.lines[line], sweep.about[0], query.amounts, sweep.resources
    pool = tree.pools[about.pool]
    if not about.entries or about.too_many_jobs or about.restarting:
        return False
    if ground != DISPLACING and terms.preempt_after == NEVER:
        return False
    if ground == STARVED and (about.training or not sweep.trains[about.pool] or about.priority < pool.lowest_priority):
        return False
    reset_query(query, TO_PREEMPT, GROUNDS * terms.version + ground, pool.top_entry, pool.backfill_start)
    if ground == DISPLACING:
        measure_headroom(q, fair, line, bounds[WITHIN])
        for column in range(0 if about.constrained and terms.repelled else bounds.shape[1]):
            bounds[WITHIN_ONE, column] = UNLIMITED if resources[EXCLUSIVE, column] else -1
        return True
    query.terms[0].wait = max(terms.preempt_after, STARVED_AFTER if ground == STARVED else 0)
    for column in range(bounds.shape[1] if ground == BY_RULE and about.priority <= pool.lowest_priority else 0):
        owed = gaps.owed[about.pool, column] if resources[LENT_RESERVED, column] else -1.0
        due = gaps.due[about.pool, column] if resources[LENT_ENTITLED, column] else -1.0
        bounds[WITHIN, column], bounds[WITHIN_ONE, column] = q.sums[line, OWNER_HEADROOM, column], max(owed, due)
    return True


@inner_kernel
def _count_classes(c: Context, sweep: Sweep) -> int:
    """In the lines that may preempt now."""
    classes = 0
    for line in range(len(c.q.lines)):
        for ground in range(GROUNDS):
            if _ask(c, sweep, line, ground):
                c.query.terms[0].stamp = NEVER
                if ready_at(c.q, c.rooms, c.query, c.q.lines[line].root, True) <= sweep.about[0].now:
                    classes += c.q.lines[line].classes
                    break
    return classes


@inner_kernel
def _is_paused(c: Context, sweep: Sweep, line: int) -> bool:
    about, terms, own = sweep.about[0], c.query.terms[0], c.q.lines[line]
    if not about.crowded:
        return False
    until = min(own.paused_until, min(own.next_since, NEVER - about.preempt_after) + about.preempt_after)
    if about.now < until and (own.ruled_out_in != about.version or until < own.paused_until):
        terms.wake = min(terms.wake, until)
    return bool(about.now < until)


@inner_kernel
def _pause(c: Context, sweep: Sweep, line: int) -> None:
    """Pauses end together, so that they cost one wake."""
    about, own = sweep.about[0], c.q.lines[line]
    own.ruled_out_in, own.paused_until = about.version, (about.now // about.between_tries + 1) * about.between_tries
    if own.next_since <= about.now - about.preempt_after:
        own.next_since = NEVER if own.last_since <= about.now - about.preempt_after else 0


@inner_kernel
def _first_in_line(c: Context, sweep: Sweep, line: int, best: int, best_ground: int) -> tuple[int, int]:
    """The first entry of a line that is worth an attempt and its ground, if that goes before the best so far."""
    q, about, terms, has_rooms = c.q, sweep.about[0], c.query.terms[0], False
    for ground in range(STARVED, -1, -1):
        if not _ask(c, sweep, line, ground):
            continue
        wake, terms.wake = terms.wake, NEVER  # so that the work does not depend on the order of the lines
        is_hopeless, terms.wake = ready_at(q, c.rooms, c.query, q.lines[line].root, True) == NEVER, wake
        if is_hopeless or (ground == BY_RULE and _is_paused(c, sweep, line)):
            continue
        terms.needs_room, terms.pause = not q.lines[line].constrained, about.crowded * about.between_tries
        if terms.needs_room and not has_rooms:
            _find_rooms(c, sweep, line)
            has_rooms = True
        measure_owed(c.shares, c.fair, q.lines[line].pool, c.query.amounts[OWED])
        found = first_match(q, c.rooms, c.query, line, best)
        if ground == BY_RULE and found == NOBODY and about.crowded:
            _pause(c, sweep, line)
        best, best_ground = found, best_ground if found == best else ground
    return best, best_ground


@kernel
def next_preemptor(
    c: Context,
    sweep: Sweep,
    future: FairShare,
    given: tuple[int, int, int, int, int, int, int, int],
    begins: bool,
    are_stale: tuple[bool, bool],
) -> tuple[int, int]:
    """The entry to try next, in the order of placement, and its ground. It stops looking once the budget is spent.

    It first measures the fair share and the `future` one, if they are stale.
    """
    q, about, terms, rank = c.q, sweep.about[0], c.query.terms[0], c.fair.rank
    about.number, about.version, about.now, about.nodes, about.runs = given[:5]
    about.preempt_after, about.between_tries, about.repelled = given[5:]
    if are_stale[0]:
        measure_fair_share(c.tree, c.shares, 1.0, c.fair)
    if are_stale[1]:
        measure_fair_share(c.tree, c.shares, 0.0, future)
    if about.measured_in != about.version or begins:
        about.measured_in, about.is_surveyed = about.version, False
        measure_gaps(c.shares, future, sweep.gaps)
        _measure_loans(c.tree, sweep.gaps, sweep)
    terms.now, terms.wake = about.now, NEVER if begins else about.wake
    if begins:
        about.crowded = _count_classes(c, sweep) > FEW_PREEMPTORS
        about.budget = BUDGET_FOR_A_SWEEP if about.crowded else BUDGET_FOR_FEW
    chosen, chosen_pool = (NOBODY, DISPLACING), NOBODY
    for pool in c.tree.order:
        turns = q.turns[pool]
        if not q.pools[pool].entries or turns.swept_in == about.number or about.budget <= 0:
            continue
        if chosen_pool != NOBODY and (rank[pool], turns.turn) >= (rank[chosen_pool], q.turns[chosen_pool].turn):
            continue
        best, ground, line = NOBODY, DISPLACING, q.pools[pool].first_line
        while line != NOBODY:
            best, ground = _first_in_line(c, sweep, line, best, ground)
            line = q.lines[line].next
        if best == NOBODY:
            turns.swept_in = about.number
        else:
            chosen, chosen_pool = (best, ground), pool
    about.wake = terms.wake
    return chosen
