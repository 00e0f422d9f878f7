"""Kernels that list entries in order."""

from paceline.processors.core.base.arrays import NOBODY, Ints
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.base.numba_patches import inner_kernel
from paceline.processors.core.queue.table import QueueTable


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
def _place_of_item(q: QueueTable, item: int) -> tuple[int, float, int, int]:
    """An item of the heap is twice an entry, plus one if it stands for that entry's subtree."""
    entry = q.entries[q.entries[item >> 1].first if item & 1 else item >> 1]
    return -q.lines[entry.line].priority, entry.key, entry.job, entry.group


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
    """Fill `out` with the first entries of these lines of one pool, in order. Gives their number.

    The order leaves out owners' recent use, which is memory, as entitlements must follow from the state alone.
    """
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
