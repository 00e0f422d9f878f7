"""Kernels that find who is worth an attempt to preempt. They err on the hopeful side; `attempt` decides.

They search a line for an entry that fits the most room that it could win, and so rule out all of a line at once.
"""

from paceline.processors.core.base.arrays import (
    NEVER,
    NOBODY,
)
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.base.numba_patches import inner_kernel
from paceline.processors.core.preemption.gain_kernels import (
    EXCLUSIVE,
    IS_DEVICE,
    LENT_ENTITLED,
    LENT_RESERVED,
    Sweep,
    find_common_rooms,
    find_rooms,
)
from paceline.processors.core.preemption.kernels import measure_gaps
from paceline.processors.core.preemption.rules import STARVED_AFTER
from paceline.processors.core.queue.context import Context
from paceline.processors.core.queue.quota_kernels import measure_headroom, measure_owed
from paceline.processors.core.queue.search_kernels import (
    OWED,
    TO_PREEMPT,
    WITHIN,
    WITHIN_ONE,
    first_match,
    ready_at,
    reset_query,
)
from paceline.processors.core.queue.table import OWNER_HEADROOM
from paceline.processors.core.quota.share_kernels import (
    ANY_WORK,
    NON_PREEMPTIBLE_WORK,
    UNLIMITED,
    measure_fair_share,
)

# The grounds on which an entry may try. A failure on one stands for those before it.
DISPLACING, BY_RULE, STARVED, GROUNDS = range(4)
FEW_PREEMPTORS, FEW_POOLS = 32, 8
MANY_RUNS = 50_000  # with more, one survey serves a whole sweep. Evictions only make it more hopeful than it should be
HALVINGS = 4  # of the age of the victims that a preemptor in a crowd is chosen for
# Work is counted in runs scanned, which take a few nanoseconds each.
BUDGET_FOR_FEW, BUDGET_FOR_A_SWEEP = 8_000_000, 2_000_000
COST_OF_A_RUN = 10  # in a survey of the gains


@inner_kernel
def _measure_loans(c: Context, sweep: Sweep) -> None:
    gaps, resources = sweep.gaps, sweep.resources
    for column in range(resources.shape[1]):
        # Reserved GPUs may be free, while borrowers have the cpu that goes with them.
        reserved, entitled = resources[IS_DEVICE, column] > 0, False
        for pool in c.tree.order:
            if c.tree.pools[pool].lowest_priority != NEVER:
                reserved |= gaps.over_reserved[pool, column] > 0
                entitled |= gaps.over_entitled[pool, column] > 0
        resources[LENT_RESERVED, column], resources[LENT_ENTITLED, column] = reserved, entitled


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
    headroom = sweep.future.headroom[about.pool]
    for column in range(bounds.shape[1] if about.non_preemptible else 0):  # no eviction lets it into a reservation
        if headroom[NON_PREEMPTIBLE_WORK, column] < headroom[ANY_WORK, column]:
            bounds[WITHIN, column] = headroom[NON_PREEMPTIBLE_WORK, column]
    if ground == STARVED or about.priority > pool.lowest_priority:
        return True
    for column in range(bounds.shape[1]):
        owed = gaps.owed[about.pool, column] if resources[LENT_RESERVED, column] else -1.0
        due = gaps.due[about.pool, column] if resources[LENT_ENTITLED, column] else -1.0
        most = tree.limit[about.pool, column] - sweep.future.use[about.pool, column]  # no other pool's run counts there
        bounds[WITHIN, column] = min(bounds[WITHIN, column], q.sums[line, OWNER_HEADROOM, column], most)
        bounds[WITHIN_ONE, column] = max(owed, due)
    return True


@inner_kernel
def _count_classes(c: Context, sweep: Sweep) -> int:
    """In the lines that may preempt now, until there are more than a few."""
    classes = 0
    for line in range(len(c.q.lines)):
        for ground in range(GROUNDS):
            if _ask(c, sweep, line, ground):
                c.query.terms[0].stamp = NEVER
                if ready_at(c.q, c.rooms, c.query, c.q.lines[line].root, True) <= sweep.about[0].now:
                    classes += c.q.lines[line].classes
                    break
        if classes > FEW_PREEMPTORS:
            break
    return classes


@inner_kernel
def _ask_within_rooms(c: Context, sweep: Sweep, line: int, ground: int) -> None:
    about, terms, own = sweep.about[0], c.query.terms[0], c.q.lines[line]
    _ask(c, sweep, line, ground)
    terms.needs_room, terms.pause = not own.constrained, about.crowded * about.between_tries
    terms.paused_at = own.paused_at if ground == BY_RULE and about.crowded else 0
    measure_owed(c.shares, c.fair, own.pool, c.query.amounts[OWED])


