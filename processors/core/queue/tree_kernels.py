"""Kernels that keep each line's treap. Its shape depends only on its entries, and not on how they came."""

from math import log2

import numpy as np

from paceline.processors.core.base.arrays import CPU, GPU, MEMORY, NOBODY, UNUSED, Floats, Ints, Records
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.base.numba_patches import inner_kernel
from paceline.processors.core.fit.score_kernels import SEED, stir
from paceline.processors.core.queue.table import AMOUNTS, ASKED, MOST, SMALLEST, WANT, QueueTable

PLACE_BITS, STEPS_PER_DOUBLING = 20, 1 << 14
FLOAT32_STEP = 2.0**-22

# What is put in an entry. Its class's SMALLEST and AMOUNTS begin at NEEDS.
LINE, JOB, GROUP, LIMIT, SINCE, COUNT, SIZE, WHOLE, ONLY_JOB, INSTANCES, FEASIBLE, IS_SIMPLE, NEEDS = range(13)

Place = tuple[int, float, float, int, int]


@inner_kernel
def place_in_line(q: QueueTable, index: int) -> Place:
    """Among all the entries of its pool."""
    entry = q.entries[index]
    line = q.lines[entry.line]
    return -line.priority, line.recent_use, entry.key, entry.job, entry.group


@inner_kernel
def goes_before(q: QueueTable, index: int, other: int) -> bool:
    """Within one line."""
    one, two = q.entries[index], q.entries[other]
    return bool((one.key, one.job, one.group) < (two.key, two.job, two.group))


@kernel
def is_ahead(q: QueueTable, index: int, top: int) -> bool:
    """Whether an entry is not behind its pool's top job."""
    return top == NOBODY or place_in_line(q, index) <= place_in_line(q, top)


@inner_kernel
def take_turn(q: QueueTable, pool: int) -> None:
    q.totals[0].turns += 1
    q.turns[pool].turn = q.totals[0].turns


@inner_kernel
def _place_of(amounts: Ints) -> int:
    """Z-order, over logarithms."""
    place = 0
    for offset, column in enumerate((MEMORY, CPU, GPU)):
        scaled = int(log2(amounts[column] + 1.0) * STEPS_PER_DOUBLING)
        for bit in range(PLACE_BITS):
            place |= (scaled >> bit & 1) << (3 * bit + offset)
    return place


@inner_kernel
def _compare(q: QueueTable, job_class: int, other: int) -> int:
    one, two = q.classes[job_class], q.classes[other]
    ours, theirs = (one.place, one.only_job, one.size, one.whole), (two.place, two.only_job, two.size, two.whole)
    if ours != theirs:
        return -1 if ours < theirs else 1
    for column in range(q.needs.shape[2]):
        if q.needs[job_class, AMOUNTS, column] != q.needs[other, AMOUNTS, column]:
            return -1 if q.needs[job_class, AMOUNTS, column] < q.needs[other, AMOUNTS, column] else 1
    return 0


@inner_kernel
def _weight(q: QueueTable, index: int) -> int:
    return stir(stir(SEED, q.entries[index].job), q.entries[index].group)


@inner_kernel
def _rounded(amount: int, sign: int) -> float:
    """To 32 bits: down (-1) or up (1)."""
    return float(amount if float(np.float32(amount)) == amount else amount * (1 + sign * FLOAT32_STEP))


