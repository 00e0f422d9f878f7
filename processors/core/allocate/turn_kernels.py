"""Kernels that find whose turn it is. They go by the rooms, so an entry that they find may turn out not to fit."""

from paceline.processors.core.allocate.passes import Pass
from paceline.processors.core.base.arrays import NEVER, NOBODY, NOW, Ints
from paceline.processors.core.base.numba_patches import inner_kernel
from paceline.processors.core.cluster.free_kernels import may_fit
from paceline.processors.core.queue.context import Context
from paceline.processors.core.queue.quota_kernels import (
    contended_work,
    is_bounded,
    measure_headroom,
    measure_left_by_top_job,
    measure_owed,
)
from paceline.processors.core.queue.room_kernels import add_free_room, assume_room
from paceline.processors.core.queue.search_kernels import (
    OWED,
    TO_RESERVE,
    TO_START,
    WITHIN,
    WITHIN_IF_BEHIND,
    first_match,
    ready_at,
    reset_query,
)
from paceline.processors.core.queue.table import OWNER_HEADROOM, SMALLEST
from paceline.processors.core.quota.share_kernels import UNLIMITED

SUM_ERROR = 1e-9


@inner_kernel
def survey_rooms(c: Context, this: Pass) -> None:
    """Most nodes of a full cluster have too little free for any entry, and are passed over."""
    least, free = this.least, c.t.free
    c.rooms.used[0], this.about[0].rooms_are_stale, this.about[0].added = 0, False, c.q.totals[0].added
    for column in range(len(least)):
        this.total_free[column], least[column] = 0, NEVER
    for line in c.q.lines:
        for column in range(len(least) if line.entries else 0):
            least[column] = min(least[column], int(c.q.bounds[line.root, SMALLEST, column]))
    for node in range(this.about[0].nodes):
        if may_fit(free, node, least):
            add_free_room(c.t, c.rooms, node, NOW)
            for column in range(len(least)):
                this.total_free[column] += max(0, free[node, column]) * (1 + SUM_ERROR)


@inner_kernel
def take_in_frees(c: Context, this: Pass, freed: Ints, afresh: bool) -> None:
    afresh |= this.about[0].added != c.q.totals[0].added
    afresh |= c.rooms.used[0] + 2 * len(freed) + 2 >= len(c.rooms.about)
    this.about[0].rooms_are_stale = True
    if afresh:
        assume_room(c.rooms)
        this.about[0].added = c.q.totals[0].added
    for node in freed:
        this.freed_in[node] = this.about[0].frees
        if not afresh:
            add_free_room(c.t, c.rooms, node, NOW)
    for column in range(len(this.total_free) if afresh or len(freed) else 0):
        this.total_free[column] = UNLIMITED


@inner_kernel
def ask_for_startable(c: Context, this: Pass, line: int) -> bool:
    """Set the query for the entries of a line that may start. Says whether any might."""
    q, about, bounds = c.q, c.q.lines[line], c.query.amounts
    pool = c.tree.pools[about.pool]
    # Only its pool's policy starts a training job, unless it may take what is reserved.
    if not about.entries or about.too_many_jobs or (about.training and not this.about[0].top_jobs):
        return False
    reset_query(c.query, TO_START, this.about[0].frees, pool.top_entry, pool.backfill_start)
    if about.restarting:
        return True
    c.query.terms[0].needs_room = True
    measure_headroom(q, c.fair, line, bounds[WITHIN])
    measure_owed(c.shares, c.fair, about.pool, bounds[OWED])
    for column in range(len(this.total_free)):
        bounds[WITHIN, column] = min(bounds[WITHIN, column], this.total_free[column])
    if ready_at(q, c.rooms, c.query, about.root, True) == NEVER:
        return False
    if pool.top_entry != NOBODY and not about.training:
        headroom = c.fair.headroom[about.pool, contended_work(q, c.tree, line)]
        if is_bounded(headroom):
            measure_left_by_top_job(c.t, this.about[0].nodes, q, c.tree, headroom, about.pool, bounds[WITHIN_IF_BEHIND])
    return True


@inner_kernel
def _first_startable(c: Context, this: Pass, pool: int) -> int:
    q, best, line = c.q, NOBODY, c.q.pools[pool].first_line
    if not q.pools[pool].entries or q.turns[pool].exhausted_in == this.about[0].frees:
        return NOBODY
    while line != NOBODY:
        if ask_for_startable(c, this, line):
            best = first_match(q, c.rooms, c.query, line, best)
        line = q.lines[line].next
    if best == NOBODY:
        q.turns[pool].exhausted_in = this.about[0].frees
    return best


@inner_kernel
def first_blocked(c: Context, this: Pass, pool: int, startable: int) -> int:
    """The first entry ahead of the startable one that could have the pool's reservation."""
    q, best, line = c.q, startable, c.q.pools[pool].first_line
    while line != NOBODY:
        if q.lines[line].entries and not q.lines[line].too_many_jobs:
            reset_query(c.query, TO_RESERVE, this.about[0].number, NOBODY, NEVER)
            for column in range(c.query.amounts.shape[1]):
                c.query.amounts[WITHIN, column] = q.sums[line, OWNER_HEADROOM, column]
            best = first_match(q, c.rooms, c.query, line, best)
        line = q.lines[line].next
    return NOBODY if best == startable else best


@inner_kernel
def has_rivals(c: Context, this: Pass, pool: int) -> bool:
    """Whether any other pool may have something to start."""
    for other in c.tree.order:
        if other != pool and _first_startable(c, this, other) != NOBODY:
            return True
    return False


@inner_kernel
def _is_due(c: Context, this: Pass, pool: int) -> bool:
    return bool(c.q.turns[pool].review_at <= this.about[0].now)


@inner_kernel
def _may_go_before(c: Context, this: Pass, pool: int, other: int) -> bool:
    turns, rank = c.q.turns, c.fair.rank
    if not (_is_due(c, this, pool) or (c.q.pools[pool].entries and turns[pool].exhausted_in != this.about[0].frees)):
        return False
    return bool(other == NOBODY or (rank[pool], turns[pool].turn) < (rank[other], turns[other].turn))


@inner_kernel
def next_turn(c: Context, this: Pass) -> tuple[int, int]:
    """The first pool that may start something or is due for a review, and that something.

    Mostly that is the first in rank. If not, one scan finds all the pools that have nothing.
    """
    best = NOBODY
    for pool in c.tree.order:
        best = pool if _may_go_before(c, this, pool, best) else best
    startable = NOBODY if best == NOBODY else _first_startable(c, this, best)
    if best == NOBODY or startable != NOBODY or _is_due(c, this, best):
        return best, startable
    best = NOBODY
    for pool in c.tree.order:
        if _may_go_before(c, this, pool, best):
            entry = _first_startable(c, this, pool)
            if entry != NOBODY or _is_due(c, this, pool):
                best, startable = pool, entry
    return best, startable