@inner_kernel
def _is_worth_own_rooms(c: Context, sweep: Sweep, line: int) -> bool:
    """Among many pools, most lines are ruled out by the rooms that they have in common."""
    if c.q.totals[0].pools <= FEW_POOLS or not find_common_rooms(c, sweep, line):
        return True
    terms = c.query.terms[0]
    sweep.about[0].budget -= sweep.common_rooms.used[0]
    wake, terms.wake = terms.wake, NEVER
    found = first_match(c.q, sweep.common_rooms, c.query, line, NOBODY)
    is_worth, terms.wake = found != NOBODY or terms.wake != NEVER, wake
    return bool(is_worth)


@inner_kernel
def _first_in_line(c: Context, sweep: Sweep, line: int, best: int, best_ground: int) -> tuple[int, int]:
    """The first entry of a line that is worth an attempt and its ground, if that goes before the best so far."""
    q, about, terms, has_rooms = c.q, sweep.about[0], c.query.terms[0], False
    for ground in range(STARVED, -1, -1):
        if not _ask(c, sweep, line, ground):
            continue
        wake, terms.wake = terms.wake, NEVER  # so that the work does not depend on the order of the lines
        is_hopeless, terms.wake = ready_at(q, c.rooms, c.query, q.lines[line].root, True) == NEVER, wake
        if is_hopeless:
            continue
        _ask_within_rooms(c, sweep, line, ground)
        found = best
        if has_rooms or not terms.needs_room or _is_worth_own_rooms(c, sweep, line):
            if terms.needs_room and not has_rooms:
                find_rooms(c, sweep, line)
            found, has_rooms = first_match(q, c.rooms, c.query, line, best), True
        if ground == BY_RULE and found == NOBODY and about.crowded and about.now >= terms.paused_at + terms.pause:
            q.lines[line].paused_at = about.now
        best, best_ground = found, best_ground if found == best else ground
    return best, best_ground


@inner_kernel
def _with_younger_victims(c: Context, sweep: Sweep, index: int) -> int:
    """Of the entries of this one's line, the first of those that need to evict only about the youngest runs."""
    about, terms, line = sweep.about[0], c.query.terms[0], c.q.entries[index].line
    wake = terms.wake
    for _ in range(HALVINGS):
        if about.runs > MANY_RUNS or about.budget - COST_OF_A_RUN * about.runs < BUDGET_FOR_A_SWEEP // 2:
            break
        about.budget -= COST_OF_A_RUN * about.runs
        about.started_from, about.is_surveyed = about.now - (about.now - about.oldest) // 2, False
        find_rooms(c, sweep, line)
        _ask_within_rooms(c, sweep, line, BY_RULE)
        found = first_match(c.q, c.rooms, c.query, line, NOBODY)
        index = index if found == NOBODY else found
        if found == NOBODY or about.oldest == about.now:
            break
    about.started_from, about.is_surveyed, terms.wake = 0, about.started_from == 0, wake
    return index


@kernel
def next_preemptor(
    c: Context,
    sweep: Sweep,
    given: tuple[int, int, int, int, int, int, int, int],
    begins: bool,
    are_stale: tuple[bool, bool],
) -> tuple[int, int]:
    """The entry to try next, in the order of placement, and its ground. It stops looking once the budget is spent.

    It first measures the fair share and the future one, if they are stale.
    """
    q, about, terms, rank = c.q, sweep.about[0], c.query.terms[0], c.fair.rank
    about.number, about.version, about.now, about.nodes, about.runs = given[:5]
    about.preempt_after, about.between_tries, about.repelled = given[5:]
    if are_stale[0]:
        measure_fair_share(c.tree, c.shares, 1.0, c.fair)
    if are_stale[1]:
        measure_fair_share(c.tree, c.shares, 0.0, sweep.future)
    if about.measured_in != about.version or begins:
        about.measured_in = about.version
        about.is_surveyed = about.is_surveyed and not begins and about.runs > MANY_RUNS
        measure_gaps(c.shares, sweep.future, sweep.gaps)
        _measure_loans(c, sweep)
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
    about.wake, (index, ground) = terms.wake, chosen
    if ground == BY_RULE and about.crowded and not q.lines[q.entries[index].line].constrained:
        return _with_younger_victims(c, sweep, index), ground
    return chosen
