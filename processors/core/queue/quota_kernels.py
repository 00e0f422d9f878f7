"""What quota leaves for the entries of a line."""

from paceline.processors.core.base.arrays import (
    AT_LIMIT,
    BEHIND_TOP_JOB,
    MANY,
    NEVER,
    NO_RESOURCES,
    NOBODY,
    OWNER_AT_LIMIT,
    RESERVED,
    TOO_MANY_JOBS,
    Floats,
    Ints,
    Tables,
)
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.base.numba_patches import inner_kernel
from paceline.processors.core.fit.score_kernels import SEED, stir
from paceline.processors.core.queue.order_kernels import first_entries
from paceline.processors.core.queue.table import AMOUNTS, MOST, OWNER_HEADROOM, QueueTable
from paceline.processors.core.queue.tree_kernels import is_ahead
from paceline.processors.core.quota.share_kernels import UNLIMITED, FairShare, Shares, Tree

# When a line's reasons change only its first jobs are told, or a long queue would fill the journal.
JOBS_TOLD = 16


@inner_kernel
def times_within(amounts: Ints, bound: Floats) -> int:
    times = float(MANY)
    for column in range(len(amounts)):
        if amounts[column]:
            times = min(times, bound[column] // amounts[column])
    return int(max(0.0, times))


@inner_kernel
def is_bounded(amounts: Floats) -> bool:
    least = UNLIMITED
    for amount in amounts:
        least = min(least, amount)
    return least < UNLIMITED / 2


@inner_kernel
def measure_headroom(q: QueueTable, fair: FairShare, line: int, out: Floats) -> None:
    """Under the limits of its pool and its owner, and other pools' reservations."""
    of_pool = fair.headroom[q.lines[line].pool, q.lines[line].non_preemptible]
    for column in range(len(out)):
        out[column] = min(of_pool[column], q.sums[line, OWNER_HEADROOM, column])


@inner_kernel
def measure_owed(shares: Shares, fair: FairShare, pool: int, out: Floats) -> None:
    """How far a pool is below its reservation, and UNLIMITED for what it does not reserve."""
    for column in range(len(out)):
        owed = fair.owed[pool, column]
        out[column] = owed if owed > 0 or shares.reserved[pool, column] > 0 else UNLIMITED


@inner_kernel
def _is_under(tree: Tree, pool: int, scope: int) -> bool:
    while pool != scope and pool != tree.order[0]:
        pool = tree.pools[pool].parent
    return pool == scope


@kernel
def measure_left_by_top_job(
    t: Tables, nodes: int, q: QueueTable, tree: Tree, headroom: Floats, pool: int, out: Floats
) -> None:
    """What will be left of this headroom once the pool's top job has started."""
    about, scope = tree.pools[pool], pool
    while scope != tree.order[0] and not is_bounded(tree.limit[scope]):
        scope = tree.pools[scope].parent
    for column in range(len(out)):
        out[column] = headroom[column] - q.needs[q.entries[about.top_entry].job_class, AMOUNTS, column]
    for node in range(nodes if is_bounded(headroom) else 0):
        slot = t.nodes[node].first_run if t.nodes[node].earliest <= about.backfill_start else NOBODY
        while slot != NOBODY:
            if t.runs[slot].ends <= about.backfill_start and _is_under(tree, t.runs[slot].pool, scope):
                for column in range(len(out)):
                    out[column] += t.holding[slot, column]
            slot = t.runs[slot].next


@inner_kernel
def contended_work(q: QueueTable, tree: Tree, line: int) -> int:
    """The kind of work for whose headroom a line contends with its pool's top job."""
    top_line = q.entries[tree.pools[q.lines[line].pool].top_entry].line
    return int(q.lines[line].non_preemptible & q.lines[top_line].non_preemptible)


@inner_kernel
def _status_of(
    t: Tables, nodes: int, q: QueueTable, tree: Tree, fair: FairShare, now: int, index: int, left: Floats
) -> int:
    """What keeps an entry from starting, given that something does.

    `left` is scratch that the entries of one line can share. Its first amount starts as NEVER.
    """
    entry = q.entries[index]
    line, amounts = q.lines[entry.line], q.needs[entry.job_class, AMOUNTS]
    pool = tree.pools[line.pool]
    if line.restarting:
        return TOO_MANY_JOBS if line.too_many_jobs else NO_RESOURCES
    if not times_within(amounts, fair.below_limits[line.pool]):
        return AT_LIMIT
    if not times_within(amounts, fair.headroom[line.pool, line.non_preemptible]):
        return RESERVED
    if line.too_many_jobs:
        return TOO_MANY_JOBS
    if not times_within(amounts, q.sums[entry.line, OWNER_HEADROOM]):
        return OWNER_AT_LIMIT
    if line.training or is_ahead(q, index, pool.top_entry) or entry.limit <= pool.backfill_start - now:
        return NO_RESOURCES
    if left[0] == NEVER:
        headroom = fair.headroom[line.pool, contended_work(q, tree, entry.line)]
        measure_left_by_top_job(t, nodes, q, tree, headroom, line.pool, left)
    return NO_RESOURCES if times_within(amounts, left) else BEHIND_TOP_JOB


@inner_kernel
def _may_need_telling(q: QueueTable, tree: Tree, fair: FairShare, line: int, scratch: Floats) -> bool:
    about = q.lines[line]
    top = tree.pools[about.pool].top_entry
    measure_headroom(q, fair, line, scratch)
    under = stir(stir(SEED, about.too_many_jobs + 0), 0 if top == NOBODY else q.entries[top].job)
    binds = about.too_many_jobs or about.told_of_quota
    for column in range(len(scratch)):
        kept = 0 if top == NOBODY else q.needs[q.entries[top].job_class, AMOUNTS, column]
        binds |= q.bounds[about.root, MOST, column] + kept > scratch[column]
        for bound in (scratch[column], fair.below_limits[about.pool, column]):
            under = stir(under, int(min(bound, NEVER)))
    changed, about.told_under = under != about.told_under, under
    return bool(binds and changed)


@kernel
def review_statuses(
    t: Tables, nodes: int, q: QueueTable, tree: Tree, fair: FairShare, now: int, given: int, out: Ints, scratch: Floats
) -> int:
    """Set `told` for the `given` entries in `out`. Add those at the front of a line whose status is not what was told.

    Gives how many `out` then has. It needs room for JOBS_TOLD of each line, and one more.
    """
    for index in out[:given]:
        scratch[0] = NEVER
        q.entries[index].told = _status_of(t, nodes, q, tree, fair, now, index, scratch)
        q.lines[q.entries[index].line].told_of_quota |= q.entries[index].told != NO_RESOURCES
    found = given
    for line in range(len(q.lines)):
        about = q.lines[line]
        if not (about.entries and _may_need_telling(q, tree, fair, line, scratch)):
            continue
        out[-1], scratch[0], front = line, NEVER, out[found : found + JOBS_TOLD]
        about.told_of_quota &= about.entries > JOBS_TOLD
        for index in front[: first_entries(q, out[-1:], front)]:
            status = _status_of(t, nodes, q, tree, fair, now, index, scratch)
            about.told_of_quota |= status != NO_RESOURCES
            if status != q.entries[index].told:
                q.entries[index].told, out[found], found = status, index, found + 1
    return found
