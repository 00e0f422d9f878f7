"""Kernels that keep each line's treap. Its shape depends only on its entries, and not on how they came."""

from math import log2

import numpy as np

from paceline.processors.core.base.arrays import CPU, GPU, MEMORY, NOBODY, UNUSED, Ints
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.base.numba_patches import inner_kernel
from paceline.processors.core.fit.score_kernels import SEED, stir
from paceline.processors.core.queue.table import AMOUNTS, ASKED, MOST, SMALLEST, WANT, QueueTable

PLACE_BITS, STEPS_PER_DOUBLING = 20, 1 << 14
FLOAT32_STEP = 2.0**-22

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


@kernel
def remove(q: QueueTable, index: int, top: int) -> None:
    entry, totals = q.entries[index], q.totals[0]
    if entry.count:
        if is_ahead(q, index, top):
            q.turns[q.lines[entry.line].pool].review_at = 0
        resize(q, index, 0, 0.0)
    entry.parent, totals.spare_entry = totals.spare_entry, index


@inner_kernel
def _new_class(q: QueueTable, smallest: Ints, amounts: Ints, size: int, whole: bool, only_job: int) -> int:
    totals = q.totals[0]
    index = totals.classes if totals.spare_class == NOBODY else totals.spare_class
    about = q.classes[index]
    if totals.spare_class == NOBODY:
        totals.classes += 1
    else:
        totals.spare_class = about.entries
    about.place, about.only_job, about.size, about.whole = _place_of(amounts), only_job, size, whole
    about.entries = about.failed_in = about.passed_over = about.preempted_in = about.preempted_at = 0
    for column in range(len(amounts)):
        q.needs[index, SMALLEST, column], q.needs[index, AMOUNTS, column] = smallest[column], amounts[column]
    return int(index)


@kernel
def put(
    q: QueueTable,
    old: int,
    top: int,
    where: tuple[int, float, int, int, int, int],
    smallest: Ints,
    amounts: Ints,
    kind: tuple[int, bool, int],
    waiting: tuple[int, float, int, int, bool],
) -> int:
    """Enqueue an entry in place of the `old` one, if there is one. It keeps that row, and gives it.

    `where` is its line, key, job, group, time limit and the start of its wait. `kind` is its class's size, whether that
    is whole, and its only job. `waiting` is its count, wanted, instances, feasible and is_simple.
    """
    totals, (size, whole, only_job), instances = q.totals[0], kind, waiting[2]
    line, job_class = q.lines[where[0]], _new_class(q, smallest, amounts, size, whole, only_job)
    index = old if old != NOBODY else totals.entries if totals.spare_entry == NOBODY else totals.spare_entry
    entry, turns = q.entries[index], q.turns[line.pool]
    if old != NOBODY and entry.count:
        stays = (entry.line, entry.key, entry.job, entry.group, entry.limit, entry.since) == where
        if stays and entry.instances == instances and _compare(q, job_class, entry.job_class) == 0:
            _free_class(q, job_class)
            job_class = NOBODY
        else:
            if is_ahead(q, index, top):
                turns.review_at = 0
            resize(q, index, 0, 0.0)
    elif old == NOBODY:
        if totals.spare_entry == NOBODY:
            totals.entries += 1
        else:
            totals.spare_entry = entry.parent
    if job_class != NOBODY:
        entry.line, entry.key, entry.job, entry.group, entry.limit, entry.since = where
        entry.job_class, entry.instances, entry.count, entry.wanted, entry.told = job_class, instances, 0, 0.0, UNUSED
        _link(q, index)
        may_be_top = top != NOBODY or entry.job_class == job_class or q.entries[line.root].first == index
        if may_be_top and is_ahead(q, index, top):
            turns.review_at = 0
    if job_class != NOBODY or line.constrained:
        q.classes[entry.job_class].failed_in = turns.exhausted_in = 0
        line.untried = True
    resize(q, index, waiting[0], waiting[1])
    entry.feasible, entry.is_simple = waiting[3], waiting[4]
    return int(index)


@kernel
def like_entries(q: QueueTable, index: int, out: Ints) -> int:
    """Fill `out` with this entry and those after it in its class. Gives their number."""
    job_class, found = q.entries[index].job_class, 0
    while found < len(out) and index != NOBODY and q.entries[index].job_class == job_class:
        out[found], found = index, found + 1
        if q.entries[index].right != NOBODY:
            index = q.entries[index].right
            while q.entries[index].left != NOBODY:
                index = q.entries[index].left
        else:
            while q.entries[index].parent != NOBODY and q.entries[q.entries[index].parent].right == index:
                index = q.entries[index].parent
            index = q.entries[index].parent
    return found


@inner_kernel
def _place_of_item(q: QueueTable, item: int) -> Place:
    """An item of the heap is twice an entry, plus one if it stands for that entry's subtree."""
    return place_in_line(q, q.entries[item >> 1].first if item & 1 else item >> 1)


@inner_kernel
def _push(q: QueueTable, size: int, item: int) -> int:
    at, place = size, _place_of_item(q, item)
    while at and place < _place_of_item(q, q.stack[(at - 1) // 2]):
        q.stack[at], at = q.stack[(at - 1) // 2], (at - 1) // 2
    q.stack[at] = item
    return size + 1


@inner_kernel
def _pop(q: QueueTable, size: int) -> int:
    at, size, item = 0, size - 1, q.stack[size - 1]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _place_of_item(q, q.stack[child + 1]) < _place_of_item(q, q.stack[child]):
            child += 1
        if _place_of_item(q, item) < _place_of_item(q, q.stack[child]):
            break
        q.stack[at], at = q.stack[child], child
    q.stack[at] = item
    return size


@kernel
def first_entries(q: QueueTable, lines: Ints, out: Ints) -> int:
    """Fill `out` with the first entries of these lines of one pool, in order. Gives their number."""
    size = found = 0
    for line in lines:
        if q.lines[line].root != NOBODY:
            size = _push(q, size, 2 * q.lines[line].root + 1)
    while size and found < len(out):
        item = q.stack[0]
        size, entry = _pop(q, size), q.entries[item >> 1]
        if item & 1:
            size = _push(q, size, item - 1)
            for child in (entry.left, entry.right):
                if child != NOBODY:
                    size = _push(q, size, 2 * child + 1)
        else:
            out[found], found = item >> 1, found + 1
    return found
