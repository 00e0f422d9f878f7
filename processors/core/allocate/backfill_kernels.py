"""Kernels that review a pool's backfill reservation, so that Python hears only of those that change."""

from paceline.processors.core.allocate.passes import EMIT, GO_ON, KEEP, OFFER, RELEASE, Pass
from paceline.processors.core.base.arrays import NEVER, NOBODY, SOME_DAY, STOPPING, Floats, Ints, NodeView, Tables
from paceline.processors.core.base.numba_patches import inner_kernel
from paceline.processors.core.cluster.free_kernels import count_on_node, may_fit
from paceline.processors.core.fit.score_kernels import KEEP_LEAST, NEAREST, left_over
from paceline.processors.core.fit.selectors import ANY_NODE_BIT
from paceline.processors.core.queue.context import Context
from paceline.processors.core.queue.quota_kernels import times_within
from paceline.processors.core.queue.table import AMOUNTS, QueueTable
from paceline.processors.core.quota.share_kernels import FairShare, Tree

OFFERS_PER_PASS = 8  # for each pool
FEW_POOLS = 8  # when resources are freed, up to this many reservations are chosen again; of more, one a round
STAY = 1e-6  # a reservation prefers the nodes that it has, all else being equal


@inner_kernel
def _may_reserve(q: QueueTable, fair: FairShare, pool: int) -> bool:
    return bool(q.totals[0].pools <= 1 or fair.rank[pool] < 1)


@inner_kernel
def mark_reviews(c: Context, this: Pass, nodes_were_freed: bool) -> None:
    """At the start of a pass."""
    q, tree, fair, hopeful = c.q, c.tree, c.fair, 0
    for pool in tree.order:
        turns = q.turns[pool]
        turns.offers, turns.retry_at = 0, NEVER
        if fair.rank[pool] >= 0:
            hopeful += _may_reserve(q, fair, pool)
            if _may_reserve(q, fair, pool) != turns.may_reserve:
                turns.review_at = 0
    if not nodes_were_freed:
        return
    this.about[0].reviews += hopeful > FEW_POOLS
    ahead = this.about[0].reviews % max(hopeful, 1)
    for pool in tree.order:
        if fair.rank[pool] >= 0 and _may_reserve(q, fair, pool):
            if hopeful <= FEW_POOLS or ahead == 0:
                q.turns[pool].review_at = 0
            ahead -= 1


@inner_kernel
def _may_have(t: Tables, node: int, need: Ints, bit: int, pool: int) -> bool:
    about = t.nodes[node]
    is_open = about.backfill_pool == NOBODY or about.backfill_pool == pool
    return bool(is_open and about.selectors >> bit & 1 and may_fit(t.capacity, node, need))


@inner_kernel
def _fits_by(t: Tables, node: int, need: Ints, pool: int, time: int) -> bool:
    return count_on_node(t, node, need, NodeView(time, NEVER, pool), 1) > 0


@inner_kernel
def _fit_time(t: Tables, nodes: int, need: Ints, bit: int, pool: int) -> int:
    """The first time limit by which one instance fits, or SOME_DAY if none tells."""
    best = SOME_DAY
    for node in range(nodes):
        if t.nodes[node].earliest < best and _may_have(t, node, need, bit, pool):
            earliest = t.nodes[node].earliest if _fits_by(t, node, need, pool, best - 1) else best
            while earliest < best:
                middle = (earliest + best) // 2
                if _fits_by(t, node, need, pool, middle):
                    best = middle
                else:
                    earliest = middle + 1
    return best


@inner_kernel
def _choose(t: Tables, this: Pass, need: Ints, bit: int, pool: int, start: int, scale: Floats) -> int:
    """With a known start, the node on which least of what is free now is kept. With none, the nearest to fitting."""
    about, best, least = this.about[0], NOBODY, 0.0
    for node in range(about.nodes):
        if not _may_have(t, node, need, bit, pool) or (start == SOME_DAY and this.cool_downs[node] > about.now):
            continue
        if start < SOME_DAY and not (t.nodes[node].earliest <= start and _fits_by(t, node, need, pool, start)):
            continue
        score = left_over(t, node, need, KEEP_LEAST if start < SOME_DAY else NEAREST, scale)
        score -= STAY * (t.nodes[node].backfill_pool == pool)
        if (best == NOBODY or score < least) and (start < SOME_DAY or _fits_by(t, node, need, pool, start)):
            best, least = node, score
    return best