@inner_kernel
def _sum_up(q: QueueTable, index: int) -> None:
    entry, bounds = q.entries[index], q.bounds
    entry.first = entry.earliest = index
    entry.only_class, entry.most_instances = entry.job_class, entry.instances
    entry.least_limit, entry.least_since, entry.most_since = entry.limit, entry.since, entry.since
    for column in range(bounds.shape[2]):
        bounds[index, SMALLEST, column] = _rounded(q.needs[entry.job_class, SMALLEST, column], -1)
        bounds[index, AMOUNTS, column] = _rounded(q.needs[entry.job_class, AMOUNTS, column], -1)
        bounds[index, MOST, column] = _rounded(q.needs[entry.job_class, AMOUNTS, column], 1)
    for child in (entry.left, entry.right):
        if child == NOBODY:
            continue
        below = q.entries[child]
        if goes_before(q, below.first, entry.first):
            entry.first = below.first
        if q.entries[below.earliest].job < q.entries[entry.earliest].job:
            entry.earliest = below.earliest
        if below.only_class != entry.only_class:
            entry.only_class = NOBODY
        entry.most_instances = max(entry.most_instances, below.most_instances)
        entry.least_limit = min(entry.least_limit, below.least_limit)
        entry.least_since = min(entry.least_since, below.least_since)
        entry.most_since = max(entry.most_since, below.most_since)
        for column in range(bounds.shape[2]):
            bounds[index, SMALLEST, column] = min(bounds[index, SMALLEST, column], bounds[child, SMALLEST, column])
            bounds[index, AMOUNTS, column] = min(bounds[index, AMOUNTS, column], bounds[child, AMOUNTS, column])
            bounds[index, MOST, column] = max(bounds[index, MOST, column], bounds[child, MOST, column])


@inner_kernel
def _sum_up_from(q: QueueTable, index: int) -> None:
    while index != NOBODY:
        _sum_up(q, index)
        index = q.entries[index].parent


@inner_kernel
def _put_in_place_of(q: QueueTable, old: int, new: int) -> None:
    parent = q.entries[old].parent
    if parent == NOBODY:
        q.lines[q.entries[old].line].root = new
    elif q.entries[parent].left == old:
        q.entries[parent].left = new
    else:
        q.entries[parent].right = new
    if new != NOBODY:
        q.entries[new].parent = parent


@inner_kernel
def _rotate_up(q: QueueTable, index: int) -> None:
    entry, parent = q.entries[index], q.entries[index].parent
    above = q.entries[parent]
    _put_in_place_of(q, parent, index)
    if above.left == index:
        above.left = moved = entry.right
        entry.right = parent
    else:
        above.right = moved = entry.left
        entry.left = parent
    above.parent = index
    if moved != NOBODY:
        q.entries[moved].parent = parent


@inner_kernel
def _free_class(q: QueueTable, job_class: int) -> None:
    q.classes[job_class].entries, q.totals[0].spare_class = q.totals[0].spare_class, job_class


@inner_kernel
def _link(q: QueueTable, index: int) -> None:
    """The entry comes with a class of its own, which it gives up if its line has a like one."""
    entry = q.entries[index]
    line, own = q.lines[entry.line], entry.job_class
    at, entry.parent, entry.left, entry.right, leftwards = line.root, NOBODY, NOBODY, NOBODY, False
    while at != NOBODY:
        order = _compare(q, own, q.entries[at].job_class)
        if order == 0:
            entry.job_class = q.entries[at].job_class
        entry.parent, leftwards = at, order < 0 or (order == 0 and goes_before(q, index, at))
        at = q.entries[at].left if leftwards else q.entries[at].right
    if entry.parent == NOBODY:
        line.root = index
    elif leftwards:
        q.entries[entry.parent].left = index
    else:
        q.entries[entry.parent].right = index
    if entry.job_class == own:
        line.classes += 1
    else:
        _free_class(q, own)
    q.classes[entry.job_class].entries += 1
    while entry.parent != NOBODY and _weight(q, index) > _weight(q, entry.parent):
        parent = entry.parent
        _rotate_up(q, index)
        _sum_up(q, parent)
    _sum_up_from(q, index)


@inner_kernel
def _unlink(q: QueueTable, index: int) -> None:
    entry = q.entries[index]
    while entry.left != NOBODY and entry.right != NOBODY:
        _rotate_up(q, entry.left if _weight(q, entry.left) > _weight(q, entry.right) else entry.right)
    _put_in_place_of(q, index, entry.right if entry.left == NOBODY else entry.left)
    _sum_up_from(q, entry.parent)
    q.classes[entry.job_class].entries -= 1
    if q.classes[entry.job_class].entries == 0:
        q.lines[entry.line].classes -= 1
        _free_class(q, entry.job_class)


