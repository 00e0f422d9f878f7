"""The queue as arrays.

An entry is a job's waiting gang, or the waiting instances of one of its groups. A scheduling class is the entries so
alike that if one cannot start, none can. A line is the entries of a pool that differ only in size, time limit and age.

Each line is a treap sorted by size, in which an entry sums up the subtree under it. So a search for the first entry
that fits some room passes over whole subtrees that are too large, or too far back.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from paceline.processors.core.base.arrays import Floats, Ints, Records
from paceline.processors.core.base.numba_patches import by_reference

ENTRY = np.dtype(
    [
        ("job", "i8"),
        ("key", "f8"),  # by its pool's order
        ("limit", "i8"),  # its time limit
        ("since", "i8"),  # when its wait began
        ("wanted", "f8"),  # how many times its class's amounts count as demand
        ("group", "i4"),
        ("count", "i4"),  # how many times those amounts wait; 0 if it is in no line
        ("instances", "i4"),  # of its group, if the queue watches how many of them an empty cluster would fit
        ("feasible", "i4"),
        ("line", "i4"),
        ("job_class", "i4"),
        ("parent", "i4"),
        ("left", "i4"),
        ("right", "i4"),
        # Of its subtree:
        ("first", "i4"),  # the entry that is first in line
        ("earliest", "i4"),  # the entry that was submitted first
        ("only_class", "i4"),  # NOBODY if it has several
        ("least_limit", "i8"),
        ("least_since", "i8"),
        ("most_since", "i8"),
        ("most_instances", "i4"),
        ("is_simple", "?"),  # a kernel can place it, and reserve for it
        ("told", "i1"),  # the status that its job was last told
    ],
    align=True,
)
CLASS = np.dtype(
    [
        ("place", "i8"),  # on a curve through all sizes, on which like sizes are mostly near each other
        ("only_job", "i8"),  # if no other job can be in it, else 0
        ("failed_in", "i8"),  # the count of times that room had been freed when it last failed to start
        ("failed_limit", "i8"),  # an entry with a shorter time limit may still backfill
        ("passed_over", "i8"),  # the last pass in which it could not have its pool's backfill reservation
        ("preempted_in", "i8"),  # the version of the change log in which its last preemption attempt failed
        ("preempted_at", "i8"),
        ("size", "i4"),  # instances that must fit at once
        ("entries", "i4"),  # in a spare row, the next spare one
        ("whole", "?"),
        ("lacked_nodes", "?"),  # only a node that has been freed since it failed can help it
    ],
    align=True,
)
LINE = np.dtype(
    [
        ("pool", "i8"),
        ("next", "i8"),  # of its pool
        ("root", "i8"),
        ("entries", "i8"),
        ("classes", "i8"),
        ("priority", "i8"),
        ("non_preemptible", "i8"),
        ("bit", "i8"),  # of its selector
        ("recent_use", "f8"),  # of its owner, under the order `fair`
        ("told_under", "i8"),  # a hash of all that the statuses of its first entries depended on; 0 once they change
        ("paused_at", "i8"),  # when it last stopped preempting in a crowd, or 0
        ("training", "?"),
        ("constrained", "?"),  # free resources alone do not decide where its jobs fit
        ("restarting", "?"),  # gangs whose own runs still take the resources and quota that they wait for
        ("by_owner", "?"),  # each start changes its owner's limits or place in line
        ("unstarted", "?"),  # its jobs have yet to take their place under `max_running_jobs`
        ("too_many_jobs", "?"),
        ("untried", "?"),  # it has a new entry or a higher limit since the queue was last served
        ("told_of_quota", "?"),  # one of its first entries may have been told of something other than a lack of room
    ],
    align=True,
)
QUEUED = np.dtype([("first_line", "i8"), ("entries", "i8")])
TOTALS = np.dtype(
    [
        ("classes", "i8"),  # rows ever used
        ("spare_class", "i8"),
        ("pools", "i8"),  # in which something waits
        ("turns", "i8"),  # ever taken
        ("added", "i8"),  # entries ever
    ]
)

SMALLEST, AMOUNTS, MOST = range(3)  # the least that any one instance needs, and what must fit at once
WANT, ASKED, OWNER_HEADROOM, SUM_ROWS = range(4)


@by_reference
class QueueTable(NamedTuple):
    entries: Records
    bounds: NDArray[np.float32]  # by entry: its subtree's least SMALLEST, least AMOUNTS, and MOST amounts
    classes: Records
    needs: Ints  # by class: SMALLEST and AMOUNTS
    lines: Records
    sums: Floats  # by line: WANT, ASKED and OWNER_HEADROOM
    pools: Records
    turns: Records  # by pool, from the memory
    totals: Records  # one row
    stack: Ints  # scratch, with a place for each entry
