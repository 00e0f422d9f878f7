"""The loop of a pass: take the next entry, check its headroom, choose its nodes, and charge the nodes and the pool."""

from typing import NamedTuple

from paceline.processors.core.allocate.backfill_kernels import mark_reviews, review
from paceline.processors.core.allocate.passes import (
    COUNT,
    DONE,
    EMIT,
    ENTRY,
    GO_ON,
    GPUS,
    GROUP,
    IS_BACKFILL,
    JOB,
    NODES,
    REVISE_PRICES,
    TRY,
    Pass,
)
from paceline.processors.core.allocate.turn_kernels import (
    ask_for_startable,
    first_blocked,
    has_rivals,
    next_turn,
    survey_rooms,
    take_in_frees,
)
from paceline.processors.core.base.arrays import ALL_POOLS, MANY, NEVER, NOBODY, NOW, ROUNDING, Ints, NodeView
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.base.numba_patches import by_reference, inner_kernel
from paceline.processors.core.cluster.free_kernels import count_on_node, may_fit
from paceline.processors.core.cluster.run_kernels import give
from paceline.processors.core.fit.score_kernels import TIGHT, Mix, Rule
from paceline.processors.core.fit.select_kernels import Bounds, Work, choose_nodes
from paceline.processors.core.fit.selectors import ANY_NODE_BIT
from paceline.processors.core.queue.context import Context
from paceline.processors.core.queue.quota_kernels import times_within
from paceline.processors.core.queue.search_kernels import OWED, WITHIN, WITHIN_IF_BEHIND
from paceline.processors.core.queue.table import AMOUNTS, SMALLEST
from paceline.processors.core.queue.tree_kernels import is_ahead, resize, take_turn
from paceline.processors.core.quota.share_kernels import NON_PREEMPTIBLE, UNLIMITED, USED, add_use, measure_fair_share


@by_reference
class Choice(NamedTuple):
    """What `choose_nodes` needs."""

    bounds: Bounds
    rule: Rule
    gang_rule: Rule
    mix: Mix
    work: Work


@inner_kernel
def _fits(c: Context, this: Pass, index: int, view: NodeView) -> bool:
    """Whether its least could fit, as far as free resources go."""
    t, q, entry = c.t, c.q, c.q.entries[index]
    job_class, need, bit = q.classes[entry.job_class], q.needs[entry.job_class, SMALLEST], q.lines[entry.line].bit
    has_news = not (job_class.lacked_nodes and job_class.failed_in) or entry.limit < job_class.failed_limit
    fitting = 0
    for node in range(this.about[0].nodes):
        if may_fit(t.free, node, need) and t.nodes[node].selectors >> bit & 1:
            copies = count_on_node(t, node, need, view, job_class.size)
            fitting, has_news = fitting + copies, has_news or (copies > 0 and this.freed_in[node] > job_class.failed_in)
            if has_news and fitting >= job_class.size:
                return True
    return False


@inner_kernel
def _times_owed(c: Context, amounts: Ints) -> int:
    for column in range(len(amounts)):
        if amounts[column] and c.query.amounts[OWED, column] != UNLIMITED:
            return times_within(amounts, c.query.amounts[OWED])
    return 0


@inner_kernel
def _find_view(c: Context, this: Pass, index: int) -> tuple[NodeView, int]:
    """The view in which an entry fits, and how many times its quota lets it start there."""
    entry, about, bounds = c.q.entries[index], this.about[0], c.query.amounts
    line, amounts = c.q.lines[entry.line], c.q.needs[entry.job_class, AMOUNTS]
    pool = c.tree.pools[line.pool]
    ask_for_startable(c, this, entry.line)
    ahead, ends = is_ahead(c.q, index, pool.top_entry), min(NEVER, about.now + entry.limit)
    most = min(entry.count, times_within(amounts, bounds[WITHIN]))
    if not ahead and ends > pool.backfill_start:
        most = min(most, times_within(amounts, bounds[WITHIN_IF_BEHIND]))
    view = NodeView(NOW, ends, line.pool if ahead else NOBODY)
    if line.restarting or _fits(c, this, index, view):
        return view, most
    # No backfill reservation keeps another pool from what that pool has reserved.
    most = min(most, _times_owed(c, amounts)) if ahead and about.top_jobs > (pool.top_job != 0) else 0
    view = NodeView(NOW, ends, ALL_POOLS)
    return view, most if most and _fits(c, this, index, view) else 0