@inner_kernel
def resize(q: QueueTable, index: int, count: int, wanted: float) -> None:
    """Set how much of an entry waits. With a count of 0 it leaves its line, and keeps its row."""
    entry = q.entries[index]
    line, sums, change = q.lines[entry.line], q.sums[entry.line], int(count > 0) - int(entry.count > 0)
    pool = q.pools[line.pool]
    if change > 0 and pool.entries == 0:
        take_turn(q, line.pool)
    q.totals[0].pools += int(pool.entries + change > 0) - int(pool.entries > 0)
    pool.entries += change
    line.entries += change
    for column in range(sums.shape[1]):
        amount = float(q.needs[entry.job_class, AMOUNTS, column])
        sums[WANT, column] += np.floor(amount * wanted) - np.floor(amount * entry.wanted)
        sums[ASKED, column] += amount * (count - entry.count)
        if line.entries == 0:  # huge amounts leave rounding errors
            sums[WANT, column] = sums[ASKED, column] = 0
    entry.count, entry.wanted = count, wanted
    if change:
        line.told_under = 0
    if change < 0:
        _unlink(q, index)


@inner_kernel
def _new_class(q: QueueTable, put: Ints) -> int:
    totals, width = q.totals[0], q.needs.shape[2]
    index = totals.classes if totals.spare_class == NOBODY else totals.spare_class
    about, smallest, amounts = q.classes[index], put[NEEDS : NEEDS + width], put[NEEDS + width : NEEDS + 2 * width]
    if totals.spare_class == NOBODY:
        totals.classes += 1
    else:
        totals.spare_class = about.entries
    about.place, about.only_job, about.size, about.whole = _place_of(amounts), put[ONLY_JOB], put[SIZE], put[WHOLE] > 0
    about.entries = about.failed_in = about.passed_over = about.preempted_in = about.preempted_at = 0
    for column in range(width):
        q.needs[index, SMALLEST, column], q.needs[index, AMOUNTS, column] = smallest[column], amounts[column]
    return int(index)


@inner_kernel
def _remove(q: QueueTable, pools: Records, index: int) -> None:
    if q.entries[index].count:
        pool = q.lines[q.entries[index].line].pool
        if is_ahead(q, index, pools[pool].top_entry):
            q.turns[pool].review_at = 0
        resize(q, index, 0, 0.0)


@inner_kernel
def _put(q: QueueTable, pools: Records, index: int, put: Ints, key: float, wanted: float) -> None:
    """If only its count has changed, an entry keeps its place, and its class what it has learned."""
    entry, line, job_class = q.entries[index], q.lines[put[LINE]], _new_class(q, put)
    turns, top = q.turns[line.pool], pools[line.pool].top_entry
    where = put[LINE], key, put[JOB], put[GROUP], put[LIMIT], put[SINCE], put[INSTANCES]
    stays = (entry.line, entry.key, entry.job, entry.group, entry.limit, entry.since, entry.instances) == where
    stays = stays and entry.count > 0 and _compare(q, job_class, entry.job_class) == 0
    if stays:
        _free_class(q, job_class)
    else:
        _remove(q, pools, index)
        entry.line, entry.key, entry.job, entry.group, entry.limit, entry.since, entry.instances = where
        entry.job_class, entry.told = job_class, UNUSED
        _link(q, index)
        q.totals[0].added += 1
        may_be_top = top != NOBODY or entry.job_class == job_class or q.entries[line.root].first == index
        if may_be_top and is_ahead(q, index, top):
            turns.review_at = 0
    if line.constrained or not stays:
        q.classes[entry.job_class].failed_in = turns.exhausted_in = 0
        line.untried = True
    resize(q, index, put[COUNT], wanted)
    entry.feasible, entry.is_simple = put[FEASIBLE], put[IS_SIMPLE] > 0


@kernel
def write(q: QueueTable, pools: Records, changes: Ints, keys_and_wanted: Floats) -> None:
    """Each change is an entry and what to put there; or alone, the complement of an entry to remove."""
    at, puts, length = 0, 0, NEEDS + 2 * q.needs.shape[2]
    while at < len(changes):
        if changes[at] < 0:
            _remove(q, pools, ~changes[at])
            at += 1
        else:
            key, wanted = keys_and_wanted[2 * puts], keys_and_wanted[2 * puts + 1]
            _put(q, pools, changes[at], changes[at + 1 : at + 1 + length], key, wanted)
            at, puts = at + 1 + length, puts + 1
