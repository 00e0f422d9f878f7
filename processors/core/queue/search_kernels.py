"""The search for the first entry of a line that meets some conditions, by branch and bound.

Each condition is put to a subtree's bounds before its entries, and passes a subtree if it could pass any of them.
"""

from typing import NamedTuple

import numpy as np

from paceline.processors.core.base.arrays import NEVER, NOBODY, Floats, Records
from paceline.processors.core.base.numba_patches import by_reference, inner_kernel
from paceline.processors.core.queue.room_kernels import CEILING, FLOOR, Rooms
from paceline.processors.core.queue.table import AMOUNTS, MOST, SMALLEST, QueueTable
from paceline.processors.core.queue.tree_kernels import Place, goes_before, is_ahead, place_in_line
from paceline.processors.core.quota.share_kernels import UNLIMITED

TO_START, TO_RESERVE, TO_PREEMPT = range(3)
TERMS = np.dtype(
    [
        ("purpose", "i8"),
        ("stamp", "i8"),  # a class that has failed at that purpose under this stamp is passed over
        ("now", "i8"),
        ("top", "i8"),  # the entry of the pool's top job
        ("start", "i8"),  # of its backfill reservation
        ("needs_room", "i8"),
        ("wait", "i8"),  # how long it must have waited
        ("pause", "i8"),  # how long ago its class's last preemption attempt must have failed
        ("paused_at", "i8"),  # an entry that had waited long enough by then has to pause too
        ("wake", "i8"),  # the search lowers this to when an entry that only has to wait will do
    ]
)
# The rows of a query's amounts, after SMALLEST, AMOUNTS and MOST, which are scratch.
WITHIN = 3  # it is within all of these
WITHIN_IF_BEHIND = 4  # and these, if it is behind the top job and would not end in time
WITHIN_ONE = 5  # it asks for some resource, and no more of that than this
OWED = 6  # within these it passes other pools' backfill reservations; UNLIMITED for what its pool does not reserve
QUERY_ROWS = 7


@by_reference
class Query(NamedTuple):
    terms: Records  # one row
    amounts: Floats


def blank_query(width: int) -> Query:
    return Query(np.zeros(1, TERMS), np.zeros((QUERY_ROWS, width)))


@inner_kernel
def reset_query(query: Query, purpose: int, stamp: int, top: int, start: int) -> None:
    """Ask for the first entry, whatever its size and its wait."""
    terms = query.terms[0]
    terms.purpose, terms.stamp, terms.top, terms.start = purpose, stamp, top, start
    terms.needs_room = terms.wait = terms.pause = terms.paused_at = 0
    for row in range(WITHIN, QUERY_ROWS):
        for column in range(query.amounts.shape[1]):
            query.amounts[row, column] = UNLIMITED


@inner_kernel
def _is_within(query: Query, row: int) -> bool:
    amounts = query.amounts
    for column in range(amounts.shape[1]):
        if amounts[AMOUNTS, column] > 0 and amounts[AMOUNTS, column] > amounts[row, column]:
            return False
    return True


@inner_kernel
def _is_within_one(query: Query, row: int, below: float) -> bool:
    amounts = query.amounts
    for column in range(amounts.shape[1]):
        if amounts[MOST, column] > 0 and amounts[AMOUNTS, column] <= amounts[row, column] < below:
            return True
    return False


@inner_kernel
def _fits(rooms: Rooms, room: int, query: Query) -> bool:
    above_floor = not rooms.about[room].has_floor
    for column in range(query.amounts.shape[1]):
        if query.amounts[SMALLEST, column] > rooms.amounts[room, CEILING, column]:
            return False
        above_floor |= query.amounts[MOST, column] > rooms.amounts[room, FLOOR, column]
    return above_floor


@inner_kernel
def _has_room(q: QueueTable, rooms: Rooms, query: Query, line: int, ends: int, ahead: bool) -> bool:
    bit, pool = q.lines[line].bit, q.lines[line].pool
    is_owed = ahead and _is_within(query, OWED) and _is_within_one(query, OWED, UNLIMITED)
    for room in range(rooms.used[0]):
        about = rooms.about[room]
        may_use = ends <= about.until or is_owed or (ahead and about.pool == pool)
        if may_use and about.selectors >> bit & 1 and _fits(rooms, room, query):
            return True
    return False