@inner_kernel
def _go_without(q: QueueTable, tree: Tree, pool: int, until: int) -> int:
    q.turns[pool].review_at = min(until, q.turns[pool].retry_at)
    return RELEASE if tree.pools[pool].top_job else GO_ON


@inner_kernel
def _is_for_kernel(c: Context, index: int) -> bool:
    """Whether the entry is one simple instance that lacks only a node."""
    entry = c.q.entries[index]
    line, need = c.q.lines[entry.line], c.q.needs[entry.job_class, AMOUNTS]
    is_simple = entry.is_simple and c.q.classes[entry.job_class].size == 1 and line.bit != ANY_NODE_BIT
    return bool(is_simple and times_within(need, c.fair.headroom[line.pool, line.non_preemptible]) > 0)


@inner_kernel
def _must_wait(c: Context, this: Pass, index: int) -> bool:
    """Whether it is sure to have no known start, and to be able to reserve once `hold_after` has passed."""
    t, about, entry = c.t, this.about[0], c.q.entries[index]
    line, need = c.q.lines[entry.line], c.q.needs[entry.job_class, AMOUNTS]
    if about.now >= entry.since + about.hold_after or about.has_limits or not _is_for_kernel(c, index):
        return False
    for node in range(about.nodes):
        is_open = this.cool_downs[node] <= about.now and _may_have(t, node, need, line.bit, line.pool)
        if is_open and _fits_by(t, node, need, line.pool, SOME_DAY):
            return _fit_time(t, about.nodes, need, line.bit, line.pool) == SOME_DAY
    return False


@inner_kernel
def _offer(c: Context, this: Pass, index: int, scale: Floats) -> int:
    """What `Backfill.offer` would do for this entry, or OFFER if only that can tell."""
    t, q, tree, about, entry = c.t, c.q, c.tree, this.about[0], c.q.entries[index]
    line, job_class, need = q.lines[entry.line], q.classes[entry.job_class], q.needs[entry.job_class, AMOUNTS]
    pool, turns, is_top = tree.pools[line.pool], q.turns[line.pool], tree.pools[line.pool].top_entry == index
    if not _is_for_kernel(c, index) or (is_top and about.now >= turns.lapses_at):
        return OFFER
    start = _fit_time(t, about.nodes, need, line.bit, line.pool)
    node = _choose(t, this, need, line.bit, line.pool, start, scale)
    if node == NOBODY:
        for until in this.cool_downs[: about.nodes]:
            turns.retry_at = min(turns.retry_at, until if until > about.now else NEVER)
        job_class.passed_over = about.number
        return RELEASE if is_top else GO_ON
    if start == SOME_DAY and about.now < entry.since + about.hold_after:
        return _go_without(q, tree, line.pool, entry.since + about.hold_after)
    if start == SOME_DAY:
        same_start = turns.lapses_at != NEVER and pool.backfill_start == STOPPING
    else:
        same_start = turns.lapses_at == NEVER and max(start, about.now) == max(pool.backfill_start, about.now)
    if not (is_top and same_start and t.nodes[node].backfill_pool == line.pool):
        about.node, about.start = node, start
        return KEEP
    turns.review_at = min(turns.lapses_at, turns.retry_at)
    return GO_ON


@inner_kernel
def review(c: Context, this: Pass, pool: int, blocked: int, scale: Floats) -> int:
    """Offer a pool's reservation to its first blocked entry, if it has one. Gives what the caller must do."""
    turns, may_reserve = c.q.turns[pool], _may_reserve(c.q, c.fair, pool)
    has_none = blocked == NOBODY or not may_reserve or turns.offers >= OFFERS_PER_PASS
    until = NEVER
    if not has_none and not c.tree.pools[pool].top_job and _must_wait(c, this, blocked):
        has_none, until = True, c.q.entries[blocked].since + this.about[0].hold_after
    if this.about[0].jobs and (c.tree.pools[pool].top_job or not has_none):  # a forecast must see the new runs
        return EMIT
    turns.may_reserve, turns.offers = may_reserve, turns.offers + 1
    return _go_without(c.q, c.tree, pool, until) if has_none else _offer(c, this, blocked, scale)