@inner_kernel
def _entitled_to(c: Context, pool: int, amounts: Ints) -> int:
    """Instances up to the pool's entitlement. A pool that is past it is bound only by its fraction of a turn."""
    times = float(MANY)
    for column in range(len(amounts) if c.fair.rank[pool] < 1 else 0):
        if amounts[column]:
            due = c.shares.entitled[pool, column] - c.fair.use[pool, column] + ROUNDING
            times = min(times, due // amounts[column])
    return int(max(1.0, times))


@inner_kernel
def _charge(c: Context, this: Pass, row: int, first: int, sign: int) -> None:
    """A row of `placed`, whose instances begin at `first`, takes its resources (1) or gives them back (-1)."""
    entry, count = c.q.entries[this.placed[row, ENTRY]], this.placed[row, COUNT]
    line, need = c.q.lines[entry.line], c.q.needs[entry.job_class, SMALLEST]
    for each in range(first, first + count):
        give(c.t, this.places[NODES, each], need, this.places[GPUS, each], -sign)
    for column in range(len(need)):
        amount = float(need[column]) * count * sign
        c.tree.usage[line.pool, USED, column] += amount
        c.tree.usage[line.pool, NON_PREEMPTIBLE, column] += amount * line.non_preemptible


@inner_kernel
def _record(c: Context, this: Pass, work: Work, index: int, view: NodeView, count: int) -> None:
    """The entry gets the nodes in `work`."""
    q, about, entry = c.q, this.about[0], c.q.entries[index]
    row, pool = this.placed[about.jobs], q.lines[entry.line].pool
    row[ENTRY], row[JOB], row[GROUP], row[COUNT], row[IS_BACKFILL] = index, entry.job, entry.group, count, 0
    ahead = is_ahead(q, index, c.tree.pools[pool].top_entry)
    for each in range(count):
        node, place = c.t.nodes[work.nodes[each]], about.instances + each
        this.places[NODES, place], this.places[GPUS, place] = work.nodes[each], work.gpus[each]
        if node.backfill_pool != NOBODY:
            row[IS_BACKFILL] |= view.ends <= node.backfill_start and not (ahead and node.backfill_pool == pool)
            if view.ignored == ALL_POOLS:
                q.turns[node.backfill_pool].review_at = 0
    _charge(c, this, about.jobs, about.instances, 1)
    about.jobs, about.instances, about.rooms_are_stale = about.jobs + 1, about.instances + count, True
    about.has_limits |= entry.limit != NEVER
    if ahead:
        q.turns[pool].review_at = 0
    take_turn(q, pool)
    left = 0 if q.classes[entry.job_class].whole else entry.count - count
    resize(q, index, left, entry.wanted if left else 0.0)


@inner_kernel
def _serve(c: Context, this: Pass, choice: Choice, index: int) -> int:
    """Place what fits of an entry, or find out that nothing does. Gives what the caller must do."""
    q, about, entry = c.q, this.about[0], c.q.entries[index]
    line, job_class, need = q.lines[entry.line], q.classes[entry.job_class], q.needs[entry.job_class, SMALLEST]
    view, most = _find_view(c, this, index)
    if not most:
        if about.rooms_are_stale:
            survey_rooms(c, this)
        else:
            job_class.failed_in, job_class.failed_limit = about.frees, entry.limit if about.top_jobs else 0
            job_class.lacked_nodes = False
        return GO_ON
    about.rivals, count, share = entry.count > 1 and has_rivals(c, this, line.pool), most * job_class.size, 1
    if not (entry.is_simple and about.may_place) or line.bit == ANY_NODE_BIT:
        return TRY
    if about.jobs == len(this.placed) or about.instances + count > this.places.shape[1]:
        return EMIT
    if choice.rule.score == TIGHT and about.searches <= 0:
        return REVISE_PRICES
    if about.rivals:
        # While other pools wait, a pool places only a fraction of what fits before the next pool has its turn.
        # That divides the cluster as placing one instance at a time would, in far fewer steps.
        count, share = min(count, _entitled_to(c, line.pool, need)), 2 * q.totals[0].pools
    for node in range(about.nodes if about.bit != line.bit else 0):
        choice.bounds.node_max[node] = (c.t.nodes[node].selectors >> line.bit & 1) * MANY
    about.bit, about.searches, rule = line.bit, about.searches - 1, choice.gang_rule if job_class.whole else choice.rule
    count = choose_nodes(c.t, need, count, share, choice.bounds, view, rule, choice.mix, choice.work)
    _record(c, this, choice.work, index, view, count)
    if line.by_owner or entry.job == c.tree.pools[line.pool].top_job:
        return EMIT
    add_use(c.tree, c.shares, c.fair, line.pool, need, count, line.non_preemptible)
    return GO_ON


@kernel
def allocate_many(
    c: Context,
    this: Pass,
    choice: Choice,
    freed: Ints,
    given: tuple[int, int, int, int, int, int, int, int],
    news: tuple[bool, bool, bool],
) -> tuple[int, int, int, int]:
    """Serve the queue until it needs the caller. Gives why, the pool, the entry, and how many rows it has placed.

    It leaves the nodes and the pools' usage as they were, since emitting the placements takes from those.
    """
    about, action, pool, index = this.about[0], GO_ON, NOBODY, NOBODY
    about.number, about.frees, about.now, about.hold_after, about.nodes, about.top_jobs = given[:6]
    about.may_place, about.searches = given[6:]
    about.jobs, about.instances, about.has_limits, about.bit = 0, 0, False, NOBODY
    c.query.terms[0].now, c.query.terms[0].wake = about.now, 0
    begins, rooms_are_void, fair_is_stale = news
    if fair_is_stale:
        measure_fair_share(c.tree, c.shares, 1.0, c.fair)
    if begins:
        mark_reviews(c, this, len(freed) > 0)
    take_in_frees(c, this, freed, rooms_are_void)
    while action == GO_ON:
        pool, startable = next_turn(c, this)
        is_due = pool != NOBODY and c.q.turns[pool].review_at <= about.now
        index = first_blocked(c, this, pool, startable) if is_due else NOBODY
        if index != NOBODY or (is_due and startable == NOBODY):
            action = review(c, this, pool, index, choice.rule.scale)
        else:
            action, index = DONE if pool == NOBODY else _serve(c, this, choice, startable), startable
    first = 0
    for row in range(about.jobs):
        _charge(c, this, row, first, -1)
        first += this.placed[row, COUNT]
    for line in range(len(c.q.lines) if action == DONE else 0):
        c.q.lines[line].untried = False
    return EMIT if about.jobs and action != DONE else action, pool, index, about.jobs