@inner_kernel
def _has_failed(q: QueueTable, query: Query, job_class: int, limit: int) -> bool:
    about, terms = q.classes[job_class], query.terms[0]
    if terms.purpose == TO_START:
        return bool(about.failed_in == terms.stamp and limit >= about.failed_limit)
    return bool(about.passed_over == terms.stamp if terms.purpose == TO_RESERVE else about.preempted_in >= terms.stamp)


@inner_kernel
def ready_at(q: QueueTable, rooms: Rooms, query: Query, index: int, subtree: bool) -> int:
    """From when the entry meets the conditions, or at the soonest when one in its subtree does; or NEVER."""
    entry, terms, amounts = q.entries[index], query.terms[0], query.amounts
    job_class, first = entry.only_class if subtree else entry.job_class, entry.first if subtree else index
    limit, since = (entry.least_limit, entry.least_since) if subtree else (entry.limit, entry.since)
    ready = since + terms.wait if terms.wait else 0
    if terms.paused_at and (entry.most_since if subtree else since) + terms.wait <= terms.paused_at:
        ready = terms.paused_at + terms.pause
    if job_class == NOBODY:
        for row in range(MOST + 1):
            for column in range(amounts.shape[1]):
                amounts[row, column] = q.bounds[index, row, column]
    elif _has_failed(q, query, job_class, limit):
        return NEVER
    else:
        for column in range(amounts.shape[1]):
            amounts[SMALLEST, column] = q.needs[job_class, SMALLEST, column]
            amounts[AMOUNTS, column] = amounts[MOST, column] = q.needs[job_class, AMOUNTS, column]
        if terms.pause and q.classes[job_class].preempted_in:
            ready = max(ready, q.classes[job_class].preempted_at + terms.pause)
    if ready > terms.now and ready >= terms.wake:
        return NEVER
    if not (_is_within(query, WITHIN) and _is_within_one(query, WITHIN_ONE, np.inf)):
        return NEVER
    ahead, ends = is_ahead(q, first, terms.top), min(NEVER, terms.now + limit)
    if not (ahead or ends <= terms.start or _is_within(query, WITHIN_IF_BEHIND)):
        return NEVER
    return ready if not terms.needs_room or _has_room(q, rooms, query, entry.line, ends, ahead) else NEVER


@inner_kernel
def _turn(q: QueueTable, query: Query, index: int, limit: int) -> tuple[int, int, int, Place]:
    """Behind a pool's top job, the jobs that will end before its reservation begins start first, shortest first."""
    terms, place = query.terms[0], place_in_line(q, index)
    behind = terms.purpose == TO_START and not is_ahead(q, index, terms.top)
    return 1 if behind else 0, place[0], limit if behind and limit <= terms.start - terms.now else NEVER, place


@inner_kernel
def first_match(q: QueueTable, rooms: Rooms, query: Query, line: int, best: int) -> int:
    """The line's first entry that meets the conditions, if that goes before `best`, which is of the same pool."""
    terms, size, q.stack[0] = query.terms[0], 1, q.lines[line].root
    any_entry = q.stack[0] if best == NOBODY else best
    to_beat = _turn(q, query, any_entry, q.entries[any_entry].limit)
    while size:
        size -= 1
        index = q.stack[size]
        entry = q.entries[index]
        if best != NOBODY and _turn(q, query, entry.first, entry.least_limit) >= to_beat:
            continue
        if ready_at(q, rooms, query, index, True) == NEVER:
            continue
        turn = _turn(q, query, index, entry.limit)
        if best == NOBODY or turn < to_beat:
            ready = ready_at(q, rooms, query, index, False)
            if ready <= terms.now:
                best, to_beat = index, turn
            else:
                terms.wake = min(terms.wake, ready)
        sooner, later = entry.left, entry.right
        if sooner != NOBODY and later != NOBODY and goes_before(q, q.entries[later].first, q.entries[sooner].first):
            sooner, later = later, sooner
        for child in (later, sooner):
            if child != NOBODY:
                q.stack[size], size = child, size + 1
    return best
